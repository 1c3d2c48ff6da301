package cdr

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/sidingdb/siding/internal/cdr/hashes"
	"github.com/sidingdb/siding/internal/cdr/ledger"
)

// An inputFile opens itself when it is read.
type inputFile struct {
	path string
	info os.FileInfo
	file *os.File
}

func (f *inputFile) ReadAt(p []byte, offset int64) (n int, err error) {
	if f.file == nil {
		if f.file, err = os.Open(f.path); err != nil {
			return 0, err
		}
		if info, err := f.file.Stat(); err != nil || !os.SameFile(info, f.info) {
			return 0, errors.Join(errMoving, err)
		}
	}
	return f.file.ReadAt(p, offset)
}

func (f *inputFile) changed() bool {
	now, err := os.Stat(f.path)
	return err != nil || !os.SameFile(now, f.info) || now.Size() != f.info.Size() || !now.ModTime().Equal(f.info.ModTime())
}

func sumOf(data []byte) string { return ledger.Sum(hashes.Of(data)) }

// A summer hashes some content from its start. What is read through it need not be read again for that.
type summer struct {
	content io.ReaderAt
	hasher  *xxh3.Hasher
	// done counts the bytes that have been hashed.
	done int64
}

func newSummer(content io.ReaderAt) *summer { return &summer{content: content, hasher: xxh3.New()} }

func (s *summer) ReadAt(p []byte, offset int64) (int, error) {
	n, err := s.content.ReadAt(p, offset)
	if end := offset + int64(n); offset <= s.done && s.done < end {
		_, _ = s.hasher.Write(p[s.done-offset : n]) // it cannot fail
		s.done = end
	}
	return n, err
}

var copyBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// sums returns the hashes of the content's starts of some lengths, by length. None may be less than done.
func (s *summer) sums(lengths []int64, alive func() error) (map[int64]string, error) {
	found := map[int64]string{}
	for _, length := range slices.Sorted(slices.Values(lengths)) {
		for s.done < length {
			if err := errors.Join(s.advance(length), alive()); err != nil {
				return nil, err
			}
		}
		found[length] = ledger.Sum(hashes.Hash(s.hasher.Sum128()))
	}
	return found, nil
}

func (s *summer) advance(most int64) error {
	buffer, _ := copyBuffers.Get().(*[256 << 10]byte)
	defer copyBuffers.Put(buffer)
	return readFull(s, buffer[:min(most-s.done, int64(len(buffer)))], s.done)
}

// sum is sums for one length.
func (s *summer) sum(length int64, alive func() error) (string, error) {
	found, err := s.sums([]int64{length}, alive)
	return found[length], err
}

// readFull reads what an input had when it was opened.
func readFull(content io.ReaderAt, p []byte, offset int64) error {
	switch n, err := content.ReadAt(p, offset); {
	case n == len(p):
		return nil
	case errors.Is(err, io.EOF):
		return inputError{errMoving}
	default:
		return inputError{err}
	}
}

// openingOf returns the first openingBytes, or as many as can be read.
func openingOf(content io.ReaderAt) []byte {
	opening := make([]byte, openingBytes)
	n, _ := content.ReadAt(opening, 0) // the reading of its records reports a failure
	return opening[:n]
}

// zerosAtEnd counts what an uploader that gives a file its full size first may not have written yet.
func zerosAtEnd(content *io.SectionReader) (int64, error) {
	end := content.Size()
	for size := int64(16); end > 0; size = min(16*size, 1<<20) {
		last := make([]byte, min(size, end))
		end -= int64(len(last))
		if err := readFull(content, last, end); err != nil {
			return 0, err
		}
		if written := bytes.TrimRight(last, "\x00"); len(written) > 0 {
			return content.Size() - end - int64(len(written)), nil
		}
	}
	return content.Size(), nil
}

type zeros struct{}

func (zeros) ReadAt(p []byte, _ int64) (int, error) {
	clear(p)
	return len(p), nil
}

// join returns so many bytes of one content, followed by so many of another.
func join(first io.ReaderAt, firstSize int64, second io.ReaderAt, secondSize int64) *io.SectionReader {
	return io.NewSectionReader(joint{io.NewSectionReader(first, 0, firstSize), second}, 0, firstSize+secondSize)
}

type joint struct {
	first  *io.SectionReader
	second io.ReaderAt
}

func (j joint) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < j.first.Size() {
		if n, err = j.first.ReadAt(p, offset); n == len(p) || offset+int64(n) < j.first.Size() {
			return n, err
		}
	}
	more, err := j.second.ReadAt(p[n:], offset+int64(n)-j.first.Size())
	return n + more, err
}
