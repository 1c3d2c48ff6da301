package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/cdr/hashes"
)

const (
	// Format is the version of commits and checkpoints.
	Format = 1
	// latestFiles is how many files a Summary shows.
	latestFiles = 20
	// unendedFiles is how many files with no last line break are known again under another name.
	unendedFiles = 64
)

// A Commit is one step of the ledger: all of it happens, or none. Its paths are as Ledger.Short gives them.
type Commit struct {
	Format int       `json:"format"`
	Number int64     `json:"number"`
	Time   time.Time `json:"time"`
	Host   string    `json:"host"`

	Entries []*Entry `json:"entries,omitempty"`
	// Released corrects the balances of files, by their ID, for partial records that are held no longer.
	Released map[string]Counts `json:"released,omitempty"`
	// Merged lists the outputs of merged sessions, which belong to no one file.
	Merged []Batch `json:"merged,omitempty"`
	// Withdrawn and Restored are added to State.Withdrawn, and then taken from it.
	Withdrawn []hashes.Hash `json:"withdrawn,omitempty"`
	Restored  []hashes.Hash `json:"restored,omitempty"`
	// Doubts, if set, adds the commits from that one on to State.Doubted, and Reviewed clears it if it ends in that one.
	Doubts   int64 `json:"doubts,omitempty"`
	Reviewed int64 `json:"reviewed,omitempty"`
	// Out is the directory of the outputs, unless they are corrections.
	Out string `json:"out,omitempty"`
	// Sequences has the last number that each destination has now used.
	Sequences map[string]int64 `json:"sequences,omitempty"`
	Run       *hashes.Run      `json:"run,omitempty"`
	Held      *Held            `json:"held,omitempty"`
	// Fenced names a session whose work was taken over.
	Fenced string `json:"fenced,omitempty"`

	// Moves and Removes are carried out once the commit is durable, by whoever gets there first. No
	// From and no removed path is ever used again, so it is safe to repeat them at any later time.
	Moves   []Move   `json:"moves,omitempty"`
	Removes []string `json:"removes,omitempty"`
}

// A Batch is the merged sessions that went out together.
type Batch struct {
	Outputs []Output `json:"outputs,omitempty"`
	// Parts is the file of the sessions' parts, and Files has the IDs of their inputs. A commit that
	// supersedes the outputs removes it.
	Parts string   `json:"parts"`
	Files []string `json:"files"`
}

// A Move puts a file in its place.
type Move struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// Held describes the file of the sessions that are being merged.
type Held struct {
	// Path is empty if there are none.
	Path string `json:"path,omitempty"`
	// Due is when the first of them times out.
	Due time.Time `json:"due,omitzero"`
	// Merges counts the commits that have merged.
	Merges int64 `json:"merges,omitempty"`
}

// Totals are the sums over all files.
type Totals struct {
	Files          int64 `json:"files"`
	DuplicateFiles int64 `json:"duplicate_files"`
	SetAsideFiles  int64 `json:"set_aside_files"`
	Counts
}

// Add counts a commit.
func (t *Totals) Add(c *Commit) {
	for _, e := range c.Entries {
		if t.Count(e.Balance, 1); e.Before != nil {
			t.Count(*e.Before, -1)
		}
	}
	for _, released := range c.Released {
		t.Counts.Add(released, 1)
	}
}

// Count counts one file, so many times.
func (t *Totals) Count(b Balance, times int64) {
	t.Files += times
	t.Counts.Add(b.Counts, times)
	switch b.Status {
	case Duplicate:
		t.DuplicateFiles += times
	case SetAside:
		t.SetAsideFiles += times
	}
}

// State is the sum of all commits up to one.
type State struct {
	Format    int                 `json:"format"`
	Number    int64               `json:"number"`
	Out       string              `json:"out,omitempty"`
	Sequences map[string]int64    `json:"sequences"`
	Runs      []hashes.Run        `json:"runs"`
	Held      Held                `json:"held"`
	Totals    Totals              `json:"totals"`
	Reasons   map[string]int64    `json:"reasons"`
	Elements  map[string]*Element `json:"elements"`
	Latest    []File              `json:"latest"`
	LastFile  time.Time           `json:"last_file,omitzero"`
	// Withdrawn has, in order, the hashes in Runs whose records are no longer billed.
	Withdrawn []hashes.Hash `json:"withdrawn,omitempty"`
	// Doubted has the commits that may have taken a record for a duplicate of one of those.
	Doubted Span `json:"doubted,omitzero"`
	// Unended has the last entries with an Opening.
	Unended   []Unended   `json:"unended,omitempty"`
	Corrected Corrections `json:"corrected,omitzero"`
}

// A Span is the commits from one number to another. The zero Span is none.
type Span struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// An Unended is a file whose last line has no line break.
type Unended struct {
	ID      string `json:"id"`
	Size    int64  `json:"size"`
	Opening string `json:"opening"`
}

