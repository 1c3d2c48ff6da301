package control

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/plan"
)

// A center's keys in the coordinator. A failover has a lane of its own, since it may be what another operation
// is waiting for.
const (
	leaderKey    = "controller"
	mainLane     = "operation"
	failoverLane = "failover"
	transitKey   = "transit"
	departedKey  = "departed"
	badgeKey     = "badge"
	progressKey  = "-progress" // after a lane's name
)

const (
	// retryFor is how long a step is tried again while it gets nowhere. It outlasts a failover by
	// vote, and the restart of an agent.
	retryFor   = 30 * time.Second
	retryPause = 500 * time.Millisecond
	// progressInterval limits writes to the coordinator.
	progressInterval = 250 * time.Millisecond
)

// A Phase is where an operation stands.
type Phase string

// The phases. A failed operation waits to be resumed or cancelled.
const (
	Running   Phase = "running"
	Failed    Phase = "failed"
	Done      Phase = "done"
	Undone    Phase = "rolled back"
	Abandoned Phase = "abandoned"
)

// An Operation is a request, its steps, and how far they have come.
type Operation struct {
	ID      string       `json:"id"`
	Request plan.Request `json:"request"`
	By      string       `json:"by"`
	Steps   []plan.Step  `json:"steps"`
	// Finished counts the steps that are done.
	Finished int   `json:"finished"`
	Phase    Phase `json:"phase"`
	// Undoing is whether Steps have been replaced by those that roll the request back.
	Undoing bool   `json:"undoing,omitempty"`
	Error   string `json:"error,omitempty"`
	// Key is the one that Error is about. It is apart, since viewers and alerts get Error and no keys.
	Key string `json:"key,omitempty"`
	// Progress is of the step in hand. It is stored apart.
	Progress Progress `json:"progress,omitzero"`
}

// Progress is how far a step has come.
type Progress struct {
	Step  string `json:"step"`
	Done  int64  `json:"done"`
	Total int64  `json:"total"`
	// Retrying is the error after which the step is being tried again.
	Retrying string `json:"retrying,omitempty"`
}

// Unfinished reports whether the operation is running, or waits to be resumed.
func (o Operation) Unfinished() bool { return o.Phase == Running || o.Phase == Failed }

func (o Operation) stepID() string { return fmt.Sprint(o.ID, o.Undoing, o.Finished) }

func laneOf(kind plan.Kind) string {
	if kind == plan.Failover {
		return failoverLane
	}
	return mainLane
}

// work carries out a lane's operations until ctx ends.
func (c *Controller) work(ctx context.Context, s coord.Session, lane string) error {
	for first := true; ; first = false {
		op, version, err := coord.Read[Operation](ctx, s, lane)
		switch {
		case err != nil:
		case op.Phase != Running:
			_, err = s.Watch(ctx, lane, version)
		case first:
			// Writing makes the last controller's next write fail, should it still be alive.
			_, err = coord.Write(ctx, s, lane, op, version)
			c.audit(ctx, s, op, fmt.Sprintf("taken up at step %d of %d", op.Finished+1, len(op.Steps)))
		default:
			err = c.advance(ctx, s, lane, op, version)
		}
		if err != nil && !errors.Is(err, coord.ErrConflict) {
			return err
		}
	}
}

// advance does one step and records the outcome. Any change to the operation interrupts it.
func (c *Controller) advance(ctx context.Context, s coord.Session, lane string, op Operation, version int64) error {
	var failure error
	if op.Finished < len(op.Steps) {
		stepping, interrupt := context.WithCancel(ctx)
		var watching sync.WaitGroup
		var watchErr error
		watching.Go(func() {
			defer interrupt()
			_, watchErr = s.Watch(stepping, lane, version)
		})
		failure = c.persist(stepping, s, lane, op)
		interrupted := stepping.Err() != nil
		interrupt()
		if watching.Wait(); interrupted {
			return watchErr
		}
	}
	switch {
	case failure != nil:
		op.Phase, op.Error = Failed, failure.Error()
		if about, is := errors.AsType[keyError](failure); is {
			op.Key = about.key
		}
	case op.Finished+1 < len(op.Steps):
		op.Finished++
	default:
		if op.Finished, op.Phase = len(op.Steps), Done; op.Undoing {
			op.Phase = Undone
		}
		c.announce(ctx, s)
	}
	_, err := coord.Write(ctx, s, lane, op, version)
	if err == nil && op.Phase != Running {
		c.audit(ctx, s, op, strings.TrimSuffix(string(op.Phase)+": "+op.Error, ": "))
	}
	return err
}

// persist tries a step until it succeeds, is refused, or has got nowhere for too long.
func (c *Controller) persist(ctx context.Context, s coord.Session, lane string, op Operation) error {
	step := op.Steps[op.Finished]
	c.log.Info("grid operation", "kind", op.Request.Kind, "step", step.String())
	progress := Progress{Step: op.stepID()}
	var reported, stuckSince time.Time
	report := func() {
		if time.Since(reported) > progressInterval {
			reported = time.Now()
			_ = coord.Lease(ctx, s, lane+progressKey, progress) // it is only shown
		}
	}
	var furthest int64
	for {
		r := run{cluster: c.grid.open(), guard: c.guard, request: op.Request, steps: op.Steps}
		r.announce = func(ctx context.Context) { c.announce(ctx, s) }
		r.progress = func(done, total int64) {
			if done > furthest {
				furthest, stuckSince, progress.Retrying = done, time.Time{}, ""
			}
			progress.Done, progress.Total = done, total
			report()
		}
		var err error
		if laneOf(op.Request.Kind) == mainLane {
			err = r.excludeRivals(ctx, c.badge)
		}
		if err == nil {
			err = r.do(ctx, step)
		}
		r.close()
		if stuckSince.IsZero() {
			stuckSince = time.Now()
		}
		if err == nil || refused(err) || time.Since(stuckSince) > retryFor || ctx.Err() != nil {
			return err
		}
		if progress.Retrying != err.Error() {
			c.log.Warn("trying a step again", "step", step.String(), "error", err)
		}
		progress.Retrying = err.Error()
		report()
		if !clock.Sleep(ctx, retryPause) {
			return ctx.Err()
		}
	}
}

func (c *Controller) audit(ctx context.Context, s coord.Session, op Operation, what string) {
	text := fmt.Sprintf("%s: %s", op.Request, what)
	if !c.grid.Alone {
		text = c.grid.Center + ": " + text
	}
	c.log.Info("grid operation", "event", text, "by", op.By)
	if err := coord.Record(ctx, s, op.By, text); err != nil && ctx.Err() == nil {
		c.log.Warn("the audit log has missed an event", "error", err)
	}
}
