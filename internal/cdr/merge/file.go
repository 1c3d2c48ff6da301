package merge

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sidingdb/siding/internal/cdr/hashes"
)

const (
	// magic starts a file of sessions, and ends in the version of its layout. Each session follows as
	// its hash, its deadline, its state, the length of its parts, their checksum, and the parts.
	magic      = "siding-sessions-1\n"
	headerSize = 16 + 8 + 1 + 4 + 8
	bufferSize = 64 << 10
)

var errDamaged = errors.New("a file of sessions is damaged, or was written by another version of Siding")

func newWriter(file io.Writer) *bufio.Writer {
	w := bufio.NewWriterSize(file, bufferSize)
	_, _ = w.WriteString(magic) // Flush reports a failure
	return w
}

func (s *session) write(w *bufio.Writer) error {
	for _, held := range s.parts {
		s.stored = appendText(s.stored, held.stored)
	}
	order := binary.LittleEndian
	header := append(order.AppendUint64(s.hash.Append(w.AvailableBuffer()), uint64(s.deadline.UnixNano())), s.state)
	_, _ = w.Write(order.AppendUint64(order.AppendUint32(header, uint32(len(s.stored))), xxh3.Hash(s.stored)))
	_, err := w.Write(s.stored)
	return err
}

func newReader(file io.Reader) (*bufio.Reader, error) {
	r, start := bufio.NewReaderSize(file, bufferSize), make([]byte, len(magic))
	if _, err := io.ReadFull(r, start); err != nil || string(start) != magic {
		return nil, errors.Join(errDamaged, err)
	}
	return r, nil
}

// readSession returns nil at the end of the file.
func readSession(r *bufio.Reader) (*session, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the sessions: %w", err)
	}
	order := binary.LittleEndian
	s := &session{hash: hashes.Read(header[:]), deadline: time.Unix(0, int64(order.Uint64(header[16:]))), state: header[24]}
	s.stored = make([]byte, order.Uint32(header[25:]))
	if _, err := io.ReadFull(r, s.stored); err != nil || s.state > late || xxh3.Hash(s.stored) != order.Uint64(header[29:]) {
		return nil, errors.Join(errDamaged, err)
	}
	return s, nil
}
