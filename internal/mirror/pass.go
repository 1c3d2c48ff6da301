package mirror

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror/spill"
)

// A scope says which hashes a pass is about: either all of some slots, or those of some keys.
type scope struct {
	// slots is nil for all of them.
	slots []bool
	keys  keySet
	// listing, which goes with slots, names the hashes that the grid has.
	listing *listing
}

// A keySet holds keys of a view, each with pointers that may have led to its rows. Those are
// suspects: unless a row still accounts for one, it should be gone.
type keySet map[string]map[pointer]struct{}

type pointer struct{ hash, field string }

func (k keySet) add(key []byte) {
	if _, ok := k[string(key)]; !ok {
		k[string(key)] = nil
	}
}

func (k keySet) suspect(key, hash, field []byte) {
	if k[string(key)] == nil {
		k[string(key)] = map[pointer]struct{}{}
	}
	k[string(key)][pointer{string(hash), string(field)}] = struct{}{}
}

// covers reports whether the scope has an entry that lies in slot and stands for a row with key.
func (s scope) covers(slot int, key []byte) bool {
	if s.keys != nil {
		_, ok := s.keys[string(key)]
		return ok && key != nil
	}
	return s.slots == nil || s.slots[slot]
}

// A pass works out what a scope should hold, without stopping the stream.
//
// It starts to record streamed changes, takes a snapshot that sees all earlier ones, and waits until
// the stream has passed every transaction in the snapshot. From then on, an entry is as its last
// recorded change says, or else as the snapshot says, however long ago that was.
type pass struct {
	*session
	standing
	view  *mirrored
	scope scope
	// digests has each value stand as its digest and size, which is enough to compare it.
	digests bool
	seed    maphash.Seed
	meter   *meter
	// waited is the time spent waiting for the stream, which costs the source nothing.
	waited time.Duration

	overlay *spill.Overlay
	// mu guards sorter while the source and the grid are both being read.
	mu     sync.Mutex
	sorter *spill.Sorter
}

func (s *session) newPass(v *mirrored, st standing, sc scope, task string) *pass {
	return &pass{
		session: s, standing: st, view: v, scope: sc, seed: maphash.MakeSeed(),
		meter: &meter{task: task, expectedRows: st.table.Rows, slots: int64(s.grid.Slots())},
	}
}

// run hands what the scope should hold to consume, piece by piece and in order of slot.
func (p *pass) run(ctx context.Context, consume ...func(context.Context, *piece) error) error {
	ctx, cancel := clock.Within(ctx, p.era)
	defer cancel()
	err := p.record(ctx, func() error {
		if err := p.gather(ctx); err != nil {
			return err
		}
		return p.deliver(ctx, consume)
	})
	if errors.Is(err, ErrSchemaChanged) {
		p.applier.suspicious.Ring()
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// record runs work while the applier adds changes to the overlay.
func (p *pass) record(ctx context.Context, work func() error) error {
	if p.scope.keys == nil {
		if err := p.tablePasses.take(ctx); err != nil {
			return err
		}
		defer p.tablePasses.release()
		p.meter.started = time.Now()
		p.view.shown.work.Store(p.meter)
		defer p.view.shown.work.CompareAndSwap(p.meter, nil)
	}
	// Changes from before the table was described may have another shape, or come from a partition
	// that has left. They must be out of the way, replays of them too, or they would be laid over the
	// snapshot.
	if err := p.catchUp(ctx); err != nil {
		return err
	}
	p.sorter, p.overlay = spill.NewSorter(p.config.SpillDir), spill.NewOverlay(p.config.SpillDir, p.grid.Slots())
	p.sorter.ByField = p.listsFields()
	defer p.sorter.Close()
	defer p.overlay.Close()
	v := p.view
	if err := p.applier.do(ctx, func(context.Context) error { v.passes = append(v.passes, p); return nil }); err != nil {
		return err
	}
	defer func() {
		// This must be done even if ctx has ended. If the session has, it does not matter.
		_ = p.applier.do(p.lifetime, func(context.Context) error {
			v.passes = slices.DeleteFunc(v.passes, func(other *pass) bool { return other == p })
			return nil
		})
	}()
	return work()
}

// catchUp waits until the grid has every transaction that the source has committed.
func (p *pass) catchUp(ctx context.Context) error {
	marker, err := p.source.Marker(ctx)
	if err != nil {
		return err
	}
	defer func(since time.Time) { p.waited += time.Since(since) }(time.Now())
	return p.applier.reach(ctx, marker)
}

// gather fills the sorter with the snapshot's entries, and with the names of the hashes that the
// grid has, so that those which the source lacks come out empty.
func (p *pass) gather(ctx context.Context) error {
	group, both := errgroup.WithContext(ctx)
	group.Go(func() error { return p.readSource(both) })
	if p.scope.keys == nil {
		group.Go(func() error { return p.scanGrid(both) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return p.catchUp(ctx)
}

func (p *pass) readSource(ctx context.Context) error {
	query := Query{View: p.view.index, Build: p.table.Build}
	var scratch arena
	suspects := map[pointer]struct{}{}
	for key, pointers := range p.scope.keys {
		query.Keys = append(query.Keys, []byte(key))
		if err := p.add(spill.Name, entry{key: p.keys.hashOf(&scratch, []byte(key))}); err != nil {
			return err
		}
		for ptr := range pointers {
			suspects[ptr] = struct{}{}
		}
	}

	counter := p.metrics.rowsRead.WithLabelValues(p.keys.name)
	step, uncounted := 1024, 0
	if p.limiter != nil {
		step = min(step, p.limiter.Burst())
	}
	count := func() {
		p.meter.rowsRead.Add(int64(uncounted))
		counter.Add(float64(uncounted))
		uncounted = 0
	}
	defer count()
	err := p.source.Read(ctx, query, func(r *Row) error {
		if err := r.checkSize(p.rowLimit); err != nil {
			return err
		}
		scratch.reset()
		if err := p.add(spill.Present, p.keys.row(&scratch, r)); err != nil {
			return err
		}
		for i := range p.keys.pointerPrefixes {
			if e, ok := p.keys.pointer(&scratch, r, i); ok {
				if len(suspects) > 0 {
					delete(suspects, pointer{string(e.key), string(e.field)})
				}
				if err := p.add(spill.Present, e); err != nil {
					return err
				}
			}
		}
		if uncounted++; uncounted < step {
			return nil
		}
		if count(); p.limiter != nil && p.scope.keys == nil {
			clock.Sleep(ctx, p.limiter.ReserveN(time.Now(), step).Delay())
		}
		return ctx.Err()
	})
	for ptr := range suspects {
		if err == nil {
			err = p.add(spill.Absent, entry{key: []byte(ptr.hash), field: []byte(ptr.field)})
		}
	}
	return err
}

// digestSize covers a value's digest and its length.
const digestSize = 8 + 4

func (p *pass) add(kind spill.Kind, e entry) error {
	r := spill.Record{Slot: p.grid.Slot(e.key), Kind: kind, Key: e.key, Field: e.field, Value: e.value}
	if p.scope.slots != nil && !p.scope.slots[r.Slot] {
		return nil
	}
	var digest [digestSize]byte
	if p.digests && kind == spill.Present {
		binary.LittleEndian.PutUint64(digest[:], maphash.Bytes(p.seed, e.value))
		binary.LittleEndian.PutUint32(digest[8:], uint32(len(e.value)))
		r.Value = digest[:]
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sorter.Add(&r)
}
