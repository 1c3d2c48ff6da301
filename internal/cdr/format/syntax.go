package format

import (
	"errors"
	"fmt"

	"github.com/sidingdb/siding/internal/cdr/ber"
	"github.com/sidingdb/siding/internal/cdr/jsonline"
	"github.com/sidingdb/siding/internal/cdr/step"
	"github.com/sidingdb/siding/internal/cdr/text"
)

// A syntax is a way to write records: delimited, fixed width, JSON Lines or BER.
type syntax interface {
	// open reads what comes before a file's records into head.
	open(stream *text.Stream, head *Head) (framer, error)
	// locate prepares to find inputs. An error about one of them is an inputError.
	locate(inputs []step.Input, where place) (picker, error)
}

// A framer cuts a file into records.
type framer interface {
	// next returns io.EOF once the file has ended as it should.
	next(line *text.Line) error
	// trailer returns the file's trailer, after next has returned io.EOF.
	trailer() []byte
}

// A picker sets the value of each input from a record. Goroutines share it.
type picker func(r *raw, values [][]byte) error

// A place is the part of a file that inputs are in.
type place struct {
	// outside is set for the header and the trailer.
	outside bool
	// kind is nil if the record's kind is not yet known, and then its width is not checked.
	kind *kind
	// head is nil while a format is being checked.
	head *Head
}

// shape returns the columns at a place, given those of the format.
func (p place) shape(common Shape) Shape {
	switch {
	case p.outside:
		return Shape{}
	case p.kind == nil:
		return Shape{Columns: common.Columns}
	case p.kind.shape.Columns != nil:
		return p.kind.shape
	case p.kind.shape.Width != nil:
		common.Width = p.kind.shape.Width
	}
	return common
}

type inputError struct {
	input step.Input
	error
}

// A shortError is the fault of a record that lacks its end. At the very end of a file, it shows that
// the file is truncated.
type shortError struct{ error }

func (e shortError) Unwrap() error { return e.error }

// A widthError is the fault of a record with the wrong number of columns or bytes.
type widthError struct{ error }

// A separatorError is the fault of a record that seems to have another separator. The hint has none of its text.
type separatorError struct {
	error
	hint string
}

func (e separatorError) Unwrap() error { return e.error }

// A raw is a record's bytes, and the memory in which pickers take them apart.
type raw struct {
	data []byte
	// converter is for the file's encoding, and buffer holds what it has converted of this record.
	converter text.Converter
	buffer    []byte
	// ascii says that the record is known to need no converting.
	ascii bool
	// plain says that it is also known to have no quotes or escapes.
	plain bool
	// split says that row holds the record's cells.
	split bool
	row   text.Row

	json jsonline.Selection
	ber  ber.Selection
}

func (r *raw) load(data []byte) { r.data, r.buffer, r.split = data, r.buffer[:0], false }

func (r *raw) utf8(data []byte) ([]byte, error) {
	if r.ascii {
		return data, nil
	}
	return r.converter.UTF8(data, &r.buffer)
}

func (f *Format) setSyntax() error {
	var chosen []func(*Format) (syntax, error)
	var section string
	for _, s := range []struct {
		name  string
		given bool
		make  func(*Format) (syntax, error)
	}{
		{"delimited", f.spec.Delimited != nil, newDelimited}, {"fixed", f.spec.Fixed != nil, newFixed},
		{"json", f.spec.JSON != nil, newJSON}, {"ber", f.spec.BER != nil, newBER},
	} {
		if s.given {
			chosen, section = append(chosen, s.make), s.name
		}
	}
	if len(chosen) != 1 {
		return step.Problemf(f.path(), "needs exactly one of delimited, fixed, json and ber, or `use` and a ready-made format")
	}
	if t := f.spec.Trailer; t != nil && (t.Prefix == "") != (section == "ber") {
		return step.Problemf(f.path("trailer"), "takes a prefix, the text that its line starts with, in a text format and only there")
	}
	var err error
	if f.syntax, err = chosen[0](f); err != nil {
		return step.Problemf(f.path(section), "%v", err)
	}
	return nil
}

// refuseBinary refuses the settings of an input that only BER has.
func refuseBinary(inputs []step.Input) error {
	for _, input := range inputs {
		if input.Decode != "" || input.Take != "" {
			return inputError{input, errors.New("decode and take are for ber formats")}
		}
	}
	return nil
}

// widths are the valid numbers of columns or bytes. No widths allow any.
type widths [][2]int

func parseWidths(ranges []string) (w widths, err error) {
	for _, r := range ranges {
		least, most, err := step.ParseRange(r)
		if err != nil {
			return nil, fmt.Errorf("width: %w", err)
		}
		w = append(w, [2]int{least, most})
	}
	return w, nil
}

func (w widths) allow(n int) bool {
	for _, r := range w {
		if n >= r[0] && n <= r[1] {
			return true
		}
	}
	return w == nil
}

func (w widths) most() (n int) {
	for _, r := range w {
		n = max(n, r[1])
	}
	return n
}

// fault marks the error of a record of the wrong width if the record is too short.
func (w widths) fault(n int, err error) error {
	if n < w.most() {
		return shortError{widthError{err}}
	}
	return widthError{err}
}
