package mirror

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/mirror/store"
)

// An attempt at a round gets firstAttempt before the mirror reports that it is held back. Each
// further one gets twice as long, so that a grid that is merely slow still gets through.
const (
	firstAttempt = 3 * time.Second
	maxAttempt   = time.Minute
	// An attempt has at most attemptCalls of the round's calls. When many sources write to every slot
	// at once, a whole round would take longer than firstAttempt, and be sent again to no purpose.
	attemptCalls = 4096
)

// A writer writes to the grid in rounds. A round has at most one call for each slot, and is
// complete before the next begins.
type writer struct {
	grid  gridStore
	board *board
	slots []trackedSlot
	calls []store.Call
}

type trackedSlot struct {
	// state is what the grid holds, spelled as text, except while a round is being sent.
	state       slotState
	text, spare []byte
	// call is the place of the slot's call in the round, counted from 1.
	call int
}

// call returns the slot's call in the round. It is valid until another slot's is asked for.
func (w *writer) call(slot int) *store.Call {
	s := &w.slots[slot]
	if s.call == 0 {
		var ops []store.Op
		if n := len(w.calls); n < cap(w.calls) {
			ops = w.calls[:n+1][n].Ops[:0]
		}
		w.calls = append(w.calls, store.Call{Slot: slot, Ops: ops})
		s.call = len(w.calls)
	}
	return &w.calls[s.call-1]
}

func (w *writer) add(slot int, op store.Op) {
	c := w.call(slot)
	c.Ops = append(c.Ops, op)
}

// send completes the round, and moves the positions of its slots forward to those given. A call
// that changes nothing still checks its slot. Only a conflict or the end of ctx makes it give up.
func (w *writer) send(ctx context.Context, rows, pointers Position) error {
	if len(w.calls) == 0 {
		return nil
	}
	defer w.discard()
	for i := range w.calls {
		c := &w.calls[i]
		s := &w.slots[c.Slot]
		next := s.state
		next.rows, next.pointers = later(next.rows, rows), later(next.pointers, pointers)
		c.Expect = s.text
		if next != s.state || len(c.Ops) > 0 || len(c.Marks) > 0 || c.Generation != "" {
			next.calls++
			s.state, s.text, s.spare = next, next.appendTo(s.spare[:0]), s.text
		}
		c.Next = s.text
	}
	for calls := range slices.Chunk(w.calls, attemptCalls) {
		if err := w.insist(ctx, calls); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) insist(ctx context.Context, calls []store.Call) error {
	var pause backoff
	for limit := firstAttempt; ; limit = min(2*limit, maxAttempt) {
		attempt, cancel := context.WithTimeout(ctx, limit)
		err := w.grid.Apply(attempt, calls)
		cancel()
		if err == nil && limit > firstAttempt {
			w.board.setPhase(Streaming, nil)
		}
		if _, conflict := errors.AsType[*store.ConflictError](err); err == nil || conflict || ctx.Err() != nil {
			return err
		}
		w.board.setPhase(HeldBack, gridError{err})
		pause.wait(ctx)
	}
}

// discard empties the round.
func (w *writer) discard() {
	for i := range w.calls {
		c := &w.calls[i]
		w.slots[c.Slot].call = 0
		// Every slot's call has its turn at being large, so keeping large ones would add up.
		if clear(c.Ops); cap(c.Ops) > 16 {
			c.Ops = nil
		}
	}
	w.calls = w.calls[:0]
}
