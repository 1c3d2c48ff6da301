package store

import (
	"bytes"
	"slices"
	"sync"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/view"
)

// A verb is one of the commands that calls are made of, under its letter in apply.lua.
type verb byte

const (
	hset verb = 'S'
	// hsetMany is hset with several fields, whose arguments a script is told the number of.
	hsetMany verb = 'M'
	hdel     verb = 'D'
	unlink   verb = 'U'
	restore  verb = 'R'
	// rename gives its key the name of the step before, which unlinks that.
	rename verb = 'N'
)

// manyFields is the most fields of one step. Lua unpacks no more than 8,000 values.
const manyFields = 1000

// A step is one command. It has one field for hset and hdel, and all of the hash's for restore.
type step struct {
	verb   verb
	key    []byte
	fields []Field
}

// appendSlotFields appends what a call sets in its slot's hash, but for the state.
func appendSlotFields(dst []Field, c *Call) []Field {
	if c.Generation != "" {
		dst = append(dst, Field{[]byte(generationField), []byte(c.Generation)})
	}
	for _, m := range c.Marks {
		if !m.Remove {
			dst = append(dst, Field{[]byte(view.MarkField(m.View)), []byte(m.Mark)})
		}
	}
	return dst
}

// appendSteps appends the commands that a call stands for, but for setting fields of its slot's hash.
func appendSteps(steps []step, c *Call, slotKey []byte) []step {
	each := func(v verb, key []byte, fields ...Field) {
		for i := range fields {
			steps = append(steps, step{v, key, fields[i : i+1]})
		}
	}
	put := func(op *Op) {
		if len(op.Fields) < 2 {
			each(hset, op.Key, op.Fields...)
			return
		}
		for fields := range slices.Chunk(op.Fields, manyFields) {
			steps = append(steps, step{hsetMany, op.Key, fields})
		}
	}
	for i := range c.Ops {
		switch op := &c.Ops[i]; {
		case op.Action == Put:
			put(op)
		case op.Action == Delete:
			each(hdel, op.Key, op.Fields...)
		case op.Action == Adopt:
			steps = append(steps, step{verb: unlink, key: op.Key}, step{verb: rename, key: op.From})
		case dumpable(op.Fields):
			steps = append(steps, step{restore, op.Key, op.Fields})
		default:
			steps = append(steps, step{verb: unlink, key: op.Key})
			put(op)
		}
	}
	for _, m := range c.Marks {
		if m.Remove {
			each(hdel, slotKey, Field{Name: []byte(view.MarkField(m.View))})
		}
	}
	return steps
}

// sizeOf returns about how many bytes the steps take to send. Growing a buffer to that at once
// spares the copies of growing it bit by bit.
func sizeOf(steps []step) (size int) {
	for i := range steps {
		size += sizeOfHash(steps[i].key, steps[i].fields)
	}
	return size
}

func sizeOfHash(key []byte, fields []Field) int {
	size := 64 + len(key)
	for i := range fields {
		size += 16 + len(fields[i].Name) + len(fields[i].Value)
	}
	return size
}

func appendStateRead(dst, slotKey []byte) []byte {
	return resp.AppendBulk(resp.AppendBulk(resp.AppendBulk(resp.AppendArray(dst, 3), "HGET"), slotKey), stateField)
}

// dataCount returns how many arguments appendData appends.
func (s *step) dataCount() int {
	switch s.verb {
	case hset, hsetMany:
		return 2 * len(s.fields)
	case hdel, restore:
		return 1
	default:
		return 0
	}
}

func (s *step) appendData(dst []byte) []byte {
	switch s.verb {
	case hset, hsetMany:
		for _, f := range s.fields {
			dst = resp.AppendBulk(resp.AppendBulk(dst, f.Name), f.Value)
		}
		return dst
	case hdel:
		return resp.AppendBulk(dst, s.fields[0].Name)
	case restore:
		return appendDump(dst, s.fields)
	default:
		return dst
	}
}

