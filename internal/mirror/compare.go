package mirror

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/maphash"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/mirror/spill"
	"github.com/sidingdb/siding/internal/mirror/store"
)

// largeHash is the number of fields above which a hash is read page by page.
const largeHash = 2000

// A foundField is a field that the grid has, in the piece's hash with the given index.
type foundField struct {
	hash int
	digested
}

type digested struct {
	name   []byte
	digest uint64
}

// A comparison is a pass that reads the grid instead of writing it.
//
// A field that the stream has not touched since the pass began must be as the snapshot says, so
// the grid can be read beside the applier. One that it has touched is in flight, and is left out.
type comparison struct {
	*pass
	result Comparison
	hashes int64
	// slots holds those with a difference. culprits holds the keys that would mend them all, or is
	// nil if there are too many or if some difference belongs to no key.
	slots    map[int]bool
	culprits keySet

	// expected and actual are the two sides of the hash being judged.
	expected, actual []digested
}

// compare checks a scope against the source.
func (s *session) compare(ctx context.Context, v *mirrored, st standing, sc scope, check string) (*comparison, error) {
	started := time.Now()
	c := &comparison{
		pass:   s.newPass(v, st, sc, "verify"),
		result: Comparison{View: v.definition.Name, Source: s.config.Name},
		slots:  map[int]bool{}, culprits: keySet{},
	}
	c.digests = true
	if err := c.run(ctx, c.fetch, c.judge); err != nil {
		return nil, err
	}
	// A slot that has just lost data is the session's to recover, and no difference.
	a := s.applier
	err := a.do(ctx, func(ctx context.Context) error {
		for slot := range c.slots {
			a.call(slot)
		}
		return a.send(ctx, Position{}, Position{})
	})
	if err != nil {
		return nil, errSuperseded
	}
	// Nor is a change of the table that the log does not show.
	if len(c.slots) > 0 && st.era.Err() != nil {
		return nil, context.Cause(st.era)
	}
	c.result.Seconds = time.Since(started).Seconds()
	s.metrics.keysChecked.WithLabelValues(c.result.View, check).Add(float64(c.hashes))
	s.metrics.differences.WithLabelValues(c.result.View, check).Add(float64(c.result.Differing))
	for _, d := range c.result.Differences {
		s.journal.note([]byte(d.Key), differed)
	}
	return c, nil
}

// fetch reads the grid's side of a piece.
func (c *comparison) fetch(ctx context.Context, pc *piece) error {
	lookups, owners := make([]store.Lookup, 0, len(pc.hashes)), make([]int, 0, len(pc.hashes))
	for i := range pc.hashes {
		h := &pc.hashes[i]
		l := store.Lookup{Key: h.key}
		if h.partial {
			for _, f := range slices.Concat(h.present, h.absent) {
				l.Names = append(l.Names, f.Name)
			}
		} else if h.unfinished {
			continue
		}
		// Of a hash that the source lacks, nothing says how large it is.
		l.Large = h.continued || len(h.present) == 0 || len(h.present) > largeHash
		lookups, owners = append(lookups, l), append(owners, i)
	}
	return c.grid.Fetch(ctx, lookups, func(i int, f store.Field) {
		pc.found = append(pc.found, foundField{owners[i], digested{pc.arena.keep(f.Name), maphash.Bytes(c.seed, f.Value)}})
	})
}

// judge compares the two sides of a piece.
func (c *comparison) judge(_ context.Context, pc *piece) error {
	found := pc.found
	for i := range pc.hashes {
		h := &pc.hashes[i]
		waits := h.unfinished && !h.partial
		for _, f := range h.present {
			if waits {
				f.Name = bytes.Clone(f.Name) // The piece will have been reused.
			}
			c.expected = append(c.expected, digested{f.Name, binary.LittleEndian.Uint64(f.Value)})
		}
		if waits {
			continue
		}
		for ; len(found) > 0 && found[0].hash == i; found = found[1:] {
			c.actual = append(c.actual, found[0].digested)
		}
		if err := c.judgeHash(h); err != nil {
			return err
		}
		c.expected, c.actual = c.expected[:0], c.actual[:0]
	}
	return nil
}

func (c *comparison) judgeHash(h *hash) error {
	changes, err := c.overlay.Changes(h.slot, h.key)
	if err != nil {
		return err
	}
	expected, actual := settledFields(c.expected, changes), settledFields(c.actual, changes)
	c.hashes++
	if !c.keys.holdsPointers(h.key) {
		inFlight := len(slices.DeleteFunc(changes, func(r spill.Record) bool { return r.Kind == spill.Absent }))
		c.result.SourceRows += int64(len(expected) + inFlight)
		c.result.GridRows += int64(len(actual) + inFlight)
	}

	var d Difference
	for len(expected) > 0 || len(actual) > 0 {
		order := len(actual) - len(expected)
		if len(expected) > 0 && len(actual) > 0 {
			order = bytes.Compare(expected[0].name, actual[0].name)
		}
		switch {
		case order < 0:
			d.Missing++
			c.blame(h, expected[0].name)
			expected = expected[1:]
		case order > 0:
			d.Stray++
			c.blame(h, actual[0].name)
			actual = actual[1:]
		default:
			if expected[0].digest != actual[0].digest {
				d.Wrong++
				c.blame(h, actual[0].name)
			}
			expected, actual = expected[1:], actual[1:]
		}
	}
	if d != (Difference{}) {
		c.slots[h.slot] = true
		if c.result.Differing++; c.result.Differing <= MaxDifferences {
			d.Key = string(h.key)
			c.result.Differences = append(c.result.Differences, d)
		}
	}
	return nil
}

// settledFields sorts fields by name, and drops repeats and those that have changed.
func settledFields(fields []digested, changes []spill.Record) []digested {
	if len(changes) > 0 {
		changed := make(map[string]bool, len(changes))
		for _, c := range changes {
			changed[string(c.Field)] = true
		}
		fields = slices.DeleteFunc(fields, func(f digested) bool { return changed[string(f.name)] })
	}
	slices.SortFunc(fields, func(a, b digested) int { return bytes.Compare(a.name, b.name) })
	return slices.CompactFunc(fields, func(a, b digested) bool { return bytes.Equal(a.name, b.name) })
}

// blame notes the key whose refresh would mend a field.
func (c *comparison) blame(h *hash, field []byte) {
	key, ok := c.keys.owner(h.key, field)
	switch {
	case c.culprits == nil:
	case !ok:
		c.culprits = nil
	case c.keys.holdsPointers(h.key):
		c.culprits.suspect(key, h.key, field)
	default:
		c.culprits.add(key)
	}
	if len(c.culprits) > MaxKeys || len(c.culprits[string(key)]) > MaxKeys {
		c.culprits = nil
	}
}

// repair mends what the comparison found: by key if it can, and otherwise by rebuilding the slots,
// which are not served meanwhile because they are known to be wrong.
func (c *comparison) repair(ctx context.Context) error {
	if c.culprits != nil {
		err := c.refreshKeys(ctx, c.view, c.standing, c.culprits)
		if err == nil || ctx.Err() != nil {
			return err
		}
	}
	return c.refill(ctx, c.view, incomplete, cause{"differences", "a check found differences"}, func(slot int) bool { return c.slots[slot] })
}
