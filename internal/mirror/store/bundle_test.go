package store

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/stack"
)

func TestBundledCallsAreGuardedEachByItsOwnSlot(t *testing.T) {
	const slots, odd = 10 * bundleCalls, 3*bundleCalls + 5
	s, servers := open(t, stack.GridConfig{})
	ctx, server := t.Context(), servers.Servers()[0]
	key := func(slot int) string { return "{" + grid.Tag(slot) + "}" }
	apply := func(expect, next string, op Op) error {
		var calls []Call
		for slot := range slots {
			op.Fields = put("f", fmt.Sprint(next, slot)).Fields
			calls = append(calls, call(key(slot), expect, next, op)...)
			calls[slot].Marks, calls[slot].Generation = []MarkChange{{View: "v", Mark: "m"}}, fmt.Sprint(next, slot)
		}
		return s.Apply(ctx, calls)
	}
	// held returns a slot's state, if the rest of the slot is what goes with that.
	held := func(slot int) string {
		row, fields := fetch(t, s, Lookup{Key: []byte(key(slot))}), fetch(t, s, Lookup{Key: s.slotKeys[slot]})
		if want := fmt.Sprint(fields[stateField], slot); len(fields) > 0 && (row["f"] != want || fields[generationField] != want || fields["v:v"] != "m") {
			t.Fatalf("slot %d has %v and %v", slot, row, fields)
		}
		return fields[stateField]
	}
	expect := func(err error, want string) {
		t.Helper()
		for slot := range slots {
			if got := held(slot); got != want || err != nil {
				t.Fatalf("slot %d is in state %q, want %q; error %v", slot, got, want, err)
			}
		}
	}
	conflict := func(err error) {
		t.Helper()
		if _, ok := errors.AsType[*ConflictError](err); !ok {
			t.Fatalf("got %v, want a conflict", err)
		}
	}
	fresh, replace := Op{Fresh: true}, Op{Action: Replace}

	expect(apply("", "a", fresh), "a")
	if stats, err := server.Text(ctx, "INFO", "commandstats"); !strings.Contains(stats, "cmdstat_exec:calls=10,") {
		t.Fatalf("the calls did not go in 10 transactions: %s, %v", stats, err)
	}
	expect(errors.Join(apply("a", "b", replace), apply("b", "c", replace), apply("b", "c", replace)), "c")
	conflict(apply("a", "b", replace))
	conflict(apply("", "a", replace))
	expect(nil, "c")
	expect(errors.Join(server.Run(ctx, "CLIENT", "KILL", "TYPE", "normal"), apply("c", "d", replace)), "d")

	// One slot in the middle of a bundle has lost its state.
	conflict(errors.Join(server.Run(ctx, "DEL", string(s.slotKeys[odd])), apply("d", "e", replace)))
	if row := fetch(t, s, Lookup{Key: []byte(key(odd))}); held(odd) != "" || row["f"] != fmt.Sprint("d", odd) {
		t.Errorf("a slot with no state was given %v", row)
	}

	// Two bundles fail half-way, and neither leaves its slot looking right.
	err := errors.Join(servers.Flush(ctx), server.Run(ctx, "MSET", key(odd), "no hash", key(2*odd), "no hash"), apply("", "a", fresh))
	if conflict(err); held(odd) != "" || held(2*odd) != "" {
		t.Error("a slot whose write failed has a state")
	}
}
