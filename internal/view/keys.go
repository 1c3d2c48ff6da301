package view

import (
	"context"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/resp"
)

// The limits of one AppendByKeys. Without them a small request could ask for a whole grid. A read of
// one key has none, so that every row can be reached.
const (
	MaxKeys  = 1000
	MaxRows  = 100_000
	MaxBytes = 256 << 20
)

// A Key has a user's value for each of a view's key columns.
type Key [][]byte

// AppendByKey appends the rows of one key, as an array in primary-key order.
func (r *Reader) AppendByKey(ctx context.Context, dst []byte, view string, key Key) ([]byte, error) {
	err := r.with(ctx, view, func(v *published) (err error) {
		dst, err = r.byKey(ctx, dst, v, key)
		return err
	})
	return dst, err
}

func (r *Reader) byKey(ctx context.Context, dst []byte, v *published, key Key) ([]byte, error) {
	stored, err := v.spellKey(key)
	if err != nil {
		return dst, err
	}
	f := newFetch(v)
	defer f.release()
	hash, room, err := r.readHash(ctx, f, v.rowPrefix, stored)
	defer r.free(room)
	if err != nil {
		return dst, err
	}
	return f.appendHash(dst, hash), nil
}

// AppendByKeys appends an array that has, for each key in turn, the array of its rows.
func (r *Reader) AppendByKeys(ctx context.Context, dst []byte, view string, keys []Key) ([]byte, error) {
	if len(keys) > MaxKeys {
		return dst, failure(ErrTooLarge, "the keys are more than the limit of %d; ask for fewer at a time", MaxKeys)
	}
	err := r.with(ctx, view, func(v *published) (err error) {
		dst, err = r.byKeys(ctx, dst, v, keys)
		return err
	})
	return dst, err
}

func (r *Reader) byKeys(ctx context.Context, dst []byte, v *published, keys []Key) ([]byte, error) {
	f := newFetch(v)
	defer f.release()
	names, reads := make([]string, len(keys)), make(map[string]int, len(keys))
	for i, key := range keys {
		stored, err := v.spellKey(key)
		if err != nil {
			return dst, err
		}
		names[i] = v.rowPrefix + string(stored)
		if _, repeated := reads[names[i]]; !repeated {
			reads[names[i]] = len(reads)
			f.getAll(v.rowPrefix, stored)
		}
	}
	rows, err := countFields(ctx, r.client, names)
	if err != nil {
		return dst, err
	}
	if rows > MaxRows {
		return dst, failure(ErrTooLarge, "the keys have %d rows, more than the limit of %d; ask for fewer, or for one at a time", rows, MaxRows)
	}
	room, err := r.reserve(ctx, rows)
	if err != nil {
		return dst, err
	}
	defer r.free(room)
	hashes, err := f.run(ctx, r.client)
	if err != nil {
		return dst, err
	}
	size := 0
	for _, name := range names {
		size += len(hashes[reads[name]].Reply)
	}
	if size > MaxBytes {
		return dst, failure(ErrTooLarge, "the keys have more than %d MiB of rows; ask for fewer, or for one at a time", MaxBytes>>20)
	}
	dst = append(slices.Grow(dst, size), '[')
	for i, name := range names {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = f.appendHash(dst, hashes[reads[name]].Reply)
	}
	return append(dst, ']'), nil
}

func (f *fetch) appendHash(dst []byte, hash resp.Value) []byte {
	f.rows.rows = slices.Grow(f.rows.rows, hash.Len()/2)
	for rest := hash.Body(); len(rest) > 0; {
		var field, json []byte
		field, json, rest = cutEntry(rest)
		f.rows.add(f.view.Descriptor, field, json)
	}
	return f.rows.flush(dst)
}

// spellKey returns a user's key as the name of its hash has it.
func (d *Descriptor) spellKey(key Key) ([]byte, error) {
	if len(key) != len(d.Key) {
		return nil, failure(ErrQuery, "the key of view %q is (%s), but the number of values given is %d", d.Name, columnNames(d.Key), len(key))
	}
	if len(key) == 1 {
		return d.Key[0].spell(key[0]), nil
	}
	parts := make([][]byte, len(key))
	for i := range key {
		parts[i] = d.Key[i].spell(key[i])
	}
	return AppendKey(nil, parts...), nil
}

// A Condition asks for the rows that have a value in a column.
type Condition struct {
	Column string
	Value  []byte
}

// AppendWhere appends the rows that meet the conditions, as an array in primary-key order. The
// conditions must name either one lookup column or all the key columns.
func (r *Reader) AppendWhere(ctx context.Context, dst []byte, view string, conditions []Condition) ([]byte, error) {
	err := r.with(ctx, view, func(v *published) (err error) {
		if key := v.keyOf(conditions); key != nil {
			dst, err = r.byKey(ctx, dst, v, key)
			return err
		}
		for i := range v.Lookups {
			if len(conditions) == 1 && conditions[0].Column == v.Lookups[i].Name {
				dst, err = r.byLookup(ctx, dst, v, i, conditions[0].Value)
				return err
			}
		}
		if len(v.Lookups) == 0 {
			return failure(ErrQuery, "view %q has no lookups; give its key (%s)", v.Name, columnNames(v.Key))
		}
		return failure(ErrQuery, "give the key of view %q (%s) or one of its lookups (%s)", v.Name, columnNames(v.Key), columnNames(v.Lookups))
	})
	return dst, err
}

// keyOf returns nil unless the conditions name exactly the key columns.
func (d *Descriptor) keyOf(conditions []Condition) Key {
	if len(conditions) != len(d.Key) {
		return nil
	}
	var key Key
	for _, column := range d.Key {
		i := slices.IndexFunc(conditions, func(c Condition) bool { return c.Column == column.Name })
		if i < 0 {
			return nil
		}
		key = append(key, conditions[i].Value)
	}
	return key
}

func columnNames(columns []Column) string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = column.Name
	}
	return strings.Join(names, ", ")
}
