package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
)

const (
	// An atomic job carries about so many keys or bytes. Each forks the source, and its cut-over
	// pauses writes for longer the larger it was.
	jobKeys, jobBytes = 50_000, 256 << 20
	// cutOverTimeout leaves most of the source's pause of ten seconds for it to hear of the new owner.
	cutOverTimeout = 3 * time.Second
	jobPoll        = 5 * time.Millisecond
)

// The states of a job that is at a gate.
const (
	beforePause    = "waiting-to-pause"
	beforeTakeover = "failover-granted"
)

func hasAtomicMigration(ctx context.Context, conns ...*server.Conn) (bool, error) {
	for _, conn := range conns {
		reply, err := conn.Do(ctx, "COMMAND", "INFO", "cluster|migrateslots")
		if err != nil {
			return false, err
		}
		if commands, err := reply.ToArray(); err != nil || len(commands) != 1 || commands[0].IsNil() {
			return false, err
		}
	}
	return true, nil
}

// movesAtomically reports whether both ends have atomic migration, and can hold it back for the
// target's replicas if there are any.
func (r *run) movesAtomically(ctx context.Context, source, target plan.Group) (bool, error) {
	if atomic, err := hasAtomicMigration(ctx, r.conn(source.Primary.Addr), r.conn(target.Primary.Addr)); !atomic {
		return false, err
	}
	err := r.openGates(ctx, source.Primary, target.Primary)
	if errors.Is(err, server.ErrNoGate) {
		return len(target.Replicas) == 0, nil
	}
	return err == nil, err
}

// openGates first sees out any job that an earlier attempt has left. One that went through a gate
// now might no longer have its source paused, or its target's replicas up to date.
func (r *run) openGates(ctx context.Context, from, to plan.Server) error {
	for _, end := range []plan.Server{from, to} {
		if _, err := r.awaitIdle(ctx, end); err != nil {
			return err
		}
	}
	return errors.Join(r.setGate(ctx, from, server.BeforePause, agent.OpenGate), r.setGate(ctx, to, server.BeforeTakeover, agent.OpenGate))
}

func (r *run) setGate(ctx context.Context, s plan.Server, gate server.Gate, verb agent.Verb) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if s.Agent == "" {
		return r.conn(s.Addr).SetGate(ctx, gate, verb == agent.ShutGate)
	}
	_, err := r.order(ctx, s.Agent, agent.Order{Verb: verb, Name: s.Name, Gate: gate})
	if refused(err) {
		return fmt.Errorf("%w: %s", server.ErrNoGate, err.Error())
	}
	return err
}

// moveAtomically moves the first of the slots in one job.
func (r *run) moveAtomically(ctx context.Context, state plan.State, slots []int, source, target int) error {
	from, to := state.Groups[source].Primary, state.Groups[target].Primary
	counts, err := countKeys(ctx, r.conn(from.Addr), slots)
	if err != nil {
		return err
	}
	limit := min(jobKeys, jobBytes*max(from.Keys, 1)/max(from.Bytes, 1), int64(cmp.Or(r.request.Rate, jobKeys)))
	var ranges []server.Range
	var keys int64
	for i, slot := range slots {
		if keys >= max(limit, 1) && slot%server.SlotWidth == 0 {
			break
		}
		ranges, keys = server.Extend(ranges, slot), keys+counts[i]
	}
	if err := r.pace(ctx, keys); err != nil {
		return err
	}
	if err := r.awaitReplicated(ctx, state.Groups[target]); err != nil {
		return err
	}
	job := arrival{From: from.Ref, To: to.Ref, Slots: ranges}
	for _, replica := range linked(state.Groups[target]) {
		job.Copies = append(job.Copies, replica.Ref)
	}
	return r.inTransit(ctx, state, []int{target}, cargo{Job: &job}, func() error {
		if err := r.runJob(ctx, ranges, from, state.Groups[target]); err != nil {
			return err
		}
		return r.awaitCopies(ctx, state.Groups[target])
	})
}

func (r *run) runJob(ctx context.Context, ranges []server.Range, from plan.Server, target plan.Group) error {
	gated := len(target.Replicas) > 0
	if gated {
		if err := r.setGate(ctx, from, server.BeforePause, agent.ShutGate); err != nil {
			return err
		}
	}
	if err := r.startJob(ctx, ranges, from, target.Primary); err != nil {
		return err
	}
	if gated {
		if err := r.escort(ctx, from, target); err != nil {
			return err
		}
	}
	return r.awaitJob(ctx, from, "success")
}

