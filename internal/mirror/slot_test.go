package mirror

import "testing"

// The simulation cannot tell these apart, since most losses show in more than one way.
func TestEachLossIsKnownByItself(t *testing.T) {
	at := func(rows, pointers uint64) slotState {
		return slotState{epoch: 1, rows: Position{Commit: rows}, pointers: Position{Commit: pointers}}
	}
	for name, c := range map[string]struct {
		state           slotState
		generation, gap string
		want            string
	}{
		"at the acknowledged position": {at(10, 10), "one", "", ""},
		"at the end of the log":        {at(20, 20), "one", "", ""},
		"empty":                        {slotState{}, "", "", "grid_emptied"},
		"a new bookmark":               {at(10, 10), "one", "it was dropped", "log_gap"},
		"another generation":           {at(15, 15), "two", "", "new_history"},
		"past the end":                 {at(21, 15), "one", "", "new_history"},
		"rows behind":                  {at(9, 15), "one", "", "grid_behind"},
		"pointers behind":              {at(15, 9), "one", "", "grid_behind"},
	} {
		got := lossOf(c.state, c.generation, later(c.state.rows, c.state.pointers), Start{Generation: "one", Acknowledged: 10, End: 20, Gap: c.gap})
		if got.label != c.want {
			t.Errorf("%s: the cause is %q, want %q", name, got.label, c.want)
		}
	}
}
