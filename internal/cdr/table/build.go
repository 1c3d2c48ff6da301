package table

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"regexp"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/text"
)

// A Builder makes a Table from rows in any order.
type Builder struct {
	table        *Table
	distinct     map[string]Row
	home, abroad entries
	// joined holds the cells of the row at hand, and previous those of the row before, which is last.
	joined, previous []byte
	last             Row
}

// entries holds keys until it is known how close together they lie.
type entries struct {
	numbers [maxDigits + 1]list
	texts   map[string]Row
}

// A list grows in chunks: append would copy a large one many times.
type list struct {
	chunks      [][]entry
	size        int
	first, last int64
}

func (l *list) add(e entry) {
	if l.size == 0 {
		l.first = e.key
	}
	if l.size == 0 || len(l.chunks[len(l.chunks)-1]) == cap(l.chunks[len(l.chunks)-1]) {
		l.chunks = append(l.chunks, make([]entry, 0, min(max(8*l.size, 1<<10), 1<<16)))
	}
	newest := &l.chunks[len(l.chunks)-1]
	*newest = append(*newest, e)
	l.size, l.first, l.last = l.size+1, min(l.first, e.key), max(l.last, e.key)
}

type entry struct {
	key int64
	row Row
}

var callingCode = regexp.MustCompile(`^\+?([1-9]\d{0,2})$`)

// Check returns what is wrong with a spec.
func (s Spec) Check() error {
	if s.Match != "" && s.Match != "exact" && s.Match != "prefix" {
		return errors.New("match must be exact or prefix")
	}
	if s.Country != "" && !callingCode.MatchString(s.Country) {
		return errors.New("country must be a calling code, such as 86")
	}
	if _, err := text.FindEncoding(s.Encoding); err != nil {
		return fmt.Errorf("the encoding %w", err)
	}
	_, err := text.NewDialect(s.Separator, "", "")
	return err
}

// NewBuilder starts a table with the named columns.
func NewBuilder(spec Spec, columns []string) (*Builder, error) {
	if err := spec.Check(); err != nil {
		return nil, err
	}
	if len(columns) < 2 {
		return nil, errors.New("a table needs a column of keys and at least one more")
	}
	t := &Table{columns: slices.Clone(columns), bounds: []int{0}, prefix: spec.Match == "prefix", country: callingCode.ReplaceAllString(spec.Country, "$1")}
	if spec.Key != "" {
		var err error
		if t.key, err = t.columns.Find(spec.Key); err != nil {
			return nil, err
		}
	} else if named, err := t.columns.Find("prefix"); err == nil && t.prefix {
		t.key = named
	}
	return &Builder{table: t, distinct: map[string]Row{}}, nil
}

// Add adds a row of UTF-8 cells, and keeps none of its memory.
func (b *Builder) Add(cells [][]byte) error {
	t := b.table
	if len(cells) != len(t.columns) {
		return fmt.Errorf("has %d columns where the header has %d", len(cells), len(t.columns))
	}
	return b.addKey(cells[t.key], b.row(cells))
}

// row returns the row with these cells, whatever its key.
func (b *Builder) row(cells [][]byte) Row {
	t := b.table
	b.joined, b.previous = b.previous[:0], b.joined
	for i, cell := range cells {
		if i != t.key {
			b.joined = append(binary.AppendUvarint(b.joined, uint64(len(cell))), cell...)
		}
	}
	if bytes.Equal(b.joined, b.previous) {
		return b.last
	}
	if b.last = b.distinct[string(b.joined)]; b.last == 0 {
		b.last = Row(len(b.distinct) + 1)
		b.distinct[string(b.joined)] = b.last
		for i, cell := range cells {
			if i != t.key {
				t.cells = append(t.cells, cell...)
				t.bounds = append(t.bounds, len(t.cells))
			}
		}
	}
	return b.last
}

func (b *Builder) addKey(written []byte, row Row) error {
	t, key, to := b.table, text.Trim(written), &b.home
	if (t.prefix || t.country != "") && len(key) > 0 && key[0] <= '0' { // it may start with + or 0
		var international, national bool
		key, international = bytes.CutPrefix(key, []byte("+"))
		if international && t.country != "" {
			if national = len(key) > len(t.country) && string(key[:len(t.country)]) == t.country; national {
				key = key[len(t.country):]
			} else {
				to = &b.abroad
			}
		} else if t.country != "" {
			key = bytes.TrimPrefix(key, []byte("0"))
		}
	}
	n, digits := record.Digits(key)
	switch {
	case len(key) == 0:
		return errors.New("has no key")
	case t.country != "" && (!digits || key[0] == '0'):
		return fmt.Errorf("has the key %.40q; write a national number or prefix in plain digits, or + and an international one, and name their column as the table's `key`", written)
	case digits:
		to.numbers[len(key)].add(entry{n, row})
	case to.texts == nil:
		to.texts = map[string]Row{string(key): row}
	case to.texts[string(key)] != 0 && to.texts[string(key)] != row:
		return conflict(string(key))
	default:
		to.texts[string(key)] = row
	}
	return nil
}

func conflict(key string) error {
	return fmt.Errorf("the key %.40q is in two rows that differ; keep one", key)
}

// Table finishes the table. The Builder must not be used again.
func (b *Builder) Table() (*Table, error) {
	t := b.table
	if len(b.distinct) == 0 {
		return nil, errors.New("the table has no rows")
	}
	sums := make([]uint64, 1+len(b.distinct))
	for cells, row := range b.distinct {
		sums[row] = xxh3.HashString(cells)
	}
	home, errHome := t.home.build(&b.home, sums)
	abroad, errAbroad := t.abroad.build(&b.abroad, sums)
	if err := errors.Join(errHome, errAbroad); err != nil {
		return nil, err
	}
	t.size, t.sum = home.size+abroad.size, xxh3.HashString(fmt.Sprint(t.columns, home.sum, abroad.sum))
	return t, nil
}

// A tally counts keys, and adds up a hash of each with its row.
type tally struct {
	size int
	sum  uint64
}

func (t *tally) add(key, row uint64) {
	high, low := bits.Mul64(key^row, 0x9e3779b97f4a7c15)
	t.size, t.sum = t.size+1, t.sum+(high^low)
}

// build takes the hash of each row in sums.
func (x *index) build(from *entries, sums []uint64) (all tally, err error) {
	lengths := map[int]bool{}
	for length, list := range from.numbers {
		if list.size > 0 {
			if err := x.numbers[length].build(list, length, sums, &all); err != nil {
				return all, err
			}
			lengths[length] = true
		}
	}
	for key, row := range from.texts {
		lengths[len(key)] = true
		all.add(xxh3.HashString(key), sums[row])
	}
	x.texts, x.lengths = from.texts, slices.Sorted(maps.Keys(lengths))
	slices.Reverse(x.lengths)
	return all, nil
}

func (keys *numbers) build(from list, length int, sums []uint64, all *tally) error {
	// An array of this size takes at most about four times the memory of a map.
	if span := from.last - from.first + 1; span <= 1024+24*int64(from.size) {
		keys.first, keys.low = from.first, make([]uint16, span)
	} else {
		keys.sparse = make(map[int64]Row, from.size)
	}
	for _, chunk := range from.chunks {
		for _, e := range chunk {
			if old := keys.get(e.key); old == 0 {
				keys.set(e.key, e.row)
				all.add(uint64(e.key)^uint64(length)<<59, sums[e.row])
			} else if old != e.row {
				return conflict(fmt.Sprintf("%0*d", length, e.key))
			}
		}
	}
	return nil
}