func (r *run) startJob(ctx context.Context, ranges []server.Range, from, to plan.Server) error {
	command := []string{"CLUSTER", "MIGRATESLOTS", "SLOTSRANGE"}
	for _, part := range ranges {
		command = append(command, strconv.Itoa(part.First), strconv.Itoa(part.Last))
	}
	return r.conn(from.Addr).Run(ctx, append(command, "NODE", to.ID)...)
}

// escort takes a job through both gates. The replicas catch up at the first, where no client waits,
// so that they need only the last writes at the second.
func (r *run) escort(ctx context.Context, from plan.Server, target plan.Group) error {
	if err := r.awaitJob(ctx, from, beforePause); err != nil {
		return err
	}
	if err := r.awaitCopies(ctx, target); err != nil {
		return err
	}
	// Leaving now would leave the source paused.
	ctx = context.WithoutCancel(ctx)
	if err := r.reachTakeover(ctx, from, target); err != nil {
		cancelling, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		_ = r.conn(from.Addr).Run(cancelling, "CLUSTER", "CANCELSLOTMIGRATIONS") // or else its pause runs out
		return err
	}
	return r.setGate(ctx, target.Primary, server.BeforeTakeover, agent.OpenGate)
}

// reachTakeover returns once the source is paused, and the target's replicas have all of its writes.
func (r *run) reachTakeover(ctx context.Context, from plan.Server, target plan.Group) error {
	ctx, cancel := context.WithTimeout(ctx, cutOverTimeout)
	defer cancel()
	if err := r.setGate(ctx, target.Primary, server.BeforeTakeover, agent.ShutGate); err != nil {
		return err
	}
	if err := r.setGate(ctx, from, server.BeforePause, agent.OpenGate); err != nil {
		return err
	}
	if err := r.awaitJob(ctx, target.Primary, beforeTakeover); err != nil {
		return err
	}
	return r.awaitCopies(ctx, target)
}

// awaitJob waits until a server's latest job is in a state, and fails if it ends in another.
func (r *run) awaitJob(ctx context.Context, s plan.Server, state string) error {
	for range clock.Ticks(ctx, jobPoll) {
		jobs, err := migrations(ctx, r.conn(s.Addr))
		switch latest := append(jobs, job{state: "failed"})[0]; {
		case err != nil || latest.state == state:
			return err
		case !latest.active():
			return fmt.Errorf("the migration on %s did not succeed: %s", s, cmp.Or(latest.message, "see its log"))
		}
	}
	return ctx.Err()
}

// awaitArrival waits until a job that was left behind has ended, and its target's replicas know how.
func (r *run) awaitArrival(ctx context.Context, state plan.State, job *arrival) error {
	if job == nil {
		return nil
	}
	_, g := state.Find(job.To)
	if g < 0 || len(state.Groups[g].Replicas) == 0 {
		return nil
	}
	target := state.Groups[g]
	from, known := state.Find(job.From)
	if known < 0 || from.Problem != "" {
		from = target.Primary // A source's gate is open when it has restarted.
	}
	if target.Primary.Problem != "" {
		_, err := r.awaitIdle(ctx, from)
		return errors.Join(fmt.Errorf("%s, which was taking slots, does not answer", target.Primary), err)
	}
	if err := r.openGates(ctx, from, target.Primary); err != nil && !errors.Is(err, server.ErrNoGate) {
		return err
	}
	return r.awaitCopies(ctx, target)
}

// awaitIdle waits until a server has no atomic migration in progress, and reports whether it had.
// It cancels one that has been left at the first gate.
func (r *run) awaitIdle(ctx context.Context, s plan.Server) (waited bool, err error) {
	conn := r.conn(s.Addr)
	if atomic, err := hasAtomicMigration(ctx, conn); !atomic {
		return false, err
	}
	for range clock.Ticks(ctx, jobPoll) {
		jobs, err := migrations(ctx, conn)
		if err != nil || !slices.ContainsFunc(jobs, job.active) {
			return waited, err
		}
		if waited = true; jobs[0].state == beforePause {
			_ = conn.Run(ctx, "CLUSTER", "CANCELSLOTMIGRATIONS") // it fails if the job has just ended
		}
	}
	return true, ctx.Err()
}

type job struct{ state, message string }

func (j job) active() bool {
	return j.state != "success" && j.state != "failed" && j.state != "cancelled"
}

// migrations lists a server's jobs, newest first.
func migrations(ctx context.Context, conn *server.Conn) ([]job, error) {
	reply, err := conn.Do(ctx, "CLUSTER", "GETSLOTMIGRATIONS")
	if err != nil {
		return nil, err
	}
	entries, err := reply.ToArray()
	jobs := make([]job, len(entries))
	for i := range entries {
		fields, err := entries[i].AsStrMap()
		if err != nil {
			return nil, err
		}
		jobs[i] = job{fields["state"], fields["message"]}
	}
	return jobs, err
}
