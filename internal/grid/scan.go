package grid

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/resp"
)

// ErrMoving means that a list of all keys cannot be trusted: a key that moves from a server still to
// be asked to one already done is seen on neither.
var ErrMoving = errors.New("slots are moving between the grid's servers")

// informantTries is how often Scan asks for the topology, since a server that is cut off gives an old one.
const informantTries = 5

// Primaries lists the address of each group's primary.
func (t *Topology) Primaries() []string {
	addrs := make([]string, len(t.Groups))
	for i, group := range t.Groups {
		addrs[i] = group.Primary
	}
	return addrs
}

// AskEach sends a command once to each server, and returns their replies and errors.
func (c *Client) AskEach(ctx context.Context, addrs, args []string) ([]resp.Value, []error) {
	replies, errs := make([]resp.Value, len(addrs)), make([]error, len(addrs))
	var asking sync.WaitGroup
	for i, addr := range addrs {
		asking.Go(func() { replies[i], errs[i] = c.CommandAt(ctx, addr, args...) })
	}
	asking.Wait()
	return replies, errs
}

// Receivers returns the sorted addresses of the servers that slots are moving to, key by key. A key
// that was on neither side when each was asked is now on one of them. A command without keys is never
// redirected, so it fails with ErrMoving unless each primary still owns the slots that the topology gives it.
func (c *Client) Receivers(ctx context.Context, topology *Topology) ([]string, error) {
	if !topology.Cluster {
		return nil, nil
	}
	primaries := topology.Primaries()
	replies, errs := c.AskEach(ctx, primaries, []string{"CLUSTER", "NODES"})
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
		for slot := range server.Each(nodes.Myself().Slots) {
			if topology.Owner(slot) == i {
				owned++
			}
		}
		for _, id := range nodes.Myself().Migrating {
			if target, known := nodes.ByID(id); known {
				addrs = append(addrs, ResolveAddr(target.Addr, primaries[i]))
			}
		}
	}
	if owned != Slots {
		return nil, ErrMoving
	}
	slices.Sort(addrs)
	return slices.Compact(addrs), nil
}

// Scan runs SCAN with the given options on every primary, and passes each page's list of keys to visit.
// Those calls do not overlap. If it succeeds, visit has seen every key that was there throughout.
func (c *Client) Scan(ctx context.Context, options []string, visit func(keys resp.Value) error) error {
	var topology *Topology
	var before []string
	err := ErrMoving
	for try := 0; try < informantTries && errors.Is(err, ErrMoving); try++ {
		if topology, err = c.Refresh(ctx); err == nil {
			before, err = c.holders(ctx, topology)
		}
	}
	if err != nil {
		return err
	}
	var turn sync.Mutex
	servers, scanning := errgroup.WithContext(ctx)
	for _, addr := range topology.Primaries() {
		servers.Go(func() error {
			for cursor := "0"; ; {
				page, err := c.CommandAt(scanning, addr, append([]string{"SCAN", cursor}, options...)...)
				if err != nil {
					return err
				}
				if cursor = string(page.Index(0).Bytes()); cursor == "" {
					return serverError(addr, errors.New("its reply to SCAN has no cursor"))
				}
				turn.Lock()
				err = visit(page.Index(1))
				turn.Unlock()
				if err != nil || cursor == "0" {
					return err
				}
			}
		})
	}
	if err := servers.Wait(); err != nil {
		return err
	}
	after, err := c.holders(ctx, topology)
	if err == nil && !slices.Equal(before, after) {
		return errors.New("a grid server restarted while its keys were listed")
	}
	return err
}

// holders fails unless each primary has all the keys of its slots. It returns their run IDs, since a
// cursor means nothing to a server that has restarted.
func (c *Client) holders(ctx context.Context, topology *Topology) (runs []string, err error) {
	if receivers, err := c.Receivers(ctx, topology); err != nil {
		return nil, err
	} else if len(receivers) > 0 {
		return nil, ErrMoving
	}
	for _, addr := range topology.Primaries() {
		info, err := c.Info(ctx, addr, "server")
		if err != nil {
			return nil, err
		}
		runs = append(runs, info["run_id"])
	}
	return runs, nil
}
