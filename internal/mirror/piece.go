package mirror

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/mirror/spill"
	"github.com/sidingdb/siding/internal/mirror/store"
)

const (
	// A piece of defaultPieceSize keeps the grid busy, and the stream waiting, for a few
	// milliseconds. A hash weighs hashWeight beside its bytes: that is what a command costs.
	defaultPieceSize = 3 << 20
	hashWeight       = 512
)

// A piece is a stretch of the hashes of a pass, as its snapshot has them.
type piece struct {
	hashes []hash
	// The slots before finished have nothing in later pieces.
	finished int
	// found is what the grid has, for a comparison.
	found []foundField

	arena  arena
	fields []store.Field
	weight int
}

// A hash is all or part of what one hash in the grid should hold.
type hash struct {
	slot int
	key  []byte
	// partial says that other fields are none of the pass's business, except for those in absent.
	partial bool
	// listed says that the grid may have had the hash when the pass began.
	listed          bool
	present, absent []store.Field
	// A hash too large for a piece comes in parts: all but the first are continued, and all but
	// the last are unfinished. No part is empty.
	continued, unfinished bool
}

// deliver cuts the sorted records into pieces and passes each through the stages. The cutting and
// the stages all run at once, each on its own piece.
func (p *pass) deliver(ctx context.Context, stages []func(context.Context, *piece) error) error {
	group, ctx := errgroup.WithContext(ctx)
	pieces := len(stages) + 2
	free := make(chan *piece, pieces)
	for range pieces - 1 {
		free <- &piece{}
	}
	c := cutter{pass: p, piece: &piece{}, free: free, full: make(chan *piece, pieces)}
	next := c.full
	for i, stage := range stages {
		in, out := next, free
		if i < len(stages)-1 {
			next = make(chan *piece, pieces)
			out = next
		}
		group.Go(func() error {
			for finished := 0; finished < p.grid.Slots(); {
				pc, err := await(ctx, in)
				if err != nil {
					return err
				}
				if err := stage(ctx, pc); err != nil {
					return err
				}
				finished = pc.finished
				if out <- pc; out == free {
					p.meter.slotsFinished.Store(int64(finished))
				}
			}
			return nil
		})
	}
	group.Go(func() error {
		if err := p.sorter.Each(func(r *spill.Record) error { return c.add(ctx, r) }); err != nil {
			return err
		}
		c.piece.finished = p.grid.Slots()
		c.full <- c.piece
		return nil
	})
	return group.Wait()
}

// A cutter gathers sorted records into hashes, and those into pieces.
type cutter struct {
	pass       *pass
	free, full chan *piece
	piece      *piece
	// open is the piece's last hash. It began at that field and that weight.
	open                   *hash
	firstField, fromWeight int
	// last is the latest field of the open hash, in a pass that lists fields.
	last []byte
}

func (c *cutter) add(ctx context.Context, r *spill.Record) error {
	sameHash := c.open != nil && bytes.Equal(c.open.key, r.Key)
	listsFields := c.pass.listsFields()
	if listsFields {
		// A listed field follows the snapshot's word on it, if there is any, and may be listed twice.
		if sameHash && r.Kind == spill.Absent && bytes.Equal(c.last, r.Field) {
			return nil
		}
		c.last = append(c.last[:0], r.Field...)
	}
	if size := c.pass.pieceSize; !sameHash || r.Kind != spill.Name && c.piece.weight-c.fromWeight >= size {
		// A piece runs a little over to end with a slot, which then takes one call.
		if weight := c.piece.weight; weight >= size && (sameHash || r.Slot != c.open.slot || weight >= size+size/8) {
			c.open.unfinished = sameHash
			if err := c.cut(ctx, r.Slot); err != nil {
				return err
			}
		}
		pc := c.piece
		partial := listsFields || c.pass.scope.keys != nil && c.pass.keys.holdsPointers(r.Key)
		pc.hashes = append(doubled(pc.hashes), hash{slot: r.Slot, key: pc.arena.keep(r.Key), partial: partial, continued: sameHash})
		pc.weight += hashWeight + len(r.Key)
		c.open, c.firstField, c.fromWeight = &pc.hashes[len(pc.hashes)-1], len(pc.fields), pc.weight
	}
	pc := c.piece
	switch r.Kind {
	case spill.Name:
		c.open.listed = true
	case spill.Absent:
		c.open.absent = append(c.open.absent, store.Field{Name: pc.arena.keep(r.Field)})
		pc.weight += hashWeight/16 + len(r.Field)
	case spill.Present:
		value := r.Value
		if len(value) < spill.LongValue {
			value = pc.arena.keep(value)
		}
		pc.fields = append(doubled(pc.fields), store.Field{Name: pc.arena.keep(r.Field), Value: value})
		c.open.present = pc.fields[c.firstField:]
		size := len(r.Value)
		if c.pass.digests {
			size = int(binary.LittleEndian.Uint32(r.Value[8:]))
		}
		pc.weight += hashWeight/16 + len(r.Field) + size
	}
	return nil
}

// doubled makes room for one more. append's smaller steps would leave four times a piece as garbage.
func doubled[T any](s []T) []T {
	if len(s) < cap(s) {
		return s
	}
	return slices.Grow(s, len(s)+1)
}

func (c *cutter) cut(ctx context.Context, finished int) (err error) {
	c.piece.finished = finished
	c.full <- c.piece
	if c.piece, err = await(ctx, c.free); err != nil {
		return err
	}
	pc := c.piece
	pc.arena.reset()
	clear(pc.fields)
	pc.hashes, pc.fields, pc.found, pc.weight = pc.hashes[:0], pc.fields[:0], pc.found[:0], 0
	return nil
}
