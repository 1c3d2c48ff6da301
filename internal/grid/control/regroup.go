package control

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
)

// A lineup lists the IDs of a group's servers as a transit found them. A former primary follows its
// successor only if it loses its last slot to it. One that missed a hand-over may hear of that last,
// and then stays an empty primary or follows the slots, which leaves its group a replica short.
type lineup []string

// withLineups adds the groups that have replicas to those on record.
func withLineups(recorded []lineup, state plan.State, groups []int) []lineup {
	for _, g := range groups {
		var ids lineup
		for _, member := range state.Groups[g].Members() {
			ids = append(ids, member.ID)
		}
		primary := state.Groups[g].Primary.ID
		if i := slices.IndexFunc(recorded, func(l lineup) bool { return slices.Contains(l, primary) }); i >= 0 {
			ids = append(ids, recorded[i]...) // One of them may have yet to rejoin.
			recorded = slices.Delete(recorded, i, i+1)
		}
		if ids = slices.Compact(slices.Sorted(slices.Values(ids))); len(ids) > 1 {
			recorded = append(recorded, ids)
		}
	}
	return recorded
}

// regroup has the servers that are parted from their groups follow them again. It returns the
// lineups that need another look.
func (r *run) regroup(ctx context.Context, state plan.State, lineups []lineup, log *slog.Logger) (unsettled []lineup, err error) {
	for _, l := range lineups {
		home, parted, doubtful := l.compare(state)
		if doubtful || len(parted) > 0 {
			unsettled = append(unsettled, l)
		}
		for _, s := range parted {
			if home.Problem != "" || s.Problem != "" {
				continue
			}
			// A primary refuses this while it has a slot or a key.
			if failure := server.Replicate(ctx, r.conn(s.Addr), r.conn(home.Addr)); failure != nil {
				err = errors.Join(err, failure)
				continue
			}
			log.Warn("a server that missed a hand-over of slots has been made a replica in its group again", "server", s.Addr, "primary", home.Addr)
		}
	}
	return unsettled, err
}

// compare returns the lineup's present primary and the servers that should follow it but do not.
// It is doubtful while a primary or former primary has yet to say what becomes of it.
func (l lineup) compare(state plan.State) (primary plan.Server, parted []plan.Server, doubtful bool) {
	home := slices.IndexFunc(state.Groups, func(g plan.Group) bool { return len(g.Slots) > 0 && slices.Contains(l, g.Primary.ID) })
	for g, group := range state.Groups {
		for i, member := range group.Members() {
			switch {
			case !slices.Contains(l, member.ID):
			case member.Replaced || i == 0 && member.Problem != "":
				doubtful = true
			case home < 0 || g == home:
			case slices.Contains(l, group.Primary.ID) && (len(group.Slots) > 0 || group.Importing): // It has been given slots since.
			default:
				primary, parted = state.Groups[home].Primary, append(parted, member)
			}
		}
	}
	return primary, parted, doubtful
}
