package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid/control"
	"github.com/sidingdb/siding/internal/grid/plan"
)

// outageGrace lets a command outlast an election in the coordinator.
const outageGrace = 20 * time.Second

// operate makes a call that starts or changes a grid operation, prints its plan and follows it to its end.
// It fills in scope, which is part of the request.
func operate[Request any](ctx context.Context, a *app, call admin.Operation[Request, control.Operation], request *Request, scope *control.Scope) error {
	c, client, err := a.connect()
	if err != nil {
		return err
	}
	scope.Center = c.Home
	op, err := call.Call(ctx, client, *request)
	if err != nil {
		return err
	}
	if op.Phase == "" {
		return report(a, op, func(w io.Writer) { writePlan(w, op) })
	}
	f := follower{scope: *scope, out: a.stderr, shown: -1}
	if a.json {
		f.out = io.Discard
	}
	if op.Phase == control.Running && (len(op.Steps) > 0 || !op.Undoing) {
		writePlan(f.out, op)
	}
	if op, err = f.follow(ctx, client, op); err != nil {
		fmt.Fprintf(a.stderr, "The operation goes on whenever a controller runs. Follow it with `%s`.\n", a.commandLine("grid resume"))
		return err
	}
	return verdict(op.Phase != control.Failed && (op.Phase == control.Done || f.cancelled), report(a, op, func(w io.Writer) {
		fmt.Fprintln(w, printableLines(describeOperation(op)))
		if op.Phase == control.Failed && op.Request.Kind != plan.Failover {
			fmt.Fprintln(w, "Mend that and run `siding grid resume`, or roll back with `siding grid cancel`.")
		}
	}))
}

func writePlan(w io.Writer, op control.Operation) {
	if len(op.Steps) == 0 {
		fmt.Fprintln(w, "There is nothing to do.")
		return
	}
	fmt.Fprintln(w, "Plan:")
	for i, step := range op.Steps {
		fmt.Fprintf(w, "%3d. %s\n", i+1, printableLines(step.String()))
	}
}

func describeOperation(op control.Operation) string {
	text := fmt.Sprintf("%s: %s", op.Request, op.Phase)
	if op.Unfinished() && op.Undoing {
		text += " its rollback"
	}
	if op.Unfinished() && len(op.Steps) > 0 {
		text += fmt.Sprintf(" at step %d of %d", op.Finished+1, len(op.Steps))
	}
	if p := op.Progress; p.Total > 0 {
		text += fmt.Sprintf(", %d%%", p.Done*100/p.Total)
	}
	if op.Progress.Retrying != "" {
		text += ", trying again after: " + op.Progress.Retrying
	}
	if op.Error != "" {
		text += ": " + op.Error
	}
	if op.Key != "" {
		text += ". The key is " + op.Key
	}
	return text
}

// A follower prints a line for each step, and now and then within a long one.
type follower struct {
	scope   control.Scope
	out     io.Writer
	shown   int
	shownAt time.Time
	// cancelled is whether the operation was being cancelled when it was first seen, so that a
	// rollback is this command's success.
	cancelled bool
}

func (f *follower) follow(ctx context.Context, client *admin.Client, op control.Operation) (control.Operation, error) {
	f.cancelled = op.Undoing || op.Phase == control.Abandoned
	for heard := time.Now(); op.Phase == control.Running; {
		if op.Finished != f.shown || time.Since(f.shownAt) > 2*time.Second {
			f.shown, f.shownAt = op.Finished, time.Now()
			fmt.Fprintln(f.out, oneLine(describeOperation(op)))
		}
		if !clock.Sleep(ctx, pollEvery) {
			return op, ctx.Err()
		}
		next, err := control.GetOperation.Call(ctx, client, control.Query{Scope: f.scope, Kind: op.Request.Kind})
		if err != nil && !errors.Is(err, syscall.ECONNREFUSED) && time.Since(heard) < outageGrace {
			continue
		} else if err != nil {
			return op, err
		}
		if heard = time.Now(); next.ID != op.ID {
			return op, errors.New("another operation has begun; `siding grid log` shows how this one ended")
		}
		op = next
	}
	return op, nil
}
