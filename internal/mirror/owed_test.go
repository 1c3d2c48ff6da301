package mirror

import (
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/sidingdb/siding/internal/view"
)

// A stopped view skips changes. If its load then left a slot's position behind them, a crash would
// have them replayed into a slot that is being read, and a deleted row would show again.
func TestAnOwedMarkTakesItsSlotToTheAppliersPosition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &process{world: newWorld(t.TempDir(), 1, 0, "")}
		m := New(Config{Name: "main", Source: p, Views: []view.Definition{{Name: "v"}}, Log: slog.New(slog.DiscardHandler)})
		a := m.newSession(t.Context(), &simSession{process: p}, simGrid{p}).applier
		v := a.views[0]
		v.setTable(Table{})
		a.position = Position{Commit: 7}

		a.finishSlots(v, 0, simSlots, slices.Repeat([]bool{true}, simSlots))
		for v.owing > 0 {
			if err := a.walkOn(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		for n, slot := range &p.grid {
			if state, _ := parseState(slot.State); slot.Marks["v"] == "" || state.rows != a.position || state.pointers != a.position {
				t.Errorf("slot %d has the marks %v at %+v", n, slot.Marks, state)
			}
		}
	})
}