// appendCommands appends the steps as commands of their own.
func appendCommands(dst []byte, steps []step) []byte {
	dst = slices.Grow(dst, sizeOf(steps))
	begin := func(words int, name string, key []byte) []byte {
		return resp.AppendBulk(resp.AppendBulk(resp.AppendArray(dst, words), name), key)
	}
	for i := range steps {
		switch s := &steps[i]; s.verb {
		case hset, hsetMany:
			dst = s.appendData(begin(2+s.dataCount(), "HSET", s.key))
		case hdel:
			dst = s.appendData(begin(3, "HDEL", s.key))
		case unlink:
			dst = begin(2, "UNLINK", s.key)
		case restore:
			dst = resp.AppendBulk(s.appendData(resp.AppendBulk(begin(5, "RESTORE", s.key), "0")), "REPLACE")
		case rename:
			dst = resp.AppendBulk(begin(3, "RENAME", s.key), steps[i-1].key)
		}
	}
	return dst
}

// keptSize is the largest buffer that is kept after use.
const keptSize = 4 * shipmentSize

// A shipment is some calls, as requests to be sent together.
type shipment struct {
	calls    []*Call
	out      []byte
	ends     []int
	requests []grid.Call

	steps  []step
	fields []Field
	plan   []byte
}

// shipments is shared by all sources, so that none keeps the buffers of its largest batch.
var shipments = sync.Pool{New: func() any { return new(shipment) }}

func newShipment() *shipment {
	s, _ := shipments.Get().(*shipment)
	return s
}

func (s *shipment) release() {
	if cap(s.out) <= keptSize {
		clear(s.calls)
		s.calls, s.out, s.ends = s.calls[:0], s.out[:0], s.ends[:0]
		shipments.Put(s)
	}
}

func (s *shipment) add(c *Call, slotKey []byte) {
	if bytes.Equal(c.Expect, c.Next) {
		// A call that only checks its slot needs no script.
		s.out = appendStateRead(s.out, slotKey)
	} else {
		s.appendScript(c, slotKey)
	}
	s.calls, s.ends = append(s.calls, c), append(s.ends, len(s.out))
}

func (s *shipment) appendScript(c *Call, slotKey []byte) {
	s.steps, s.plan = appendSteps(s.steps[:0], c, slotKey), s.plan[:0]
	// The script's last command sets the slot's fields with its state, if they are not too many.
	s.fields = appendSlotFields(s.fields[:0], c)
	last := step{hsetMany, slotKey, s.fields}
	for ; len(last.fields) > manyFields; last.fields = last.fields[manyFields:] {
		s.steps = append(s.steps, step{hsetMany, slotKey, last.fields[:manyFields]})
	}
	words := 7 + len(s.steps) + last.dataCount()
	for i := range s.steps {
		s.plan, words = append(s.plan, byte(s.steps[i].verb)), words+s.steps[i].dataCount()
		if s.steps[i].verb == hsetMany {
			words++
		}
	}
	out := slices.Grow(s.out, sizeOf(s.steps))
	out = resp.AppendBulk(resp.AppendBulk(resp.AppendArray(out, words), "EVALSHA"), scriptName)
	out = resp.AppendBulk(resp.AppendBulkInt(out, int64(1+len(s.steps))), slotKey)
	for i := range s.steps {
		out = resp.AppendBulk(out, s.steps[i].key)
	}
	out = resp.AppendBulk(resp.AppendBulk(resp.AppendBulk(out, c.Expect), c.Next), s.plan)
	for i := range s.steps {
		if s.steps[i].verb == hsetMany {
			out = resp.AppendBulkInt(out, int64(s.steps[i].dataCount()))
		}
		out = s.steps[i].appendData(out)
	}
	s.out = last.appendData(out)
	clear(s.steps)
}

// finish fills in the requests, keeping the capacity of earlier replies.
func (s *shipment) finish() {
	s.requests = slices.Grow(s.requests[:0], len(s.calls))[:len(s.calls)]
	from := 0
	for i, to := range s.ends {
		s.requests[i].Slot, s.requests[i].Request, from = s.calls[i].Slot, s.out[from:to], to
	}
}
