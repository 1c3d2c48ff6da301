package proxy

import (
	"context"
	"errors"
	"slices"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/resp"
)

var errChanging = errors.New("the grid is changing")

func primariesOf(topology *grid.Topology) []string {
	addrs := make([]string, len(topology.Groups))
	for i, group := range topology.Groups {
		addrs[i] = group.Primary
	}
	return addrs
}

// receivers returns the sorted addresses of the servers that slots are moving to, key by key. A key
// that was on neither side when each was asked is now on one of them. A command without keys is never
// redirected, so it also fails unless each primary still owns the slots that the topology gives it.
func (p *Proxy) receivers(ctx context.Context, topology *grid.Topology) ([]string, error) {
	if !topology.Cluster {
		return nil, nil
	}
	primaries := primariesOf(topology)
	replies, errs := askEach(ctx, p.grid, primaries, []string{"CLUSTER", "NODES"})
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	var addrs []string
	owned := 0
	for i, reply := range replies {
		nodes, err := server.ParseNodes(string(reply.Bytes()))
		if err != nil {
			return nil, err
		}
		for _, slots := range nodes.Myself().Slots {
			for slot := slots.First; slot <= slots.Last; slot++ {
				if topology.Owner(slot) == i {
					owned++
				}
			}
		}
		for _, id := range nodes.Myself().Migrating {
			if target, known := nodes.ByID(id); known {
				addrs = append(addrs, grid.ResolveAddr(target.Addr, primaries[i]))
			}
		}
	}
	if owned != grid.Slots {
		return nil, errChanging
	}
	slices.Sort(addrs)
	return slices.Compact(addrs), nil
}

// An answer is a server's reply, and its address.
type answer struct {
	addr  string
	reply resp.Value
}

// askHolders asks every primary and then every receiver, which may thus answer twice. The command
// must be safe to repeat.
func (p *Proxy) askHolders(ctx context.Context, args ...string) (answers []answer, err error) {
	ask := func(addrs []string) error {
		replies, errs := askEach(ctx, p.grid, addrs, args)
		for i, addr := range addrs {
			answers = append(answers, answer{addr, replies[i]})
		}
		return errors.Join(errs...)
	}
	err = p.persist(ctx, func(topology *grid.Topology) error {
		answers = nil
		if err := ask(primariesOf(topology)); err != nil {
			return err
		}
		receivers, err := p.receivers(ctx, topology)
		if err != nil {
			return err
		}
		return ask(receivers)
	})
	return answers, err
}
