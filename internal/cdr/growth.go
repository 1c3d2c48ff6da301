package cdr

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/cdr/ledger"
)

const (
	// lookBack is how many earlier arrivals of its name a file may be the continuation of.
	lookBack = 4
	// growsFor is how long an upload may stall, and still have its rest found.
	growsFor = 24 * time.Hour
	// openingBytes is how much of a file's start tells it from nearly all others.
	openingBytes = 1024
)

// identify starts the job's entry, unless an earlier run has done the file. It finds out whether the file
// is a longer version of one that came before, or the rest of one.
func (j *job) identify(ctx context.Context, modified time.Time) error {
	arrivals, err := j.unit.session.Arrivals(j.name)
	if err != nil {
		return err
	}
	var earlier []*ledger.Entry // the newest first
	for n := arrivals; n > max(0, arrivals-lookBack); n-- {
		last, err := j.unit.session.Latest(ledger.FileID(j.name, n))
		if err != nil {
			return err
		}
		earlier = append(earlier, last)
	}
	strangers, err := j.strangers(j.unit.began.Unended, j.unit.jobs)
	if err != nil {
		return err
	}
	j.entry = &ledger.Entry{
		Name: j.name, Arrival: arrivals + 1, Began: arrivals + 1, Pass: 1, Action: ledger.Process, Modified: modified,
		Rules: j.unit.rules.Version, Balance: ledger.Balance{Status: ledger.Done},
	}
	found, err := j.measure(ctx, slices.Concat(earlier, strangers))
	if err != nil {
		return err
	}
	var grown *ledger.Entry
	repeated := false
	for _, e := range earlier {
		switch same := e.Size == j.entry.Size && found[e.Size] == e.Sum; {
		case same && j.regrown:
			j.entry = nil
			return j.unit.disk.Remove(j.path) // another host copied it too
		case same && !j.claimed && grown == nil:
			j.entry = nil
			return nil
		case same:
			repeated = true
		case starts(e, found):
			// Any file starts with an empty one, so that tells nothing unless it came just before.
			if j.succeed(e); (filled(e) > 0 || e == earlier[0]) && (grown == nil || further(e, grown)) {
				grown = e
			}
		}
	}
	for _, e := range strangers {
		if e.Size < j.entry.Size && starts(e, found) {
			if j.unit.touches(e.ID()) {
				return inputError{errLater}
			}
			j.follow(e.Last)
		}
	}
	front := slices.IndexFunc(earlier, func(e *ledger.Entry) bool { return filled(e) > 0 })
	if j.claimed && !j.regrown && !repeated && (grown == nil || filled(grown) == 0) && front >= 0 && j.rejoin(ctx, earlier[front]) {
		grown, j.tails, j.seams = earlier[front], nil, nil
		j.succeed(grown)
		_, err = j.measure(ctx, nil)
	}
	if grown != nil {
		j.entry.After, j.entry.Last, j.entry.Began = grown.Last, grown.Last, grown.Began
	}
	return err
}

// filled returns how much of a file its uploader has surely written.
func filled(e *ledger.Entry) int64 { return e.Size - e.Padding }

// further reports whether more of an upload was dealt with in one of its arrivals than in another. One that
// was set aside gave no record, however long it is.
func further(e, other *ledger.Entry) bool {
	read := func(e *ledger.Entry) bool {
		return e.Last != nil && (e.Status == ledger.Done || e.Status == ledger.Duplicate)
	}
	if read(e) != read(other) {
		return read(e)
	}
	return filled(e) > filled(other)
}

// starts reports whether content, whose starts have the hashes in found, starts with a file.
func starts(e *ledger.Entry, found map[int64]string) bool {
	return found[filled(e)] == cmp.Or(e.Unpadded, e.Sum)
}

// measure notes the content's size and padding, and returns the hashes that compare it with some files.
func (j *job) measure(ctx context.Context, others []*ledger.Entry) (found map[int64]string, err error) {
	e := j.entry
	e.Size, j.summer = j.content.Size(), newSummer(j.content)
	if e.Padding, err = zerosAtEnd(j.content); err != nil {
		return nil, err
	}
	var lengths []int64
	for _, other := range others {
		lengths = append(lengths, other.Size, filled(other))
	}
	if e.Padding > 0 {
		lengths = append(lengths, filled(e))
	}
	found, err = j.summer.sums(slices.DeleteFunc(lengths, func(n int64) bool { return n > e.Size }), func() error { return j.unit.alive(ctx) })
	if e.Unpadded = ""; e.Padding > 0 {
		e.Unpadded = found[filled(e)]
	}
	return found, err
}

// succeed notes that the job's file starts with an earlier arrival.
func (j *job) succeed(earlier *ledger.Entry) {
	if j.follow(earlier.Last); earlier.Status == ledger.SetAside {
		e := earlier.Next(ledger.Amend, ledger.Replaced)
		e.Note = "more of it has come"
		j.amended, j.removes = append(j.amended, e), append(j.removes, earlier.RejectsFile)
	}
}

// strangers returns the recent files of other names whose last line may have been cut short, and that the
// content may start with. An upload may be renamed, or sent again under a new name.
func (j *job) strangers(committed []ledger.Unended, inHand []*job) (files []*ledger.Entry, err error) {
	opening := sync.OnceValue(func() []byte { return openingOf(j.content) })
	alike := func(size int64, sum string) bool {
		return sum != "" && size < j.content.Size() && sumOf(opening()[:min(size, int64(len(opening())))]) == sum
	}
	for _, u := range committed {
		if alike(u.Size, u.Opening) {
			e, err := j.unit.session.Latest(u.ID)
			if err != nil {
				return nil, err
			}
			files = append(files, e)
		}
	}
	for _, other := range inHand {
		if other.used() && alike(other.entry.Size, other.entry.Opening) {
			files = append(files, other.entry)
		}
	}
	// One line may start like another by chance.
	return slices.DeleteFunc(files, func(e *ledger.Entry) bool { return e.Name == j.name || e.Last.Record == 1 }), nil
}

// checkStrangers returns errStale if the file starts with one of some that have been committed since it was read.
func (j *job) checkStrangers(since []ledger.Unended) error {
	if !j.used() || j.action != ledger.Process {
		return nil
	}
	defer j.close()
	strangers, err := j.strangers(since, nil)
	if err != nil {
		return err
	}
	var lengths []int64
	for _, e := range strangers {
		lengths = append(lengths, filled(e))
	}
	found, err := newSummer(j.content).sums(lengths, func() error { return nil })
	if err != nil || slices.ContainsFunc(strangers, func(e *ledger.Entry) bool { return starts(e, found) }) {
		return errStale // the next reading reports a failure
	}
	return nil
}

// pieces returns a file of the ledger after the shorter arrivals that have had its earlier records.
func (e *engine) pieces(in input) ([]input, error) {
	for pieces := []input{in}; ; pieces = slices.Insert(pieces, 0, in) {
		piece, err := e.session.Latest(in.id)
		if err != nil || piece.After == nil {
			return pieces, err
		}
		in.id = piece.After.File
	}
}
