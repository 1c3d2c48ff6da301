// Package spill holds more records than fit in memory, and gives them back by hash slot.
//
// Its files are unlinked as soon as they are made, so a crash leaves nothing behind.
package spill

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
)

// A Kind is what a record says about a hash in the grid.
type Kind uint8

// The kinds of record.
const (
	// Name says only that the key is of interest.
	Name Kind = iota
	// Present says that the hash has the field, with the value.
	Present
	// Absent says that the hash does not have the field.
	Absent

	// apart is added to the kind of a record whose value has been replaced by its place in a file.
	apart Kind = 1 << 7
)

// A Record is one statement about one hash.
type Record struct {
	Slot              int
	Kind              Kind
	Key, Field, Value []byte
}

// compare orders two records by key and, if asked, then by field and kind.
func (r *Record) compare(other *Record, byField bool) int {
	if order := bytes.Compare(r.Key, other.Key); order != 0 || !byField {
		return order
	}
	return cmp.Or(bytes.Compare(r.Field, other.Field), cmp.Compare(r.Kind&^apart, other.Kind&^apart))
}

// headerSize covers the slot (2 bytes), the kind (1) and the three lengths (4 each).
const headerSize = 15

func (r *Record) size() int { return headerSize + len(r.Key) + len(r.Field) + len(r.Value) }

func (r *Record) appendTo(dst []byte) []byte {
	var h [headerSize]byte
	binary.LittleEndian.PutUint16(h[0:], uint16(r.Slot))
	h[2] = byte(r.Kind)
	binary.LittleEndian.PutUint32(h[3:], uint32(len(r.Key)))
	binary.LittleEndian.PutUint32(h[7:], uint32(len(r.Field)))
	binary.LittleEndian.PutUint32(h[11:], uint32(len(r.Value)))
	return append(append(append(append(dst, h[:]...), r.Key...), r.Field...), r.Value...)
}

// bounds returns where the key, the field and the value end in the record that b starts with.
func bounds(b []byte) (key, field, value int) {
	key = headerSize + int(binary.LittleEndian.Uint32(b[3:]))
	field = key + int(binary.LittleEndian.Uint32(b[7:]))
	return key, field, field + int(binary.LittleEndian.Uint32(b[11:]))
}

// decode points r into the record that b starts with, and returns that record's size.
func (r *Record) decode(b []byte) int {
	key, field, value := bounds(b)
	r.Slot, r.Kind = int(binary.LittleEndian.Uint16(b)), Kind(b[2])
	r.Key, r.Field, r.Value = b[headerSize:key], b[key:field], b[field:value]
	return value
}

// A file is an append-only scratch file that comes to exist at its first write.
type file struct {
	dir  string
	f    *os.File
	size int64
}

// An extent is a range of bytes in a file.
type extent struct{ from, to int64 }

func (f *file) write(b []byte) error {
	if f.f == nil {
		if err := f.create(); err != nil {
			return fmt.Errorf("make a spill file: %w", err)
		}
	}
	n, err := f.f.Write(b)
	f.size += int64(n)
	if err != nil {
		return fmt.Errorf("spill rows to disk; free space in %s: %w", f.dir, err)
	}
	return nil
}

func (f *file) create() (err error) {
	if err = os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	if f.f, err = os.CreateTemp(f.dir, "spill-"); err != nil {
		return err
	}
	return os.Remove(f.f.Name())
}

func (f *file) readAt(b []byte, at int64) error {
	if _, err := f.f.ReadAt(b, at); err != nil {
		return fmt.Errorf("read spilled rows: %w", err)
	}
	return nil
}

func (f *file) close() {
	if f.f != nil {
		_ = f.f.Close() // The contents are scratch.
	}
}
