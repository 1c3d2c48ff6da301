package plan

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sidingdb/siding/internal/grid/server"
)

func randomLayout(random *rand.Rand) (l layout, groups int) {
	groups = 2 + random.IntN(9)
	for len(l) < Slots {
		l = append(l, slices.Repeat([]int{random.IntN(groups)}, 1+random.IntN(200))...)
	}
	return l[:Slots], groups
}

func moved(before, after layout) (n int) {
	for slot := range before {
		if before[slot] != after[slot] {
			n++
		}
	}
	return n
}

func TestEveningOutMovesTheFewestSlots(t *testing.T) {
	for seed := range uint64(200) {
		before, groups := randomLayout(rand.New(rand.NewPCG(seed, 0)))
		after := before.evenOut(groups)
		if counts := after.counts(groups); slices.Max(counts)-slices.Min(counts) > 1 {
			t.Fatalf("seed %d: the groups have %v slots", seed, counts)
		}
		// The slow and obvious way: one slot at a time, from the fullest to the emptiest.
		fewest := 0
		for counts := before.counts(groups); slices.Max(counts)-slices.Min(counts) > 1; fewest++ {
			counts[slices.Index(counts, slices.Max(counts))]--
			counts[slices.Index(counts, slices.Min(counts))]++
		}
		if got := moved(before, after); got != fewest {
			t.Fatalf("seed %d: moved %d slots where %d would do", seed, got, fewest)
		}
	}
}

func TestDrainingMovesOnlyTheLeaversSlots(t *testing.T) {
	for seed := range uint64(200) {
		before, groups := randomLayout(rand.New(rand.NewPCG(seed, 0)))
		after := before.drain(groups, 1)
		if slices.Contains(after, 1) || moved(before, after) != before.counts(groups)[1] {
			t.Fatalf("seed %d: from %v to %v", seed, before.counts(groups), after.counts(groups))
		}
	}
}

func TestMemoryEndsEvenAndStaysSo(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		before, groups := randomLayout(random)
		weights := make([]int64, Slots)
		for slot := range weights {
			weights[slot] = random.Int64N(1000) * random.Int64N(1000)
		}
		after := before.evenOutWeight(groups, weights)
		loads := make([]int64, groups)
		for slot, g := range after {
			loads[g] += weights[slot]
		}
		if float64(slices.Max(loads)) > 1.06*float64(slices.Min(loads)) {
			t.Errorf("seed %d: the groups weigh %v", seed, loads)
		}
		if n := moved(after, after.evenOutWeight(groups, weights)); n > 0 {
			t.Errorf("seed %d: a second rebalance moves %d slots", seed, n)
		}
	}
}

func TestOneHugeSlotDoesNotGoRound(t *testing.T) {
	before := layout(slices.Repeat([]int{0}, Slots)).evenOut(2)
	weights := make([]int64, Slots)
	weights[0] = 1 << 30
	if n := moved(before, before.evenOutWeight(2, weights)); n > 0 {
		t.Fatalf("moved %d slots for no gain", n)
	}
}

func TestSlotsSplitByAnotherToolAreMadeWhole(t *testing.T) {
	var s State
	for i, r := range []server.Range{{First: 0, Last: 5460}, {First: 5461, Last: 10922}, {First: 10923, Last: 16383}} {
		s.Groups = append(s.Groups, Group{Primary: Server{Ref: Ref{Addr: "abc"[i : i+1]}}, Slots: []server.Range{r}})
	}
	steps, err := Steps(s, Request{Kind: Rebalance}, Facts{})
	want := "  1. move 5 hash slots (5456-5460) from a to b\n  2. move 5 hash slots (10923-10927) from c to b\n"
	if got := answer(steps, err); got != want {
		t.Fatalf("got\n%s", got)
	}
}

func FuzzParseSlots(f *testing.F) {
	for _, text := range []string{"0", "0-1023", "5,1-3", "1024", "3-1", "", "-", "1,,2"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ranges, err := ParseSlots(text)
		if count := server.Count(ranges); err == nil && (count == 0 || count > server.HashSlots || count%server.SlotWidth != 0) {
			t.Fatalf("%q gave %v", text, ranges)
		}
	})
}
