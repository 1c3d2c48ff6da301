package spill

import "slices"

// The read buffers of a merge share mergeMemory, within the limits of a useful read.
const (
	mergeMemory = 16 << 20
	minReadSize = 16 << 10
	maxReadSize = 64 << 10
)

// A cursor reads one sorted run.
type cursor struct {
	record Record
	// unread is the part of buf after record, and rest the part of the run after buf.
	buf, unread []byte
	rest        extent
}

// A head stands for a cursor in the merge's heap.
type head struct {
	rank uint64
	*cursor
}

// Each passes every record to visit, in order. A record is valid until visit returns, but a value of
// LongValue bytes or more is visit's to keep. No record may be added afterwards.
func (s *Sorter) Each(visit func(*Record) error) error {
	written := <-s.spare
	s.spare <- &run{}
	if written.err != nil {
		return written.err
	}
	// The last run need not go to disk.
	last := &cursor{unread: s.filling.arrange(s.ByField)}
	s.filling = nil

	cursors := []*cursor{last}
	readSize := min(max(mergeMemory/(len(s.runs)+1), minReadSize), maxReadSize)
	for _, run := range s.runs {
		cursors = append(cursors, &cursor{buf: make([]byte, readSize), rest: run})
	}
	var heap []head
	for _, c := range cursors {
		if more, err := c.advance(&s.file); err != nil {
			return err
		} else if more {
			heap = append(heap, head{s.rank(&c.record), c})
		}
	}
	for i := len(heap) - 1; i >= 0; i-- {
		s.siftDown(heap, i)
	}
	for len(heap) > 0 {
		top := &heap[0]
		r, err := &top.record, error(nil)
		if r.Kind&apart != 0 {
			r, err = s.bringBack(r)
		}
		if err == nil {
			err = visit(r)
		}
		if err != nil {
			return err
		}
		more, err := top.advance(&s.file)
		if err != nil {
			return err
		}
		if more {
			top.rank = s.rank(&top.record)
		} else {
			*top, heap = heap[len(heap)-1], heap[:len(heap)-1]
		}
		s.siftDown(heap, 0)
	}
	return nil
}

func (h head) before(other head, byField bool) bool {
	return h.rank < other.rank || h.rank == other.rank && h.record.compare(&other.record, byField) < 0
}

func (s *Sorter) siftDown(heap []head, at int) {
	for {
		child := 2*at + 1
		if child+1 < len(heap) && heap[child+1].before(heap[child], s.ByField) {
			child++
		}
		if child >= len(heap) || !heap[child].before(heap[at], s.ByField) {
			return
		}
		heap[at], heap[child] = heap[child], heap[at]
		at = child
	}
}

// advance moves to the run's next record, and reports whether there is one.
func (c *cursor) advance(f *file) (bool, error) {
	for {
		need := headerSize
		if len(c.unread) >= headerSize {
			_, _, need = bounds(c.unread)
		}
		if len(c.unread) >= need {
			c.unread = c.unread[c.record.decode(c.unread):]
			return true, nil
		}
		if c.rest.from == c.rest.to {
			return false, nil
		}
		c.buf = slices.Grow(c.buf[:0], need)
		kept := copy(c.buf[:cap(c.buf)], c.unread)
		n := min(int64(cap(c.buf)-kept), c.rest.to-c.rest.from)
		c.unread = c.buf[:kept+int(n)]
		if err := f.readAt(c.unread[kept:], c.rest.from); err != nil {
			return false, err
		}
		c.rest.from += n
	}
}
