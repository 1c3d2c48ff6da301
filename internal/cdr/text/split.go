package text

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

// A Dialect says how the cells of a record are written.
type Dialect struct {
	Separator []byte
	// Quote encloses a cell that holds separators or line breaks. It is 0 if cells are never quoted.
	Quote byte
	// Escape takes the meaning from the byte after it. It is 0 if there is none; a quote within quotes
	// may always be doubled.
	Escape byte
}

// NewDialect checks a dialect as users name it. The defaults are a comma and a double quote.
func NewDialect(separator, quote, escape string) (Dialect, error) {
	d := Dialect{Separator: []byte(separator), Quote: '"'}
	switch separator {
	case "":
		d.Separator = []byte(",")
	case "tab", `\t`:
		d.Separator = []byte("\t")
	}
	switch {
	case quote == "none":
		d.Quote = 0
	case len(quote) == 1:
		d.Quote = quote[0]
	case quote != "":
		return d, errors.New("the quote must be one ASCII character, or none")
	}
	if len(escape) > 1 {
		return d, errors.New("the escape must be one ASCII character")
	}
	if escape != "" && escape[0] != d.Quote {
		d.Escape = escape[0]
	}
	if bytes.ContainsAny(d.Separator, string([]byte{'\n', '\r', d.Quote, d.Escape})) {
		return d, errors.New("the separator must not hold a line break, the quote or the escape")
	}
	return d, nil
}

// Errors of quoting.
var (
	ErrOpenQuote  = errors.New("has a quote that is not closed")
	errAfterQuote = errors.New("has text after a closing quote; check the separator, or set `quote: none` if cells are never quoted")
)

// A Row is one record cut into cells. Its memory is used again by the next Split.
type Row struct {
	data []byte
	// Cell i is data[bounds[i]:bounds[i+1]-1], unless the record had quotes: then it is cells[i].
	bounds []int32
	cells  [][]byte
	plain  bool
	buffer []byte
}

// Len returns the number of cells.
func (r *Row) Len() int {
	if r.plain {
		return len(r.bounds) - 1
	}
	return len(r.cells)
}

// Cell returns cell i, from 0, without its quotes and the spaces around them or it.
func (r *Row) Cell(i int) []byte {
	if r.plain {
		return Trim(r.data[r.bounds[i] : r.bounds[i+1]-1])
	}
	return r.cells[i]
}

// Pick sets each value to the cell of its column, or to nothing if the row ends before that.
func (r *Row) Pick(columns []int, values [][]byte) {
	n, values, data, bounds := r.Len(), values[:len(columns)], r.data, r.bounds
	for i, column := range columns {
		switch {
		case column >= n:
			values[i] = nil
		case r.plain:
			cell := data[bounds[column] : bounds[column+1]-1]
			if !trimmed(cell) { // Trim is too long to be inlined
				cell = trim(cell)
			}
			values[i] = cell
		default:
			values[i] = r.cells[column]
		}
	}
}

// Trim removes spaces and tabs from both ends.
func Trim(b []byte) []byte {
	if trimmed(b) {
		return b
	}
	return trim(b)
}

func trimmed(b []byte) bool { return len(b) > 0 && b[0] > ' ' && b[len(b)-1] > ' ' }

func trim(b []byte) []byte {
	from, to := 0, len(b)
	for from < to && isSpace(b[from]) {
		from++
	}
	for from < to && isSpace(b[to-1]) {
		to--
	}
	return b[from:to]
}

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\t') }

// special reports whether data has a quote or an escape.
func (d *Dialect) special(data []byte) bool {
	return d.Quote != 0 && bytes.IndexByte(data, d.Quote) >= 0 || d.Escape != 0 && bytes.IndexByte(data, d.Escape) >= 0
}

// Plain reports whether the records in some data can be cut at each separator, which is one byte.
func (d *Dialect) Plain(data []byte) bool { return len(d.Separator) == 1 && !d.special(data) }

// Split cuts a record into cells.
func (r *Row) Split(d *Dialect, data []byte) error {
	if d.Plain(data) {
		r.SplitPlain(d, data)
		return nil
	}
	r.data, r.plain = data, false
	return r.splitQuoted(d)
}

// SplitPlain is Split for a record that is known to be Plain.
//
// It looks at eight bytes at a time: cells are too short for a call to IndexByte each to pay.
// It gathers the separators of 64 bytes as bits, and lists them four at a time whether or not there are
// so many, since each end of a loop is a branch that the processor cannot foresee.
func (r *Row) SplitPlain(d *Dialect, data []byte) {
	r.data, r.plain = data, true
	pattern := uint64(d.Separator[0]) * 0x0101010101010101
	if cap(data)-len(data) < 64 { // the last record of its buffer
		r.buffer = append(slices.Grow(r.buffer[:0], len(data)+64), data...)
		data = r.buffer
	}
	bounds, n := r.bounds[:cap(r.bounds)], 1
	for at := 0; at <= len(data); at += 64 {
		if len(bounds) < n+64+4 {
			bounds = append(bounds, make([]int32, 128)...)
		}
		b := (*[64]byte)(data[at : at+64])
		found := matches(b[0:], pattern) | matches(b[8:], pattern)<<8 | matches(b[16:], pattern)<<16 | matches(b[24:], pattern)<<24 |
			matches(b[32:], pattern)<<32 | matches(b[40:], pattern)<<40 | matches(b[48:], pattern)<<48 | matches(b[56:], pattern)<<56
		// The record's end counts as a separator, and nothing after it does.
		end := uint64(1) << uint(len(data)-at)
		found = found&(end-1) | end
		next := n + bits.OnesCount64(found)
		for ; n < next; n += 4 {
			four := (*[4]int32)(bounds[n:])
			four[0], found = int32(at+1+bits.TrailingZeros64(found)), found&(found-1)
			four[1], found = int32(at+1+bits.TrailingZeros64(found)), found&(found-1)
			four[2], found = int32(at+1+bits.TrailingZeros64(found)), found&(found-1)
			four[3], found = int32(at+1+bits.TrailingZeros64(found)), found&(found-1)
		}
		n = next
	}
	r.bounds = bounds[:n]
}

