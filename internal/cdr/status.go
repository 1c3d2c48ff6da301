package cdr

import (
	"time"

	"github.com/sidingdb/siding/internal/cdr/ledger"
)

// Status is the state of a watcher. It holds no text of any record. Its Summary covers all hosts that
// share the ledger, and has only the gaps of the last week.
type Status struct {
	Inbox string `json:"inbox"`
	// Rules is the version of the rules in use. It is empty while the watcher waits for its first.
	Rules string `json:"rules,omitempty"`
	// RulesProblem says why the latest rules or tables are not in use.
	RulesProblem string `json:"rules_problem,omitempty"`
	// Problem says why files are not being finished, such as a full disk.
	Problem string `json:"problem,omitempty"`
	// Waiting counts the files that are ready and that no worker has, and Oldest is when the first was seen.
	Waiting int       `json:"waiting"`
	Oldest  time.Time `json:"oldest,omitzero"`
	// Silence is how long the feed, or one element, may go without a file. Zero means for ever.
	Silence time.Duration `json:"silence"`
	// Workers is the size of the pool, and Working what its busy workers have in hand.
	Workers int    `json:"workers"`
	Working []Work `json:"working,omitempty"`
	ledger.Summary
}

// Work is what one worker has in hand: one file, or several small ones.
type Work struct {
	File    string    `json:"file"`
	Files   int       `json:"files"`
	Started time.Time `json:"started"`
	// Read of Size bytes have been read.
	Read int64 `json:"read"`
	Size int64 `json:"size"`
}
