package mirror

import (
	"bytes"
	"hash/crc32"

	"github.com/sidingdb/siding/internal/view"
)

// An entry is one field of one hash in the grid.
type entry struct{ key, field, value []byte }

// A keyspace says which entries a view's rows make. It never changes.
type keyspace struct {
	name      string
	shard     shard
	rowPrefix []byte
	// pointerPrefixes has one for each lookup column, and each starts with pointersPrefix.
	pointerPrefixes [][]byte
	pointersPrefix  []byte
}

func newKeyspace(name string, s shard, lookups []view.Column) *keyspace {
	k := &keyspace{name: name, shard: s, rowPrefix: []byte(view.RowPrefix(name)), pointersPrefix: []byte(view.PointersPrefix(name))}
	for _, column := range lookups {
		k.pointerPrefixes = append(k.pointerPrefixes, []byte(view.PointerPrefix(name, column.Name)))
	}
	return k
}

// hashOf returns the name of the hash of rows with the given key.
func (k *keyspace) hashOf(a *arena, key []byte) []byte {
	return a.join(k.rowPrefix, key)
}

// row returns the entry that holds a row, or that counts it if its key is NULL. The field and the
// value may be the row's own memory.
func (k *keyspace) row(a *arena, r *Row) entry {
	if r.Key == nil {
		bucket := int(crc32.ChecksumIEEE(r.Field) % view.NullBuckets)
		return entry{key: a.keep([]byte(view.NullKey(k.name, bucket))), field: k.field(a, r)}
	}
	return entry{k.hashOf(a, r.Key), k.field(a, r), r.JSON}
}

func (k *keyspace) field(a *arena, r *Row) []byte {
	if !k.shard.shared() {
		return r.Field
	}
	return a.join(k.shard.prefix, r.Field)
}

// pointer returns the entry that leads to a row from one of its lookup values, if there is one.
func (k *keyspace) pointer(a *arena, r *Row, lookup int) (entry, bool) {
	if r == nil || r.Key == nil || r.Lookups[lookup] == nil {
		return entry{}, false
	}
	field := k.field(a, r)
	return entry{
		key:   a.join(k.pointerPrefixes[lookup], r.Lookups[lookup]),
		field: view.AppendPointer(a.take(len("9999:")+len(r.Key)+len(field)), r.Key, field),
	}, true
}

func (k *keyspace) holdsPointers(hash []byte) bool { return bytes.HasPrefix(hash, k.pointersPrefix) }

// answersFor reports whether an entry is this source's to judge.
func (k *keyspace) answersFor(hash, field []byte) bool {
	if !k.shard.shared() {
		return true
	}
	if k.holdsPointers(hash) {
		_, field, _ = view.SplitPointer(field)
	}
	return k.shard.answersFor(field)
}

// owner returns the key of the row that an entry stands for, unless it is NULL or unreadable.
func (k *keyspace) owner(hash, field []byte) ([]byte, bool) {
	if k.holdsPointers(hash) {
		key, _, ok := view.SplitPointer(field)
		return key, ok
	}
	return bytes.CutPrefix(hash, k.rowPrefix)
}
