package mirror

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sidingdb/siding/internal/mirror/store"
	"github.com/sidingdb/siding/internal/view"
)

const (
	simSlots  = 8
	simGroups = 2
)

type simHashes map[string]map[string]string

func (h simHashes) put(key, field, value string) {
	if h[key] == nil {
		h[key] = map[string]string{}
	}
	h[key][field] = value
}

type simSlot struct {
	store.Slot
	hashes simHashes
}

// simData is what the primaries, the replicas or a backup hold. Slot n is in group n%simGroups.
type simData [simSlots]simSlot

func (d *simData) copyGroup(from *simData, group int) {
	for slot := group; slot < simSlots; slot += simGroups {
		s := simSlot{Slot: from[slot].Slot, hashes: simHashes{}}
		s.Marks = map[string]view.Mark{}
		maps.Copy(s.Marks, from[slot].Marks)
		for key, fields := range from[slot].hashes {
			s.hashes[key] = maps.Clone(fields)
		}
		d[slot] = s
	}
}

func simSlotOf(key string) int {
	if _, tag, tagged := strings.Cut(key, "{"); tagged {
		return int(tag[0] - '0')
	}
	return int(crc32.ChecksumIEEE([]byte(key)) % simSlots)
}

// simGrid is one process's connection to the grid.
type simGrid struct{ *process }

func (simGrid) Slots() int          { return simSlots }
func (simGrid) Slot(key []byte) int { return simSlotOf(string(key)) }
func (simGrid) Tag(slot int) string { return strconv.Itoa(slot) }
func (simGrid) Close()              {}

func (g simGrid) Directory(context.Context) ([]view.Descriptor, error) {
	return []view.Descriptor{{Name: "v", Sources: g.shards}}, nil
}
func (simGrid) Publish(context.Context, view.Descriptor) error              { return nil }
func (simGrid) Withdraw(context.Context, view.Descriptor) error             { return nil }
func (simGrid) Announce(context.Context, view.Applied, time.Duration) error { return nil }
func (simGrid) Vouch(context.Context, time.Duration) error                  { return nil }
func (simGrid) Forget(context.Context, string) error                        { return nil }
func (simGrid) Announced(context.Context, string) (bool, error)             { return false, nil }
func (simGrid) NullKeys(context.Context, string) (int64, error)             { return 0, nil }
func (simGrid) Evicts(context.Context) (string, error)                      { return "", nil }

