package mirror

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/view"
)

// An applier is the only writer of a source's data in the grid. Its state, and that of its views,
// belongs to the goroutine in run; others reach it through do.
type applier struct {
	writer
	views    []*mirrored
	intake   *intake
	journal  *journal
	tasks    chan task
	rowLimit int

	batch batch
	// position follows the last change accepted, and reached the last whole transaction. Between
	// batches the grid has everything up to both.
	position Position
	reached  uint64
	waiters  []waiter
	sweep    sweep
	// walked is the slot at which the walk that pays marks goes on.
	walked int

	// applied is reached as of the last batch, for other goroutines, and progressed rings with it.
	applied    atomic.Pointer[view.Applied]
	progressed clock.Bell
	// suspicious rings when the stream shows that a table has changed.
	suspicious clock.Bell
	// degraded is told of slots that have to be rebuilt.
	degraded func(v *mirrored, slots int, why cause)
}

// A task runs on the applier between two batches. Its error ends the session.
type task struct {
	run  func(ctx context.Context) error
	done chan error
}

type waiter struct {
	commit uint64
	done   chan struct{}
}

// run applies the log until ctx ends or a slot turns out not to be as the applier left it.
func (a *applier) run(ctx context.Context) error {
	ticks := time.NewTicker(sweepTick)
	defer ticks.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case c := <-a.intake.chunks:
			err = a.apply(ctx, c)
		case t := <-a.tasks:
			err = t.run(ctx)
			t.done <- err
		case <-ticks.C:
			err = a.sweepOn(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// do runs a task and waits for it. Once the task has begun, it is not abandoned.
func (a *applier) do(ctx context.Context, run func(context.Context) error) error {
	t := task{run, make(chan error, 1)}
	if err := offer(ctx, a.tasks, t); err != nil {
		return err
	}
	return <-t.done
}

// apply makes one batch of a chunk and of those that wait behind it.
func (a *applier) apply(ctx context.Context, c *chunk) error {
	var executed string
	for taken := 0; ; {
		a.journal.begin()
		for i := range c.changes {
			a.accept(&c.changes[i])
		}
		a.journal.end()
		a.position, a.reached, taken = c.end, c.reached, taken+c.size()+changeOverhead
		executed = c.executed
		a.intake.recycle(c)
		if a.position.Compare(a.batch.mustReach) >= 0 && (len(a.intake.chunks) == 0 || a.batch.crowded || max(taken, a.batch.size()) >= batchSize) {
			break
		}
		var err error
		if c, err = await(ctx, a.intake.chunks); err != nil {
			return err
		}
	}
	// Marks go before the batch moves any position past the change that spoiled them.
	for _, v := range a.views {
		if err := a.heed(ctx, v); err != nil {
			return err
		}
	}
	if err := a.writeBatch(ctx); err != nil {
		return err
	}
	a.applied.Store(&view.Applied{Commit: a.reached, Executed: executed})
	a.progressed.Ring()
	a.waiters = slices.DeleteFunc(a.waiters, func(w waiter) bool {
		if w.commit <= a.reached {
			close(w.done)
		}
		return w.commit <= a.reached
	})
	return nil
}

// heed acts on what the batch has shown about a view's table.
func (a *applier) heed(ctx context.Context, v *mirrored) error {
	if v.changes > 0 {
		v.shown.changes.Add(v.changes)
	}
	lost, reshaped := v.lost, v.reshaped
	v.changes, v.lost, v.reshaped = 0, cause{}, false
	if lost != (cause{}) || reshaped {
		a.suspicious.Ring()
	}
	if lost != (cause{}) {
		unaware := func(slot int) bool { return a.slots[slot].state.rows.Compare(v.lostAt) < 0 }
		if err := a.degrade(ctx, v, incomplete, lost, unaware); err != nil {
			return err
		}
	}
	if reshaped {
		return a.degrade(ctx, v, outdated, schemaChanged, everySlot)
	}
	return nil
}

// reach waits until the grid has every transaction that ends at or before commit.
func (a *applier) reach(ctx context.Context, commit uint64) error {
	w := waiter{commit, make(chan struct{})}
	err := a.do(ctx, func(context.Context) error {
		if commit <= a.reached {
			close(w.done)
		} else {
			a.waiters = append(a.waiters, w)
		}
		return nil
	})
	if err == nil {
		_, err = await(ctx, w.done)
	}
	return err
}
