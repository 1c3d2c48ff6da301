package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
)

const (
	// agreeTimeout bounds what takes seconds at most: servers starting, meeting or agreeing.
	agreeTimeout = time.Minute
	// linger is how long a server that has left goes on redirecting clients that had not heard.
	linger = time.Second
)

// refuse returns an error that trying again will not mend.
func refuse(format string, args ...any) error {
	return admin.RequestError(fmt.Sprintf(format, args...))
}

func refused(err error) bool {
	_, is := errors.AsType[admin.RequestError](err)
	return is
}

// A run is one attempt at a step.
type run struct {
	*cluster
	guard    *guard
	request  plan.Request
	steps    []plan.Step // of the whole operation
	progress func(done, total int64)
	// announce publishes the routing table, and gives the live processes a moment to take it up.
	announce func(context.Context)
	// paidUntil is when the keys moved so far will be within the rate.
	paidUntil time.Time
}

func (r *run) do(ctx context.Context, step plan.Step) error {
	switch step.Action {
	case plan.MoveSlots:
		return r.move(ctx, step)
	case plan.JoinGroup, plan.Follow:
		return r.join(ctx, step)
	case plan.Save:
		return r.save(ctx, step)
	case plan.Seal:
		return r.seal(ctx)
	case plan.Verify:
		return r.verify(ctx)
	case plan.Load:
		return r.load(ctx, step)
	}
	ctx, cancel := context.WithTimeout(ctx, agreeTimeout)
	defer cancel()
	var err error
	switch step.Action {
	case plan.Start:
		err = r.start(ctx, step.Servers)
	case plan.Form:
		err = r.form(ctx, step)
	case plan.Forget:
		err = r.forget(ctx, step.Servers)
	case plan.Retire:
		err = r.retire(ctx, step.Servers)
	case plan.Fence:
		err = r.fence(ctx, step.From)
	case plan.SwitchOver, plan.Replace:
		err = r.promote(ctx, step)
	case plan.StartRole:
		_, err = r.order(ctx, step.To.Agent, agent.Order{Verb: agent.StartRole, Name: step.Role})
	case plan.StopRole:
		_, err = r.order(ctx, step.To.Agent, agent.Order{Verb: agent.StopRole, Name: step.Role})
	default:
		err = refuse("this version of Siding has no step %q", step.Action)
	}
	return err
}

func (r *run) start(ctx context.Context, refs []plan.Ref) error {
	for i, ref := range refs {
		r.progress(int64(i), int64(len(refs)))
		if _, err := r.order(ctx, ref.Agent, agent.Order{Verb: agent.StartServer, Name: ref.Name}); err != nil {
			return err
		}
	}
	return nil
}

// newcomers connects to servers that are to join members. It refuses one that has anything to do
// with another cluster, since greeting it would merge the two.
func (c *cluster) newcomers(ctx context.Context, refs []plan.Ref, members []plan.Server) ([]*server.Conn, error) {
	conns := make([]*server.Conn, len(refs))
	views := make([]server.Nodes, len(refs))
	ours := map[string]bool{}
	for _, member := range members {
		ours[member.ID] = true
	}
	for i, ref := range refs {
		ref, err := c.resolve(ctx, ref)
		if err != nil {
			return nil, err
		}
		if ref.Addr == "" {
			return nil, refuse("%s has been removed", ref)
		}
		conns[i] = c.conn(ref.Addr)
		if views[i], err = conns[i].Nodes(ctx); err != nil {
			return nil, err
		}
	}
	joined := maps.Clone(ours)
	for _, view := range views {
		ours[view.Myself().ID] = true
	}
	for i, view := range views {
		if _, foreign := view.Find(func(n server.Node) bool { return !ours[n.ID] }); foreign {
			return nil, refuse("%s belongs to another cluster; if it is not needed there, CLUSTER RESET frees it", conns[i].Addr)
		}
		if joined[view.Myself().ID] || len(view) > 1 {
			continue // an earlier attempt has brought it in
		}
		keys, err := conns[i].Int(ctx, "DBSIZE")
		if err != nil {
			return nil, err
		}
		if keys > 0 || len(members) > 0 && len(view.Myself().Slots) > 0 {
			return nil, refuse("%s has keys or slots of its own; only an empty server can join", conns[i].Addr)
		}
	}
	return conns, nil
}

