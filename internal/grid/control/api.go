package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/plan"
)

// Status is the state of a grid and of what its coordinator holds.
type Status struct {
	plan.State
	Center     string         `json:"center"`
	Routing    int64          `json:"routing_version"`
	Controller *coord.Member  `json:"controller,omitempty"`
	Processes  []coord.Member `json:"processes"`
	// Operation is set while one is unfinished.
	Operation *Operation `json:"operation,omitempty"`
	Problems  []string   `json:"problems"`
}

// withCoordinator calls use with a session, for a limited time.
func (c *Controller) withCoordinator(ctx context.Context, use func(context.Context, coord.Session) error) error {
	s, err := c.coordinator(ctx)
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, 2*coord.LeaseTTL)
		defer cancel()
		err = use(ctx, s)
	}
	if errors.Is(err, coord.ErrConflict) {
		return errors.New("the operation changed at that moment; try again")
	}
	if _, own := errors.AsType[declined](err); err != nil && !own {
		return fmt.Errorf("the coordinator is out of reach, so grid operations must wait; reads, writes and streaming do not: %w", err)
	}
	return err
}

// declined is the controller's own answer, as opposed to a failure of the coordinator.
type declined struct{ error }

// Status reports as much as can be found out.
func (c *Controller) Status(ctx context.Context) Status {
	cluster := c.grid.open()
	defer cluster.close()
	state, err := cluster.observe(ctx)
	status := Status{State: state, Center: c.grid.Center, Problems: []string{}}
	if err != nil {
		status.Problems = append(status.Problems, err.Error())
	} else {
		status.Problems = append(status.Problems, state.Problems()...)
	}
	if err := c.withCoordinator(ctx, func(ctx context.Context, s coord.Session) error { return c.addShared(ctx, s, &status) }); err != nil {
		status.Problems = append(status.Problems, err.Error())
	}
	if op := status.Operation; op != nil && op.Phase == Failed {
		status.Problems = append(status.Problems, fmt.Sprintf("%s has failed, and waits for `siding grid resume` or `cancel`: %s", op.Request, op.Error))
	}
	return status
}

func (c *Controller) addShared(ctx context.Context, s coord.Session, st *Status) error {
	routing, routingErr := coord.ReadRouting(ctx, s, c.grid.Center)
	leader, _, leaderErr := coord.Read[*coord.Member](ctx, s, c.key(leaderKey))
	members, membersErr := c.members(ctx, s)
	op, opErr := readOperation(ctx, s, c.key(mainLane))
	st.Routing, st.Controller, st.Processes = routing.Version, leader, members
	if op.Unfinished() {
		st.Operation = &op
	}
	return cmp.Or(routingErr, leaderErr, membersErr, opErr)
}

// members lists the live processes that work for the center.
func (c *Controller) members(ctx context.Context, s coord.Session) ([]coord.Member, error) {
	members, err := coord.Members(ctx, s)
	return slices.DeleteFunc(members, func(m coord.Member) bool {
		_, here := m.Routing[c.grid.Center]
		return !here
	}), err
}

// Events returns the audit log, which all centers share.
func (c *Controller) Events(ctx context.Context) (events []coord.Event, err error) {
	err = c.withCoordinator(ctx, func(ctx context.Context, s coord.Session) error {
		events, err = coord.Events(ctx, s)
		return err
	})
	return events, err
}

// Operation returns the latest operation in the lane of a kind.
func (c *Controller) Operation(ctx context.Context, kind plan.Kind) (op Operation, err error) {
	err = c.withCoordinator(ctx, func(ctx context.Context, s coord.Session) error {
		op, err = readOperation(ctx, s, c.key(laneOf(kind)))
		return err
	})
	return op, err
}

func readOperation(ctx context.Context, s coord.Session, lane string) (Operation, error) {
	op, _, err := coord.Read[Operation](ctx, s, lane)
	if err != nil {
		return op, err
	}
	progress, _, err := coord.Read[Progress](ctx, s, lane+progressKey)
	if op.Phase == Running && progress.Step == op.stepID() {
		op.Progress = progress
	}
	return op, err
}

// Submit plans a request, and starts it unless it is a dry run or there is nothing to do.
func (c *Controller) Submit(ctx context.Context, sub Submission) (Operation, error) {
	lane := laneOf(sub.Kind)
	var version int64
	if err := c.withCoordinator(ctx, func(ctx context.Context, s coord.Session) error {
		last, v, err := coord.Read[Operation](ctx, s, c.key(lane))
		if version = v; last.Phase == Running && lane == failoverLane {
			return declined{fmt.Errorf("%s is running; try again once it has ended, which takes a minute or two at most", last.Request)}
		} else if last.Unfinished() && lane == mainLane {
			return declined{fmt.Errorf("%s is unfinished (%s); follow it with `siding grid resume`, or `siding grid cancel` it", last.Request, last.Phase)}
		}
		return err
	}); err != nil {
		return Operation{}, err
	}
	steps, err := c.plan(ctx, sub.Request)
	op := Operation{ID: rand.Text(), Request: sub.Request, By: sub.By, Steps: steps}
	if err != nil || sub.DryRun || len(steps) == 0 {
		return op, err
	}
	op.Phase = Running
	return op, c.withCoordinator(ctx, func(ctx context.Context, s coord.Session) error {
		c.audit(ctx, s, op, "requested")
		// The version makes sure that no other operation has changed the grid since it was looked at.
		_, err := coord.Write(ctx, s, c.key(lane), op, version)
		return err
	})
}

