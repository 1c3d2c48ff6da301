package merge

import (
	"bytes"
	"fmt"
	"io"
	"slices"

	"github.com/sidingdb/siding/internal/cdr/hashes"
	"github.com/sidingdb/siding/internal/cdr/record"
)

// A Revision takes the parts of some files out of their sessions, and puts new readings in their place.
type Revision struct {
	rules   *Rules
	files   []string
	offered map[seat]offer
	// taken has the numbers of the offers that have found their place.
	taken map[uint64]bool
}

// A seat is where a part belongs: in a session, as the record at some position of its file.
type seat struct {
	session  hashes.Hash
	position int64
}

type offer struct {
	number uint64
	stored []byte
}

// NewRevision starts a revision of the files with these IDs.
func (rs *Rules) NewRevision(files []string) *Revision {
	return &Revision{rules: rs, files: files, offered: map[seat]offer{}, taken: map[uint64]bool{}}
}

// Offer takes a part that Rules.AppendPart made, under a number of the caller's.
func (r *Revision) Offer(number uint64, hash hashes.Hash, stored []byte) error {
	p, err := r.rules.readPart(stored)
	if err == nil {
		r.offered[seat{hash, p.record[record.Position].Int}] = offer{number, bytes.Clone(stored)}
	}
	return err
}

// Taken reports whether an offer has gone out in place of an old part. Any other is a new part.
func (r *Revision) Taken(number uint64) bool { return r.taken[number] }

func (r *Revision) takesOut(p *part) bool { return slices.Contains(r.files, p.file) }

// Revise writes again, under the pass's revision, the sessions that an earlier pass has written.
func (p *Pass) Revise(gone io.Reader) error {
	sessions, err := newReader(gone)
	for err == nil {
		var s *session
		if s, err = readSession(sessions); s == nil {
			break
		}
		if err = p.load(s); err == nil {
			err = p.revise(s)
		}
	}
	if err == nil && p.Refused != nil {
		return fmt.Errorf("a session that was billed cannot be written under these rules: %w", p.Refused)
	}
	return err
}

func (p *Pass) revise(s *session) error {
	p.release(s.parts, -1)
	var parts []*part
	for _, held := range s.parts {
		if at := (seat{s.hash, held.record[record.Position].Int}); p.Revision.takesOut(held) {
			o, offered := p.Revision.offered[at]
			if !offered {
				continue
			}
			delete(p.Revision.offered, at)
			var err error
			if held, err = p.Rules.readPart(o.stored); err != nil {
				return err
			}
			p.Revision.taken[o.number] = true
		}
		parts = append(parts, held)
	}
	if s.parts = parts; len(parts) == 0 {
		return nil
	}
	state := abandoned
	if r := parts[0].rule; r != nil {
		slices.SortStableFunc(parts, func(a, b *part) int { return record.Compare(a.record[r.order], b.record[r.order]) })
		if r.complete(parts) {
			state = completed
		}
	}
	if s.state == late {
		state = late
	}
	return p.end(s, state)
}
