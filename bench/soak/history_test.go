//go:build linux

package main

import (
	"slices"
	"testing"
	"time"

	"github.com/sidingdb/siding/bench/internal/clients"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/server"
)

func at(second int) time.Time { return time.Unix(int64(second), 0) }

// read takes one second.
func read(second, center int, version int64) reading {
	return reading{center: center, version: version, start: at(second), end: at(second + 1)}
}

func slotOf(card int) []server.Range {
	slot := grid.Slot(clients.Key(card))
	return []server.Range{{First: slot, Last: slot}}
}

func TestOnlyNarrowExcusesLetACardGoBack(t *testing.T) {
	own := func(r reading, version int64) reading {
		r.own = &reading{version: version, start: r.start.Add(-time.Second)}
		return r
	}
	inEast := func(from, to, card int) [2][]failover {
		return [2][]failover{east: {{from: at(from), to: at(to), slots: slotOf(card)}}}
	}
	back := []reading{read(10, east, 5), read(20, east, 4)}
	for name, c := range map[string]struct {
		readings  []reading
		failovers [2][]failover
		broken    int
	}{
		"forwards":                       {readings: []reading{read(10, east, 4), read(20, east, 4), read(30, east, 5)}},
		"backwards":                      {readings: back, broken: 1},
		"backwards, recorded in reverse": {readings: []reading{back[1], back[0]}, broken: 1},
		"at the same time":               {readings: []reading{read(10, east, 5), read(11, east, 4)}},
		"another card":                   {readings: []reading{back[0], {card: 1, version: 4, start: at(20), end: at(21)}}},
		"another center":                 {readings: []reading{read(10, east, 5), read(20, west, 4)}},
		"by way of another center":       {readings: []reading{back[0], read(15, west, 3), back[1]}, broken: 1},

		"across its failover":           {readings: back, failovers: inEast(14, 15, 0)},
		"after its failover":            {readings: back, failovers: inEast(4, 5, 0), broken: 1},
		"before its failover":           {readings: back, failovers: inEast(24, 25, 0), broken: 1},
		"across another group's":        {readings: back, failovers: inEast(14, 15, 1), broken: 1},
		"across another center's":       {readings: []reading{read(10, west, 5), read(20, west, 4)}, failovers: inEast(14, 15, 0), broken: 1},
		"again, once it has caught up":  {readings: append(slices.Clone(back), read(30, east, 5), read(40, east, 4)), failovers: inEast(14, 15, 0), broken: 1},
		"unnamed, as old as one center": {readings: []reading{read(10, east, 5), read(10, west, 4), read(20, anyCenter, 4)}},
		"unnamed, older than both":      {readings: []reading{read(10, east, 5), read(10, west, 4), read(20, anyCenter, 3)}, broken: 1},
		"unnamed, back in the only one": {readings: []reading{read(10, east, 5), read(20, anyCenter, 4), read(30, anyCenter, 3)}, broken: 1},

		"its own write":     {readings: []reading{own(read(10, east, 5), 5)}},
		"not its own write": {readings: []reading{own(read(10, east, 4), 5)}, broken: 1},
	} {
		if v := (history{slices.Clone(c.readings), c.failovers}).review(); len(v.broken) != c.broken {
			t.Errorf("%s: found %q, want %d", name, v.broken, c.broken)
		}
	}
}

func TestACenterThatStandsStillIsNotEnough(t *testing.T) {
	var h history
	for i := range 10 {
		h.readings = append(h.readings, read(2*i, east, int64(i+1)), read(2*i, west, int64(min(i+1, 5))))
	}
	if v := h.review(); v.enough(5*time.Second) != nil || v.enough(6*time.Second) == nil {
		t.Errorf("counted %v changes", v.advances)
	}
}

func TestTheLookoutTakesOnlyAChangeOfPrimaryForAFailover(t *testing.T) {
	some, more := []server.Range{{First: 0, Last: 9}}, []server.Range{{First: 0, Last: 99}}
	seen := func(second int, addr, history string, slots []server.Range) sighting {
		return sighting{addr: addr, asked: at(second), answered: at(second), primary: slots != nil, history: history, slots: slots}
	}
	for name, c := range map[string]struct {
		sightings []sighting
		want      [][2]int64
	}{
		"slots arrive":       {[]sighting{seen(2, "a", "x", more)}, nil},
		"a replica restarts": {[]sighting{seen(2, "b", "y", nil)}, nil},
		"a primary restarts": {[]sighting{seen(5, "a", "y", some)}, [][2]int64{{1, 5}}},
		"a promotion":        {[]sighting{seen(3, "b", "x", nil), seen(4, "b", "y", some)}, [][2]int64{{3, 4}}},
		"two primaries for a while": {
			[]sighting{seen(2, "b", "y", some), seen(8, "a", "x", some), seen(9, "a", "y", nil)}, [][2]int64{{1, 9}},
		},
		"the slots move on, and fail over there": {
			[]sighting{seen(2, "b", "y", more), seen(3, "a", "y", nil), seen(50, "c", "v", some), seen(51, "c", "w", nil)}, [][2]int64{{1, 3}, {50, 51}},
		},
		"there, and much later back": {
			[]sighting{
				seen(2, "b", "y", some), seen(3, "a", "y", nil),
				seen(50, "a", "y", nil), seen(50, "b", "y", some), seen(51, "b", "z", nil), seen(52, "a", "z", some),
			}, [][2]int64{{1, 3}, {50, 51}, {50, 52}},
		},
	} {
		l := newLookout()
		for _, s := range append([]sighting{seen(1, "a", "x", some), seen(1, "b", "x", nil)}, c.sightings...) {
			l.note(s)
		}
		var got [][2]int64
		for _, f := range l.seen() {
			got = append(got, [2]int64{f.from.Unix(), f.to.Unix()})
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: failovers %v, want %v", name, got, c.want)
		}
	}
}
