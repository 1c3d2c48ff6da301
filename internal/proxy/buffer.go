package proxy

import "unsafe"

// keepSize is the capacity in bytes that a busy connection's empty buffer may keep across a sweep.
const keepSize = 1 << 20

// A buffer is a queue of bytes.
type buffer struct {
	data  []byte
	start int
}

func (b *buffer) len() int { return len(b.data) - b.start }

func (b *buffer) bytes() []byte { return b.data[b.start:] }

// add doubles the capacity when it must grow: append's smaller steps would leave four times a large
// value's size behind as garbage.
func (b *buffer) add(p []byte) {
	if len(p) > cap(b.data)-len(b.data) {
		b.data, b.start = append(make([]byte, 0, 2*b.len()+len(p)), b.bytes()...), 0
	}
	b.data = append(b.data, p...)
}

// expect makes room for a long frame of about the given size at once, which spares the copies and the
// garbage of doubling. A peer must first send a share of what it announces, and use up the room that
// it has, since a guess at the size may change with every read.
func (b *buffer) expect(size int) {
	const share = 16
	if size > keepSize && size > cap(b.data)-b.start && b.len() >= size/share && cap(b.data)-len(b.data) < keepSize/2 {
		// What ends the frame, and the start of the next, may come in the same read. The length
		// counts so that a frame of many long strings still grows by doubling.
		b.data, b.start = append(make([]byte, 0, max(size, 2*b.len())+keepSize), b.bytes()...), 0
	}
}

// discard drops the first n bytes. It moves the rest only once half is spent, so that its cost
// stays proportional to the bytes dropped.
func (b *buffer) discard(n int) {
	if b.start += n; b.start > 0 && 2*b.start >= len(b.data) {
		b.data, b.start = append(b.data[:0], b.data[b.start:]...), 0
	}
}

// shrink returns s without its spare capacity, if that is large and mostly unused or if its owner
// is idle.
func shrink[T any](l *loop, s []T, idle bool) []T {
	size := cap(s) * int(unsafe.Sizeof(s[0]))
	if len(s) > cap(s)/8 || size <= keepSize && !idle || size == 0 {
		return s
	}
	l.proxy.freed.Add(int64(size))
	return append([]T(nil), s...)
}
