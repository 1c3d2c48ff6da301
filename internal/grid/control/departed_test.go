package control

import (
	"context"
	"fmt"
	"testing"

	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func (r *rig) awaitDepartures(want int) {
	r.Helper()
	r.must(server.Await(r.ctx, func() error {
		return r.withCoordinator(r.ctx, func(ctx context.Context, s coord.Session) error {
			record, _, err := coord.Read[departures](ctx, s, r.key(departedKey))
			if err == nil && len(record.IDs) != want {
				return fmt.Errorf("the departures on record are %q", record.IDs)
			}
			return err
		})
	}))
}

func TestAServerThatMissedARemovalDoesNotBringItBack(t *testing.T) {
	t.Parallel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 2})
	r := onCluster(t, g)
	a, b := g.Servers()[0], g.Servers()[1]
	spare, err := g.StartServers(r.ctx, 2)
	r.must(err)
	for _, s := range spare {
		r.operate(plan.Request{Kind: plan.AddReplica, Server: a.Addr, On: []string{s.Addr}})
	}

	b.Stop()
	for _, s := range spare {
		r.operate(plan.Request{Kind: plan.RemoveReplica, Server: s.Addr})
	}
	r.awaitDepartures(2)
	r.stop()
	r.startController()
	r.must(b.Restart(r.ctx))
	r.awaitDepartures(0)
	r.shape("512+0 512+0")
}
