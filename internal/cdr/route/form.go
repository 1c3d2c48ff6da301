package route

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/cdr/record"
)

// maxWidth bounds a column of fixed width.
const maxWidth = 4096

// A form appends a record as one line.
type form func(dst []byte, rec record.Record) ([]byte, error)

type column struct {
	name  string
	field record.Field
	// layout, if set, is how a time is written.
	layout *record.Layout
}

func (c *column) appendText(dst []byte, rec record.Record) []byte {
	v := at(rec, c.field)
	if c.layout != nil && v.Kind == record.Time {
		return c.layout.Append(dst, v)
	}
	return v.Append(dst)
}

func (c *compiler) layout(setting, text string) *record.Layout {
	if text == "" {
		return nil
	}
	layout, err := record.NewLayout(text)
	if err != nil {
		c.fault(setting, "%v", err)
	}
	return layout
}

func (c *compiler) form() (f form, header []byte, extension string) {
	names := c.Columns
	if len(names) == 0 {
		if names = c.schema.Names()[:record.Standard]; c.merging { // or an incomplete session would pass for a whole one
			names = append(slices.Clip(names), StateColumn, PartsColumn)
		}
	}
	layout := c.layout("time", c.Time)
	var columns []column
	for _, name := range names {
		columns = append(columns, column{name, c.field("columns", name), layout})
	}
	as := cmp.Or(c.As, "csv")
	for setting, only := range map[string]string{"header": "csv", "separator": "csv", "widths": "fixed", "zeros": "fixed"} {
		if as != only && c.problems.Has(c.path+"."+setting) {
			c.fault(setting, "is only for `as: %s`", only)
		}
	}
	switch as {
	case "csv":
		separator := cmp.Or(c.Separator, ",")
		if len(separator) != 1 || !strings.ContainsAny(separator, ",;|\t^~#!$&*@ ") {
			c.fault("separator", "must be one of , ; | ^ ~ # ! $ & * @, a space or \"\\t\"")
		}
		if c.Header {
			header = []byte(strings.Join(names, separator) + "\n")
		}
		return delimited(columns, separator[0]), header, ".csv"
	case "fixed":
		return c.fixed(columns), nil, ".txt"
	case "jsonl":
		return jsonLines(columns), nil, ".jsonl"
	}
	c.fault("as", "must be csv, fixed or jsonl")
	return nil, nil, ""
}

// delimited writes as RFC 4180 says, but for ending lines with LF alone.
func delimited(columns []column, separator byte) form {
	one, special := []byte{separator}, string(separator)+"\"\r\n"
	return func(dst []byte, rec record.Record) ([]byte, error) {
		start := len(dst)
		for i := range columns {
			if v := at(rec, columns[i].field); v.Kind == record.Text {
				dst = appendShort(dst, v.Text)
			} else {
				dst = columns[i].appendText(dst, rec)
			}
			dst = append(dst, separator)
		}
		// Few lines need quotes, and searching a whole one is quicker than searching each value.
		if line := dst[start:]; bytes.Count(line, one) != len(columns) || len(line) == 1 || hasQuoteOrBreak(line) {
			dst = dst[:start]
			for i := range columns {
				from := len(dst)
				// Readers skip a blank line, so a lone empty value is quoted too.
				if dst = columns[i].appendText(dst, rec); bytes.ContainsAny(dst[from:], special) || len(line) == 1 {
					text := bytes.ReplaceAll(dst[from:], []byte(`"`), []byte(`""`))
					dst = append(append(append(dst[:from], '"'), text...), '"')
				}
				dst = append(dst, separator)
			}
		}
		dst[len(dst)-1] = '\n'
		return dst, nil
	}
}

