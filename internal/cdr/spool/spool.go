// Package spool keeps a stream of bytes for reading again: in memory while a shared budget lasts, and
// in a scratch file after that.
package spool

import (
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/sidingdb/siding/internal/cdr/disk"
)

const chunkSize = 1 << 20

// A Budget is the memory that spools share. It lends buffers, and keeps them for the next spool.
type Budget struct {
	mu   sync.Mutex
	free [][]byte
	// left is how many more full chunks may stay in memory.
	left int
}

// NewBudget returns a budget of so many bytes. Each open spool has one chunk beyond it.
func NewBudget(bytes int) *Budget { return &Budget{left: bytes / chunkSize} }

func (b *Budget) buffer() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n := len(b.free); n > 0 {
		buffer := b.free[n-1]
		b.free = b.free[:n-1]
		return buffer
	}
	return make([]byte, 0, chunkSize)
}

func (b *Budget) reserve() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.left == 0 {
		return false
	}
	b.left--
	return true
}

func (b *Budget) release(buffer []byte, reserved int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.left += reserved
	if cap(buffer) == chunkSize {
		b.free = append(b.free, buffer[:0])
	}
}

// A Position is a place between two records. Positions rise with the stream.
type Position uint64

func (p Position) split() (chunk, offset int) { return int(p >> 32), int(uint32(p)) }

// A Spool is a stream of records, none of which is ever split.
type Spool struct {
	budget  *Budget
	scratch func() (*disk.File, error)
	// most is how many of its chunks may stay in memory. They are its first.
	most   int
	chunks []chunk
	// tail is the chunk that is being filled.
	tail []byte
	file *disk.File
	size int64
}

// A chunk is in memory, or else at an offset in the file.
type chunk struct {
	memory []byte
	offset int64
	size   int
}

// New returns an empty spool, which takes up to so many bytes of the budget and calls scratch if it needs a file.
func New(budget *Budget, bytes int, scratch func() (*disk.File, error)) *Spool {
	return &Spool{budget: budget, most: bytes / chunkSize, scratch: scratch}
}

// End returns the position of the next record.
func (s *Spool) End() Position { return Position(len(s.chunks))<<32 | Position(len(s.tail)) }

// Add appends whole records, and returns their position.
func (s *Spool) Add(records []byte) (Position, error) {
	if s.tail == nil {
		s.tail = s.budget.buffer()
	}
	if len(s.tail) > 0 && len(s.tail)+len(records) > chunkSize {
		if err := s.turn(); err != nil {
			return 0, err
		}
	}
	at := s.End()
	s.tail = append(s.tail, records...)
	return at, nil
}

func (s *Spool) turn() (err error) {
	if cap(s.tail) == chunkSize && len(s.chunks) < s.most && s.budget.reserve() {
		s.chunks = append(s.chunks, chunk{memory: s.tail, size: len(s.tail)})
		s.tail = s.budget.buffer()
		return nil
	}
	if s.file == nil {
		if s.file, err = s.scratch(); err != nil {
			return err
		}
	}
	if _, err := s.file.WriteAt(s.tail, s.size); err != nil {
		return err
	}
	s.chunks = append(s.chunks, chunk{offset: s.size, size: len(s.tail)})
	s.size += int64(len(s.tail))
	if s.tail = s.tail[:0]; cap(s.tail) != chunkSize {
		s.tail = s.budget.buffer()
	}
	return nil
}

// Each passes the stream between two positions to use, in pieces that hold whole records.
func (s *Spool) Each(from, to Position, use func(records []byte) error) error {
	first, start := from.split()
	last, end := to.split()
	var buffer []byte
	if s.file != nil {
		buffer = s.budget.buffer()
		defer s.budget.release(buffer, 0)
	}
	for i := first; i <= last; i, start = i+1, 0 {
		stop := end
		if i < last {
			stop = s.chunks[i].size
		}
		records, err := s.read(i, start, stop, buffer)
		if err == nil {
			err = use(records)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Spool) read(i, start, stop int, buffer []byte) ([]byte, error) {
	switch {
	case i == len(s.chunks):
		return s.tail[start:stop], nil
	case s.chunks[i].memory != nil:
		return s.chunks[i].memory[start:stop], nil
	case stop-start > cap(buffer):
		buffer = make([]byte, stop-start)
	}
	buffer = buffer[:stop-start]
	if _, err := s.file.ReadAt(buffer, s.chunks[i].offset+int64(start)); err != nil {
		return nil, fmt.Errorf("read back the spool: %w", err)
	}
	return buffer, nil
}

// Get returns the rest of a record that starts with the length of that rest, as four bytes with the
// lowest first. It is valid until the spool changes.
func (s *Spool) Get(at Position) ([]byte, error) {
	i, start := at.split()
	length, err := s.read(i, start, start+4, nil)
	if err != nil {
		return nil, err
	}
	return s.read(i, start+4, start+4+int(binary.LittleEndian.Uint32(length)), nil)
}

// Close gives back the memory and the file.
func (s *Spool) Close() {
	for _, c := range s.chunks {
		if c.memory != nil {
			s.budget.release(c.memory, 1)
		}
	}
	s.budget.release(s.tail, 0)
	if s.file != nil {
		_ = s.file.Close() // nothing in it is wanted any more
	}
	*s = Spool{}
}
