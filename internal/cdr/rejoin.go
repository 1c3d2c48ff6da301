package cdr

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"

	"github.com/sidingdb/siding/internal/cdr/format"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/text"
)

const ambiguous = "it may be the rest of the last file of its name, which was cut short, or a new one: if it is new, " +
	"run `siding cdr recycle`; if not, put the two in the inbox as one file and dismiss them"

// rejoin puts an archived arrival in front of the content if the content is its rest, as when an uploader
// opens the name again to append. It is if the two make more sense together than apart.
func (j *job) rejoin(ctx context.Context, earlier *ledger.Entry) bool {
	if earlier.Kept == "" || j.unit.now().Sub(earlier.Time) > growsFor || j.content.Size() == 0 {
		return false
	}
	reused := earlier.Began > 1
	// This spares a feed that uses one name for all its files from having each read three more times.
	if reused && earlier.Status == ledger.Done && (earlier.Last == nil || earlier.Used > earlier.Last.Offset) {
		if first := j.survey(ctx, j.content, 1, 0); first.records == 1 && first.faults == 0 && !first.truncated {
			return false
		}
	}
	file, err := j.open(j.unit.session.Path(earlier.Kept))
	if err != nil {
		return false
	}
	content := join(file, earlier.Size, j.content, j.content.Size())
	first := j.survey(ctx, io.NewSectionReader(file, 0, earlier.Size), math.MaxInt64, 0)
	second, both := j.survey(ctx, j.content, math.MaxInt64, 0), j.survey(ctx, content, math.MaxInt64, first.records+1)
	joined := fitTogether(first, second, both, reused)
	if joined && reused && second.sound() {
		j.setAside(ambiguous)
		return false
	}
	if joined {
		j.content, j.entry.RestAt = content, earlier.Size
	}
	return joined
}

// fitTogether judges whether two files are one. reused says that their name has been that of others before.
func fitTogether(first, second, both survey, reused bool) bool {
	extra := both.faults - first.faults - second.faults
	switch {
	case second.startsLike(first): // it is being sent again
		return false
	case both.unreadable:
		return first.cutShort && second.unfinished()
	case first.packed && first.truncated:
		return true
	case both.truncated:
		return extra < 0 || second.unfinished() && (first.cutShort || !reused)
	case !first.unfinished() && !first.unended && first.faults == 0 && both.markedFails:
		return false
	case second.unreadable:
		return true
	}
	// An end that is made good outweighs a record that turns out invalid, but not a misshapen one.
	for _, s := range []survey{first, second} {
		if s.unfinished() {
			extra -= (invalid + misshapen) / 2
		}
	}
	return extra < 0
}

// The weights of a record's faults.
const (
	invalid   = 2
	misshapen = 4
)

// A survey is how well some content reads.
type survey struct {
	records int64
	// opening is the first record, unless that is rejected.
	opening []byte
	// faults adds up the weights of the rejected records, but for one that the end cuts short.
	faults int64
	// markedFails says that one record, which was asked for, is rejected.
	markedFails                            bool
	packed, unended, truncated, unreadable bool
	// cutShort says that it is truncated, or unreadable and stops within a line.
	cutShort bool
}

func (s survey) unfinished() bool { return s.truncated || s.unreadable || s.records == 0 }

// startsLike reports whether its first record is another's, as far as it goes.
func (s survey) startsLike(other survey) bool {
	if s.records == 1 && s.unended {
		return s.opening != nil && bytes.HasPrefix(other.opening, s.opening)
	}
	return s.opening != nil && bytes.Equal(other.opening, s.opening)
}

// sound reports whether it would do as a file by itself.
func (s survey) sound() bool { return !s.unfinished() && s.faults == 0 }

// survey reads up to so many records, and looks at the one at the marked position.
func (j *job) survey(ctx context.Context, content *io.SectionReader, most, marked int64) (s survey) {
	s.packed = text.IsPacked(openingOf(content))
	r, err := j.openContent(content)
	var last int64
	if err == nil {
		defer r.Close()
	}
	var b format.Block
	var d format.Decoder
	for err == nil {
		err = errors.Join(r.Next(&b), j.unit.alive(ctx))
		for d.Reset(&b); d.Next(); {
			if s.records == most {
				return s
			}
			if last = 0; d.Misshapen() {
				last = misshapen
			} else if d.Outcome() == format.Rejected {
				last = invalid
			}
			if s.records == 0 && last == 0 {
				s.opening = bytes.Clone(d.Raw())
			}
			s.records, s.faults, s.markedFails = s.records+1, s.faults+last, s.markedFails || last > 0 && d.Position() == marked
		}
		s.unended = r.Unended()
	}
	fault, _ := errors.AsType[*format.FileError](err)
	s.truncated = fault != nil && fault.Fault == format.Truncated
	if s.unreadable = !s.truncated && !errors.Is(err, io.EOF); s.truncated && s.unended {
		s.faults -= last
	}
	if s.cutShort = s.truncated; fault != nil && fault.Fault != format.NoFormat && !s.truncated {
		end := []byte{0}
		s.cutShort = readFull(content, end, content.Size()-1) == nil && end[0] != '\n'
	}
	return s
}
