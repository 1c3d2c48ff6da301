package format

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/sidingdb/siding/internal/cdr/step"
	"github.com/sidingdb/siding/internal/cdr/text"
)

type delimited struct {
	*Delimited
	format  *Format
	dialect text.Dialect
}

func newDelimited(f *Format) (syntax, error) {
	spec := f.spec.Delimited
	if spec.Named && spec.Columns != nil {
		return nil, errors.New("takes named or columns, not both")
	}
	dialect, err := text.NewDialect(spec.Separator, spec.Quote, spec.Escape)
	return &delimited{spec, f, dialect}, err
}

func (d *delimited) open(stream *text.Stream, head *Head) (framer, error) {
	return d.format.openLines(text.NewScanner(stream.Reader, &d.dialect, d.format.maxRecord).Next, d.Named, head)
}

func (d *delimited) split(r *raw) error {
	if r.split {
		return nil
	}
	if r.split = r.plain; r.plain {
		r.row.SplitPlain(&d.dialect, r.data)
		return nil
	}
	data, err := r.utf8(r.data)
	if err == nil {
		err = r.row.Split(&d.dialect, data)
	}
	if r.split = err == nil; !r.split && errors.Is(err, text.ErrOpenQuote) {
		return shortError{err}
	}
	return err
}

// absent is the column of an optional input that a file lacks.
const absent = 1 << 30

func (d *delimited) locate(inputs []step.Input, where place) (picker, error) {
	shape, hint := where.shape(d.Shape), ""
	// Until there is a file, any name may be among its columns.
	unknown := d.Named && !where.outside && shape.Columns == nil
	if unknown && where.head != nil {
		r := raw{data: where.head.Names, converter: d.format.converter(where.head)}
		if err := d.split(&r); err != nil {
			return nil, fmt.Errorf("the line of column names %w", err)
		}
		shape.Columns, hint, unknown = r.row.Names(), r.row.Hint(&d.dialect), false
	}
	if shape.Width == nil && where.kind != nil && !unknown {
		if shape.Columns == nil {
			return nil, errors.New("needs `columns`, `named: true` or `width`, so that a record whose columns have shifted is noticed")
		}
		shape.Width = []string{strconv.Itoa(len(shape.Columns))}
	}
	valid, err := parseWidths(shape.Width)
	if err != nil {
		return nil, err
	}
	columns := make([]int, len(inputs))
	for i, input := range inputs {
		if columns[i], err = strconv.Atoi(input.Address); err != nil && !unknown {
			columns[i], err = text.Names(shape.Columns).Find(input.Address)
		} else if columns[i]--; err == nil && (columns[i] < 0 || valid != nil && columns[i] >= valid.most()) {
			err = fmt.Errorf("%w %s; columns are numbered from 1", text.ErrNoColumn, input.Address)
		}
		switch {
		case err == nil || unknown:
		case input.Optional && errors.Is(err, text.ErrNoColumn):
			columns[i] = absent
		default:
			return nil, inputError{input, fmt.Errorf("%w%s", err, hint)}
		}
	}
	return d.picker(columns, valid, strings.Join(shape.Width, " or ")), refuseBinary(inputs)
}

func (d *delimited) picker(columns []int, valid widths, expected string) picker {
	return func(r *raw, values [][]byte) error {
		if err := d.split(r); err != nil {
			return err
		}
		n := r.row.Len()
		if !valid.allow(n) {
			hint := r.row.Hint(&d.dialect)
			err := valid.fault(n, fmt.Errorf("has %d columns, not %s%s", n, expected, hint))
			if hint != "" {
				return separatorError{err, hint}
			}
			return err
		}
		r.row.Pick(columns, values)
		return nil
	}
}
