package store

import (
	"errors"
	"fmt"
	"hash/crc64"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/view"
)

func open(t *testing.T, config stack.GridConfig) (*Store, *stack.Grid) {
	servers := stacktest.Grid(t, config)
	s, err := Open(t.Context(), grid.Options{Addrs: servers.Addrs()}, "main")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s, servers
}

func call(key, expect, next string, ops ...Op) []Call {
	for i := range ops {
		if ops[i].Key == nil {
			ops[i].Key = []byte(key)
		}
	}
	return []Call{{Slot: grid.Slot(key), Expect: []byte(expect), Next: []byte(next), Ops: ops}}
}

func put(name, value string) Op { return Op{Fields: []Field{{[]byte(name), []byte(value)}}} }

func fetch(t *testing.T, s *Store, l Lookup) map[string]string {
	got := map[string]string{}
	if err := s.Fetch(t.Context(), []Lookup{l}, func(_ int, f Field) { got[string(f.Name)] = string(f.Value) }); err != nil {
		t.Fatal(err)
	}
	return got
}

func TestChecksumIsTheServers(t *testing.T) {
	if got := checksum([]byte("123456789")); got != 0xe9c6d914c4b8d9ca {
		t.Errorf("the check value is %x", got)
	}
	table := crc64.MakeTable(jones)
	rapid.Check(t, func(t *rapid.T) {
		b := rapid.SliceOfN(rapid.Byte(), 0, 100).Draw(t, "bytes")
		if got, want := checksum(b), ^crc64.Update(math.MaxUint64, table, b); got != want {
			t.Fatalf("got %x, want %x", got, want)
		}
	})
}

// The server checks every byte of each dump here, which by default it does not.
func TestReplacedHashesReadBackAndCanBeChanged(t *testing.T) {
	s, _ := open(t, stack.GridConfig{Settings: map[string]string{"sanitize-dump-payload": "yes", "hash-max-listpack-value": "100000"}})
	texts := []string{"", "0", "-0", "007", "+1", " 1", "1.0", "9223372036854775808", "-9223372036854775809"}
	for bit := range 64 {
		for _, n := range []int64{1<<bit - 1, 1 << bit, -1 << bit, -1<<bit - 1} {
			texts = append(texts, strconv.FormatInt(n, 10))
		}
	}
	for _, size := range []int{63, 125, 4095, maxDumpText, 16378} {
		for n := size - 2; n <= size+2; n++ {
			texts = append(texts, strings.Repeat("\xff", n))
		}
	}
	var hashes []map[string]string
	for i, text := range texts {
		hashes = append(hashes, map[string]string{text: texts[(i+1)%len(texts)], "after": text})
	}
	many := map[string]string{}
	for i := range 40_000 {
		many[strconv.Itoa(i)] = ""
	}
	state := ""
	for i, want := range append(hashes, many, nil) {
		replace, names := Op{Action: Replace}, [][]byte{[]byte("new")}
		for name, value := range want {
			replace.Fields, names = append(replace.Fields, Field{[]byte(name), []byte(value)}), append(names, []byte(name))
		}
		if err := s.Apply(t.Context(), call("k", state, strconv.Itoa(i), replace, put("new", "row"))); err != nil {
			t.Fatalf("hash %d: %v", i, err)
		}
		state = strconv.Itoa(i)
		for _, l := range []Lookup{{}, {Large: true}, {Names: names}} {
			l.Key = []byte("k")
			got := fetch(t, s, l)
			if row := got["new"]; row != "row" || len(got) != len(want)+1 {
				t.Fatalf("hash %d has %d fields, and the new one is %q", i, len(got), row)
			}
			if delete(got, "new"); !maps.Equal(got, want) {
				t.Fatalf("hash %d reads back differently", i)
			}
		}
	}
}

