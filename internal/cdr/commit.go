package cdr

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/hashes"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/route"
)

// A correction comes with a list of the outputs that it replaces, which has a line for each.
const (
	supersedesDir  = "supersedes"
	supersedesName = "{sequence}_{source}.txt"
)

// check says whether the stage still holds in a later state of the ledger.
func (s *stage) check(state *ledger.State) error {
	for i := range s.entries {
		e := &s.entries[i]
		stale, err := s.session.Taken(&e.Entry)
		if err == nil && !stale && e.claimed != "" {
			var ours bool
			ours, err = disk.Exists(e.claimed)
			stale = !ours
		}
		if err != nil {
			return err
		}
		if stale {
			return errStale
		}
	}
	since := slices.DeleteFunc(slices.Clone(state.Unended), func(u ledger.Unended) bool { return slices.Contains(s.began.Unended, u) })
	for _, j := range s.jobs {
		if err := j.checkStrangers(since); err != nil {
			return err
		}
	}
	if s.held != nil && state.Held.Merges != s.before.Held.Merges {
		return errConflict
	}
	if len(s.duplicates) > 0 && !slices.Equal(state.Withdrawn, s.before.Withdrawn) { // one may repeat nothing now
		return errConflict
	}
	return s.checkFresh(state.Runs)
}

// commit returns the commit that follows a state, which gives the outputs their numbers.
func (s *stage) commit(state *ledger.State) (*ledger.Commit, error) {
	if err := s.check(state); err != nil {
		return nil, err
	}
	doubts, err := s.doubts()
	if err != nil {
		return nil, err
	}
	c := &ledger.Commit{
		Time: s.now(), Released: s.released, Held: s.held, Sequences: map[string]int64{},
		Moves: slices.Clone(s.moves), Removes: s.removes, Withdrawn: s.withdrawn, Restored: s.restored, Doubts: doubts,
	}
	if !s.correcting {
		c.Out = s.Out
	}
	if s.run != "" {
		c.Run = &hashes.Run{Path: s.run, Count: s.fresh, Newest: c.Time, Expires: c.Time.Add(s.rules.Window), Commit: state.Number + 1}
	}
	n := numbering{stage: s, state: state, commit: c}
	for _, staged := range s.entries {
		e := staged.Entry
		e.Time, e.Outputs = c.Time, n.outputs(staged.outputs, e.Name)
		c.Entries = append(c.Entries, &e)
	}
	for _, staged := range s.merged {
		b := staged.Batch
		b.Outputs = n.outputs(staged.outputs, mergedSource)
		c.Merged = append(c.Merged, b)
	}
	// A list comes last, so that whoever sees it has the whole correction.
	for _, e := range s.entries {
		if e.supersedes != "" {
			list := output{place: place{dir: supersedesDir}, staged: e.supersedes, corrects: true}
			n.next(list, func(sequence int64) string { return route.Name(supersedesName, sequence, e.Name) })
		}
	}
	return c, n.err
}

// A numbering names outputs, and adds their moves to a commit.
type numbering struct {
	stage  *stage
	state  *ledger.State
	commit *ledger.Commit
	err    error
}

func (n *numbering) outputs(staged []output, source string) (named []ledger.Output) {
	for _, o := range staged {
		path := n.next(o, func(sequence int64) string { return o.route.FileName(sequence, source) })
		named = append(named, ledger.Output{Path: path, Records: o.records, Corrects: o.corrects})
	}
	return named
}

func (n *numbering) next(o output, name func(sequence int64) string) string {
	root, key := n.stage.Out, o.dir
	if o.corrects { // they have sequences of their own
		root, key = n.stage.Corrections, "/corrections/"+o.dir
	}
	sequence := max(n.state.Sequences[key], n.commit.Sequences[key]) + 1
	path := filepath.Join(root, o.dir, name(sequence))
	if taken, err := disk.Exists(path); err != nil {
		n.err = err
	} else if taken {
		n.err = fmt.Errorf("%s is in the way, and this ledger did not write it; use the data directory that did, or move the file", path)
	}
	if _, checked := n.commit.Sequences[key]; !checked && n.err == nil {
		n.err = n.stage.checkReach(root, filepath.Dir(path))
	}
	n.commit.Sequences[key] = sequence
	n.commit.Moves = append(n.commit.Moves, ledger.Move{From: n.stage.session.Short(o.staged), To: path})
	return path
}

// checkReach refuses a directory that staged files cannot be renamed into. After the commit, that would
// hold up the whole ledger.
func (s *stage) checkReach(root, dir string) error {
	adjacent, err := disk.Adjacent(s.staging, dir)
	for disk.Gone(err) && dir != root {
		dir = filepath.Dir(dir)
		adjacent, err = disk.Adjacent(s.staging, dir)
	}
	if adjacent || disk.Gone(err) {
		return nil
	}
	return cmp.Or(err, fmt.Errorf("%s is a mount, or a link to another file system; all directories below %s must be on its own", dir, root))
}
