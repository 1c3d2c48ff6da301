package grid

import (
	"io"

	"github.com/sidingdb/siding/internal/resp"
)

// readSize is the size of a connection's read buffer while no longer reply is arriving.
const readSize = 256 << 10

// A replyReader cuts a stream into replies.
type replyReader struct {
	source  io.Reader
	scanner resp.Scanner
	// buf[start:] has been read and not yet returned.
	buf   []byte
	start int
}

func newReplyReader(source io.Reader) *replyReader {
	// Connections that only log in or ask for the topology never need more than this.
	return &replyReader{source: source, buf: make([]byte, 0, 4<<10)}
}

// fill reads once. It overwrites the replies returned so far, except those longer than readSize,
// which are the caller's to keep.
func (r *replyReader) fill() error {
	rest := r.buf[r.start:]
	switch {
	case cap(r.buf) > readSize && r.start > 0:
		r.buf = append(make([]byte, 0, max(readSize, 2*len(rest))), rest...)
	case len(rest) == cap(r.buf) || len(r.buf) == cap(r.buf) && cap(r.buf) < readSize:
		size := 2 * cap(r.buf)
		// Once a fair share of a long reply is here, room for all of it spares the garbage of doubling.
		if likely := r.scanner.Likely(rest); len(rest) >= readSize && likely <= 16*len(rest) {
			size = max(likely+readSize, len(rest)*5/4)
		}
		r.buf = append(make([]byte, 0, size), rest...)
	case r.start > 0:
		r.buf = append(r.buf[:0], rest...)
	}
	r.start = 0
	n, err := r.source.Read(r.buf[len(r.buf):cap(r.buf)])
	r.buf = r.buf[:len(r.buf)+n]
	if n > 0 {
		return nil
	}
	return err
}

// next returns the next reply, or nil if it has not all been read yet.
func (r *replyReader) next() (resp.Value, error) {
	n, err := r.scanner.Scan(r.buf[r.start:])
	if n == 0 || err != nil {
		return nil, err
	}
	r.start += n
	return r.buf[r.start-n : r.start : r.start], nil
}
