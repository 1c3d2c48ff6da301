package mirror

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/maphash"
	"slices"
	"time"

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
// the grid can be read beside the applier. One that it has touched is in flight, and may differ.
type comparison struct {
	*pass
	result Comparison
	hashes int64
	// slots holds those with a difference. culprits holds the keys that would mend them all, or is
	// nil if there are too many or if some difference belongs to no key.
	slots    map[int]bool
	culprits keySet

	// expected and actual are the two sides of the part being judged. difference is what has been
	// found in its hash, and names holds digests of the names in that hash's parts so far.
	expected, actual []digested
	difference       Difference
	names            []uint64
}

// compare checks a scope against the source.
func (s *session) compare(ctx context.Context, v *mirrored, st standing, sc scope, check string) (*comparison, error) {
	started := time.Now()
	c := &comparison{
		pass:   s.newPass(v, st, sc, "verify"),
		result: Comparison{View: v.definition.Name, Source: s.config.Name, Center: s.config.Center},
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
	if len(c.slots) > 0 {
		if err := c.confirmTable(ctx); err != nil {
			return nil, err
		}
	}
	c.result.Seconds = time.Since(started).Seconds()
	s.metrics.keysChecked.WithLabelValues(c.result.View, check).Add(float64(c.hashes))
	s.metrics.differences.WithLabelValues(c.result.View, check).Add(float64(c.result.Differing))
	for _, d := range c.result.Differences {
		s.journal.note([]byte(d.Key), differed)
	}
	return c, nil
}

// confirmTable fails unless the table is still as it was. That it was so in the snapshot is not
// enough: a query reads the partitions that are attached when it is planned.
func (c *comparison) confirmTable(ctx context.Context) error {
	tables, err := c.source.Describe(ctx)
	if err != nil {
		return err
	}
	if tables[c.view.index].Build != c.table.Build {
		c.applier.suspicious.Ring()
		return ErrSchemaChanged
	}
	return context.Cause(c.era)
}

// fetch reads the grid's side of a piece.
func (c *comparison) fetch(ctx context.Context, pc *piece) error {
	lookups := make([]store.Lookup, len(pc.hashes))
	for i := range pc.hashes {
		h, l := &pc.hashes[i], &lookups[i]
		// Of a hash that the source lacks, nothing says how large it is.
		l.Key, l.Large = h.key, len(h.present) == 0 || len(h.present) > largeHash
		if h.partial || h.continued || h.unfinished {
			for _, f := range slices.Concat(h.present, h.absent) {
				l.Names = append(l.Names, f.Name)
			}
		}
	}
	return c.grid.Fetch(ctx, lookups, func(i int, f store.Field) {
		if c.keys.answersFor(pc.hashes[i].key, f.Name) {
			pc.found = append(pc.found, foundField{i, digested{pc.arena.keep(f.Name), maphash.Bytes(c.seed, f.Value)}})
		}
	})
}

// judge compares the two sides of a piece.
func (c *comparison) judge(ctx context.Context, pc *piece) error {
	found := pc.found
	for i := range pc.hashes {
		h := &pc.hashes[i]
		c.expected, c.actual = c.expected[:0], c.actual[:0]
		for _, f := range h.present {
			c.expected = append(c.expected, digested{f.Name, binary.LittleEndian.Uint64(f.Value)})
		}
		for ; len(found) > 0 && found[0].hash == i; found = found[1:] {
			c.actual = append(c.actual, found[0].digested)
		}
		c.judgeFields(h, byName(c.expected), byName(c.actual))
		if !h.partial && (h.continued || h.unfinished) {
			if err := c.findStrays(ctx, h); err != nil {
				return err
			}
		}
		if !c.keys.holdsPointers(h.key) {
			c.result.SourceRows += int64(len(h.present))
			c.result.GridRows += int64(len(h.present))
		}
		if !h.unfinished {
			c.endHash(h)
		}
	}
	return c.overlay.Err()
}

// byName sorts fields by name, and drops the repeats that reading by pages can give.
func byName(fields []digested) []digested {
	slices.SortFunc(fields, func(a, b digested) int { return bytes.Compare(a.name, b.name) })
	return slices.CompactFunc(fields, func(a, b digested) bool { return bytes.Equal(a.name, b.name) })
}

func (c *comparison) judgeFields(h *hash, expected, actual []digested) {
	for len(expected) > 0 || len(actual) > 0 {
		order := len(actual) - len(expected)
		if len(expected) > 0 && len(actual) > 0 {
			order = bytes.Compare(expected[0].name, actual[0].name)
		}
		switch {
		case order < 0:
			c.differs(h, expected[0].name, &c.difference.Missing)
			expected = expected[1:]
		case order > 0:
			c.differs(h, actual[0].name, &c.difference.Stray)
			actual = actual[1:]
		default:
			if expected[0].digest != actual[0].digest {
				c.differs(h, actual[0].name, &c.difference.Wrong)
			}
			expected, actual = expected[1:], actual[1:]
		}
	}
}

// findStrays notes the names in each part of a large hash, and after the last looks for others.
func (c *comparison) findStrays(ctx context.Context, h *hash) error {
	for _, f := range h.present {
		c.names = append(c.names, maphash.Bytes(c.seed, f.Name))
	}
	if h.unfinished {
		return nil
	}
	names := c.names
	c.names = nil
	slices.Sort(names)
	return c.grid.Fetch(ctx, []store.Lookup{{Key: h.key, Large: true}}, func(_ int, f store.Field) {
		if _, known := slices.BinarySearch(names, maphash.Bytes(c.seed, f.Name)); !known && c.keys.answersFor(h.key, f.Name) {
			c.differs(h, f.Name, &c.difference.Stray)
		}
	})
}

// differs counts a field in which the grid was found to differ, unless it is in flight. The stream
// records a change before it writes it, so asking after the grid was read misses none.
func (c *comparison) differs(h *hash, field []byte, count *int) {
	if !c.overlay.Touches(h.slot, h.key, field) {
		*count++
		c.blame(h, field)
	}
}

func (c *comparison) endHash(h *hash) {
	d := c.difference
	if c.hashes++; d == (Difference{}) {
		return
	}
	if !c.keys.holdsPointers(h.key) {
		c.result.GridRows += int64(d.Stray - d.Missing)
	}
	c.slots[h.slot], c.difference = true, Difference{}
	if c.result.Differing++; c.result.Differing <= MaxDifferences {
		d.Key = string(h.key)
		c.result.Differences = append(c.result.Differences, d)
	}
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
