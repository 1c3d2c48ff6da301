package mirror

import (
	"context"
	"hash/maphash"
	"slices"

	"github.com/sidingdb/siding/internal/mirror/store"
)

// A strayFinder turns hashes that would be replaced whole into edits of one source's fields.
//
// A field that the source gains after its hash is read here is in the pass's overlay, which is
// written after the removals.
type strayFinder struct {
	grid gridStore
	keys *keyspace
	seed maphash.Seed
	// earlier holds digests of the names in the parts so far of a hash that is not finished.
	earlier []uint64
}

func (f *strayFinder) find(ctx context.Context, pc *piece) error {
	var lookups []store.Lookup
	var hashes []*hash
	var kept [][]uint64
	for i := range pc.hashes {
		h := &pc.hashes[i]
		if h.partial {
			continue
		}
		h.partial = true
		if !h.listed && !h.continued && !h.unfinished {
			continue
		}
		for _, field := range h.present {
			f.earlier = append(f.earlier, maphash.Bytes(f.seed, field.Name))
		}
		if !h.unfinished {
			slices.Sort(f.earlier)
			lookups, hashes, kept = append(lookups, store.Lookup{Key: h.key, Large: true}), append(hashes, h), append(kept, f.earlier)
			f.earlier = nil
		}
	}
	return f.grid.Fetch(ctx, lookups, func(i int, field store.Field) {
		h := hashes[i]
		if !f.keys.answersFor(h.key, field.Name) {
			return
		}
		if _, known := slices.BinarySearch(kept[i], maphash.Bytes(f.seed, field.Name)); !known {
			h.absent = append(h.absent, store.Field{Name: pc.arena.keep(field.Name)})
		}
	})
}
