package grid

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/grid/server"
)

// pollLimit is how long the primaries have to say which replicas have failed. A silent one says none has.
const pollLimit = time.Second

// A suspect is a replica that one server says has failed.
type suspect struct{ id, addr, primary string }

// dropFailed takes those of the accused out of their groups that known does without already, or that most
// primaries have lost too. One server's word is not enough: on the small side of a partition, a newcomer that
// knows few others can declare the rest failed. A primary there would then seem to have no replica to wait
// for, and its writes would be acknowledged while that replica is elected in its place.
func (o Options) dropFailed(ctx context.Context, t, known *Topology, accused []suspect) {
	votes := map[string]int{}
	for _, s := range accused {
		if !known.doesWithout(s.primary, s.addr) {
			votes[s.id] = 0
		}
	}
	if len(votes) > 0 {
		o.poll(ctx, t.Groups, votes)
	}
	for _, s := range accused {
		if _, open := votes[s.id]; !open {
			g := &t.Groups[slices.IndexFunc(t.Groups, func(g Group) bool { return g.Primary == s.primary })]
			g.Replicas = slices.DeleteFunc(g.Replicas, func(addr string) bool { return addr == s.addr })
		}
	}
}

// poll counts the primaries that have lost each server in votes, and removes those that most have.
func (o Options) poll(ctx context.Context, groups []Group, votes map[string]int) {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, pollLimit)
	defer cancel()
	views := make(chan server.Nodes, len(groups))
	for _, g := range groups {
		asking.Go(func() {
			view, _ := o.viewOf(ctx, g.Primary) // No view is no vote.
			views <- view
		})
	}
	for left := len(groups); left > 0 && len(votes) > 0; left-- {
		for _, node := range <-views {
			if _, open := votes[node.ID]; open && node.Failing() {
				votes[node.ID]++
			}
		}
		maps.DeleteFunc(votes, func(_ string, n int) bool { return 2*n > len(groups) })
	}
}

// doesWithout reports whether t, which may be nil, has the primary and not that replica of it.
func (t *Topology) doesWithout(primary, replica string) bool {
	return t != nil && slices.ContainsFunc(t.Groups, func(g Group) bool {
		return g.Primary == primary && !slices.Contains(g.Replicas, replica)
	})
}

func (o Options) viewOf(ctx context.Context, addr string) (server.Nodes, error) {
	socket, err := o.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	defer func() { _ = socket.Close() }()
	return readNodes(ctx, socket)
}