func (r *run) form(ctx context.Context, step plan.Step) error {
	conns, err := r.newcomers(ctx, step.Servers, nil)
	if err != nil {
		return err
	}
	return server.Form(ctx, slices.Collect(slices.Chunk(conns, step.GroupSize)))
}

func (r *run) introduce(ctx context.Context, conns []*server.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, agreeTimeout)
	defer cancel()
	return server.Introduce(ctx, conns)
}

func (r *run) join(ctx context.Context, step plan.Step) error {
	state, err := r.observeWhole(ctx)
	if err != nil {
		return err
	}
	replicas, err := r.newcomers(ctx, step.Servers, state.Members())
	if err != nil {
		return err
	}
	if err := r.readmit(ctx, replicas); err != nil {
		return err
	}
	all := slices.DeleteFunc(r.answering(state.Members()), func(c *server.Conn) bool { return slices.Contains(replicas, c) })
	all = append(all, replicas...)
	primary := replicas[0]
	if step.Action == plan.JoinGroup {
		replicas = replicas[1:]
	} else if _, g := state.Find(step.To); g >= 0 {
		primary = r.conn(state.Groups[g].Primary.Addr)
	} else {
		return refuse("%s has left the cluster", step.To)
	}
	if err := r.introduce(ctx, all); err != nil {
		return err
	}
	for _, replica := range replicas {
		if err := server.Replicate(ctx, replica, primary); err != nil {
			return err
		}
	}
	if err := r.introduce(ctx, all); err != nil {
		return err
	}
	return awaitServing(ctx, append(replicas, primary))
}

// awaitServing has no time limit while a replica is copying, which takes as long as the data is large.
func awaitServing(ctx context.Context, conns []*server.Conn) error {
	for _, conn := range conns {
		for deadline := time.Now().Add(agreeTimeout); ; {
			err := conn.Serving(ctx)
			if err == nil {
				break
			}
			if info, _ := conn.Fields(ctx, "INFO", "replication"); info["master_sync_in_progress"] == "1" {
				deadline = time.Now().Add(agreeTimeout)
			}
			if time.Now().After(deadline) || !clock.Sleep(ctx, 50*time.Millisecond) {
				return err
			}
		}
	}
	return nil
}

func (r *run) forget(ctx context.Context, refs []plan.Ref) error {
	state, err := r.observe(ctx)
	if err == nil {
		state, err = r.withTargets(ctx, state)
	}
	if err != nil {
		return err
	}
	leaving := func(s plan.Server) bool { return slices.ContainsFunc(refs, s.Is) }
	var ids []string
	for _, ref := range refs {
		member, g := state.Find(ref)
		if ids = append(ids, cmp.Or(member.ID, ref.ID)); g < 0 || !member.Is(state.Groups[g].Primary.Ref) {
			continue
		}
		importing := slices.ContainsFunc(state.Open, func(open plan.OpenSlot) bool { return open.To == member.ID })
		if group := state.Groups[g]; len(group.Slots) > 0 || importing || member.Keys > 0 {
			return fmt.Errorf("%s is a primary that still has slots or keys, so it stays", member)
		} else if i := slices.IndexFunc(group.Replicas, func(s plan.Server) bool { return !leaving(s) }); i >= 0 {
			return refuse("%s has gained the replica %s, which must be removed first", member, group.Replicas[i])
		}
	}
	for _, open := range state.Open {
		if _, to := state.Find(plan.Ref{ID: open.To}); to >= 0 && state.Groups[to].Primary.Problem != "" && slices.Contains(ids, open.Via) && isShut(state, open) {
			return fmt.Errorf("hash slot %d is half moved to %s, which must first answer or be replaced", open.Slot, state.Groups[to].Primary)
		}
	}
	// A source that forgets a former target would forget that its slots are half moved, too.
	if err := r.reopen(ctx, state); err != nil {
		return err
	}
	return r.dismiss(ctx, ids, slices.DeleteFunc(state.Members(), leaving))
}

