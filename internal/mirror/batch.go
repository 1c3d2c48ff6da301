package mirror

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/sidingdb/siding/internal/mirror/spill"
	"github.com/sidingdb/siding/internal/mirror/store"
	"github.com/sidingdb/siding/internal/view"
)

const (
	// batchSize bounds the changes that go to the grid in one batch. Under a backlog, a batch this
	// large has several changes for most slots, which then share a call.
	batchSize = 16 << 20
	// A batch is also full once one slot has crowdedSlot edits. They go in one call, during which
	// the server answers nobody else.
	crowdedSlot = 2000
)

// A batch holds the edits that the applier has accepted and not yet written.
type batch struct {
	rows, pointers []edit
	removesPointer bool
	arena          arena
	// bySlot counts the edits, and crowded says that one count has reached crowdedSlot.
	bySlot  []int
	crowded bool

	// leaving has the pointers of rows that take another primary key and keep the lookup's value.
	leaving []edit

	// mustReach is the latest position of any row whose old pointer the batch removes. On a replay
	// rows can be ahead of pointers, and a row may have that value again: the batch stays open
	// until it has the changes that say so.
	mustReach Position
}

// An edit puts or deletes one entry.
type edit struct {
	slot   int
	action store.Action
	key    []byte
	field  [1]store.Field
}

func (e *edit) op() store.Op { return store.Op{Action: e.action, Key: e.key, Fields: e.field[:]} }

func (b *batch) size() int { return b.arena.size + changeOverhead*(len(b.rows)+len(b.pointers)) }

func (b *batch) count(slot int) {
	b.bySlot[slot]++
	b.crowded = b.crowded || b.bySlot[slot] >= crowdedSlot
}

// accept turns a change into edits.
func (a *applier) accept(c *Change) {
	v := a.views[c.View]
	if v.table.Problem != "" {
		return
	}
	if c.Lost != "" {
		v.lost, v.lostAt = cause{"unlogged_change", c.Lost}, c.Position
		return
	}
	if err := cmp.Or(c.New.checkSize(a.rowLimit), c.Old.checkSize(a.rowLimit)); err != nil {
		v.lost, v.lostAt = cause{"row_too_large", err.Error()}, c.Position
		return
	}
	v.changes++
	moved := c.Old == nil || c.New == nil || !same(c.Old.Key, c.New.Key) || !bytes.Equal(c.Old.Field, c.New.Field)
	used, edits := a.batch.arena.arenaLevel, len(a.batch.rows)+len(a.batch.pointers)
	oldSlot := 0
	if c.Old != nil && moved {
		oldSlot, _ = a.editRow(v, c, c.Old, store.Delete)
	}
	if c.New != nil {
		slot, needed := a.editRow(v, c, c.New, store.Put)
		v.reshaped = v.reshaped || needed && c.Shape != v.table.Shape
		if !moved {
			oldSlot = slot
		}
	}
	for i := range v.keys.pointerPrefixes {
		if !moved && same(c.Old.Lookups[i], c.New.Lookups[i]) {
			continue
		}
		if e, ok := v.keys.pointer(&a.batch.arena, c.Old, i); ok {
			v.sample.addPointer(c.Old.Key, e)
			if slot, needed := a.editPointer(v, c, c.Old, e, store.Delete); needed {
				a.batch.removesPointer = true
				if c.New != nil && !bytes.Equal(c.Old.Field, c.New.Field) && same(c.Old.Lookups[i], c.New.Lookups[i]) {
					a.batch.leaving = append(a.batch.leaving, edit{slot, store.Put, e.key, [1]store.Field{{Name: e.field, Value: []byte(view.Leaving)}}})
				}
				if v.marks[slot] != incomplete {
					a.batch.mustReach = later(a.batch.mustReach, a.slots[oldSlot].state.rows)
				}
			}
		}
		if e, ok := v.keys.pointer(&a.batch.arena, c.New, i); ok {
			a.editPointer(v, c, c.New, e, store.Put)
		}
	}
	if edits == len(a.batch.rows)+len(a.batch.pointers) {
		a.batch.arena.arenaLevel = used // A replay of any length takes no memory.
	}
}

