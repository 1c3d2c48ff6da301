package mirror

import (
	"context"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

// A slot in which a pass has nothing to write is right as it stands, and the stream keeps it so. Its
// mark is owed. A small view owes one in nearly every slot, and a call costs the server ten times
// what a mark in it does. So the marks of all views are paid together, by a walk round the slots.
const (
	// The walk takes this many steps, so that the stream waits for a few milliseconds at a time.
	walkSteps = 32
	// While passes are under way the walk rests after each step, so that more of them can join it.
	walkRest = 10 * time.Millisecond
)

// finishSlots has the round mark those of the chosen slots that it writes to, and owes the others.
func (a *applier) finishSlots(v *mirrored, from, end int, chosen []bool) {
	a.setMarks(v, complete, from, end, func(slot int) bool {
		written := a.slots[slot].call != 0
		if chosen[slot] && !written && !v.owed[slot] {
			v.owed[slot] = true
			v.owing++
		}
		return chosen[slot] && written
	})
}

// payMarks walks on until a view is owed no mark.
func (s *session) payMarks(ctx context.Context, v *mirrored) error {
	if err := s.walking.take(ctx); err != nil {
		return err
	}
	defer s.walking.release()
	for {
		var paid bool
		err := s.applier.do(ctx, func(ctx context.Context) error {
			if paid = v.owing == 0; paid {
				return nil
			}
			return s.applier.walkOn(ctx)
		})
		if err != nil || paid {
			return err
		}
		if len(s.tablePasses) > 0 {
			clock.Sleep(ctx, walkRest)
		}
	}
}

// walkOn sets the marks that are owed in the next stretch of slots.
func (a *applier) walkOn(ctx context.Context) error {
	from := a.walked
	end := min(from+max(1, len(a.slots)/walkSteps), len(a.slots))
	a.walked = end % len(a.slots)
	var raised []*mirrored
	for _, v := range a.views {
		if n := a.setMarks(v, complete, from, end, func(slot int) bool { return v.owed[slot] }); n > 0 {
			clear(v.owed[from:end])
			v.owing -= n
			raised = append(raised, v)
		}
	}
	// A readable slot must be past the changes that its view has missed, or a replay would show them.
	if err := a.send(ctx, a.position, a.position); err != nil {
		return err
	}
	for _, v := range raised {
		v.announce()
	}
	return nil
}
