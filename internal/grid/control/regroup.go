package control

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
)

// A lineup is a group as a transit found it, by IDs. A former primary follows its successor only if
// it loses its last slot to it. One that missed a hand-over may hear of that last, and then stays an
// empty primary or follows the slots, which leaves its group a replica short.
type lineup struct {
	Primary  string   `json:"primary"`
	Replicas []string `json:"replicas"`
}

// withLineups adds the groups that have replicas to those on record.
func withLineups(recorded []lineup, state plan.State, groups []int) []lineup {
	for _, g := range groups {
		l := lineup{Primary: state.Groups[g].Primary.ID}
		for _, replica := range state.Groups[g].Replicas {
			l.Replicas = append(l.Replicas, replica.ID)
		}
		if len(l.Replicas) > 0 {
			recorded = append(slices.DeleteFunc(recorded, func(old lineup) bool { return old.Primary == l.Primary }), l)
		}
	}
	return recorded
}

// compare returns the successor of the lineup's primary, and the servers that should follow it but
// do not. The lineup is settled if there are none, and none can come of what the primary has yet to hear.
func (l lineup) compare(state plan.State) (heir plan.Server, parted []plan.Server, settled bool) {
	former, g := state.Find(plan.Ref{ID: l.Primary})
	if g < 0 {
		return heir, nil, true
	}
	group := state.Groups[g]
	leads := group.Primary.ID == former.ID
	home := slices.IndexFunc(state.Groups, func(g plan.Group) bool { return len(g.Slots) > 0 && slices.Contains(l.Replicas, g.Primary.ID) })
	switch {
	case former.Replaced || leads && (former.Problem != "" || group.Overclaims):
		return heir, nil, false
	case home < 0 || home == g || leads && len(group.Slots) > 0:
		return heir, nil, true
	case leads:
		parted = slices.Clone(group.Replicas)
	}
	return state.Groups[home].Primary, slices.DeleteFunc(append(parted, former), func(s plan.Server) bool { return s.Problem != "" }), false
}

// mayLeave reports whether the lineup's primary can go from the group that it is in now. As a replica it
// may have the last copy of that group's keys. And until it has copied them, Redis 7.0 keeps its old
// place in the replication stream, from which it would carry on without the keys that it has dropped.
func (l lineup) mayLeave(state plan.State) bool {
	former, g := state.Find(plan.Ref{ID: l.Primary})
	return g >= 0 && state.Groups[g].Primary.Problem == "" && (state.Groups[g].Primary.ID == former.ID || former.Linked)
}

// regroup has the servers that are parted from their groups follow them again, and reports whether any did.
func (r *run) regroup(ctx context.Context, state plan.State, lineups []lineup, log *slog.Logger) (changed bool, err error) {
	for _, l := range lineups {
		heir, parted, _ := l.compare(state)
		if heir.Problem != "" || !l.mayLeave(state) {
			continue
		}
		for _, s := range parted {
			// A primary refuses this while it has a slot or a key.
			if failure := server.Replicate(ctx, r.conn(s.Addr), r.conn(heir.Addr)); failure != nil {
				err = errors.Join(err, failure)
				continue
			}
			changed = true
			log.Warn("a server that missed a hand-over of slots has been made a replica in its group again", "server", s.Addr, "primary", heir.Addr)
		}
	}
	return changed, err
}

// unsettled lists the lineups that need another look.
func unsettled(lineups []lineup, state plan.State) []lineup {
	return slices.DeleteFunc(slices.Clone(lineups), func(l lineup) bool {
		_, _, settled := l.compare(state)
		return settled
	})
}

// regrouped fails while a server is parted from its group, which a move might give a part to play.
func (r *run) regrouped(ctx context.Context, state plan.State) error {
	t, _, err := coord.Read[transit](ctx, r.guard.session, r.guard.key)
	for _, l := range t.Lineups {
		err = errors.Join(err, l.awaited(state))
	}
	return err
}

// awaited says what keeps the lineup apart, if anything.
func (l lineup) awaited(state plan.State) error {
	heir, parted, _ := l.compare(state)
	if len(parted) == 0 {
		return nil
	}
	former, g := state.Find(plan.Ref{ID: l.Primary})
	if state.Groups[g].Primary.ID == former.ID && former.Keys > 0 {
		return fmt.Errorf("no slot can move until %s has rejoined the group of %s; it has %d keys from before it was replaced, "+
			"so check that you need none of them, and send it FLUSHALL", former, heir, former.Keys)
	}
	return fmt.Errorf("no slot can move until %s has rejoined the group of %s, or is removed", parted[0], heir)
}