// matches returns a bit for each of the first eight bytes that equals the pattern's.
func matches(b []byte, pattern uint64) uint64 {
	const low7 = 0x7f7f7f7f7f7f7f7f
	word := binary.LittleEndian.Uint64(b) ^ pattern
	return ^(word&low7 + low7 | word | low7) * 0x0002040810204081 >> 56
}

func (r *Row) splitQuoted(d *Dialect) error {
	r.cells, r.buffer = r.cells[:0], r.buffer[:0]
	for rest := r.data; ; rest = rest[len(d.Separator):] {
		var cell []byte
		if rest = d.skipSpaces(rest); d.opens(rest) {
			end, escaped := d.closing(rest[1:])
			if end < 0 {
				return ErrOpenQuote
			}
			if cell, rest = rest[1:1+end], d.skipSpaces(rest[2+end:]); escaped {
				cell = r.unescape(cell, d.Escape, d.Quote)
			}
			if len(rest) > 0 && !d.separates(rest) {
				return errAfterQuote
			}
		} else {
			end := d.cellEnd(rest)
			if cell, rest = Trim(rest[:end]), rest[end:]; d.Escape != 0 {
				cell = r.unescape(cell, d.Escape, 0)
			}
		}
		if r.cells = append(r.cells, cell); len(rest) == 0 {
			return nil
		}
	}
}

func (d *Dialect) opens(b []byte) bool { return len(b) > 0 && b[0] == d.Quote && d.Quote != 0 }

func (d *Dialect) separates(b []byte) bool {
	return len(b) > 0 && b[0] == d.Separator[0] && (len(d.Separator) == 1 || bytes.HasPrefix(b, d.Separator))
}

func (d *Dialect) skipSpaces(b []byte) []byte {
	for len(b) > 0 && isSpace(b[0]) && !d.separates(b) {
		b = b[1:]
	}
	return b
}

// closing finds the quote that ends a cell, or returns -1, and says whether the cell has escapes.
func (d *Dialect) closing(b []byte) (end int, escaped bool) {
	quote, escape := d.Quote, cmp.Or(d.Escape, d.Quote)
	for i := 0; i < len(b); i++ {
		switch c := b[i]; {
		case c != quote && c != escape:
		case c == quote && (i+1 == len(b) || b[i+1] != c):
			return i, escaped
		default:
			i, escaped = i+1, true
		}
	}
	return -1, escaped
}

// cellEnd finds the end of a cell without quotes.
func (d *Dialect) cellEnd(b []byte) int {
	for i := 0; i < len(b); i++ {
		if d.separates(b[i:]) {
			return i
		}
		if b[i] == d.Escape && d.Escape != 0 {
			i++
		}
	}
	return len(b)
}

func (r *Row) unescape(cell []byte, escape, quote byte) []byte {
	start := len(r.buffer)
	for i := 0; i < len(cell); i++ {
		if c := cell[i]; c != 0 && (c == escape || c == quote) && i+1 < len(cell) {
			i++
		}
		r.buffer = append(r.buffer, cell[i])
	}
	return r.buffer[start:]
}

// Hint returns advice to append to an error if the row seems to have another separator, or "".
func (r *Row) Hint(d *Dialect) string {
	most, best := bytes.Count(r.data, d.Separator), ""
	for _, other := range []string{",", ";", "\t", "|"} {
		if n := bytes.Count(r.data, []byte(other)); n > most {
			most, best = n, other
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; it seems to need `separator: %q`", best)
}

// Names are the names of columns. Case, padding, and spaces or hyphens for underscores do not count.
type Names []string

// Names returns the cells as names.
func (r *Row) Names() Names {
	names := make(Names, r.Len())
	for i := range names {
		names[i] = string(r.Cell(i))
	}
	return names
}

var joiners = strings.NewReplacer("-", " ", "_", " ")

func fold(name string) string {
	return strings.Join(strings.Fields(joiners.Replace(strings.ToLower(name))), "_")
}

// ErrNoColumn is the error of a name that no column has.
var ErrNoColumn = errors.New("there is no column")

// Find returns the index of the one column with a name.
func (n Names) Find(name string) (int, error) {
	wanted := fold(name)
	same := func(have string) bool { return fold(have) == wanted }
	i := slices.IndexFunc(n, same)
	switch {
	case i < 0:
		return 0, fmt.Errorf("%w %s among %.200q", ErrNoColumn, name, strings.Join(n, ", "))
	case slices.ContainsFunc(n[i+1:], same):
		return 0, fmt.Errorf("two columns are named %s; rename one", name)
	}
	return i, nil
}