func (g simGrid) ReadSlots(ctx context.Context) ([]store.Slot, error) {
	slots := make([]store.Slot, simSlots)
	g.locked(func() { g.promotionsSeen = g.promotions })
	for i := range slots {
		err := g.step(ctx, func() error {
			if state, _ := parseState(g.grid[i].State); g.sabotage == skipNothing && state.epoch != 0 {
				state.rows = Position{Commit: g.source.acknowledged}
				state.pointers = state.rows
				g.grid[i].State = string(state.appendTo(nil))
			}
			slots[i] = g.grid[i].Slot
			slots[i].Marks = maps.Clone(slots[i].Marks)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return slots, nil
}

func cloneCall(c store.Call) store.Call {
	c.Expect, c.Next, c.Ops = bytes.Clone(c.Expect), bytes.Clone(c.Next), slices.Clone(c.Ops)
	for i := range c.Ops {
		op := &c.Ops[i]
		op.Key, op.Fields = bytes.Clone(op.Key), slices.Clone(op.Fields)
		for j, f := range op.Fields {
			op.Fields[j] = store.Field{Name: bytes.Clone(f.Name), Value: bytes.Clone(f.Value)}
		}
	}
	return c
}

// Apply makes the calls in any order. When it fails, the rest may still arrive, seconds later.
func (g simGrid) Apply(ctx context.Context, calls []store.Call) error {
	var order []int
	g.locked(func() { order = g.random.Perm(len(calls)) })
	var failure error
	for _, i := range order {
		call := cloneCall(calls[i])
		if failure == nil {
			failure = g.step(ctx, func() error {
				if g.faults&delays != 0 && len(call.Ops) > 0 && g.random.IntN(100) == 0 {
					return errCutOff
				}
				return g.execute(call)
			})
		}
		if failure != nil {
			g.locked(func() { g.later(3*time.Second, func() { _ = g.execute(call) }) })
		}
	}
	return failure
}

func (w *world) execute(c store.Call) error {
	s := &w.grid[c.Slot]
	if s.State == string(c.Next) {
		return nil
	}
	if s.State != string(c.Expect) && w.sabotage != noCompareAndSet {
		return &store.ConflictError{Slot: c.Slot, State: s.State}
	}
	for _, op := range c.Ops {
		if simSlotOf(string(op.Key)) != c.Slot {
			w.fail("a call for slot %d writes %s", c.Slot, op.Key)
		}
		if w.faults&sharing != 0 && op.Action != store.Put && op.Action != store.Delete {
			w.fail("%s is replaced, with any fields of other sources", op.Key)
		}
		if w.sabotage == pointersLast && op.Action == store.Put && strings.HasPrefix(string(op.Key), view.PointersPrefix("v")) {
			w.later(10*time.Millisecond, func() { w.perform(w.grid[c.Slot].hashes, op) })
			continue
		}
		w.perform(s.hashes, op)
	}
	for _, m := range c.Marks {
		if m.Mark == "" && s.Marks[m.View] != "" && w.faults&(losses|alterations|tampering) == 0 {
			w.fail("slot %d has lost nothing, and is made unreadable", c.Slot)
		}
		s.Marks[m.View] = m.Mark
	}
	if s.State = string(c.Next); c.Generation != "" {
		s.Generation = c.Generation
	}
	w.observe()
	return nil
}

func (w *world) perform(hashes simHashes, op store.Op) {
	key := string(op.Key)
	switch op.Action {
	case store.Adopt:
		if hashes[key] = hashes[string(op.From)]; hashes[key] == nil {
			w.fail("%s is adopted and does not exist", op.From)
		}
		delete(hashes, string(op.From))
	case store.Replace:
		delete(hashes, key)
		fallthrough
	case store.Put:
		for _, f := range op.Fields {
			hashes.put(key, string(f.Name), string(f.Value))
		}
	case store.Delete:
		for _, f := range op.Fields {
			delete(hashes[key], string(f.Name))
		}
	}
	if len(hashes[key]) == 0 {
		delete(hashes, key)
	}
}

// failOver replaces a group's primary by its replica, which lacks the latest writes.
func (w *world) failOver(group int) {
	w.grid.copyGroup(&w.replicas, group)
	w.promotions++
}

// WaitForReplicas vouches for nothing if a primary has been replaced since the last call.
func (g simGrid) WaitForReplicas(ctx context.Context, _ time.Duration) (ok bool, err error) {
	err = g.step(ctx, func() error {
		if g.faults&failovers != 0 && g.random.IntN(8) == 0 {
			g.failOver(g.random.IntN(simGroups))
		}
		ok, g.promotionsSeen = g.promotions == g.promotionsSeen || g.sabotage == waitAcrossFailover, g.promotions
		for group := range simGroups {
			if g.sabotage != noWait {
				g.replicas.copyGroup(&g.grid, group)
			}
		}
		return nil
	})
	return ok, err
}

func (g simGrid) Fetch(ctx context.Context, lookups []store.Lookup, visit func(int, store.Field)) error {
	for i, l := range lookups {
		var fields map[string]string
		if err := g.step(ctx, func() error { fields = maps.Clone(g.grid[g.Slot(l.Key)].hashes[string(l.Key)]); return nil }); err != nil {
			return err
		}
		for name, value := range fields {
			if l.Names == nil || slices.ContainsFunc(l.Names, func(n []byte) bool { return string(n) == name }) {
				visit(i, store.Field{Name: []byte(name), Value: []byte(value)})
			}
		}
	}
	return nil
}

func (g simGrid) Scan(ctx context.Context, prefixes []string, visit func([]byte) error) error {
	for slot := range simSlots {
		var keys []string
		err := g.step(ctx, func() error { keys = slices.Sorted(maps.Keys(g.grid[slot].hashes)); return nil })
		for _, key := range keys {
			if g.sabotage != keepStrays && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(key, p) }) {
				err = errors.Join(err, visit([]byte(key)))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
