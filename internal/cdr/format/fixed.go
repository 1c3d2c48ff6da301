package format

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sidingdb/siding/internal/cdr/step"
	"github.com/sidingdb/siding/internal/cdr/text"
)

type fixed struct {
	*Fixed
	format *Format
	// length is that of every record, if the file has no line breaks.
	length int
}

// A span is the bytes or characters from one place, counted from 0, up to another.
type span struct{ from, to int }

func newFixed(f *Format) (syntax, error) {
	x := &fixed{Fixed: f.spec.Fixed, format: f}
	_, _, valid, err := layOut(x.Shape, true)
	if x.Unbroken && err == nil {
		if len(valid) != 1 || valid[0][0] != valid[0][1] || valid[0][0] < 1 || valid[0][0] > f.maxRecord {
			return nil, errors.New("unbroken records need one width, within limits.record")
		}
		x.length = valid[0][0]
	}
	return x, err
}

// layOut works out where the columns are. If whole is set they make up a record, unless it has a width.
func layOut(shape Shape, whole bool) (names text.Names, spans []span, valid widths, err error) {
	end := 0
	for _, column := range shape.Columns {
		name, digits, _ := strings.Cut(column, ":")
		width, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 24)
		if err != nil || width == 0 {
			return nil, nil, nil, fmt.Errorf("the column %q must be NAME:WIDTH, such as msisdn:15", column)
		}
		names, spans, end = append(names, name), append(spans, span{end, end + int(width)}), end+int(width)
	}
	if valid, err = parseWidths(shape.Width); valid == nil && whole && end > 0 {
		valid = widths{{end, end}}
	}
	return names, spans, valid, err
}

// inCharacters reports whether places in a file's records are counted in characters. They are when
// the file has been converted from UTF-16 or EBCDIC, whose bytes are not those of UTF-8.
func (x *fixed) inCharacters(head *Head) bool { return x.Characters || head != nil && head.Recoded }

func (x *fixed) open(stream *text.Stream, head *Head) (framer, error) {
	if x.Unbroken {
		return x.format.openLines(x.unbroken(stream, x.inCharacters(head)), false, head)
	}
	return x.format.openLines(text.NewScanner(stream.Reader, nil, x.format.maxRecord).Next, false, head)
}

// unbroken scans records that have no line breaks between them.
func (x *fixed) unbroken(stream *text.Stream, characters bool) func(*text.Line) error {
	var number, offset int64
	return func(line *text.Line) error {
		data, err := stream.Peek(utf8.UTFMax * x.length)
		// Zeros are room that an uploader has yet to fill.
		for len(data) >= x.length && len(bytes.TrimLeft(data[:x.length], "\x00")) == 0 {
			_, _ = stream.Discard(x.length) // These bytes have been peeked at.
			offset += int64(x.length)
			data, err = stream.Peek(utf8.UTFMax * x.length)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		length := min(len(data), x.length)
		if characters {
			data = step.Characters(data, 0, x.length)
			length = utf8.RuneCount(data)
		} else {
			data = data[:length]
		}
		if length < x.length {
			if strings.Trim(string(data), "\r\n\x1a") == "" {
				return io.EOF
			}
			return faultf(Truncated, "the last record has a length of %d, not %d", length, x.length)
		}
		_, _ = stream.Discard(len(data)) // These bytes have been peeked at.
		number++
		*line = text.Line{Data: data, Number: number, Offset: offset}
		offset += int64(len(data))
		return nil
	}
}

func (x *fixed) locate(inputs []step.Input, where place) (picker, error) {
	shape := where.shape(x.Shape)
	names, columns, valid, err := layOut(shape, where.kind != nil)
	if err != nil {
		return nil, err
	}
	if valid == nil && where.kind != nil {
		return nil, errors.New("needs `columns` or `width`, so that a record that is cut short is noticed")
	}
	spans := make([]span, len(inputs))
	for i, input := range inputs {
		first, last, errRange := step.ParseRange(input.Address)
		column, err := names.Find(input.Address)
		switch {
		case err == nil:
			spans[i] = columns[column]
		case errRange != nil:
			return nil, inputError{input, fmt.Errorf("%w; name one, or give places such as 5-12", err)}
		case first < 1 || valid != nil && (first > valid.most() || last > valid.most() && !strings.HasSuffix(input.Address, "-")):
			return nil, inputError{input, fmt.Errorf("%s is not within the record, whose places are counted from 1", input.Address)}
		default:
			spans[i] = span{first - 1, last}
		}
	}
	expected := strings.Join(shape.Width, " or ")
	if expected == "" {
		expected = strconv.Itoa(valid.most())
	}
	return fixedPicker(spans, valid, expected, x.inCharacters(where.head)), refuseBinary(inputs)
}

func fixedPicker(spans []span, valid widths, expected string, inCharacters bool) picker {
	most := valid.most()
	return func(r *raw, values [][]byte) (err error) {
		data, ascii := r.data, r.ascii || text.IsASCII(r.data)
		length, characters := len(data), inCharacters && !ascii
		if characters {
			if data, err = r.utf8(data); err != nil {
				return err
			}
			length = utf8.RuneCount(data)
		}
		if !valid.allow(length) {
			// Spaces after the record are an editor's, and hide nothing.
			if extra := length - most; extra < 0 || len(text.Trim(data[len(data)-extra:])) > 0 {
				return valid.fault(length, fmt.Errorf("has a length of %d, not %s", length, expected))
			}
		}
		for i, s := range spans {
			if characters {
				values[i] = text.Trim(step.Characters(data, s.from, s.to))
				continue
			}
			if values[i] = text.Trim(data[min(s.from, length):min(s.to, length)]); !ascii {
				if values[i], err = r.utf8(values[i]); err != nil {
					return fmt.Errorf("from byte %d on, %w", s.from+1, err)
				}
			}
		}
		return nil
	}
}