func TestOnlyTheExpectedStateIsWritten(t *testing.T) {
	s, servers := open(t, stack.GridConfig{})
	apply := func(calls []Call, wantErr error, want string) {
		t.Helper()
		if err := s.Apply(t.Context(), calls); fmt.Sprint(err) != fmt.Sprint(wantErr) {
			t.Fatalf("got %v, want %v", err, wantErr)
		}
		if got := fetch(t, s, Lookup{Key: []byte("k")})["f"]; got != want {
			t.Fatalf("the field is %q, want %q", got, want)
		}
	}
	run := func(args ...string) {
		t.Helper()
		if err := servers.Servers()[0].Run(t.Context(), args...); err != nil {
			t.Fatal(err)
		}
	}
	slot := grid.Slot("k")
	apply(call("k", "", "a", put("f", "1")), nil, "1")
	apply(call("k", "", "a", put("f", "repeated")), nil, "1")
	run("SCRIPT", "FLUSH")
	apply(call("k", "a", "b", Op{Action: Replace, Key: []byte("{k}stage"), Fields: put("f", "2").Fields}, Op{Action: Adopt, From: []byte("{k}stage")}), nil, "2")
	apply(call("k", "", "a", put("f", "delayed")), &ConflictError{slot, "b"}, "2")

	run("CONFIG", "SET", "maxmemory", "1")
	err := s.Apply(t.Context(), call("k", "b", "c", Op{Action: Replace}, put("f", "3")))
	if err == nil || !strings.Contains(err.Error(), "OOM") {
		t.Fatalf("a full server gave %v", err)
	}
	run("CONFIG", "SET", "maxmemory", "0")
	apply(call("k", "b", "b"), nil, "2")

	run("SET", "k", "not a hash")
	apply(call("k", "b", "c", put("f", "3")), &ConflictError{Slot: slot}, "")
	apply(call("k", "b", "b"), &ConflictError{Slot: slot}, "")
}

func TestScanIsRefusedWhileASlotMoves(t *testing.T) {
	s, servers := open(t, stack.GridConfig{Groups: 2})
	ctx := t.Context()
	if err := errors.Join(s.Apply(ctx, call("v:a", "", "a", put("f", "1"))), s.Apply(ctx, call("w:a", "", "a", put("f", "1")))); err != nil {
		t.Fatal(err)
	}
	var keys []string
	scan := func() error {
		keys = nil
		return s.Scan(ctx, []string{"v:"}, func(key []byte) error { keys = append(keys, string(key)); return nil })
	}
	slot := grid.Slot("v:a")
	move, err := servers.BeginMove(ctx, slot, servers.Servers()[1-slot*2/grid.Slots])
	if err != nil {
		t.Fatal(err)
	}
	if err := scan(); !errors.Is(err, grid.ErrMoving) {
		t.Errorf("during the move: %v", err)
	}
	if err := errors.Join(move.Finish(ctx), servers.Settle(ctx), scan()); err != nil || len(keys) != 1 || keys[0] != "v:a" {
		t.Errorf("after the move: %v, %v", keys, err)
	}
}

