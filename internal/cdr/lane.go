package cdr

import (
	"encoding/binary"
	"errors"
	"sync"

	"github.com/sidingdb/siding/internal/cdr/format"
	"github.com/sidingdb/siding/internal/cdr/hashes"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/merge"
	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/route"
)

// A lane translates one block at a time. Ordinals and offsets in its results count from the block's start.
type lane struct {
	job     *job
	id      string
	block   format.Block
	decoder format.Decoder
	router  router
	key     []byte
	// whole is the record in hand if it is a session by itself.
	whole record.Record

	records    uint64
	items      []byte
	identities []hashes.Item
	// parts is as the unit's, and sessions has an item for each, whose N is its end.
	parts    []byte
	sessions []hashes.Item
	faults   []string
	// start is the offset of the first record, and last the last one.
	start int64
	last  ledger.Tail
	// seams are the job's, with what this lane has seen of them.
	seams []seam
	// withdrawn has the hashes of the fragments that were billed.
	withdrawn []hashes.Hash
}

var lanes = sync.Pool{New: func() any { return new(lane) }}

func newLane(j *job) *lane {
	l, _ := lanes.Get().(*lane)
	l.job, l.id = j, j.entry.ID()
	l.seams = l.seams[:0]
	for _, tail := range j.tails {
		l.seams = append(l.seams, seam{tail: tail})
	}
	l.router.reset(j.unit.rules.Routes, &j.places)
	return l
}

func (l *lane) free() {
	l.job = nil
	lanes.Put(l)
}

func (l *lane) translate() error {
	l.records, l.withdrawn, l.router.text = 0, l.withdrawn[:0], l.router.text[:0]
	l.items, l.identities, l.parts, l.sessions, l.faults = l.items[:0], l.identities[:0], l.parts[:0], l.sessions[:0], l.faults[:0]
	d, after, left := &l.decoder, l.job.entry.After, l.block.Len()
	for d.Reset(&l.block); d.Next(); {
		for i := range l.seams {
			l.seams[i].see(d)
		}
		if left--; covers(after, d) && !l.job.replays {
			continue
		}
		if l.records == 0 {
			l.start = d.Offset()
		}
		at := len(l.items)
		l.items = append(l.items, make([]byte, itemHeader)...)
		f, err := l.decide()
		if err != nil {
			return err
		}
		l.items[at] = byte(f)
		binary.LittleEndian.PutUint64(l.items[at+1:], uint64(d.Offset()))
		binary.LittleEndian.PutUint32(l.items[at+9:], uint32(len(l.items)-at-itemHeader))
		if l.records++; left == 0 {
			l.last = ledger.Tail{File: l.id, Record: d.Position(), Offset: d.Offset(), Sum: sumOf(d.Raw())}
		}
	}
	return nil
}

// decide settles the fate of the decoder's record as far as that can be done without the ledger, and
// appends the rest of its item.
func (l *lane) decide() (fate, error) {
	j, d := l.job, &l.decoder
	var owns fate
	if j.fates != nil {
		switch was := j.fates[d.Offset()]; {
		case was == duplicate:
			return duplicate, nil
		case was.uses() && !j.replays || was&owned != 0:
			owns = owned
		}
	}
	if isFragment(j.entry, d.Offset()) {
		if owns != 0 && d.Outcome() == format.Accepted {
			l.withdrawn = append(l.withdrawn, l.identity())
		}
		return duplicate, nil
	}
	switch d.Outcome() {
	case format.Filtered:
		return filtered | owns, nil
	case format.Rejected:
		l.reject(d.Rejection(), d.Fault())
		return rejected | owns, nil
	}
	at := len(l.items)
	f, err := l.accept()
	if refusal, ok := errors.AsType[*route.Refusal](err); ok {
		rejection := d.Rejection()
		rejection.Reason, l.items = refusal.Error(), l.items[:at]
		l.reject(rejection, refusal.Fault)
		return rejected | owns, nil
	}
	if j.unit.rules.Window > 0 {
		l.identities = append(l.identities, identityItem(l.identity(), l.records, owns != 0))
	}
	return f, err
}

func (l *lane) identity() hashes.Hash {
	l.key = l.decoder.AppendIdentity(l.key[:0])
	return hashes.Of(l.key)
}

func (l *lane) accept() (f fate, err error) {
	rec := l.decoder.Record()
	if merging := l.job.unit.rules.Merge; merging.Any() {
		const header = 4 + 8
		at := len(l.parts)
		parts, share, session, err := merging.AppendPart(append(l.parts, make([]byte, header)...), rec, l.id)
		if err != nil {
			return rejected, err
		}
		switch l.parts = parts[:at]; share {
		case merge.All:
			l.whole = merge.AppendState(append(l.whole[:0], rec...), route.Complete, 1)
			rec = l.whole
		case merge.Some:
			binary.LittleEndian.PutUint32(parts[at:], uint32(len(parts)-at-4))
			binary.LittleEndian.PutUint64(parts[at+4:], l.records)
			l.parts, l.sessions = parts, append(l.sessions, hashes.Item{Hash: session, N: uint64(len(parts))})
			return partial, nil
		}
	}
	l.items, err = l.router.appendLines(l.items, rec)
	return written, err
}

func (l *lane) reject(r format.Rejection, fault string) {
	l.items, l.faults = appendReject(l.items, rejectOf(l.job.name, r)), append(l.faults, fault)
}
