package ledger

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/sidingdb/siding/internal/cdr/hashes"
)

// Counts say where records went.
type Counts struct {
	Records    int64 `json:"records"`
	Written    int64 `json:"written"`
	Rejected   int64 `json:"rejected"`
	Duplicates int64 `json:"duplicates"`
	Filtered   int64 `json:"filtered"`
	// Merged counts the partial records that went into another, which counts as written.
	Merged int64 `json:"merged"`
	// Held counts the partial records that wait for the rest of their session.
	Held int64 `json:"held"`
}

// Add adds other counts, so many times.
func (c *Counts) Add(other Counts, times int64) {
	c.Records += times * other.Records
	c.Written += times * other.Written
	c.Rejected += times * other.Rejected
	c.Duplicates += times * other.Duplicates
	c.Filtered += times * other.Filtered
	c.Merged += times * other.Merged
	c.Held += times * other.Held
}

// Balanced reports whether every record is accounted for, once.
func (c Counts) Balanced() bool {
	return c.Records == c.Written+c.Rejected+c.Duplicates+c.Filtered+c.Merged+c.Held &&
		min(c.Written, c.Rejected, c.Duplicates, c.Filtered, c.Merged, c.Held) >= 0
}

// A Status says what became of a file as a whole.
type Status string

// The statuses of a file.
const (
	Done Status = "done"
	// Duplicate means that the same content came before.
	Duplicate Status = "duplicate"
	// SetAside means that the file cannot be read to its end, so none of its records was used.
	SetAside Status = "set aside"
	// Replaced means that a file that was set aside has since come whole.
	Replaced Status = "replaced"
	// Dismissed means that a file that was set aside has been given up.
	Dismissed Status = "dismissed"
)

// An Action is the reason for a pass over a file.
type Action string

// The actions.
const (
	Process   Action = "process"
	Recycle   Action = "recycle"
	Reprocess Action = "reprocess"
	// Amend changes the entry, and reads no record.
	Amend Action = "amend"
)

// A Balance is the state of a file after a pass.
type Balance struct {
	Status Status `json:"status"`
	Counts
	// Reasons counts the rejected records by the kind of their fault. It holds no text of theirs.
	Reasons map[string]int64 `json:"reasons,omitempty"`
}

// An Entry is one pass over one file. Its paths are as Ledger.Short gives them.
type Entry struct {
	Name string `json:"name"`
	// Arrival counts the files that have come under this name, from 1, and Pass the passes over this one.
	Arrival int       `json:"arrival"`
	Pass    int       `json:"pass"`
	Action  Action    `json:"action"`
	Time    time.Time `json:"time"`
	Size    int64     `json:"size"`
	// Modified is the file's own time when it was first read.
	Modified time.Time `json:"modified,omitzero"`
	// Sum is the hash of the content. First says that no file had it before.
	Sum   string `json:"sum"`
	First bool   `json:"first,omitempty"`
	// Padding counts the zeros at its end, which an uploader may yet fill in, and Unpadded is the hash of the rest.
	Padding  int64  `json:"padding,omitempty"`
	Unpadded string `json:"unpadded,omitempty"`
	// Opening is the hash of its first bytes, if its last line has no line break.
	Opening string `json:"opening,omitempty"`
	// Format and Rules name the format that was chosen and the version of the rules.
	Format string `json:"format,omitempty"`
	Rules  string `json:"rules,omitempty"`

	// Balance covers all passes so far, and has every partial record as held: see Commit.Released.
	Balance
	// Before is the Balance of the pass before this one.
	Before *Balance `json:"before,omitempty"`
	// Note explains the status, or something unusual.
	Note   string  `json:"note,omitempty"`
	Serial *Serial `json:"serial,omitempty"`

	// After is the last record that an earlier, shorter arrival has dealt with, and Last this file's own.
	After *Tail `json:"after,omitempty"`
	Last  *Tail `json:"last,omitempty"`
	// Began is the arrival that this one continues by way of all others, or else its own.
	Began int `json:"began,omitempty"`
	// Used is one more than the offset of the last record that was written or held for merging.
	Used int64 `json:"used,omitempty"`
	// Cut, if set, is the offset from which the records are fragments of one that a later file has whole.
	Cut *int64 `json:"cut,omitempty"`
	// Corrects says that this pass was not asked for, but withdrew such a fragment from billing.
	Corrects bool `json:"corrects,omitempty"`
	// Head is what is needed of the file's header to read its rejects and duplicates again.
	Head json.RawMessage `json:"head,omitempty"`

	// Source is where the file was found, and Kept where Siding keeps it, if it does.
	Source string `json:"source,omitempty"`
	Kept   string `json:"kept,omitempty"`
	// Rest, if set, is the archived file that gave the content from RestAt on. An earlier arrival gave its start.
	Rest   string `json:"rest,omitempty"`
	RestAt int64  `json:"rest_at,omitempty"`
	// RejectsFile holds the records that are still rejected, DuplicatesFile the duplicates that this
	// pass found, and Marks the fate of each record that was not simply written.
	RejectsFile    string `json:"rejects_file,omitempty"`
	DuplicatesFile string `json:"duplicates_file,omitempty"`
	Marks          string `json:"marks,omitempty"`

	// Outputs are those of this pass. Supersedes lists those of earlier passes that they replace.
	Outputs    []Output `json:"outputs,omitempty"`
	Supersedes []string `json:"supersedes,omitempty"`
}

// A Tail is the last record of a file, which may have been cut short.
type Tail struct {
	// File is the ID of the file that had it.
	File string `json:"file"`
	// Record is its place in the file, from 1.
	Record int64 `json:"record"`
	Offset int64 `json:"offset"`
	// Sum is the hash of its bytes.
	Sum string `json:"sum"`
}

// Next starts the entry of the pass after this one, with nothing counted yet.
func (e *Entry) Next(action Action, status Status) *Entry {
	return &Entry{
		Name: e.Name, Arrival: e.Arrival, Pass: e.Pass + 1, Action: action, Size: e.Size, Sum: e.Sum, Padding: e.Padding, Unpadded: e.Unpadded,
		Format: e.Format, Rules: e.Rules, Balance: Balance{Status: status}, Before: &e.Balance,
		After: e.After, Last: e.Last, Began: e.Began, Used: e.Used, Cut: e.Cut, Head: e.Head, Source: e.Source, Kept: e.Kept,
	}
}

// An Output is a file that was given to billing.
type Output struct {
	Path    string `json:"path"`
	Records int64  `json:"records"`
	// Corrects says that it is in the directory of corrections.
	Corrects bool `json:"corrects,omitempty"`
}

// Sum spells a hash as entries do.
func Sum(h hashes.Hash) string { return fmt.Sprintf("%016x%016x", h.Hi, h.Lo) }

// ID names the file in all its passes.
func (e *Entry) ID() string { return FileID(e.Name, e.Arrival) }

// FileID returns the ID of one arrival of a name.
func FileID(name string, arrival int) string {
	return fmt.Sprintf("%s-%d", Sum(hashes.Of([]byte(name))), arrival)
}

func passKey(id string, pass int) string { return fmt.Sprintf("%s-%d", id, pass) }

// keys returns the names under which the index finds the entry. No two entries share one.
func (e *Entry) keys() []string {
	if e.First {
		return []string{passKey(e.ID(), e.Pass), e.Sum}
	}
	return []string{passKey(e.ID(), e.Pass)}
}
