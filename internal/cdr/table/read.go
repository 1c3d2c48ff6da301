package table

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/zeebo/xxh3"

	"github.com/sidingdb/siding/internal/cdr/text"
)

// The limits on a table's file.
const (
	maxRow  = 64 << 10
	maxSize = 1 << 30
)

// Read reads a table from delimited text whose first row names the columns.
func Read(r io.Reader, spec Spec) (*Table, error) {
	if err := spec.Check(); err != nil {
		return nil, err
	}
	encoding, _ := text.FindEncoding(spec.Encoding)
	dialect, _ := text.NewDialect(spec.Separator, "", "")
	stream, err := text.NewStream(r)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	if err := stream.Prepare(&encoding, maxRow, maxSize); err != nil {
		return nil, err
	}
	file := reader{spec: spec, dialect: dialect}
	if !stream.Converted {
		file.converter = encoding.Converter()
	}
	scanner := text.NewScanner(stream.Reader, &file.dialect, maxRow)
	for line := (text.Line{}); ; {
		switch err := scanner.Next(&line); {
		case err == nil:
		case errors.Is(err, io.EOF) && file.builder == nil:
			return nil, errors.New("the file is empty")
		case errors.Is(err, io.EOF):
			return file.builder.Table()
		case errors.Is(err, text.ErrTooLong):
			return nil, fmt.Errorf("line %d is longer than %d bytes", line.Number, maxRow)
		default:
			return nil, err
		}
		if err := file.line(line.Data); err != nil {
			return nil, fmt.Errorf("line %d: %w", line.Number, err)
		}
	}
}

type reader struct {
	spec      Spec
	dialect   text.Dialect
	converter text.Converter
	builder   *Builder
	// refused has the characters that no line may have, if the lines have not come through a scanner.
	refused string

	// seen holds rows by the text that follows a first column of keys in digits. Most lines of a prefix
	// table repeat one, and need be neither checked nor split.
	seen seenRows

	row    text.Row
	cells  [][]byte
	buffer []byte
}

// seenRows finds rows by a 128-bit hash, in a third of the time of a map of texts.
type seenRows struct {
	slots []seenRow
	count int
}

type seenRow struct {
	hash xxh3.Uint128
	row  Row
}

// maxSeen is several times the cities and carriers of a large country. It fills half of the slots.
const maxSeen = 1 << 12

// slot returns the one that has a hash, or the free one that is for it.
func (s *seenRows) slot(hash xxh3.Uint128) *seenRow {
	if s.slots == nil {
		s.slots = make([]seenRow, 2*maxSeen)
	}
	for i := hash.Lo; ; i++ {
		if slot := &s.slots[i%(2*maxSeen)]; slot.hash == hash || slot.row == 0 {
			return slot
		}
	}
}

func (r *reader) line(data []byte) error {
	digits := 0
	for digits < len(data) && data[digits]-'0' <= 9 {
		digits++
	}
	key, rest := data[:digits], data[digits:]
	hash := xxh3.Hash128(rest)
	seen := r.seen.slot(hash)
	if seen.row != 0 {
		return r.builder.addKey(key, seen.row)
	}
	if bytes.ContainsAny(rest, r.refused) {
		return errNotPlain
	}

	r.buffer = r.buffer[:0]
	data, err := r.converter.UTF8(data, &r.buffer)
	if err != nil {
		return err
	}
	if err := r.row.Split(&r.dialect, data); err != nil {
		return err
	}
	if r.builder == nil {
		return r.header()
	}
	r.cells = r.cells[:0]
	for i := range r.row.Len() {
		r.cells = append(r.cells, r.row.Cell(i))
	}
	if err := r.builder.Add(r.cells); err != nil {
		return err
	}
	if r.builder.table.key == 0 && bytes.Equal(r.cells[0], key) && r.seen.count < maxSeen {
		*seen = seenRow{hash, r.builder.last}
		r.seen.count++
	}
	return nil
}

func (r *reader) header() (err error) {
	if r.builder, err = NewBuilder(r.spec, r.row.Names()); err != nil {
		return fmt.Errorf("%w; the first line must name the columns%s", err, r.row.Hint(&r.dialect))
	}
	return nil
}
