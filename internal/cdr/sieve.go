package cdr

import (
	"errors"
	"io"
	"os"
	"sync"

	"github.com/klauspost/compress/gzip"
)

// A sieve follows a sink's lines once more, and copies the files that have duplicates without them. It
// leaves the sink's own as they are, for another attempt.
type sieve struct {
	stage *stage
	sink  *sink
	// cursors has one for each of the sink's lots.
	cursors []cursor
	copies  map[*output]*sifting
}

// A cursor is at a line of a lot: after so many records of one of its files, which take so many bytes.
type cursor struct {
	file            int
	records, offset int64
}

// A sifting is the copy of a file, which has got up to an offset.
type sifting struct {
	draft
	offset int64
	// gaps are still to be left out, and dropped counts the records of all.
	gaps    []gap
	dropped int64
}

type gap struct{ from, to int64 }

// maxGaps bounds the memory of a sifting.
const maxGaps = 256

func (s *stage) newSieve(k *sink) *sieve {
	return &sieve{stage: s, sink: k, cursors: make([]cursor, len(k.lots)), copies: map[*output]*sifting{}}
}

// pass moves on by one record's lines.
func (v *sieve) pass(heads []byte, drop bool) error {
	for ; len(heads) > 0; heads = heads[lineHead:] {
		index, length := nextLine(heads)
		c := &v.cursors[index]
		o := v.sink.lots[index].files[c.file]
		if from := int64(len(o.route.Header)) + c.offset; drop {
			if err := v.drop(o, gap{from, from + int64(length)}); err != nil {
				return err
			}
		}
		if c.records, c.offset = c.records+1, c.offset+int64(length); c.records == o.records {
			*c = cursor{file: c.file + 1}
		}
	}
	return nil
}

func (v *sieve) drop(o *output, line gap) (err error) {
	c := v.copies[o]
	if c == nil {
		c = &sifting{draft: draft{stage: v.stage, dir: v.stage.staging}}
		v.copies[o] = c
	}
	c.dropped++
	if n := len(c.gaps); n > 0 && c.gaps[n-1].to == line.from {
		c.gaps[n-1].to = line.to
	} else if c.gaps = append(c.gaps, line); n == maxGaps {
		err = c.copyFrom(o.staged)
	}
	return err
}

// copyFrom takes the copy to the end of its last gap.
func (c *sifting) copyFrom(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	buffer, _ := sinkBuffers.Get().(*[flushBytes]byte)
	defer sinkBuffers.Put(buffer)
	for _, g := range c.gaps {
		if _, err := io.CopyBuffer(c, io.NewSectionReader(file, c.offset, g.from-c.offset), buffer[:]); err != nil {
			return err
		}
		c.offset = g.to
	}
	err = c.flush()
	c.gaps, c.buffer = c.gaps[:0], nil
	return err
}

// finish returns the outputs as billing is to have them.
func (v *sieve) finish() (outputs []output, err error) {
	for _, dealt := range v.sink.outputs {
		o, c := *dealt, v.copies[dealt]
		if c != nil {
			if o.records -= c.dropped; o.records == 0 {
				continue
			}
			c.gaps = append(c.gaps, gap{o.size, o.size})
			if err := c.copyFrom(o.staged); err != nil {
				return nil, err
			}
			o.staged = c.path
		}
		if o.route.Gzip {
			if o.staged, err = v.stage.compress(o.staged); err == nil && c != nil {
				err = v.stage.drop(c.path)
			}
		}
		if err != nil {
			return nil, err
		}
		outputs = append(outputs, o)
	}
	return outputs, nil
}

var compressors = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	return w
}}

// compress stages a gzipped copy of a file.
func (s *stage) compress(plain string) (string, error) {
	from, err := os.Open(plain)
	if err != nil {
		return "", err
	}
	defer from.Close()
	packed := draft{stage: s, dir: s.staging}
	w, _ := compressors.Get().(*gzip.Writer)
	defer compressors.Put(w)
	w.Reset(&packed)
	_, err = io.Copy(w, from)
	err = errors.Join(err, w.Close(), packed.flush())
	return packed.path, err
}
