package text

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
)

// Errors of compressed streams.
var (
	ErrCutShort = errors.New("the gzip stream ends early")
	ErrDamaged  = errors.New("the gzip stream is damaged")
	ErrTooLarge = errors.New("the gzip stream is too large")
)

// buffers holds readers by the logarithm of their size, for inboxes with thousands of small files.
var buffers [bits.UintSize]sync.Pool

// A Stream is the content of a file, decompressed if need be, behind a buffer that holds whole records.
type Stream struct {
	*bufio.Reader
	// Converted says that the content is UTF-8, whatever encoding was declared, and Recoded that the
	// file's bytes are not.
	Converted, Recoded bool

	unpacked *unpacked
	pooled   []*bufio.Reader
}

// NewStream opens a file, which may be in gzip's format. It reads errors of r back as they are.
func NewStream(r io.Reader) (*Stream, error) {
	const enoughForHeaders = 32 << 10
	s := &Stream{}
	s.buffer(r, enoughForHeaders)
	first, err := s.First()
	if err != nil || !IsPacked(first) {
		return s, err
	}
	s.unpacked = &unpacked{packed: s.Reader, left: enoughForHeaders + 1}
	s.buffer(s.unpacked, enoughForHeaders)
	return s, nil
}

func (s *Stream) buffer(r io.Reader, least int) {
	class := bits.Len(uint(least - 1))
	b, ok := buffers[class].Get().(*bufio.Reader)
	if !ok {
		b = bufio.NewReaderSize(nil, 1<<class)
	}
	b.Reset(r)
	s.Reader, s.pooled = b, append(s.pooled, b)
}

// Packed reports whether the file is in gzip's format.
func (s *Stream) Packed() bool { return s.unpacked != nil }

// IsPacked reports whether a file that starts with these bytes is.
func IsPacked(first []byte) bool { return bytes.HasPrefix(first, []byte("\x1f\x8b\x08")) }

// First returns the first few thousand bytes, and leaves them to be read.
func (s *Stream) First() ([]byte, error) {
	first, err := s.Peek(4 << 10)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return first, err
}

// Prepare sets the encoding, which is nil for a binary file, and the limits on the length of a record
// and on the decompressed size.
func (s *Stream) Prepare(e *Encoding, record int, size int64) error {
	first, err := s.First()
	if s.unpacked != nil {
		s.unpacked.left = size - int64(s.Buffered())
	}
	var r io.Reader = s.Reader
	if e != nil {
		r, s.Converted = e.Open(r, first)
		s.Recoded = s.Converted && !bytes.HasPrefix(first, []byte(utf8Mark))
	}
	// A refill moves up to a record's length to the front, which should be a small part of the work.
	s.buffer(r, max(4*record, 256<<10))
	return err
}

// Close frees the buffers for other streams. It does not close the file.
func (s *Stream) Close() {
	for _, b := range s.pooled {
		b.Reset(nil)
		buffers[bits.Len(uint(b.Size()-1))].Put(b)
	}
	s.Reader, s.pooled = nil, nil
}

// unpacked decompresses, and tells the faults of the stream from the failures to read it.
type unpacked struct {
	packed *bufio.Reader
	gzip   *gzip.Reader
	left   int64
	err    error
}

func (u *unpacked) Read(p []byte) (n int, err error) {
	if u.err != nil {
		return 0, u.err
	}
	if u.gzip == nil {
		u.gzip, err = gzip.NewReader(u.packed)
	}
	if err == nil {
		n, err = u.gzip.Read(p)
	}
	_, corrupt := errors.AsType[flate.CorruptInputError](err)
	switch u.left -= int64(n); {
	case u.left < 0:
		err = ErrTooLarge
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = ErrCutShort
	case corrupt || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, gzip.ErrHeader):
		err = fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	u.err = err
	return n, err
}
