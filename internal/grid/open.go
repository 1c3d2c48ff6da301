package grid

import (
	"context"

	"github.com/sidingdb/siding/internal/clock"
)

// unreached is the topology of a grid that has never answered. Its one server cannot be dialed, so
// no command goes to a server whose part in the grid is unknown.
var unreached = &Topology{Groups: []Group{{Primary: "(the grid has not answered yet)"}}}

// Open returns a client without waiting for the grid. Until a server has answered, calls behave as
// if the grid had gone away, and have the topology looked for.
func Open(options Options) *Client {
	c := &Client{options: options, stale: clock.NewBell(), conns: map[string]*conn{}}
	c.topology.Store(unreached)
	c.life, c.end = context.WithCancelCause(context.Background())
	c.tasks.Go(c.watch)
	c.tasks.Go(c.refreshWhenStale)
	return c
}

// Reach reads the topology if the grid has never answered.
func (c *Client) Reach(ctx context.Context) error {
	if c.Topology() != unreached {
		return nil
	}
	_, err := c.Refresh(ctx)
	return err
}
