package table

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/cdr/text"
)

const (
	// shareSize is the least that is worth a goroutine.
	shareSize = 256 << 10
	maxShares = 8
)

var errNotPlain = errors.New("the line needs the scanner")

// Parse is Read for a file that can be read in any order. It shares a large table of numbers between the
// processors, since a single pass over one file of records takes no longer than reading its prefixes.
func Parse(content *io.SectionReader, spec Spec) (*Table, error) {
	if t := parseShares(content, spec, min(int64(max(runtime.GOMAXPROCS(0), 2)), content.Size()/shareSize, maxShares)); t != nil {
		return t, nil
	}
	return Read(content, spec)
}

// parseShares returns nil unless the file is a plain header and then lines that start with a digit, with no
// quote and no fault. All else, and every message, is left to Read.
func parseShares(content *io.SectionReader, spec Spec, count int64) *Table {
	size := content.Size()
	header, err := bufio.NewReader(io.NewSectionReader(content, 0, size)).ReadSlice('\n')
	header = bytes.TrimPrefix(withoutBreak(header), []byte("\ufeff"))
	unusual := func(r rune) bool { return r > '~' || r < ' ' && r != '\t' || r == '"' }
	if err != nil || count < 2 || size > maxSize || spec.Encoding != "" || spec.Check() != nil || bytes.ContainsFunc(header, unusual) {
		return nil
	}
	dialect, _ := text.NewDialect(spec.Separator, "", "")
	builders := make([]*Builder, count)
	var shares errgroup.Group
	for i := range count {
		from, to := size*i/count, size*(i+1)/count
		shares.Go(func() error {
			r := reader{spec: spec, dialect: dialect}
			err := r.share(header, io.NewSectionReader(content, from, size-from), to-from)
			builders[i] = r.builder
			return err
		})
	}
	if shares.Wait() != nil {
		return nil
	}
	for _, other := range builders[1:] {
		builders[0].absorb(other)
	}
	t, _ := builders[0].Table()
	return t
}

func withoutBreak(line []byte) []byte {
	for len(line) > 0 && (line[len(line)-1] == '\n' || line[len(line)-1] == '\r') {
		line = line[:len(line)-1]
	}
	return line
}

// share reads the lines that follow the line breaks in the first so many bytes.
func (r *reader) share(header []byte, from io.Reader, size int64) error {
	if err := r.line(header); err != nil || r.builder == nil {
		return errNotPlain
	}
	r.refused = "\"\r\x00\x1a"
	lines := bufio.NewReaderSize(from, maxRow)
	line, err := lines.ReadSlice('\n')
	for size -= int64(len(line)); size >= 0 && err == nil; size -= int64(len(line)) {
		if line, err = lines.ReadSlice('\n'); len(line) == 0 {
			break
		}
		if line[0]-'0' > 9 || r.line(withoutBreak(line)) != nil {
			return errNotPlain
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if r.builder.home.texts != nil || r.builder.abroad.texts != nil || slices.ContainsFunc(r.builder.abroad.numbers[:], func(l list) bool { return l.size > 0 }) {
		return errNotPlain
	}
	return nil
}

// absorb takes over the national numbers of another builder of the same columns. No row may be added after it.
func (b *Builder) absorb(other *Builder) {
	rows := make([]Row, 1+len(other.distinct))
	for row := 1; row < len(rows); row++ {
		var cells [][]byte
		for column := range len(b.table.columns) - 1 {
			cells = append(cells, other.table.Cell(Row(row), column))
		}
		rows[row] = b.row(slices.Insert(cells, b.table.key, nil))
	}
	for length, from := range other.home.numbers {
		if from.size == 0 {
			continue
		}
		for _, chunk := range from.chunks {
			for i := range chunk {
				chunk[i].row = rows[chunk[i].row]
			}
		}
		to := &b.home.numbers[length]
		if to.size == 0 {
			to.first = from.first
		}
		to.chunks, to.size = append(to.chunks, from.chunks...), to.size+from.size
		to.first, to.last = min(to.first, from.first), max(to.last, from.last)
	}
}
