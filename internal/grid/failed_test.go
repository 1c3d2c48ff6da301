package grid_test

import (
	"slices"
	"testing"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func TestAReplicaIsGivenUpOnlyWhenMostPrimariesSayThatItFailed(t *testing.T) {
	t.Parallel()
	ctx, servers := t.Context(), stacktest.Grid(t, stack.GridConfig{Groups: 3, Replicas: 1})
	primaries, err := servers.Primaries(ctx)
	must(t, err)
	replicas, err := servers.ReplicasOf(ctx, primaries[0])
	must(t, err)
	// With no elections, the primaries stay what they are while they are frozen.
	for _, s := range servers.Servers() {
		must(t, s.Run(ctx, "CONFIG", "SET", "cluster-replica-no-failover", "yes"))
	}
	replicas[0].Kill()
	stacktest.Await(t, "the replica to be declared failed", func() bool {
		view, _ := primaries[0].Nodes(ctx)
		return slices.ContainsFunc(view, func(n server.Node) bool { return n.Addr == replicas[0].Addr && n.Is("fail") })
	})
	isListed := func(topology *grid.Topology) bool {
		return slices.ContainsFunc(topology.Groups, func(g grid.Group) bool { return slices.Contains(g.Replicas, replicas[0].Addr) })
	}

	primaries[1].Freeze()
	primaries[2].Freeze()
	client, err := grid.Connect(ctx, grid.Options{Addrs: []string{primaries[0].Addr}})
	must(t, err)
	defer client.Close()
	if !isListed(client.Topology()) {
		t.Error("the replica was given up on the word of one primary of three")
	}
	primaries[1].Thaw()
	stacktest.Await(t, "two primaries of three to be enough", func() bool {
		topology, err := client.Refresh(ctx)
		return err == nil && !isListed(topology)
	})
	primaries[2].Thaw()
}
