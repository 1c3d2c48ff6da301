package spill

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A List holds any number of keys, each perhaps with a field, and gives them back in the order of their adding.
type List struct {
	file file
	// tail holds the keys and fields that are not in the file, each after its length.
	tail []byte
}

// NewList returns a List that spills into dir.
func NewList(dir string) *List { return &List{file: file{dir: dir}} }

// Add copies a key and a field.
func (l *List) Add(key, field []byte) error {
	for _, name := range [...][]byte{key, field} {
		l.tail = append(binary.AppendUvarint(l.tail, uint64(len(name))), name...)
	}
	if len(l.tail) < blockSize {
		return nil
	}
	err := l.file.write(l.tail)
	l.tail = l.tail[:0]
	return err
}

// Each passes every key and field to visit. They are valid until visit returns.
func (l *List) Each(visit func(key, field []byte) error) error {
	in := bufio.NewReaderSize(io.MultiReader(io.NewSectionReader(l.file.f, 0, l.file.size), bytes.NewReader(l.tail)), blockSize)
	var names [2][]byte
	for {
		for i := range names {
			length, err := binary.ReadUvarint(in)
			if i == 0 && errors.Is(err, io.EOF) {
				return nil
			}
			if err == nil {
				names[i] = slices.Grow(names[i][:0], int(length))[:length]
				_, err = io.ReadFull(in, names[i])
			}
			if err != nil {
				return fmt.Errorf("read spilled names: %w", err)
			}
		}
		if err := visit(names[0], names[1]); err != nil {
			return err
		}
	}
}

// Close frees the List's file.
func (l *List) Close() { l.file.close() }
