//go:build linux

package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/sidingdb/siding/bench/internal/clients"
	"github.com/sidingdb/siding/internal/grid"
)

// A reading is the version of a card that a client was given. Each change of a card raises its version.
type reading struct {
	by         string
	card       int
	version    int64
	start, end time.Time
	// center is anyCenter if the answer does not tell.
	center int
	// own is set if the client asked to be shown a write of its own, and is that write as if it had been read.
	own *reading
}

func (r reading) String() string {
	return fmt.Sprintf("%s read version %d from %s to %s", r.by, r.version, r.start.Format(clockLayout), r.end.Format(clockLayout))
}

// A history is all readings, and each center's failovers.
type history struct {
	readings  []reading
	failovers [2][]failover
}

// A review counts the readings that were older than one before them, by their excuse.
type review struct {
	// otherCenter counts those that only the other center had been seen ahead of.
	otherCenter, acrossFailover int
	// advances counts, for each center, the readings that found a card changed.
	advances [2]int
	broken   []error
}

// review holds each reading against all that had ended before it began. It may be older than one of them
// only if they came from different centers, or the card's own group failed over between the two.
func (h history) review() (v review) {
	byCard := map[int][]reading{}
	for _, r := range h.readings {
		byCard[r.card] = append(byCard[r.card], r)
	}
	for _, card := range slices.Sorted(maps.Keys(byCard)) {
		h.reviewCard(byCard[card], &v)
	}
	return v
}

func (h history) reviewCard(readings []reading, v *review) {
	slices.SortFunc(readings, func(a, b reading) int { return a.end.Compare(b.end) })
	// highest[i] is the highest version among readings[:i].
	highest := make([]int64, len(readings)+1)
	var latest [2]int64
	for i := range readings {
		r := &readings[i]
		highest[i+1] = max(highest[i], r.version)
		if r.center != anyCenter && r.version > latest[r.center] {
			latest[r.center] = r.version
			v.advances[r.center]++
		}
		ended := sort.Search(i, func(j int) bool { return !readings[j].end.Before(r.start) })
		if r.version < highest[ended] {
			h.explain(r, readings[:ended], v)
		}
		if r.own != nil && r.version < r.own.version && !h.parted(r.center, *r.own, *r) {
			v.broken = append(v.broken, fmt.Errorf("card %d: %v, after its own write of version %d", r.card, r, r.own.version))
		}
	}
}

// explain looks for a center that could have given a reading. If only one could, that is noted, and later
// readings are held against it.
func (h history) explain(r *reading, earlier []reading, v *review) {
	var possible []int
	var objections []error
	needsFailover := true
	for center := range h.failovers {
		if r.center != anyCenter && r.center != center {
			continue
		}
		var objection error
		parted := false
		for _, e := range slices.Backward(earlier) {
			if e.center != center || e.version <= r.version {
				continue
			}
			if !h.parted(center, e, *r) {
				objection = fmt.Errorf("in the %s, %v", centerNames[center], e)
				break
			}
			parted = true
		}
		if objections = append(objections, objection); objection == nil {
			possible, needsFailover = append(possible, center), needsFailover && parted
		}
	}
	switch {
	case len(possible) == 0:
		v.broken = append(v.broken, fmt.Errorf("card %d went back in time: %v, though %w", r.card, r, errors.Join(objections...)))
	case needsFailover:
		v.acrossFailover++
	default:
		v.otherCenter++
	}
	if len(possible) == 1 {
		r.center = possible[0]
	}
}

// parted reports whether two readings can have been answered by different primaries of a center.
func (h history) parted(center int, earlier, later reading) bool {
	slot := grid.Slot(clients.Key(later.card))
	return slices.ContainsFunc(h.failovers[center], func(f failover) bool {
		return !earlier.start.After(f.to) && !later.end.Before(f.from) && f.covers(slot)
	})
}

// enough fails if readers saw too few changes in a center for their order to mean anything.
func (v review) enough(duration time.Duration) error {
	if least := int(duration.Seconds()); min(v.advances[east], v.advances[west]) < least {
		return fmt.Errorf("readers saw %v changes in the centers, and each needs %d", v.advances, least)
	}
	return nil
}
