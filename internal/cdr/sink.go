package cdr

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/sidingdb/siding/internal/cdr/disk"
)

const (
	// flushBytes is how much of one file is buffered, and sinkBytes how much of all that a sink has.
	flushBytes = 128 << 10
	sinkBytes  = 5 << 20
)

var sinkBuffers = sync.Pool{New: func() any { return new([flushBytes]byte) }}

// An output is a staged file that waits for its name.
type output struct {
	place
	staged        string
	records, size int64
	// corrects says that it goes to the directory of corrections.
	corrects bool
}

// A sink deals the lines of one source out to their places as they are made, before it is known which
// are duplicates. Its files are open only during a write, so that any number of them can be in hand.
type sink struct {
	places   *places
	corrects bool
	// newFile returns the path for another staged file.
	newFile func() string

	// lots has one for each place, and outputs the files of all.
	lots    []lot
	outputs []*output
	// lent counts the buffers from sinkBuffers, and extra the bytes in others.
	lent, extra int
	// full has what is ready to be written.
	full chunks
}

// A lot is the files of one place.
type lot struct {
	files []*output
	// open is the last of the files, unless that has all its records. buffer holds its end.
	open   *output
	buffer []byte
	pooled bool
}

// chunks are parts of staged files, which may be written in any order.
type chunks []chunk

type chunk struct {
	path   string
	offset int64
	data   []byte
}

func (cs chunks) write(d disk.Disk) (err error) {
	for _, c := range cs {
		if err == nil {
			err = d.WriteAt(c.path, c.data, c.offset)
		}
		if cap(c.data) == flushBytes {
			sinkBuffers.Put((*[flushBytes]byte)(c.data[:flushBytes]))
		}
	}
	return err
}

// nextLine reads the first of the heads that router.appendLines gave.
func nextLine(heads []byte) (place, length int) {
	return int(binary.LittleEndian.Uint16(heads)), int(binary.LittleEndian.Uint32(heads[2:]))
}

// deal takes one record's lines from the start of text, and returns the rest.
func (k *sink) deal(heads, text []byte) []byte {
	for ; len(heads) > 0; heads = heads[lineHead:] {
		index, length := nextLine(heads)
		if index >= len(k.lots) {
			k.lots = append(k.lots, make([]lot, index+1-len(k.lots))...)
		}
		l := &k.lots[index]
		if l.open == nil {
			k.begin(l, k.places.at(index))
		}
		k.add(l, text[:length])
		text = text[length:]
		if l.open.records++; l.open.records == l.open.route.MaxRecords {
			k.flush(l)
			l.open = nil
		}
	}
	return text
}

func (k *sink) begin(l *lot, p place) {
	l.open = &output{place: p, staged: k.newFile(), corrects: k.corrects}
	l.files, k.outputs = append(l.files, l.open), append(k.outputs, l.open)
	k.add(l, p.route.Header)
}

func (k *sink) add(l *lot, line []byte) {
	if len(l.buffer)+len(line) > cap(l.buffer) {
		k.makeRoom(l, len(line))
	}
	l.buffer = append(l.buffer, line...)
}

// makeRoom lends a large buffer to a file that has outgrown a small one, while there are any. The others
// share sinkBytes.
func (k *sink) makeRoom(l *lot, length int) {
	const small = 4 << 10
	if l.pooled {
		k.flush(l)
	} else if len(l.buffer)+length <= small || k.lent == sinkBytes/flushBytes {
		if k.extra > sinkBytes {
			k.flushAll(false)
		}
		k.extra -= cap(l.buffer)
		l.buffer = slices.Grow(l.buffer, length)
		k.extra += cap(l.buffer)
		return
	}
	buffer, _ := sinkBuffers.Get().(*[flushBytes]byte)
	k.lent, k.extra = k.lent+1, k.extra-cap(l.buffer)
	l.buffer, l.pooled = append(buffer[:0], l.buffer...), true
}

func (k *sink) flush(l *lot) {
	if len(l.buffer) > 0 {
		k.full = append(k.full, chunk{l.open.staged, l.open.size, l.buffer})
		l.open.size += int64(len(l.buffer))
	}
	if l.pooled {
		k.lent--
	} else {
		k.extra -= cap(l.buffer)
	}
	l.buffer, l.pooled = nil, false
}

func (k *sink) flushAll(pooledToo bool) {
	for i := range k.lots {
		if l := &k.lots[i]; pooledToo || !l.pooled {
			k.flush(l)
		}
	}
}

// take returns the chunks that are ready, which the caller must write.
func (k *sink) take() (full chunks) {
	full, k.full = k.full, nil
	return full
}

// close writes all that is left.
func (k *sink) close(d disk.Disk) error {
	k.flushAll(true)
	return k.take().write(d)
}