// Corrections counts those that Siding has made by itself, and names the last.
type Corrections struct {
	Count int64     `json:"count"`
	File  string    `json:"file"`
	Time  time.Time `json:"time"`
}

// A File is the balance of one file.
type File struct {
	ID     string    `json:"id"`
	Name   string    `json:"name"`
	Time   time.Time `json:"time"`
	Status Status    `json:"status"`
	Counts
}

func newState() State {
	return State{Format: Format, Sequences: map[string]int64{}, Reasons: map[string]int64{}, Elements: map[string]*Element{}}
}

func (s *State) apply(c *Commit) {
	s.Number, s.Out = c.Number, cmp.Or(c.Out, s.Out)
	maps.Copy(s.Sequences, c.Sequences)
	s.Runs = slices.DeleteFunc(s.Runs, func(r hashes.Run) bool { return slices.Contains(c.Removes, r.Path) })
	if c.Run != nil {
		s.Runs = append(s.Runs, *c.Run)
	}
	if c.Held != nil {
		s.Held = *c.Held
	}
	s.Withdrawn = slices.DeleteFunc(hashes.Sorted(s.Withdrawn, c.Withdrawn), func(h hashes.Hash) bool { return slices.Contains(c.Restored, h) })
	if c.Reviewed == s.Doubted.To {
		s.Doubted = Span{}
	}
	if c.Doubts > 0 {
		s.Doubted = Span{min(c.Doubts, cmp.Or(s.Doubted.From, c.Doubts)), c.Number}
	}
	s.Totals.Add(c)
	for _, e := range c.Entries {
		s.enter(e)
	}
	for i := range s.Latest {
		s.Latest[i].Add(c.Released[s.Latest[i].ID], 1)
	}
}

func (s *State) enter(e *Entry) {
	for reason, n := range e.Reasons {
		s.Reasons[reason] += n
	}
	if e.Serial != nil {
		if s.Elements[e.Serial.Element] == nil {
			s.Elements[e.Serial.Element] = &Element{}
		}
		s.Elements[e.Serial.Element].observe(*e.Serial, e.Time)
	}
	id := e.ID()
	if e.Opening != "" {
		s.Unended = append(s.Unended[max(0, len(s.Unended)-unendedFiles+1):], Unended{id, e.Size, e.Opening})
	}
	if e.Corrects {
		s.Corrected = Corrections{s.Corrected.Count + 1, e.Name, e.Time}
	}
	if e.Before == nil {
		s.LastFile = e.Time
		s.Latest = append(s.Latest[max(0, len(s.Latest)-latestFiles+1):], File{id, e.Name, e.Time, e.Status, e.Counts})
		return
	}
	for reason, n := range e.Before.Reasons {
		if s.Reasons[reason] -= n; s.Reasons[reason] == 0 {
			delete(s.Reasons, reason)
		}
	}
	if i := slices.IndexFunc(s.Latest, func(f File) bool { return f.ID == id }); i >= 0 {
		s.Latest[i].Status = e.Status
		s.Latest[i].Add(e.Counts, 1)
		s.Latest[i].Add(e.Before.Counts, -1)
	}
}

// A Summary is what operators see of the state. It holds no text of any record.
type Summary struct {
	Totals Totals `json:"totals"`
	// Reasons counts the records that are still rejected, by the kind of their fault.
	Reasons map[string]int64 `json:"reasons,omitempty"`
	Gaps    []Gap            `json:"gaps,omitempty"`
	// Elements has the time of each network element's last file.
	Elements map[string]time.Time `json:"elements,omitempty"`
	// Latest has the last files, the newest at the end.
	Latest   []File    `json:"latest,omitempty"`
	LastFile time.Time `json:"last_file,omitzero"`
	// Hashes is the number of records that are remembered for finding duplicates.
	Hashes    int64       `json:"hashes"`
	Corrected Corrections `json:"corrected,omitzero"`
}

func (s *State) summary() Summary {
	sum := Summary{Totals: s.Totals, Reasons: maps.Clone(s.Reasons), Elements: map[string]time.Time{}, Latest: slices.Clone(s.Latest), LastFile: s.LastFile, Corrected: s.Corrected}
	for name, e := range s.Elements {
		sum.Elements[name] = e.Seen
		for _, gap := range e.Missing {
			sum.Gaps = append(sum.Gaps, Gap{name, e.own(gap.From), e.own(gap.To), gap.Since})
		}
	}
	slices.SortFunc(sum.Gaps, func(a, b Gap) int { return cmp.Or(cmp.Compare(a.Element, b.Element), cmp.Compare(a.From, b.From)) })
	for _, run := range s.Runs {
		sum.Hashes += run.Count
	}
	return sum
}