// same reports whether two values are equal or both NULL.
func same(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

// editRow returns the row's slot, and whether that slot still needed the edit.
func (a *applier) editRow(v *mirrored, c *Change, r *Row, action store.Action) (slot int, needed bool) {
	b := &a.batch
	e := v.keys.row(&b.arena, r)
	slot = a.record(v, r, e, action)
	if r.Key != nil {
		v.sample.addKey(r.Key)
		a.journal.change(e.key, e.field, c, action)
	}
	if needed = a.slots[slot].state.rows.Compare(c.Position) < 0; needed {
		b.count(slot)
		b.rows = append(b.rows, edit{slot, action, e.key, [1]store.Field{{Name: b.arena.keep(e.field), Value: b.arena.keep(e.value)}}})
	}
	return slot, needed
}

// editPointer returns the pointer's slot, and whether that slot still needed the edit.
func (a *applier) editPointer(v *mirrored, c *Change, r *Row, e entry, action store.Action) (slot int, needed bool) {
	slot = a.record(v, r, e, action)
	if needed = a.slots[slot].state.pointers.Compare(c.Position) < 0; needed {
		a.batch.count(slot)
		a.batch.pointers = append(a.batch.pointers, edit{slot, action, e.key, [1]store.Field{{Name: e.field}}})
	}
	return slot, needed
}

// record tells the view's passes of an edit before the grid has it, and returns its slot.
func (a *applier) record(v *mirrored, r *Row, e entry, action store.Action) int {
	slot := a.grid.Slot(e.key)
	for _, p := range v.passes {
		if p.scope.covers(slot, r.Key) {
			kind := spill.Present
			if action == store.Delete {
				kind = spill.Absent
			}
			p.overlay.Add(&spill.Record{Slot: slot, Kind: kind, Key: e.key, Field: e.field, Value: e.value})
		}
	}
	return slot
}

// writeBatch writes the batch in three rounds: new pointers, rows, old pointers. At every moment,
// and after a crash at any, each row in the grid has its pointers.
func (a *applier) writeBatch(ctx context.Context) error {
	b := &a.batch
	if b.removesPointer {
		b.netPointers()
	}
	// The first round leaves the positions alone, so that a replay still makes the removals.
	a.addEdits(b.pointers, store.Put)
	a.addEdits(b.leaving, store.Put)
	if err := a.send(ctx, Position{}, Position{}); err != nil {
		return err
	}
	a.addEdits(b.rows, store.Put, store.Delete)
	if err := a.send(ctx, a.position, Position{}); err != nil {
		return err
	}
	a.addEdits(b.pointers, store.Delete)
	if len(b.leaving) > 0 {
		a.addEdits(b.pointers, store.Put) // A later row may have taken over a pointer that was leaving.
	}
	if err := a.send(ctx, a.position, a.position); err != nil {
		return err
	}
	for _, edits := range [][]edit{b.rows, b.pointers} {
		for i := range edits {
			b.bySlot[edits[i].slot], edits[i] = 0, edit{}
		}
	}
	b.arena.reset()
	*b = batch{rows: b.rows[:0], pointers: b.pointers[:0], arena: b.arena, bySlot: b.bySlot}
	return nil
}

func (a *applier) addEdits(edits []edit, actions ...store.Action) {
	for i := range edits {
		if e := &edits[i]; slices.Contains(actions, e.action) {
			a.add(e.slot, e.op())
		}
	}
}

// netPointers keeps only the last edit of each pointer, since the rounds do not keep their order.
func (b *batch) netPointers() {
	type pointer struct{ key, field string }
	seen := make(map[pointer]bool, len(b.pointers))
	slices.Reverse(b.pointers)
	b.pointers = slices.DeleteFunc(b.pointers, func(e edit) bool {
		p := pointer{string(e.key), string(e.field[0].Name)}
		repeated := seen[p]
		seen[p] = true
		return repeated
	})
}