// hasQuoteOrBreak first looks for any byte up to the quote, in one pass. Most lines have none.
func hasQuoteOrBreak(line []byte) bool {
	const ones, size = 0x0101010101010101, 32
	if len(line) >= size {
		var low uint64
		for at := 0; at < len(line); at += size {
			b, order := (*[size]byte)(line[min(at, len(line)-size):]), binary.LittleEndian
			w, x, y, z := order.Uint64(b[:]), order.Uint64(b[8:]), order.Uint64(b[16:]), order.Uint64(b[24:])
			low |= (w-'#'*ones)&^w | (x-'#'*ones)&^x | (y-'#'*ones)&^y | (z-'#'*ones)&^z
		}
		if low&(0x80*ones) == 0 {
			return false
		}
	}
	return bytes.IndexByte(line, '"') >= 0 || bytes.IndexByte(line, '\n') >= 0 || bytes.IndexByte(line, '\r') >= 0
}

// appendShort is append for a text that is likely to be short. One move of a fixed size spares it a call,
// and branches by its length that the processor cannot foresee.
func appendShort(dst, text []byte) []byte {
	const size = 16
	if len(text) > size || cap(text) < size || cap(dst)-len(dst) < size {
		return append(dst, text...)
	}
	moved := [size]byte(text[:size])
	*(*[size]byte)(dst[len(dst) : len(dst)+size]) = moved
	return dst[:len(dst)+len(text)]
}

// fixed pads text on the right and numbers on the left. It never cuts a value.
func (c *compiler) fixed(columns []column) form {
	widths := make([]int, len(columns))
	for i, col := range columns {
		if widths[i] = c.Widths[col.name]; widths[i] < 1 || widths[i] > maxWidth {
			c.fault("widths", "give %s a width from 1 to %d bytes", col.name, maxWidth)
		}
	}
	spaces, zeros := bytes.Repeat([]byte(" "), maxWidth), bytes.Repeat([]byte("0"), maxWidth)
	withZeros := c.Zeros
	return func(dst []byte, rec record.Record) ([]byte, error) {
		for i := range columns {
			col, start := &columns[i], len(dst)
			dst = col.appendText(dst, rec)
			v, room := at(rec, col.field), widths[i]-(len(dst)-start)
			switch {
			case room < 0:
				return dst, &Refusal{Fault: fmt.Sprintf("%s: wider than the %d bytes of its column", col.name, widths[i])}
			case v.Kind == record.Text && bytes.ContainsAny(v.Text, "\r\n"):
				return dst, &Refusal{Fault: col.name + ": a line break cannot be written at fixed width"}
			case !v.Kind.IsNumber():
				dst = append(dst, spaces[:room]...)
			case !withZeros:
				dst = slices.Insert(dst, start, spaces[:room]...)
			case v.Int < 0:
				dst = slices.Insert(dst, start+1, zeros[:room]...)
			default:
				dst = slices.Insert(dst, start, zeros[:room]...)
			}
		}
		return append(dst, '\n'), nil
	}
}

// jsonLines writes numbers as numbers, and an empty value as null.
func jsonLines(columns []column) form {
	keys := make([][]byte, len(columns))
	for i, c := range columns {
		keys[i] = append(appendQuoted([]byte{','}, []byte(c.name)), ':')
	}
	keys[0][0] = '{'
	return func(dst []byte, rec record.Record) ([]byte, error) {
		for i := range columns {
			c := &columns[i]
			dst = append(dst, keys[i]...)
			switch v := at(rec, c.field); {
			case v.Kind == record.Empty:
				dst = append(dst, "null"...)
			case v.Kind == record.Text:
				dst = appendQuoted(dst, v.Text)
			case v.Kind != record.Time:
				dst = v.Append(dst)
			case c.layout == nil:
				dst = append(v.Append(append(dst, '"')), '"')
			default:
				dst = appendQuoted(dst, c.layout.Append(make([]byte, 0, 64), v))
			}
		}
		return append(dst, "}\n"...), nil
	}
}

func appendQuoted(dst, text []byte) []byte {
	dst = append(dst, '"')
	from := 0
	for i, b := range text {
		if b >= ' ' && b != '"' && b != '\\' {
			continue
		}
		dst, from = append(dst, text[from:i]...), i+1
		if b < ' ' {
			dst = fmt.Appendf(dst, `\u%04x`, b)
		} else {
			dst = append(dst, '\\', b)
		}
	}
	return append(append(dst, text[from:]...), '"')
}
