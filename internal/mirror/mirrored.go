package mirror

import (
	"context"
	"encoding/json"
	"errors"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/sidingdb/siding/internal/mirror/store"
	"github.com/sidingdb/siding/internal/view"
)

// A mark says what one slot holds of one view.
type mark uint8

const (
	// An incomplete slot cannot be read.
	incomplete mark = iota
	// An outdated slot is read, and is due to be refreshed in place.
	outdated
	complete
)

var (
	schemaChanged = cause{"schema_change", "the table's columns, storage or partitions changed, or the list of sources did"}
	redefined     = cause{"definition_change", "the view's definition or its table changed"}
)

// errSuperseded ends a pass when its view's slots have been degraded since it began.
var errSuperseded = errors.New("the view has to be rebuilt")

// mirrored is one view in one session.
type mirrored struct {
	index      int
	definition view.Definition
	shard      shard
	shown      *viewBoard
	sample     *sample
	// described has the latest table and keys, for those who cannot wait for the applier.
	described atomic.Pointer[standing]

	// The fields below belong to the applier.
	table Table
	// layout is the same for all the view's sources. lineage adds which table is behind it here.
	layout, lineage string
	keys            *keyspace
	marks           []mark
	// owed says which slots are complete and not yet marked so, and owing how many.
	owed  []bool
	owing int
	// spellings has each mark as the grid stores it.
	spellings [complete + 1]view.Mark
	// count says how many slots have each mark, and why gives the latest cause of the lesser ones.
	count [complete + 1]int
	why   cause
	// changed is closed and replaced when marks or the table change.
	changed chan struct{}

	// era ends when slots are degraded, and every pass with it: its snapshot may be from before the
	// cause. passes are those that are recording.
	era    context.Context
	endEra context.CancelCauseFunc
	passes []*pass

	// What the open batch has shown.
	changes  uint64
	lost     cause
	lostAt   Position
	reshaped bool
}

// layoutOf names the meaning of a view's keys, fields and pointers, or returns "" if it has none.
func layoutOf(definition view.Definition, t Table, shared bool) string {
	if t.Problem != "" {
		return ""
	}
	sum := fnv.New64a()
	parts := [][]string{{strconv.Itoa(view.Format), strconv.FormatBool(shared)}, definition.Columns}
	for _, columns := range [][]view.Column{t.Key, t.PrimaryKey, t.Lookups} {
		var names []string
		for _, c := range columns {
			names = append(names, c.Name, string(c.Kind))
			if shared {
				names = append(names, strconv.Itoa(c.Scale)) // Sources must spell a key alike.
			}
		}
		parts = append(parts, names)
	}
	_ = json.NewEncoder(sum).Encode(parts) // Neither strings nor a hash can fail.
	return strconv.FormatUint(sum.Sum64(), 36)
}

func (v *mirrored) setTable(t Table) {
	v.table, v.layout, v.keys = t, layoutOf(v.definition, t, v.shard.shared()), newKeyspace(v.definition.Name, v.shard, t.Lookups)
	v.lineage = v.layout + "." + strconv.FormatUint(t.Identity, 36)
	v.spellings = [...]view.Mark{incomplete: "", outdated: view.NewMark(v.lineage, "-"), complete: v.completeAt(t.Build)}
	v.described.Store(&standing{table: t, keys: v.keys})
}

func (v *mirrored) completeAt(build uint64) view.Mark {
	return view.NewMark(v.lineage, strconv.FormatUint(build^v.shard.digest, 36))
}

// read returns what a stored mark is worth for the table as it is now.
func (v *mirrored) read(stored view.Mark) mark {
	switch {
	case v.layout != "" && stored == v.spellings[complete]:
		return complete
	case v.layout == "" || stored == "" || !strings.HasPrefix(string(stored), v.lineage+"."):
		return incomplete
	case slices.ContainsFunc(v.table.Extends, func(build uint64) bool { return stored == v.completeAt(build) }):
		return complete
	default:
		return outdated
	}
}

func (v *mirrored) settled() bool { return v.count[complete] == len(v.marks) }

// announce tells readers of the board, and those who wait, that the view has changed.
func (v *mirrored) announce() {
	v.shown.update(v.table, v.layout, v.count[incomplete], v.why.text)
	close(v.changed)
	v.changed = make(chan struct{})
}

// setMarks adds a change of mark to the round for each of the slots, and returns how many there are.
func (a *applier) setMarks(v *mirrored, to mark, from, end int, which func(slot int) bool) (n int) {
	change := store.MarkChange{View: v.definition.Name, Mark: v.spellings[to]}
	for slot := from; slot < end; slot++ {
		if which(slot) {
			c := a.call(slot)
			c.Marks = append(c.Marks, change)
			v.count[v.marks[slot]]--
			v.count[to]++
			v.marks[slot] = to
			n++
		}
	}
	return n
}

func everySlot(int) bool { return true }

// degrade lowers the marks of the chosen slots, which has them rebuilt. The marks are the only
// record of that need, so it outlives a crash.
func (a *applier) degrade(ctx context.Context, v *mirrored, to mark, why cause, chosen func(slot int) bool) error {
	v.endEra(errSuperseded)
	v.era, v.endEra = context.WithCancelCause(ctx)
	clear(v.owed)
	v.owing = 0
	if n := a.setMarks(v, to, 0, len(v.marks), func(slot int) bool { return v.marks[slot] > to && chosen(slot) }); n > 0 {
		v.why = why
		a.degraded(v, n, why)
	}
	// Lowered marks are shown at once, and raised ones only when the grid has them.
	v.announce()
	return a.send(ctx, Position{}, Position{})
}

// describe takes in a new description of a view's table.
func (a *applier) describe(ctx context.Context, v *mirrored, t Table) error {
	lineage, build := v.lineage, v.table.Build
	v.setTable(t)
	switch {
	case v.lineage != lineage:
		v.why = redefined
		if t.Problem != "" {
			v.why = cause{"stopped", t.Problem}
		}
		if v.count[incomplete] == len(v.marks) {
			a.degraded(v, len(v.marks), v.why) // There is no mark left to lower, but there is news.
		}
		return a.degrade(ctx, v, incomplete, v.why, everySlot)
	case t.Build != build && !slices.Contains(t.Extends, build):
		return a.degrade(ctx, v, outdated, schemaChanged, everySlot)
	case t.Build != build:
		a.setMarks(v, complete, 0, len(v.marks), func(slot int) bool { return v.marks[slot] == complete })
	}
	v.announce()
	return a.send(ctx, Position{}, Position{})
}

// A standing is a view as it stood at one moment.
type standing struct {
	table   Table
	keys    *keyspace
	era     context.Context
	settled bool
	// due lists the slots that are not complete, and loading says whether any cannot be read.
	due     []bool
	loading bool
}

// when waits until a view meets a condition, and returns how it then stands.
func (a *applier) when(ctx context.Context, v *mirrored, condition func() bool) (standing, error) {
	for {
		var st standing
		var changed chan struct{}
		err := a.do(ctx, func(context.Context) error {
			if !condition() {
				changed = v.changed
				return nil
			}
			st = standing{table: v.table, keys: v.keys, era: v.era, settled: v.settled(), loading: v.count[incomplete] > 0}
			if !st.settled {
				st.due = make([]bool, len(v.marks))
				for slot, m := range v.marks {
					st.due[slot] = m != complete
				}
			}
			return nil
		})
		if err != nil || changed == nil {
			return st, err
		}
		if _, err := await(ctx, changed); err != nil {
			return st, err
		}
	}
}