// Many hashes at once go by another way than the script, which must behave just the same.
func TestBulkCallsAreGuardedAndFollowTheirSlot(t *testing.T) {
	s, servers := open(t, stack.GridConfig{Groups: 2})
	ctx := t.Context()
	tags := []string{"{a}", "{b}", "{c}", "{d}", "{e}", "{f}", "{g}", "{h}", "{i}", "{j}", "{k}", "{l}"}
	apply := func(expect, next string) error {
		var calls []Call
		for _, tag := range tags {
			var ops []Op
			for i := range bulkOps {
				ops = append(ops, Op{Action: Replace, Key: fmt.Append(nil, tag, i), Fields: put("f", next).Fields})
			}
			ops = append(ops, Op{Action: Adopt, From: fmt.Append(nil, tag, 1)}, put("g", "gone"), Op{Action: Delete, Fields: put("g", "").Fields})
			calls = append(calls, call(tag, expect, next, ops...)...)
		}
		return s.Apply(ctx, calls)
	}
	expect := func(err error, want string) {
		t.Helper()
		for _, tag := range tags {
			if got := fetch(t, s, Lookup{Key: []byte(tag)}); err != nil || !maps.Equal(got, map[string]string{"f": want}) {
				t.Fatalf("%s has %v, want %s; error %v", tag, got, want, err)
			}
		}
	}
	expect(errors.Join(apply("", "a"), apply("a", "b"), apply("b", "c"), apply("b", "c")), "c")
	if stats, err := servers.Servers()[0].Text(ctx, "INFO", "commandstats"); !strings.Contains(stats, "cmdstat_exec") {
		t.Fatalf("no transaction ran; error %v", err)
	}
	if _, conflict := errors.AsType[*ConflictError](apply("a", "b")); !conflict {
		t.Error("a delayed call met no conflict")
	}
	expect(nil, "c")

	slot := grid.Slot(tags[0])
	expect(errors.Join(servers.MoveSlot(ctx, slot, servers.Servers()[1-slot*2/grid.Slots]), apply("c", "d")), "d")
	expect(errors.Join(servers.Servers()[0].Run(ctx, "CLIENT", "KILL", "TYPE", "normal"), apply("d", "e")), "e")

	// A failure within a transaction must not leave its slot looking right.
	if err := servers.Flush(ctx); err != nil {
		t.Fatal(err)
	}
	tags = tags[:1]
	ops := slices.Repeat([]Op{{Action: Replace, Fields: put("f", "1").Fields}}, bulkOps)
	err := errors.Join(apply("", "a"), s.Apply(ctx, call("{a}", "a", "b", append(ops, Op{Action: Adopt, From: []byte("{a}none")})...)))
	if state := fetch(t, s, Lookup{Key: s.slotKeys[slot]}); !errors.Is(err, errHalfDone) || len(state) > 0 {
		t.Errorf("got %v, and the slot has %v", err, state)
	}
}

func TestWaitForReplicasVouchesOnlyForWhatTheyHave(t *testing.T) {
	s, servers := open(t, stack.GridConfig{Replicas: 1})
	ctx, primary, replica := t.Context(), servers.Servers()[0], servers.Servers()[1]
	state := ""
	expect := func(want bool, limit time.Duration, when string) {
		t.Helper()
		err := s.Apply(ctx, call("k", state, state+"x", put("f", "1")))
		state += "x"
		if got, waitErr := s.WaitForReplicas(ctx, limit); got != want || err != nil || waitErr != nil {
			t.Fatalf("%s: got %v, %v, %v", when, got, err, waitErr)
		}
	}
	_, _ = s.WaitForReplicas(ctx, time.Second)
	expect(true, 10*time.Second, "with the replica in step")
	replica.Freeze()
	expect(false, 10*time.Millisecond, "with the replica frozen")
	replica.Thaw()
	if err := primary.Run(ctx, "CLIENT", "KILL", "TYPE", "normal"); err != nil {
		t.Fatal(err)
	}
	expect(false, 10*time.Second, "on a new connection")
	expect(true, 10*time.Second, "afterwards")
}

func TestSlotsGiveBackAnyNumberOfMarks(t *testing.T) {
	s, _ := open(t, stack.GridConfig{})
	// Neighbours differ by one mark, by a name, by their number, or not at all.
	want := []map[string]view.Mark{{"a": "1", "b": "2"}, {"a": "1", "b": "2"}, {"a": "1", "b": ""}, {"a": "1", "c": ""}, {"a": "1"}, nil, {}}
	for i := range 5 * manyFields {
		want[6][strconv.Itoa(i)] = "many"
	}
	var calls []Call
	for slot, marks := range want {
		c := Call{Slot: slot, Next: []byte("next"), Generation: "g"}
		for name, mark := range marks {
			c.Marks = append(c.Marks, MarkChange{View: name, Mark: mark})
		}
		calls = append(calls, c)
	}
	if err := s.Apply(t.Context(), calls); err != nil {
		t.Fatal(err)
	}
	slots, err := s.ReadSlots(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for slot, marks := range want {
		if got := slots[slot]; got.State != "next" || got.Generation != "g" || !maps.Equal(got.Marks, marks) {
			t.Errorf("slot %d is %.200s", slot, fmt.Sprint(got))
		}
	}
}
