// Package view defines how mirrored tables are laid out in the grid, and reads them back.
// It is all that the mirror, which writes views, shares with the roles that serve them.
package view

import (
	"bytes"
	"strconv"
	"strings"
)

// Format is the version of the layout of keys and values that this package defines.
const Format = 1

// Reserved starts the name of every key that holds Siding's own data.
const Reserved = "siding:"

// Directory is a hash with the JSON of a Descriptor for each view and source, under its Field.
const Directory = Reserved + "views"

// A Definition is what the user asks of one view.
type Definition struct {
	// Name is made of letters, digits, '_' and '-', so it is safe in key names and patterns.
	Name string `json:"name"`
	// Table is spelled as in SQL: perhaps quoted, perhaps with its schema.
	Table string `json:"table"`
	// Key lists the columns that name a row's hash. Empty means the primary key.
	Key []string `json:"key,omitempty"`
	// Lookups lists further columns to find rows by.
	Lookups []string `json:"lookups,omitempty"`
	// Columns lists the columns that a row's JSON holds. Empty means all.
	Columns []string `json:"columns,omitempty"`
}

// RowPrefix starts the name of each hash of rows of a view. The row's key follows it.
func RowPrefix(view string) string { return view + ":" }

// PointerPrefix starts the name of each hash of pointers for one lookup column. The column's value
// follows it. Each field of such a hash is made by AppendPointer, and its value is empty or Leaving.
func PointerPrefix(view, column string) string {
	return PointersPrefix(view) + string(AppendPart(nil, []byte(column))) + ":"
}

// Leaving is the value of a pointer while its row takes another primary key. The hash then has a
// pointer for each of the two, and a reader could not tell that both are one row.
const Leaving = "-"

// PointersPrefix starts the name of every hash of pointers of a view.
func PointersPrefix(view string) string { return Reserved + "by:" + view + ":" }

// NullBuckets is the number of hashes that list a view's rows with a NULL key. There are several so
// that a table full of such rows does not fill one group.
const NullBuckets = 64

// NullPrefix starts the name of each hash that lists the primary keys of rows with a NULL key. The
// bucket's number follows it.
func NullPrefix(view string) string { return Reserved + "null:" + view + ":" }

// NullKey names one of the NullBuckets hashes of a view.
func NullKey(view string, bucket int) string { return NullPrefix(view) + strconv.Itoa(bucket) }

// StagePrefix starts the name of each hash in which a large hash of a view is built before it takes
// the place of the real one.
func StagePrefix(view string) string { return Reserved + "stage:" + view + ":" }

// Prefixes returns the start of the name of every key that holds data of a view.
func Prefixes(view string) []string {
	return []string{RowPrefix(view), PointersPrefix(view), NullPrefix(view), StagePrefix(view)}
}

// NameIn returns the name of the view in a key that starts with one of its Prefixes.
func NameIn(key []byte) []byte {
	if rest, reserved := bytes.CutPrefix(key, []byte(Reserved)); reserved {
		_, key, _ = bytes.Cut(rest, []byte{':'})
	}
	name, _, _ := bytes.Cut(key, []byte{':'})
	return name
}

// AppliedKey names a string that holds the source's Applied. The mirror keeps renewing the key while it
// streams, so the key is absent when the source is not being followed.
func AppliedKey(source string) string { return Reserved + "applied:" + source }

// Applied says that the grid has every transaction that ended at or before Commit, and every one in
// the GTID set Executed if the source has such sets.
type Applied struct {
	Commit   uint64
	Executed string
}

// String spells the commit position in decimal, and then a space and the set if there is one.
func (a Applied) String() string {
	return strings.TrimSuffix(strconv.FormatUint(a.Commit, 10)+" "+a.Executed, " ")
}

// ParseApplied undoes Applied.String.
func ParseApplied(text string) (Applied, error) {
	number, executed, _ := strings.Cut(text, " ")
	commit, err := strconv.ParseUint(number, 10, 64)
	return Applied{Commit: commit, Executed: executed}, err
}

// AppendPart appends one value of a composite key, with ':' and '\' escaped by a backslash.
func AppendPart(dst, part []byte) []byte {
	for _, c := range part {
		if c == ':' || c == '\\' {
			dst = append(dst, '\\')
		}
		dst = append(dst, c)
	}
	return dst
}

// AppendKey appends the key made of the given column values: a single value as it is, and several
// escaped and joined by ':'. A primary key becomes a hash field in the same way.
func AppendKey(dst []byte, parts ...[]byte) []byte {
	if len(parts) == 1 {
		return append(dst, parts[0]...)
	}
	for i, part := range parts {
		if i > 0 {
			dst = append(dst, ':')
		}
		dst = AppendPart(dst, part)
	}
	return dst
}

// SplitKey undoes AppendKey for a key of n columns. It reports false if the key has another number.
func SplitKey(key []byte, n int) ([][]byte, bool) {
	if n == 1 {
		return [][]byte{key}, true
	}
	parts := append(make([][]byte, 0, n), []byte{})
	for i := 0; i < len(key); i++ {
		switch key[i] {
		case ':':
			parts = append(parts, []byte{})
			continue
		case '\\':
			if i++; i == len(key) {
				return nil, false
			}
		}
		parts[len(parts)-1] = append(parts[len(parts)-1], key[i])
	}
	return parts, len(parts) == n
}

// AppendPointer appends the pointer to a row: the length of its key, ':', the key and the field.
func AppendPointer(dst, key, field []byte) []byte {
	dst = append(strconv.AppendInt(dst, int64(len(key)), 10), ':')
	return append(append(dst, key...), field...)
}

// SplitPointer undoes AppendPointer. It reports false for anything that AppendPointer did not make.
func SplitPointer(pointer []byte) (key, field []byte, ok bool) {
	length, rest, found := bytes.Cut(pointer, []byte{':'})
	n, err := strconv.Atoi(string(length))
	if !found || err != nil || n < 0 || n > len(rest) {
		return nil, nil, false
	}
	return rest[:n], rest[n:], true
}

// SlotPrefix starts the name of every hash that SlotKey names.
const SlotPrefix = Reserved + "slot:"

// SlotKey names the hash that holds one source's state for one cluster hash slot. tag is a hash tag
// that falls in that slot. The hash has a field MarkField for each view.
func SlotKey(tag, source string) string { return SlotPrefix + "{" + tag + "}:" + source }

// MarkPrefix starts each field of a slot's hash that holds a Mark.
const MarkPrefix = "v:"

// MarkField names the field of a slot's hash that holds the view's Mark.
func MarkField(view string) string { return MarkPrefix + view }

// A Mark says what a hash slot holds of a view: "<layout>.<build>" once its rows and pointers are
// complete. An empty or absent mark means that the slot is incomplete.
type Mark string

// NewMark returns the mark of a complete slot. The build tells the mirror which table, in which
// state of its schema, the slot was filled from; readers ignore it.
func NewMark(layout, build string) Mark { return Mark(layout + "." + build) }
