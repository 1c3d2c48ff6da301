package store

import (
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/view"
)

// keptSize is the largest buffer that an encoder keeps after use.
const keptSize = 4 * shipmentSize

// An encoder turns calls into requests that run apply.lua.
type encoder struct {
	out      []byte
	ends     []int
	requests []grid.Call

	// The parts of the call being encoded.
	plan, keys, args []byte
	argCount         int
}

func (e *encoder) reset() {
	if cap(e.out) > keptSize {
		*e = encoder{}
	}
	e.out, e.ends, e.requests = e.out[:0], e.ends[:0], e.requests[:0]
}

func (e *encoder) add(c *Call, slotKey []byte) {
	e.plan, e.keys, e.args, e.argCount = e.plan[:0], e.keys[:0], e.args[:0], 0
	for i := range c.Ops {
		e.op(&c.Ops[i])
	}
	if c.Generation != "" {
		e.step('S', slotKey, []byte(generationField), []byte(c.Generation))
	}
	for _, m := range c.Marks {
		if field := []byte(view.MarkField(m.View)); m.Remove {
			e.step('D', slotKey, field)
		} else {
			e.step('S', slotKey, field, []byte(m.Mark))
		}
	}

	out := resp.AppendArray(e.out, 7+len(e.plan)+e.argCount)
	out = resp.AppendBulk(resp.AppendBulk(out, "EVALSHA"), scriptName)
	out = resp.AppendBulk(resp.AppendBulkInt(out, int64(1+len(e.plan))), slotKey)
	out = append(out, e.keys...)
	out = resp.AppendBulk(resp.AppendBulk(resp.AppendBulk(out, c.Expect), c.Next), e.plan)
	e.out = append(out, e.args...)
	e.ends = append(e.ends, len(e.out))

	if n := len(e.requests); n < cap(e.requests) {
		e.requests = e.requests[:n+1] // This keeps the capacity of its reply.
	} else {
		e.requests = append(e.requests, grid.Call{})
	}
	e.requests[len(e.requests)-1].Slot = c.Slot
}

func (e *encoder) op(op *Op) {
	switch op.Action {
	case Put:
		for _, f := range op.Fields {
			e.step('S', op.Key, f.Name, f.Value)
		}
	case Delete:
		for _, f := range op.Fields {
			e.step('D', op.Key, f.Name)
		}
	case Replace:
		if !dumpable(op.Fields) {
			e.step('U', op.Key)
			e.op(&Op{Action: Put, Key: op.Key, Fields: op.Fields})
			return
		}
		e.step('R', op.Key)
		e.args = appendDump(e.args, op.Fields)
		e.argCount++
	case Adopt:
		e.step('U', op.Key)
		e.step('N', op.From)
	}
}

func (e *encoder) step(letter byte, key []byte, args ...[]byte) {
	e.plan = append(e.plan, letter)
	e.keys = resp.AppendBulk(e.keys, key)
	for _, arg := range args {
		e.args = resp.AppendBulk(e.args, arg)
	}
	e.argCount += len(args)
}

// finish returns the requests, which are valid until reset.
func (e *encoder) finish() []grid.Call {
	from := 0
	for i, to := range e.ends {
		e.requests[i].Request, from = e.out[from:to], to
	}
	return e.requests
}
