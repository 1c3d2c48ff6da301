package grid

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/grid/server"
)

// pollLimit is how long the primaries have to say which replicas have failed. A silent one says none has.
const pollLimit = time.Second

// keepUnlessMostAgree puts the accused replicas back in their groups, but for those that most primaries
// have lost too. One server's word is not enough: on the small side of a partition, a newcomer that knows
// few others can declare the rest failed. A primary there would then seem to have no replica to wait
// for, and its writes would be acknowledged while that replica is elected in its place.
func (o Options) keepUnlessMostAgree(ctx context.Context, t, known *Topology) {
	votes := map[string]int{}
	for _, g := range t.Groups {
		maps.DeleteFunc(g.accused, func(_, addr string) bool { return known.doesWithout(g.Primary, addr) })
		for id := range g.accused {
			votes[id] = 0
		}
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, pollLimit)
	defer cancel()
	views := make(chan server.Nodes, len(t.Groups))
	for _, g := range t.Groups {
		if len(votes) > 0 {
			asking.Go(func() {
				view, _ := o.viewOf(ctx, g.Primary) // No view is no vote.
				views <- view
			})
		}
	}
	for left := len(t.Groups); left > 0 && len(votes) > 0; left-- {
		for _, node := range <-views {
			if _, open := votes[node.ID]; open && node.Failing() {
				votes[node.ID]++
			}
		}
		maps.DeleteFunc(votes, func(_ string, n int) bool { return 2*n > len(t.Groups) })
	}
	for i := range t.Groups {
		g := &t.Groups[i]
		for id, addr := range g.accused {
			if _, open := votes[id]; open {
				g.Replicas = append(g.Replicas, addr)
			}
		}
		slices.Sort(g.Replicas)
		g.accused = nil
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
	nodes, err := Exchange(ctx, socket, "CLUSTER", "NODES")
	if err = errors.Join(err, nodes.Err()); err != nil {
		return nil, err
	}
	return server.ParseNodes(string(nodes.Bytes()))
}
