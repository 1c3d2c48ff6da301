package control

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
)

// guardInterval is the most that a held replica's promotion comes later than a vote would.
const guardInterval = time.Second

// A transit is the stored record of slots that are on their way. The cluster's vote may pick a
// replica that lacks their keys, or does not know which have left. So the replicas concerned are
// held back from it, and the controller promotes them itself.
type transit struct {
	// Held lists the replicas that may have been given noFailover, and did not have it before.
	Held []plan.Ref `json:"held"`
	// Lineups are the groups at both ends, until each is seen together with nothing on its way.
	Lineups []lineup `json:"lineups,omitempty"`
	cargo
}

// A cargo is what the latest transit set out to move.
type cargo struct {
	// Slots are those that move key by key. Only the primaries at their ends know, and both may be lost.
	Slots []plan.OpenSlot `json:"slots,omitempty"`
	// Job is set until an atomic migration has ended, and its target's replicas know how.
	Job *arrival `json:"job,omitempty"`
}

// An arrival is an atomic migration.
type arrival struct {
	From  plan.Ref       `json:"from"`
	To    plan.Ref       `json:"to"`
	Slots []server.Range `json:"hash_slots"`
	// Copies are the target's replicas that have all of the job before the slots change hands.
	Copies []plan.Ref `json:"copies"`
}

// A guard keeps the transit and the departures of one grid, for as long as its controller has the lease.
type guard struct {
	session     coord.Session
	key         string // of the transit
	departedKey string
	// changing is held by whoever changes the transit, and so while slots move.
	changing sync.Mutex
	// promoting is held while a successor is told of half-moved slots, which must not move on meanwhile.
	promoting sync.Mutex
	// departing is held by whoever changes the departures or acts on them.
	departing sync.Mutex
}

// inTransit calls move while the replicas of the groups are held back. If that fails they stay so,
// until the guard finds it safe to let them go.
func (r *run) inTransit(ctx context.Context, state plan.State, groups []int, load cargo, move func() error) error {
	r.guard.changing.Lock()
	defer r.guard.changing.Unlock()
	r.guard.promoting.Lock()
	r.guard.promoting.Unlock() //nolint:staticcheck // It only waits.
	t, version, err := coord.Read[transit](ctx, r.guard.session, r.guard.key)
	if err != nil {
		return err
	}
	if err := r.awaitArrival(ctx, state, t.Job); err != nil {
		return err
	}
	var replicas []plan.Server
	for _, g := range groups {
		replicas = append(replicas, state.Groups[g].Replicas...)
	}
	holding, err := r.holdable(ctx, replicas, t.Held)
	if err != nil {
		return err
	}
	if load.Job != nil { // Its source's replicas are not held.
		_, from := state.Find(load.Job.From)
		groups = append(slices.Clone(groups), from)
	}
	t = transit{Held: union(t.Held, holding), Lineups: withLineups(t.Lineups, state, groups), cargo: load}
	if version, err = coord.Write(ctx, r.guard.session, r.guard.key, t, version); err != nil {
		return err
	}
	if err := r.hold(ctx, holding); err != nil {
		return err
	}
	if err := move(); err != nil {
		return err
	}
	return r.release(ctx, state, t, t.Lineups, version)
}

func union(old, added []plan.Ref) []plan.Ref {
	return append(slices.DeleteFunc(old, func(ref plan.Ref) bool { return slices.ContainsFunc(added, ref.Is) }), added...)
}

// release lets the held replicas go. One that does not answer stays on record, as do the lineups given.
func (r *run) release(ctx context.Context, state plan.State, t transit, lineups []lineup, version int64) error {
	held, err := r.letGo(ctx, state, t.Held)
	switch {
	case err != nil:
		return err
	case len(held) == 0 && len(lineups) == 0:
		return r.guard.session.Delete(ctx, r.guard.key)
	case t.Job == nil && len(t.Slots) == 0 && len(held) == len(t.Held) && len(lineups) == len(t.Lineups):
		return nil
	}
	_, err = coord.Write(ctx, r.guard.session, r.guard.key, transit{Held: held, Lineups: lineups}, version)
	return err
}

// heirs lists the held replicas of a group that answer.
func (t transit) heirs(group plan.Group) []plan.Server {
	return slices.DeleteFunc(slices.Clone(group.Replicas), func(s plan.Server) bool {
		return s.Problem != "" || !slices.ContainsFunc(t.Held, s.Is)
	})
}

