// Package table holds the tables that call records are enriched from, such as that of number prefixes
// and their home regions.
package table

import (
	"math"
	"slices"

	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/text"
)

// A Spec describes a table.
type Spec struct {
	// File and View say where the rows come from. This package reads neither.
	File string `yaml:"file"`
	View string `yaml:"view"`
	// Key is the column to find rows by. The default is the first, or for prefixes one so named.
	Key string `yaml:"key"`
	// Match is exact, the default, or prefix, for the longest key that a value starts with.
	Match string `yaml:"match"`
	// Country is the calling code of the keys that have no +, if the keys are telephone numbers.
	Country   string `yaml:"country"`
	Separator string `yaml:"separator"`
	Encoding  string `yaml:"encoding"`
}

// A Table is a finished table, which any number of goroutines may read.
type Table struct {
	columns text.Names
	key     int
	prefix  bool
	country string
	size    int
	sum     uint64

	// cells holds each distinct row once, without its key: a prefix table has a few hundred, which then
	// fit in the processor's cache. Cell i is cells[bounds[i]:bounds[i+1]].
	cells  []byte
	bounds []int
	// home has the keys without a +, and abroad those with one and of another country.
	home, abroad index
}

// A Row is a row that was found. The zero Row is none.
type Row uint32

// Len returns the number of keys.
func (t *Table) Len() int { return t.size }

// Sum returns a checksum of the table's names and rows, in whatever order and form they were saved.
func (t *Table) Sum() uint64 { return t.sum }

// HoldsNumbers reports whether the table is to be searched by normalized telephone numbers.
func (t *Table) HoldsNumbers() bool { return t.country != "" }

// Column finds a column, other than the key, by its name.
func (t *Table) Column(name string) (int, error) {
	return slices.Delete(slices.Clone(t.columns), t.key, t.key+1).Find(name)
}

// Cell returns one cell of a row. It must not be changed or appended to.
func (t *Table) Cell(row Row, column int) []byte {
	i := int(row-1)*(len(t.columns)-1) + column
	return t.cells[t.bounds[i]:t.bounds[i+1]]
}

// Find returns the row for a value.
func (t *Table) Find(value []byte) Row {
	international := len(value) > 0 && value[0] == '+'
	switch {
	case t.country == "":
		if international && t.prefix {
			value = value[1:]
		}
		return t.home.find(value, t.prefix)
	case !international: // A short code is not in the region whose prefix it starts with.
		return 0
	case len(value) > len(t.country) && string(value[1:1+len(t.country)]) == t.country:
		if row := t.home.find(value[1+len(t.country):], t.prefix); row != 0 {
			return row
		}
	}
	return t.abroad.find(value[1:], t.prefix)
}

// Together is the most values that FindAll takes.
const Together = 16

// FindAll is Find for several values. Finding a prefix is mostly a wait for memory, and the waits overlap
// if the loads come straight after one another.
func (t *Table) FindAll(values [][]byte, rows []Row) {
	clear(rows)
	if t.prefix && len(t.home.lengths) > 0 && t.home.lengths[0] <= maxDigits {
		t.findLongest(values, rows)
	}
	for i, value := range values {
		if rows[i] == 0 {
			rows[i] = t.Find(value)
		}
	}
}

// findLongest finds the values that start with one of the longest national prefixes, as most do.
func (t *Table) findLongest(values [][]byte, rows []Row) {
	length, skip := t.home.lengths[0], len(t.country)+1
	var keys [Together]int64
	for i, value := range values {
		if keys[i] = -1; len(value) >= skip+length && value[0] == '+' && string(value[1:skip]) == t.country {
			if n, ok := record.Digits(value[skip : skip+length]); ok {
				keys[i] = n
			}
		}
	}
	longest := &t.home.numbers[length]
	for i := range rows {
		rows[i] = longest.get(keys[i])
	}
}

// maxDigits is the length of the longest key that is held as a number.
const maxDigits = record.MaxScale

// An index finds rows by key. Keys of digits are held as numbers, and where they lie close together
// in an array, which takes a tenth of the time of a map.
type index struct {
	// lengths holds the lengths that keys have, longest first.
	lengths []int
	numbers [maxDigits + 1]numbers
	texts   map[string]Row
}

// numbers holds the keys of one length: in an array, from first on, or else in sparse.
type numbers struct {
	first int64
	// low and high have the halves of each Row. Few tables need high, and the others take half the cache.
	low, high []uint16
	sparse    map[int64]Row
}

func (keys *numbers) get(key int64) Row {
	i := uint64(key - keys.first)
	switch {
	case i >= uint64(len(keys.low)):
		return keys.sparse[key]
	case keys.high == nil:
		return Row(keys.low[i])
	}
	return Row(keys.high[i])<<16 | Row(keys.low[i])
}

func (keys *numbers) set(key int64, row Row) {
	if keys.low == nil {
		keys.sparse[key] = row
		return
	}
	if keys.high == nil && row > math.MaxUint16 {
		keys.high = make([]uint16, len(keys.low))
	}
	if keys.low[key-keys.first] = uint16(row); keys.high != nil {
		keys.high[key-keys.first] = uint16(row >> 16)
	}
}

func (x *index) find(value []byte, prefix bool) Row {
	if !prefix {
		return x.exact(value)
	}
	for _, length := range x.lengths {
		if length <= len(value) {
			if row := x.exact(value[:length]); row != 0 {
				return row
			}
		}
	}
	return 0
}

func (x *index) exact(key []byte) Row {
	n, ok := record.Digits(key)
	if !ok {
		return x.texts[string(key)]
	}
	return x.numbers[len(key)].get(n)
}
