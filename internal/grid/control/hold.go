package control

import (
	"context"
	"slices"

	"github.com/sidingdb/siding/internal/grid/plan"
)

// noFailover is the setting that keeps a replica from standing for election.
const noFailover = "cluster-replica-no-failover"

// holdable lists the replicas that answer, but for those that the user has held back.
func (r *run) holdable(ctx context.Context, replicas []plan.Server, recorded []plan.Ref) (refs []plan.Ref, err error) {
	for _, s := range replicas {
		if s.Problem != "" {
			continue
		}
		setting, err := r.conn(s.Addr).Strings(ctx, "CONFIG", "GET", noFailover)
		if err != nil {
			return nil, err
		}
		if slices.Contains(setting, "no") || slices.ContainsFunc(recorded, s.Is) {
			refs = append(refs, s.Ref)
		}
	}
	return refs, nil
}

func (r *run) hold(ctx context.Context, refs []plan.Ref) error {
	for _, ref := range refs {
		if err := r.conn(ref.Addr).Run(ctx, "CONFIG", "SET", noFailover, "yes"); err != nil {
			return err
		}
	}
	return nil
}

// letGo returns the replicas that stay held because they do not answer.
func (r *run) letGo(ctx context.Context, state plan.State, refs []plan.Ref) (left []plan.Ref, err error) {
	for _, ref := range refs {
		if member, g := state.Find(ref); member.Problem != "" {
			left = append(left, ref)
		} else if g >= 0 {
			if err := r.conn(member.Addr).Run(ctx, "CONFIG", "SET", noFailover, "no"); err != nil {
				return nil, err
			}
		}
	}
	return left, nil
}