// withLostSlots adds to the open slots those that may be so without anybody being left to say it.
// Opening one that was not does no harm. It also names the targets that do not speak for themselves,
// since the source of a slot that is shut names another.
func (t transit) withLostSlots(state plan.State) plan.State {
	owners := state.Owners()
	state.Open = slices.Clone(state.Open)
	for _, open := range t.Slots {
		_, to := state.Find(plan.Ref{ID: open.To})
		if i := slices.IndexFunc(state.Open, func(o plan.OpenSlot) bool { return o.Slot == open.Slot }); i >= 0 {
			if !state.Open[i].Confirmed {
				state.Open[i].To = open.To
			}
		} else if from := owners[open.Slot]; from >= 0 && to >= 0 && from != to &&
			state.Groups[from].Primary.Problem != "" && state.Groups[to].Primary.Problem != "" {
			state.Open = append(state.Open, open)
		}
	}
	return state
}

// withTargets asks the coordinator where the slots are going whose targets do not say.
func (r *run) withTargets(ctx context.Context, state plan.State) (plan.State, error) {
	if !slices.ContainsFunc(state.Open, func(open plan.OpenSlot) bool { return !open.Confirmed }) {
		return state, nil
	}
	t, _, err := coord.Read[transit](ctx, r.guard.session, r.guard.key)
	return t.withLostSlots(state), err
}

// awaitsTarget reports whether group g was giving keys to one that is about to get a new primary too.
// That goes first, since only it can say which keys have left.
func (t transit) awaitsTarget(state plan.State, g int) bool {
	owners := state.Owners()
	return slices.ContainsFunc(state.Open, func(open plan.OpenSlot) bool {
		_, to := state.Find(plan.Ref{ID: open.To})
		if owners[open.Slot] != g || to < 0 || to == g {
			return false
		}
		target := state.Groups[to]
		return target.Primary.Problem != "" && len(target.Slots) > 0 && len(t.heirs(target)) > 0
	})
}

// watch does for held replicas what the vote would, until ctx ends. It works apart from the
// operation, which may have failed, or be waiting for the very server that is gone.
func (g *guard) watch(ctx context.Context, target Grid, log *slog.Logger) error {
	var last string
	for clock.Sleep(ctx, guardInterval) {
		r := run{cluster: target.open(), guard: g}
		err := r.tend(ctx, log)
		r.close()
		if err != nil && err.Error() != last && ctx.Err() == nil {
			last = err.Error()
			log.Warn("cannot look after the slots in transit, or the replicas that are held back from elections for them", "error", err)
		}
	}
	return ctx.Err()
}

// tend replaces the failed primaries of held replicas, and lets those go once nothing is in transit.
// It also opens the slots that were left shut, and brings former primaries back to their groups.
func (r *run) tend(ctx context.Context, log *slog.Logger) error {
	ctx, cancel := context.WithTimeout(ctx, agreeTimeout)
	defer cancel()
	idle := r.guard.changing.TryLock()
	if idle {
		defer r.guard.changing.Unlock()
	}
	t, version, err := coord.Read[transit](ctx, r.guard.session, r.guard.key)
	if err != nil || version == 0 {
		return err
	}
	state, err := r.observe(ctx)
	if err != nil {
		return err
	}
	state = t.withLostSlots(state)
	changed, err := r.regroup(ctx, state, t.Lineups, log)
	if changed { // The look is out of date.
		return err
	}
	stranded := false
	for g, group := range state.Groups {
		// One that is cut off from the cluster may still answer the controller.
		heirs := t.heirs(group)
		if len(heirs) == 0 || group.Primary.Problem == "" && r.conn(group.Primary.Addr).Serving(ctx) == nil {
			continue
		}
		if stranded = true; !t.awaitsTarget(state, g) {
			err = errors.Join(err, r.replaceFailed(ctx, state, g, heirs, t.Job, log))
		}
	}
	if stranded || !idle {
		return err
	}
	if len(state.Open) > 0 {
		shut := slices.DeleteFunc(slices.Clone(state.Open), func(open plan.OpenSlot) bool { return !isShut(state, open) })
		return errors.Join(err, r.mendAll(ctx, state, shut))
	}
	if failure := r.awaitArrival(ctx, state, t.Job); failure != nil {
		return errors.Join(err, failure)
	}
	lineups := t.Lineups
	if t.Job == nil { // A job may have ended since the look.
		lineups = unsettled(lineups, state)
	}
	return errors.Join(err, r.release(ctx, state, t, lineups, version))
}
