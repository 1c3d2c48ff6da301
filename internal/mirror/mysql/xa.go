package mysql

import (
	"slices"

	"github.com/sidingdb/siding/internal/mirror"
)

const (
	// maxHeld bounds the memory of the XA transactions that wait for their decision. The views of any
	// that do not fit are read again when it commits.
	maxHeld      = 64 << 20
	heldOverhead = 256
	// lastOrdinal is beyond any row, so that a loss counts whichever of them an earlier session delivered.
	lastOrdinal = 1 << 62
)

// held has changes that may yet be rolled back.
type held struct {
	changes  []mirror.Change
	size     int
	overflow bool
}

// add keeps a copy of c, unless it does not fit beside what others take.
func (h *held) add(c *mirror.Change, others int) {
	if h.overflow {
		return
	}
	kept := *c
	kept.Old, kept.New = h.keep(c.Old), h.keep(c.New)
	if h.changes, h.size = append(h.changes, kept), h.size+heldOverhead; h.size+others > maxHeld {
		*h = held{overflow: true}
	}
}

func (h *held) keep(r *mirror.Row) *mirror.Row {
	if r != nil {
		h.size += len(r.Key) + len(r.Field) + len(r.JSON)
		for _, value := range r.Lookups {
			h.size += len(value)
		}
	}
	return r.Clone()
}

// A prepared transaction has logged its rows. Another event, at any later time, decides it.
type prepared struct {
	start   place
	touched []bool
	held
}

type preparedSet struct {
	byXID map[string]*prepared
	size  int
}

// oldest returns the first place from which all of the set is logged, and at the latest limit.
func (s *preparedSet) oldest(limit place) place {
	for _, p := range s.byXID {
		if p.start.Position < limit.Position {
			limit = p.start
		}
	}
	return limit
}

// remove returns nil for a transaction that was prepared before the stream began.
func (s *preparedSet) remove(xid string) *prepared {
	p := s.byXID[xid]
	if p != nil {
		delete(s.byXID, xid)
		s.size -= p.size
	}
	return p
}

func (d *decoder) decodePrepare(body []byte) error {
	xid, onePhase, err := parsePrepare(body)
	if err != nil {
		return err
	}
	defer d.finish()
	p := &prepared{d.tx.start, slices.Clone(d.tx.touched), d.tx.held}
	if onePhase {
		return d.commitPrepared(p)
	}
	d.prepared.remove(xid)
	d.prepared.byXID[xid], d.prepared.size = p, d.prepared.size+p.size
	return nil
}

// commitPrepared delivers the changes as those of the transaction that decides them.
func (d *decoder) commitPrepared(p *prepared) error {
	d.tx.xa, d.tx.ordinal = false, lastOrdinal
	switch {
	case p == nil:
		return d.loseAll("an XA transaction was committed that had been prepared before the start of the binlog that Siding has read")
	case p.overflow:
		return d.loseEach(p.touched, "an XA transaction was too large to hold until its commit")
	}
	for i := range p.changes {
		if err := d.emit(&p.changes[i]); err != nil {
			return err
		}
	}
	return nil
}
