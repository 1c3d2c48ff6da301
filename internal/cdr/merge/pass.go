package merge

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/cdr/hashes"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/route"
)

const (
	// A session is written as incomplete once it has maxParts, or maxBytes of them.
	maxParts = 10_000
	maxBytes = 16 << 20
	// retryAfter is when a session that no route would take is tried again.
	retryAfter = time.Minute
	// rememberFor is how long a session that timed out is remembered at least, to flag its late parts.
	rememberFor = 24 * time.Hour
)

// The states of a session. One that is over is remembered until its deadline.
const (
	open byte = iota
	completed
	abandoned
	// late is only in the files of sessions that have gone out.
	late
)

// flags has the column of each state in which a session goes out.
var flags = [...]string{completed: route.Complete, abandoned: route.Incomplete, late: route.Late}

type session struct {
	hash     hashes.Hash
	deadline time.Time
	state    byte
	// stored has the parts as the file does, until load turns them into parts, which are in order.
	stored []byte
	parts  []*part
	size   int
}

// A Pass takes new parts into the open sessions, and gives out those that are over.
type Pass struct {
	Rules *Rules
	Now   time.Time
	// Flush ends all open sessions, as if they had timed out.
	Flush bool
	// Emit writes a merged record. If it returns a route.Refusal, the parts stay held.
	Emit func(record.Record) error

	// Revision, if set, takes some files' parts out of the sessions.
	Revision *Revision

	// Released is what the pass has changed in the balance of each file, by its ID.
	Released map[string]ledger.Counts
	// Refused is the last reason why a session could not be written.
	Refused error
	// Sessions counts those that were kept, and Due is the first of their deadlines.
	Sessions int64
	Due      time.Time

	old *bufio.Reader
	// successor takes the sessions that are kept, and gone those that have been written, with their parts.
	successor, gone *bufio.Writer
	// next is the old file's first session that has not been reached, and current the one that Add is at.
	next, current *session
	files         map[string]bool
}

// Start begins the pass. old is nil if there is no file of sessions.
func (p *Pass) Start(old io.Reader, successor, gone io.Writer) (err error) {
	p.Released, p.files = map[string]ledger.Counts{}, map[string]bool{}
	p.successor, p.gone = newWriter(successor), newWriter(gone)
	if old == nil {
		return nil
	}
	if p.old, err = newReader(old); err != nil {
		return err
	}
	return p.advance()
}

func (p *Pass) advance() (err error) {
	for {
		if p.next, err = readSession(p.old); p.next == nil || p.next.state != open || p.Revision == nil {
			return err
		}
		if err := p.load(p.next); err != nil {
			return err
		}
		if p.next.parts = slices.DeleteFunc(p.next.parts, p.Revision.takesOut); len(p.next.parts) > 0 {
			return nil
		}
	}
}

// Add takes a part that Rules.AppendPart made. Parts must come in the order of their sessions' hashes.
func (p *Pass) Add(hash hashes.Hash, stored []byte) error {
	if p.current == nil || p.current.hash != hash {
		if err := p.seek(&hash); err != nil {
			return err
		}
	}
	s := p.current
	added, err := p.Rules.readPart(bytes.Clone(stored))
	if err != nil {
		return err
	}
	r := added.rule
	// A completed session's key may be used again. Only a first part shows that it is.
	if s.state == completed && (r.parts > 0 || added.record[r.order].Int == r.first) {
		s.state = open
	}
	i, repeated := slices.BinarySearchFunc(s.parts, added, func(a, b *part) int { return record.Compare(a.record[r.order], b.record[r.order]) })
	if s.state != open || repeated && r.parts == 0 {
		if written, err := p.emit(s.hash, []*part{added}, late); written || err != nil {
			return err
		}
		s.state = open
	}
	s.parts, s.size, s.deadline = slices.Insert(s.parts, i, added), s.size+len(stored), p.Now.Add(r.timeout)
	if len(s.parts) == maxParts || s.size > maxBytes {
		return p.end(s, abandoned)
	}
	if r.complete(s.parts) {
		return p.end(s, completed)
	}
	return nil
}

// complete reports whether the parts of a session are all there.
func (r *rule) complete(parts []*part) bool {
	if r.parts > 0 {
		return len(parts) == r.parts
	}
	for i := len(parts) - 1; i >= 0; i-- {
		if parts[i].record[r.order].Int != r.first+int64(i) || i == len(parts)-1 && !parts[i].closes {
			return false
		}
	}
	return true
}

// seek puts away the current session and all before a hash, or all of them, and makes that one current.
func (p *Pass) seek(hash *hashes.Hash) error {
	for {
		if p.current != nil {
			if err := p.putAway(p.current); err != nil {
				return err
			}
		}
		if p.current = p.next; p.next == nil || hash != nil && hash.Less(p.next.hash) {
			break
		}
		if err := p.advance(); err != nil {
			return err
		}
		if s := p.current; hash != nil && s.hash == *hash {
			if s.state != open && !p.Now.Before(s.deadline) {
				s.state = open
			}
			return p.load(s)
		}
	}
	if p.current = nil; hash != nil {
		p.current = &session{hash: *hash}
	}
	return nil
}