// retire relies on CLUSTER RESET, which a primary with keys refuses, to never discard the only copy of anything.
func (r *run) retire(ctx context.Context, refs []plan.Ref) error {
	r.announce(ctx)
	if !clock.Sleep(ctx, linger) {
		return ctx.Err()
	}
	for _, ref := range slices.Backward(refs) {
		ref, err := r.resolve(ctx, ref)
		if err != nil {
			return err
		}
		if ref.Addr == "" {
			continue
		}
		if err := r.reset(ctx, ref); err != nil {
			return err
		}
		if ref.Agent != "" {
			if _, err := r.order(ctx, ref.Agent, agent.Order{Verb: agent.RemoveServer, Name: ref.Name}); err != nil {
				return err
			}
		}
	}
	return nil
}

// reset leaves alone a server that does not answer, or that is not the one which was meant.
func (r *run) reset(ctx context.Context, ref plan.Ref) error {
	asking, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if id, err := r.conn(ref.Addr).Text(asking, "CLUSTER", "MYID"); err != nil || ref.ID != "" && id != ref.ID {
		return ctx.Err()
	}
	return r.conn(ref.Addr).Run(ctx, "CLUSTER", "RESET", "HARD")
}

// fence has a silent primary killed, and waits until its group has one that answers. It gives up
// where the agent does not, since other groups' failovers wait for this one.
func (r *run) fence(ctx context.Context, primary plan.Ref) error {
	answers := func() error {
		state, g, err := r.groupOf(ctx, primary)
		if err == nil && state.Groups[g].Primary.Problem != "" {
			err = errors.New(state.Groups[g].Primary.Problem)
		}
		return err
	}
	if answers() == nil {
		return nil
	}
	if _, err := r.order(ctx, primary.Agent, agent.Order{Verb: agent.KillServer, Name: primary.Name}); err != nil {
		return err
	}
	if err := server.Await(ctx, answers); err != nil {
		return refuse("the group of %s has no primary yet, and its agent goes on trying: %v", primary, err)
	}
	return nil
}

func (r *run) promote(ctx context.Context, step plan.Step) error {
	state, g, err := r.groupOf(ctx, step.To)
	if err != nil {
		return err
	}
	if state.Groups[g].Primary.Problem == "" {
		// A move in the other lane must not open a slot between the look and the switch-over.
		r.guard.changing.Lock()
		defer r.guard.changing.Unlock()
		if state, g, err = r.groupOf(ctx, step.To); err != nil {
			return err
		}
	}
	t, _, err := coord.Read[transit](ctx, r.guard.session, r.guard.key)
	if err != nil {
		return err
	}
	state = t.withLostSlots(state)
	heir := r.conn(step.To.Addr)
	switch primary := state.Groups[g].Primary; {
	case primary.Is(step.To):
	case !primary.Is(step.From):
		return refuse("%s has become the primary in the meantime", primary)
	case primary.Problem == "" && len(state.Open) > 0:
		return refuse("slots are moving key by key, which a replica may not know of; wait for the move to end")
	case primary.Problem == "":
		err = heir.SwitchOver(ctx)
	case step.Action == plan.Replace && (len(state.Open) > 0 || t.Job != nil):
		err = r.takeOver(ctx, state, g, heir, t.Job)
	case step.Action == plan.Replace:
		err = heir.Replace(ctx)
	default:
		err = fmt.Errorf("%s has stopped answering", primary)
	}
	if err != nil {
		return err
	}
	return r.introduce(ctx, r.answering(state.Members()))
}
