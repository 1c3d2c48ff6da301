package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"

	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
)

// replaceFailed promotes the furthest of a lost primary's held replicas, once most primaries agree
// that it has failed, which is what a vote requires too.
func (r *run) replaceFailed(ctx context.Context, state plan.State, g int, heirs []plan.Server, job *arrival, log *slog.Logger) error {
	primary := state.Groups[g].Primary
	best := furthest(heirs)
	heir := r.conn(best.Addr)
	view, err := heir.Nodes(ctx)
	if err != nil {
		return err
	}
	failed, _ := view.ByID(primary.ID)
	if !failed.Is("fail") || view.Myself().PrimaryID != primary.ID {
		return nil
	}
	info, err := heir.Fields(ctx, "INFO", "replication")
	if err != nil {
		return err
	}
	unfit := func(why string) error {
		return fmt.Errorf("%s has failed, and its replica %s %s; bring it back, or if it is gone for good run `siding grid failover %s --force`",
			primary, heir.Addr, why, primary)
	}
	switch {
	case len(failed.Slots) == 0: // it would come back as a primary, since it has no slots to lose
		return unfit("has no slots yet")
	case !info.Streamed():
		return unfit("has data of unknown age")
	case job.hasReached(state, g, failed) && !slices.ContainsFunc(job.Copies, best.Is):
		return unfit("may lack keys that have just been moved to it")
	}
	if err := r.takeOver(ctx, state, g, heir, job); err != nil {
		return err
	}
	log.Warn("promoted a replica in place of a primary that failed while slots were in transit", "primary", primary.Addr, "replica", heir.Addr)
	return nil
}

func furthest(replicas []plan.Server) plan.Server {
	return slices.MaxFunc(replicas, func(a, b plan.Server) int { return cmp.Compare(a.Offset, b.Offset) })
}

// hasReached reports whether the job's slots are those of group g, in the eyes of the cluster or of
// the replica that knows its primary as given.
func (job *arrival) hasReached(state plan.State, g int, primary server.Node) bool {
	return job != nil && job.To.ID == primary.ID && (primary.Owns(job.Slots[0].First) || state.Owners()[job.Slots[0].First] == g)
}

// takeOver makes a replica the primary of group g, and in the same transaction tells it which slots
// are half moved and which keys have come or left. So no client finds such a key missing, or an old
// copy of it.
func (r *run) takeOver(ctx context.Context, state plan.State, g int, heir *server.Conn, job *arrival) error {
	r.guard.promoting.Lock()
	defer r.guard.promoting.Unlock()
	if err := heir.OutbidPrimary(ctx); err != nil {
		return err
	}
	view, err := heir.Nodes(ctx)
	if err != nil {
		return err
	}
	old, _ := view.ByID(view.Myself().PrimaryID)
	var marks, repairs [][]string
	leaving := map[string][]int{} // by their target's address
	owners := state.Owners()
	for _, open := range state.Open {
		var more [][]string
		slot, from := strconv.Itoa(open.Slot), owners[open.Slot]
		switch _, to := state.Find(plan.Ref{ID: open.To}); {
		case from == to || from < 0 || to < 0:
		case to == g && !old.Owns(open.Slot):
			if keeper, found := keeperIn(state.Groups[from]); found {
				more, err = papersOf(open.Slot).delivery(ctx, r.conn(keeper.Addr))
			}
			marks = append(marks, []string{"CLUSTER", "SETSLOT", slot, "IMPORTING", state.Groups[from].Primary.ID})
		case from == g && old.Owns(open.Slot):
			target := state.Groups[to].Primary
			if target.Problem == "" {
				leaving[target.Addr] = append(leaving[target.Addr], open.Slot)
				more, err = papersOf(open.Slot).reconcile(ctx, heir, r.conn(target.Addr), true)
			}
			marks = append(marks, []string{"CLUSTER", "SETSLOT", slot, "MIGRATING", target.ID})
			// The old primary may have died in a MIGRATE, so the slot starts shut. But that would take back
			// one which the heir has missed, and whose keys clients have followed.
			third, _ := view.ByID(r.passage(state, nil, from, to).third())
			if target.Problem == "" && len(more) == 0 && third.Is("master") {
				marks = append(marks, []string{"CLUSTER", "SETSLOT", slot, "MIGRATING", third.ID})
			}
		}
		if err != nil {
			return err
		}
		repairs = append(repairs, more...)
	}
	promotion := slices.Concat(claims(state.Groups[g], old, view), [][]string{{"CLUSTER", "FAILOVER", "TAKEOVER"}}, marks)
	if err := promoteAndRepair(ctx, heir, promotion, repairs); err != nil {
		return err
	}
	for addr, slots := range leaving {
		err = errors.Join(err, server.Move{Slots: slots, From: heir, To: r.conn(addr)}.Inherit(ctx))
	}
	if job == nil || job.To.ID != old.ID || job.hasReached(state, g, old) {
		return err
	}
	// The old primary may have claimed the job's slots unheard, with an epoch that would win on its return.
	if _, from := state.Find(job.From); from >= 0 && state.Groups[from].Primary.Problem == "" {
		source := r.conn(state.Groups[from].Primary.Addr) // Its first bid may only draw level.
		err = errors.Join(err, server.Outbid(ctx, heir, source, heir, source))
	}
	return err
}

// promoteAndRepair runs both in one transaction, though other groups may be down.
func promoteAndRepair(ctx context.Context, heir *server.Conn, promotion, repairs [][]string) error {
	const coverage = "cluster-require-full-coverage"
	usual, err := heir.Strings(ctx, "CONFIG", "GET", coverage)
	if err != nil || len(usual) != 2 {
		return cmp.Or(err, fmt.Errorf("%s does not know %s", heir.Addr, coverage))
	}
	err = heir.Transact(ctx, withSetting(coverage, "no", usual[1], slices.Concat(promotion, repairs)))
	if err == nil || len(repairs) == 0 || heir.IsPrimary(ctx) != nil || heir.Serving(ctx) == nil {
		return err
	}
	// A server that has just been in a minority, as before a forced failover, serves nobody for some seconds.
	return server.Await(ctx, func() error { return heir.Transact(ctx, repairs) })
}

// claims returns the commands that give a replica the slots which its primary gained without its
// hearing of it. It has their keys, and would drop them on its promotion.
func claims(group plan.Group, old server.Node, view server.Nodes) (commands [][]string) {
	for slot := range server.Each(group.Slots) {
		if old.Owns(slot) {
			continue
		}
		if _, taken := view.Find(func(n server.Node) bool { return n.Owns(slot) }); taken {
			commands = append(commands, []string{"CLUSTER", "DELSLOTS", strconv.Itoa(slot)})
		}
		commands = append(commands, []string{"CLUSTER", "ADDSLOTS", strconv.Itoa(slot)})
	}
	return commands
}

// keeperIn returns the server of a group that has its latest papers.
func keeperIn(group plan.Group) (keeper plan.Server, found bool) {
	answering := slices.DeleteFunc(group.Members(), func(s plan.Server) bool { return s.Problem != "" })
	switch {
	case len(answering) == 0:
		return keeper, false
	case group.Primary.Problem == "":
		return group.Primary, true
	}
	return furthest(answering), true
}
