package view

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
)

// keptBytes is the most memory that a fetch keeps for its next use.
const keptBytes = 256 << 10

// A fetch reads hashes of one view, and proves by the marks that their slots were complete.
// It reads each mark on both sides of the data: one read only before would miss a flush, and one
// read only after would miss that a load had just ended.
type fetch struct {
	view *published
	// calls holds the reads, and after run the marks on both sides of them. Beyond its length it
	// keeps spent calls for the sake of their buffers.
	calls []grid.Call
	// slots lists the reads' slots once each, and inSlots is the same as a set of bits.
	slots   []int
	inSlots [grid.Slots / 64]uint64
	name    []byte
	rows    rowSet
}

var fetches = sync.Pool{New: func() any { return new(fetch) }}

func newFetch(view *published) *fetch {
	f, _ := fetches.Get().(*fetch)
	f.view = view
	return f
}

// release ends the life of the replies.
func (f *fetch) release() {
	const callBytes = 80
	size := cap(f.calls) * callBytes
	for _, call := range f.calls[:cap(f.calls)] {
		size += cap(call.Request) + cap(call.Reply)
	}
	if size > keptBytes {
		return
	}
	f.clear()
	f.view = nil
	fetches.Put(f)
}

// clear makes the fetch ready for other reads of its view.
func (f *fetch) clear() {
	for _, slot := range f.slots {
		f.inSlots[slot/64] = 0
	}
	f.rows.reset()
	f.calls, f.slots = f.calls[:0], f.slots[:0]
}

// getAll adds a read of the whole hash named by prefix and key.
func (f *fetch) getAll(prefix string, key []byte) { f.read("*2\r\n$7\r\nHGETALL\r\n", prefix, key) }

// get adds a read of one field.
func (f *fetch) get(prefix string, key, field []byte) {
	call := f.read("*3\r\n$4\r\nHGET\r\n", prefix, key)
	call.Request = resp.AppendBulk(call.Request, field)
}

func (f *fetch) read(command, prefix string, key []byte) *grid.Call {
	f.name = append(append(f.name[:0], prefix...), key...)
	slot := grid.Slot(f.name)
	if bit := uint64(1) << (slot % 64); f.inSlots[slot/64]&bit == 0 {
		f.inSlots[slot/64] |= bit
		f.slots = append(f.slots, slot)
	}
	call := f.push(slot)
	call.Request = resp.AppendBulk(append(call.Request, command...), f.name)
	return call
}

func (f *fetch) push(slot int) *grid.Call {
	f.calls = slices.Grow(f.calls, 1)[:len(f.calls)+1]
	call := &f.calls[len(f.calls)-1]
	call.Slot, call.Request = slot, call.Request[:0]
	return call
}

func (f *fetch) pushMarks() {
	for _, slot := range f.slots {
		for _, key := range f.view.slotKeys {
			f.name = append(append(append(f.name[:0], key.beforeTag...), grid.Tag(slot)...), key.afterTag...)
			call := f.push(slot)
			call.Request = resp.AppendBulk(append(call.Request, "*3\r\n$4\r\nHGET\r\n"...), f.name)
			call.Request = append(call.Request, f.view.markField...)
		}
	}
}

// run returns the answered reads in the order of their adding, or errMark.
func (f *fetch) run(ctx context.Context, client *grid.Client) ([]grid.Call, error) {
	reads := len(f.calls)
	f.pushMarks()
	marks := len(f.calls) - reads
	// Three reversals move the marks to the front, and each call keeps its own buffers.
	slices.Reverse(f.calls)
	slices.Reverse(f.calls[marks:])
	slices.Reverse(f.calls[:marks])
	for i := range marks {
		call := f.push(f.calls[i].Slot)
		call.Request = append(call.Request, f.calls[i].Request...)
	}
	before, data, after := f.calls[:marks], f.calls[marks:marks+reads], f.calls[marks+reads:]
	if err := client.Do(ctx, f.calls); err != nil {
		return nil, err
	}
	// A call that was sent again has lost its place between the marks.
	if slices.ContainsFunc(f.calls, func(c grid.Call) bool { return c.Resent }) {
		if err := inTurn(ctx, client, before, data, after); err != nil {
			return nil, err
		}
	}
	for i := range f.calls {
		if err := f.calls[i].Reply.Err(); err != nil {
			return nil, fmt.Errorf("read view %q: %w", f.view.Name, err)
		}
	}
	for i := range marks {
		if !f.view.complete(before[i].Reply) || !f.view.complete(after[i].Reply) {
			return nil, errMark
		}
	}
	return data, nil
}

// inTurn finishes each stage before it starts the next, until both readings of every mark come from
// one connection, and so from one life of one server.
func inTurn(ctx context.Context, client *grid.Client, before, data, after []grid.Call) error {
	for {
		for _, stage := range [][]grid.Call{before, data, after} {
			if err := client.Do(ctx, stage); err != nil {
				return err
			}
		}
		if slices.EqualFunc(before, after, func(a, b grid.Call) bool { return a.Connection == b.Connection }) {
			return nil
		}
	}
}

func (v *published) complete(mark resp.Value) bool { return bytes.HasPrefix(mark.Bytes(), v.markStart) }