func (c *Controller) plan(ctx context.Context, r plan.Request) ([]plan.Step, error) {
	cluster := c.grid.open()
	defer cluster.close()
	state, err := cluster.observe(ctx)
	if err != nil {
		return nil, err
	}
	facts, err := cluster.facts(ctx, state, r)
	if err != nil {
		return nil, err
	}
	steps, err := plan.Steps(state, r, facts)
	if slices.ContainsFunc(steps, func(step plan.Step) bool { return step.Action == plan.MoveSlots }) {
		err = state.Movable()
	}
	if err != nil {
		return nil, refuse("%v", err)
	}
	return steps, cluster.vet(ctx, steps)
}

func (c *cluster) facts(ctx context.Context, state plan.State, r plan.Request) (facts plan.Facts, err error) {
	if (r.Kind == plan.Backup || r.Kind == plan.Restore) && !filepath.IsAbs(r.Dir) {
		return facts, refuse("the backup's directory must be an absolute path")
	}
	if r.Kind != plan.Failover && state.Whole() == nil {
		atomic, err := hasAtomicMigration(ctx, c.primaries(state)...)
		if facts.KeyByKey = !atomic; err != nil {
			return facts, err
		}
	}
	switch {
	case r.ByMemory && state.Whole() == nil:
		facts.Weights, err = c.weigh(ctx, state)
	case r.Kind == plan.Backup:
		if entries, _ := os.ReadDir(r.Dir); len(entries) > 0 {
			err = refuse("%s is not empty; name a new directory", r.Dir)
		}
	case r.Kind == plan.Restore:
		var m manifest
		m, err = readManifest(r.Dir)
		for _, file := range m.Files {
			facts.Files = append(facts.Files, file.File)
		}
	}
	return facts, err
}

// vet refuses servers that the user has named and that are not free, before there is anything to
// roll back: that would empty them.
func (c *cluster) vet(ctx context.Context, steps []plan.Step) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	for _, step := range steps {
		for i, ref := range step.Servers {
			if ref.Agent != "" || step.Action != plan.Form && step.Action != plan.JoinGroup && step.Action != plan.Follow {
				continue
			}
			conns, err := c.newcomers(ctx, []plan.Ref{ref}, nil)
			if err != nil {
				return refuse("%v", err)
			}
			view, err := conns[0].Nodes(ctx)
			if err != nil {
				return err
			}
			if len(view.Myself().Slots) > 0 {
				return refuse("%s has slots of its own; CLUSTER RESET frees it", ref)
			}
			step.Servers[i].ID = view.Myself().ID
		}
	}
	return nil
}

// Resume tries a failed operation again, and returns a running one as it is.
func (c *Controller) Resume(ctx context.Context, a Amendment) (Operation, error) {
	return c.amend(ctx, a, "resumed", func(op *Operation) (bool, error) {
		changed := op.Phase == Failed || a.Rate != nil || a.MaxKeyBytes != nil
		op.Phase = Running
		return changed, nil
	})
}

// Cancel rolls the unfinished operation back, or abandons it where it stands.
func (c *Controller) Cancel(ctx context.Context, a Amendment) (Operation, error) {
	return c.amend(ctx, a, "cancelled", func(op *Operation) (changed bool, err error) {
		switch op.Phase = Running; {
		case a.Force:
			op.Phase = Abandoned
		case !op.Undoing:
			op.Steps, err = plan.Undo(op.Steps[:min(op.Finished+1, len(op.Steps))])
			op.Finished, op.Undoing = 0, true
		}
		return true, err
	})
}

func (c *Controller) amend(ctx context.Context, a Amendment, what string, change func(*Operation) (bool, error)) (op Operation, err error) {
	if a.Rate != nil && *a.Rate < 0 || a.MaxKeyBytes != nil && *a.MaxKeyBytes < 0 {
		return Operation{}, refuse("a limit cannot be negative")
	}
	err = c.withCoordinator(ctx, func(ctx context.Context, s coord.Session) error {
		for {
			var version int64
			if op, version, err = coord.Read[Operation](ctx, s, c.key(mainLane)); err != nil {
				return err
			}
			if !op.Unfinished() {
				return declined{errors.New("no operation is unfinished; `siding grid log` shows how the last one ended")}
			}
			changed, err := change(&op)
			if err != nil {
				return declined{fmt.Errorf("%s: %w", op.Request, err)}
			}
			op.Request.Rate = *cmp.Or(a.Rate, &op.Request.Rate)
			op.Request.MaxKeyBytes = *cmp.Or(a.MaxKeyBytes, &op.Request.MaxKeyBytes)
			if op.By, op.Error, op.Key = a.By, "", ""; !changed {
				return nil
			}
			if _, err = coord.Write(ctx, s, c.key(mainLane), op, version); err == nil {
				c.audit(ctx, s, op, what)
			}
			if !errors.Is(err, coord.ErrConflict) {
				return err
			}
		}
	})
	return op, err
}
