package sourcetest

import (
	"fmt"
	"io"
	"sync"

	"github.com/sidingdb/siding/internal/mirror"
)

// A Recorder is a handler that keeps what it gets, and fails on any breach of the log's order.
type Recorder struct {
	// before, if set, is called before each change is recorded.
	Before func(*mirror.Change)

	sync.Mutex
	Recorded []mirror.Change
	last     mirror.Position
	// Commit is the last position reached, and Set the last GTID set.
	Commit uint64
	Set    string
}

func (r *Recorder) Change(c *mirror.Change) error {
	if r.Before != nil {
		r.Before(c)
	}
	r.Lock()
	defer r.Unlock()
	if c.Position.Compare(r.last) < 0 || c.Position.Compare(mirror.Position{Commit: r.Commit}) <= 0 {
		return fmt.Errorf("change %v came after change %v and position %d", c.Position, r.last, r.Commit)
	}
	kept := *c
	kept.Old, kept.New = c.Old.Clone(), c.New.Clone()
	r.last, r.Recorded = c.Position, append(r.Recorded, kept)
	return nil
}

func (r *Recorder) Reached(commit uint64) error {
	r.Lock()
	defer r.Unlock()
	if commit < r.Commit || commit <= r.last.Commit {
		return fmt.Errorf("position %d came after change %v and position %d", commit, r.last, r.Commit)
	}
	r.Commit = commit
	return nil
}

func (r *Recorder) Executed(set string) error {
	r.Lock()
	defer r.Unlock()
	r.Set = set
	return nil
}

func (r *Recorder) Idle() error { return nil }

// Until is a handler that discards the log up to a position.
type Until uint64

func (Until) Change(*mirror.Change) error { return nil }
func (Until) Executed(string) error       { return nil }
func (Until) Idle() error                 { return nil }
func (u Until) Reached(commit uint64) error {
	if commit >= uint64(u) {
		return io.EOF
	}
	return nil
}