func (p *Pass) load(s *session) error {
	for len(s.stored) > 0 {
		stored, rest, err := cutText(s.stored)
		if err != nil {
			return err
		}
		held, err := p.Rules.readPart(stored)
		if err != nil {
			return err
		}
		s.parts, s.size, s.stored = append(s.parts, held), s.size+len(stored), rest
	}
	return nil
}

func (p *Pass) putAway(s *session) error {
	due := !p.Now.Before(s.deadline)
	if s.state != open && due {
		return nil
	}
	if s.state == open && (due || p.Flush) {
		if err := p.timeOut(s); err != nil {
			return err
		}
	}
	if p.Sessions++; s.state == open && (p.Due.IsZero() || s.deadline.Before(p.Due)) {
		p.Due = s.deadline
	}
	return s.write(p.successor)
}

func (p *Pass) timeOut(s *session) error {
	if err := p.load(s); err != nil {
		return err
	}
	if r := s.parts[0].rule; r != nil && r.complete(s.parts) { // no route would take it before
		return p.end(s, completed)
	}
	return p.end(s, abandoned)
}

// end writes a session, or keeps it for another try. Parts that cannot be summed, since their rule is
// gone, their sum is too large or their key has brought two subscribers together, are written one by one.
func (p *Pass) end(s *session, state byte) error {
	r, groups := s.parts[0].rule, [][]*part{s.parts}
	if _, err := r.join(s.parts); err != nil {
		groups, state = slices.Collect(slices.Chunk(s.parts, 1)), abandoned
	}
	s.parts = nil
	for _, group := range groups {
		written, err := p.emit(s.hash, group, state)
		if err != nil {
			return err
		}
		if !written {
			s.parts = append(s.parts, group...)
		}
	}
	switch {
	case len(s.parts) > 0:
		s.deadline = p.Now.Add(retryAfter)
	case state == completed:
		s.state, s.size, s.deadline = completed, 0, p.Now.Add(r.timeout)
	default:
		s.state, s.size, s.deadline = abandoned, 0, p.Now.Add(rememberFor)
	}
	return nil
}

var (
	errNoRule    = errors.New("the rule of merging is gone")
	errStrangers = errors.New("the parts are of different subscribers")
)

// names reports whether a field must name the same subscriber in all parts. The two ends of a call, which
// are not numbered, may each name another.
func (r *rule) names(f record.Field) bool {
	return (f == record.Served || f == record.IMSI) && r.parts == 0 && !slices.Contains(r.latest, f)
}

// join returns the first part, with the sums of all and the latest values of some fields. A field that
// the first part lacks comes from the next that has it.
func (r *rule) join(parts []*part) (rec record.Record, err error) {
	if r == nil && len(parts) > 1 {
		return nil, errNoRule
	}
	rec = slices.Clone(parts[0].record)
	for _, next := range parts[1:] {
		for i, v := range next.record {
			switch f := record.Field(i); {
			case v.Kind == record.Empty:
			case r.names(f) && rec[f].Kind != record.Empty && record.Compare(rec[f], v) != 0:
				return nil, errStrangers
			case slices.Contains(r.sum, f):
				if rec[f], err = record.Add(rec[f], v); err != nil {
					return nil, err
				}
			case rec[f].Kind == record.Empty || slices.Contains(r.latest, f):
				rec[f] = v
			}
		}
	}
	return rec, nil
}

// emit writes parts as one record.
func (p *Pass) emit(hash hashes.Hash, parts []*part, state byte) (written bool, err error) {
	rec, err := parts[0].rule.join(parts)
	if err == nil {
		err = p.Emit(AppendState(rec, flags[state], len(parts)))
	}
	if _, refused := errors.AsType[*route.Refusal](err); refused {
		p.Refused = err
		return false, nil
	}
	if err != nil {
		return false, err
	}
	p.release(parts, 1)
	for _, gone := range parts {
		p.files[gone.file] = true
	}
	return true, (&session{hash: hash, deadline: p.Now, state: state, parts: parts}).write(p.gone)
}

// release counts the first of a record's parts as written and the others as merged, so many times.
func (p *Pass) release(parts []*part, times int64) {
	for i, released := range parts {
		counts := p.Released[released.file]
		if counts.Held -= times; i == 0 {
			counts.Written += times
		} else {
			counts.Merged += times
		}
		p.Released[released.file] = counts
	}
}

// Files returns the IDs of the files that have a part in what has been written.
func (p *Pass) Files() []string { return slices.Sorted(maps.Keys(p.files)) }

// Finish deals with the remaining sessions, and completes the new files.
func (p *Pass) Finish() error {
	if err := p.seek(nil); err != nil {
		return err
	}
	return errors.Join(p.successor.Flush(), p.gone.Flush())
}
