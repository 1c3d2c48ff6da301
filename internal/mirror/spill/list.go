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

// A List holds any number of names, and gives them back in the order of their adding.
type List struct {
	file file
	// tail holds the names that are not in the file, each after its length.
	tail []byte
}

// NewList returns a List that spills into dir.
func NewList(dir string) *List { return &List{file: file{dir: dir}} }

// Add copies a name.
func (l *List) Add(name []byte) error {
	if l.tail = append(binary.AppendUvarint(l.tail, uint64(len(name))), name...); len(l.tail) < blockSize {
		return nil
	}
	err := l.file.write(l.tail)
	l.tail = l.tail[:0]
	return err
}

// Each passes every name to visit. A name is valid until visit returns.
func (l *List) Each(visit func(name []byte) error) error {
	names := bufio.NewReaderSize(io.MultiReader(io.NewSectionReader(l.file.f, 0, l.file.size), bytes.NewReader(l.tail)), blockSize)
	var name []byte
	for {
		length, err := binary.ReadUvarint(names)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			name = slices.Grow(name[:0], int(length))[:length]
			_, err = io.ReadFull(names, name)
		}
		if err != nil {
			return fmt.Errorf("read spilled names: %w", err)
		}
		if err := visit(name); err != nil {
			return err
		}
	}
}

// Close frees the List's file.
func (l *List) Close() { l.file.close() }
