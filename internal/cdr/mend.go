package cdr

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/format"
	"github.com/sidingdb/siding/internal/cdr/ledger"
)

// covers reports whether the arrival that ended in a tail has had a record, whole. One that reaches past
// the tail's start, by a line break in a cell, was taken for several.
func covers(tail *ledger.Tail, d *format.Decoder) bool {
	if tail == nil {
		return false
	}
	return d.Offset()+int64(len(d.Raw())) <= tail.Offset || d.Offset() == tail.Offset && sumOf(d.Raw()) == tail.Sum
}

func isFragment(e *ledger.Entry, offset int64) bool { return e.Cut != nil && offset >= *e.Cut }

// A seam is where a shorter file ended that this one starts with.
type seam struct {
	tail *ledger.Tail
	// whole says that its last record is the same in this file.
	whole bool
	// passed says that a record has come which it has not had. Unless it is whole, its records from
	// the offset cut on are fragments.
	passed bool
	cut    int64
}

func (s *seam) see(d *format.Decoder) {
	switch {
	case s.passed:
	case !covers(s.tail, d):
		s.passed, s.cut = true, min(d.Offset(), s.tail.Offset)
	case d.Offset() == s.tail.Offset:
		s.whole = true
	}
}

// merge adds what a lane has seen. Lanes must come in the order of their blocks.
func (s *seam) merge(seen seam) {
	if s.whole = s.whole || seen.whole; !s.passed {
		s.passed, s.cut = seen.passed, seen.cut
	}
}

// follow makes a job look at the last record of a shorter file that it starts with.
func (j *job) follow(tail *ledger.Tail) {
	if tail != nil {
		j.tails, j.seams = append(j.tails, tail), append(j.seams, seam{tail: tail})
	}
}

// A cut takes the fragments at the end of an earlier file out of use.
type cut struct {
	file *ledger.Entry
	at   int64
}

// billed reports whether it needs a correction.
func (c cut) billed() bool { return c.file.Used > c.at }

// mend finds the cuts for the seams that have been passed, or at the file's end for all.
func (j *job) mend(ended bool) error {
	for i := range j.seams {
		s := &j.seams[i]
		if s.whole || !s.passed && !ended {
			continue
		}
		if !s.passed {
			s.cut = s.tail.Offset
		}
		s.whole = true // so that this is done once
		for tail := s.tail; tail != nil && tail.Offset >= s.cut; {
			file, err := j.unit.session.Latest(tail.File)
			if err != nil {
				return err
			}
			if !isFragment(file, s.cut) && !slices.ContainsFunc(j.cuts, func(c cut) bool { return c.file.ID() == tail.File }) {
				j.cuts = append(j.cuts, cut{file, s.cut})
			}
			tail = file.After
		}
	}
	return nil
}

// replaces reports whether the job's record at an offset takes the place of a fragment that was billed.
func (j *job) replaces(offset int64) bool {
	for _, c := range j.cuts {
		if c.at == offset && c.billed() {
			return true
		}
	}
	return false
}

// sinkFor sends such a record to the corrections, so that the outputs never have it beside its fragment.
func (j *job) sinkFor(offset int64) *sink {
	if j.replaces(offset) {
		return j.mended
	}
	return j.out
}

// carryOutCuts amends the entries whose fragments were not billed, and returns the inputs that correct the others.
func (j *job) carryOutCuts() (corrections []input, err error) {
	for _, c := range j.cuts {
		// A revision finds a part by its position, so it takes the pieces of only one upload.
		if j.unit.touches(c.file.ID()) || c.billed() && j.unit.revised() != nil {
			return nil, inputError{errLater}
		}
		if !c.billed() {
			e := c.file.Next(ledger.Amend, c.file.Status)
			e.Balance, e.Note, e.RejectsFile, e.Cut = c.file.Balance, c.file.Note, c.file.RejectsFile, &c.at
			j.amended = append(j.amended, e)
			continue
		}
		if err := j.unit.openCorrections(); err != nil {
			return nil, inputError{fmt.Errorf("it has grown, and what was billed of it must be corrected: %w", err)}
		}
		corrections = append(corrections, input{name: c.file.Name, id: c.file.ID(), action: ledger.Reprocess, cut: &c.at, longer: j.content})
	}
	return corrections, nil
}

// touches reports whether the unit already has a pass over a file.
func (u *unit) touches(id string) bool {
	same := func(e *ledger.Entry) bool { return e.ID() == id }
	return slices.ContainsFunc(u.jobs, func(j *job) bool { return j.entry != nil && (same(j.entry) || slices.ContainsFunc(j.amended, same)) })
}

// openCorrections sees that the directory of corrections will take files. After a commit, a refusal would
// hold up the whole ledger.
func (e *engine) openCorrections() error {
	if within(e.Corrections, e.Out) && !e.correcting {
		return fmt.Errorf("corrections in %s would be billed beside the outputs that they replace; set cdr.corrections to a directory outside %s", e.Corrections, e.Out)
	}
	if err := e.disk.MkdirAll(filepath.Join(e.Corrections, supersedesDir)); err != nil {
		return err
	}
	adjacent, err := disk.Adjacent(e.staging, e.Corrections)
	if !adjacent {
		return cmp.Or(err, fmt.Errorf("%s is on another file system; set cdr.corrections to a directory on that of %s", e.Corrections, e.Out))
	}
	return nil
}
