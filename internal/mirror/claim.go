package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/mirror/store"
	"github.com/sidingdb/siding/internal/view"
)

var (
	firstLoad  = cause{"first_load", "the view is new"}
	unfinished = cause{"unfinished", "a load was interrupted, or the view's definition changed"}
)

// A new view gets an empty mark in one of every witnessStride slots, and so in every group. That shows
// its keys to be Siding's even if the directory is lost.
const witnessStride = 16

// claim is the one recovery, after a first start, a crash, a failover or a conflict alike. It reads
// what every slot has, clears the marks of those that the log cannot bring up to date, and fences
// off any earlier applier. It returns the views that the grid has and the configuration does not.
func (s *session) claim(ctx context.Context, directory []view.Descriptor) (retired []string, err error) {
	reading, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	stored, err := s.grid.ReadSlots(reading)
	if err != nil {
		return nil, gridError{err}
	}
	known, err := s.knownViews(directory, stored)
	if err != nil {
		return nil, err
	}
	if err := s.checkSoleFeeder(reading, stored); err != nil {
		return nil, err
	}
	if err := s.checkKeysAreOurs(ctx, known); err != nil {
		return nil, err
	}

	// If another process has taken over since the source was opened, the slots are rightly ahead of
	// all that this one knows. If one does so from here on, the states just read will not match.
	a, start := s.applier, s.source.Start()
	if err := s.source.Acknowledge(ctx, start.Acknowledged); err != nil {
		return nil, err
	}
	var epoch uint64
	var furthest Position
	for slot := range stored {
		state, err := parseState(stored[slot].State)
		if err != nil {
			return nil, err
		}
		a.slots[slot] = trackedSlot{state: state, text: []byte(stored[slot].State)}
		if epoch = max(epoch, state.epoch); stored[slot].Generation == start.Generation {
			furthest = later(furthest, later(state.rows, state.pointers))
		}
	}
	// Two appliers that read the same epochs must still not write the same states.
	epoch += 1 + uint64(rand.Uint32())

	causes, configured := make([]map[cause]int, len(a.views)), map[string]bool{}
	for i, v := range a.views {
		causes[i], configured[v.definition.Name] = map[cause]int{}, true
	}
	for slot := range stored {
		state := &a.slots[slot].state
		loss := lossOf(*state, stored[slot].Generation, furthest, start)
		if loss != (cause{}) {
			*state = slotState{rows: a.position, pointers: a.position}
		}
		state.epoch = epoch
		call := a.call(slot)
		call.Generation = start.Generation
		for i, v := range a.views {
			if why := v.adopt(call, stored[slot], loss); why != (cause{}) {
				causes[i][why]++
			}
		}
		for name := range stored[slot].Marks {
			if !configured[name] {
				call.Marks = append(call.Marks, store.MarkChange{View: name, Remove: true})
			}
		}
	}
	if err := a.send(ctx, Position{}, Position{}); err != nil {
		return nil, err
	}

	for i, v := range a.views {
		if name := v.definition.Name; known[name].Relisted {
			causes[i] = map[cause]int{relisted: len(stored)}
		} else if _, ok := known[name]; !ok && !s.owned[name] {
			causes[i] = map[cause]int{firstLoad: len(stored)}
		}
		for why := range causes[i] {
			v.why = why
		}
		s.owned[v.definition.Name] = true
		delete(known, v.definition.Name)
		v.announce()
	}
	// Other sources' mirrors tell by the directory that the keys about to appear are Siding's.
	if err = s.publishOnce(ctx); err != nil {
		err = gridError{fmt.Errorf("publish the views: %w", err)}
	}
	for i, v := range a.views {
		for why, slots := range causes[i] {
			if v.table.Problem == "" {
				a.degraded(v, slots, why)
			}
		}
	}
	return slices.Collect(maps.Keys(known)), err
}

// adopt takes over a view's mark in one slot, and returns why the slot must be rebuilt, if it must.
func (v *mirrored) adopt(call *store.Call, slot store.Slot, loss cause) cause {
	stored, present := slot.Marks[v.definition.Name]
	m := v.read(stored)
	if loss != (cause{}) {
		m = incomplete
	}
	v.marks[call.Slot] = m
	v.count[m]++
	if spelled := v.spellings[m]; spelled != stored || !present && call.Slot%witnessStride == 0 {
		call.Marks = append(call.Marks, store.MarkChange{View: v.definition.Name, Mark: spelled})
	}
	switch {
	case m == complete || loss != (cause{}):
		return loss
	case stored == "" || stored == v.spellings[outdated]:
		return unfinished
	case m == outdated:
		return schemaChanged
	default:
		return redefined
	}
}

// knownViews returns the views that the grid has any record of for this source, each with its
// descriptor if it has one.
func (s *session) knownViews(directory []view.Descriptor, stored []store.Slot) (map[string]view.Descriptor, error) {
	known := map[string]view.Descriptor{}
	for _, slot := range stored {
		for name := range slot.Marks {
			known[name] = view.Descriptor{}
		}
	}
	for _, d := range directory {
		if d.Product != s.config.Product {
			return nil, refusal{fmt.Errorf("the grid holds the views of product %q; give product %q a grid of its own, or run `siding mirror drop` for the other", d.Product, s.config.Product)}
		}
		if d.Author() == s.config.Name {
			known[d.Name] = d
		}
	}
	return known, nil
}

// checkSoleFeeder keeps two databases from taking turns at overwriting one grid. The source's lock
// cannot: each has its own.
func (s *session) checkSoleFeeder(ctx context.Context, stored []store.Slot) error {
	generation := s.source.Start().Generation
	if !slices.ContainsFunc(stored, func(slot store.Slot) bool { return slot.Generation != "" && slot.Generation != generation }) {
		return nil
	}
	announced, err := s.grid.Announced(ctx, s.config.Name)
	if announced {
		return errors.New("the grid is still being fed from another database under this source's name; waiting for that to stop")
	}
	return err
}

// checkKeysAreOurs refuses a new view whose name is in use. Its load would delete those keys.
func (s *session) checkKeysAreOurs(ctx context.Context, known map[string]view.Descriptor) error {
	var prefixes []string
	for _, v := range s.config.Views {
		if _, ok := known[v.Name]; !ok && !s.owned[v.Name] {
			prefixes = append(prefixes, view.RowPrefix(v.Name))
		}
	}
	if len(prefixes) == 0 {
		return nil
	}
	published := map[string]bool{}
	return s.grid.Scan(ctx, prefixes, func(key []byte) error {
		name, _, _ := strings.Cut(string(key), ":")
		if published[name] {
			return nil
		}
		// Another source's mirror may have begun just now, and it publishes before it writes.
		directory, err := s.grid.Directory(ctx)
		if published[name] = slices.ContainsFunc(directory, func(d view.Descriptor) bool { return d.Name == name }); published[name] || err != nil {
			return err
		}
		return refusal{fmt.Errorf("view %s: the grid has keys under that name that Siding did not write, such as %q; rename the view, or delete those keys", name, key)}
	})
}
