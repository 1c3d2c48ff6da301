package server

import (
	"context"
	"time"
)

const (
	// voteTimeout is ample for an election among servers that answer, which takes one round trip.
	voteTimeout = 250 * time.Millisecond
	// handoverTimeout is a little more than the time after which servers abandon a switch-over.
	handoverTimeout = 6 * time.Second
)

// Replace makes a replica the primary in place of one that is dead or fenced. It asks for a vote
// where there can be a majority, since only a vote gives an epoch that no other failover can have.
// Without one it takes over.
func (c *Conn) Replace(ctx context.Context) error {
	view, err := c.Nodes(ctx)
	if err != nil || view.Myself().Is("master") {
		return err
	}
	var primaries, voters int
	for _, n := range view {
		if len(n.Slots) > 0 {
			primaries++
			if n.ID != view.Myself().PrimaryID && !n.Failing() {
				voters++
			}
		}
	}
	if voters > primaries/2 && c.failover(ctx, voteTimeout, "FORCE") == nil {
		return nil
	}
	return c.failover(ctx, handoverTimeout, "TAKEOVER")
}

// SwitchOver makes a replica the primary, and its live primary a replica. The primary holds
// writes back until the replica has them all, so none is lost. It needs a majority of primaries.
func (c *Conn) SwitchOver(ctx context.Context) error { return c.failover(ctx, handoverTimeout) }

func (c *Conn) failover(ctx context.Context, limit time.Duration, mode ...string) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := c.Run(ctx, append([]string{"CLUSTER", "FAILOVER"}, mode...)...); err != nil {
		if c.IsPrimary(ctx) == nil { // an earlier attempt has come through
			return nil
		}
		return err
	}
	return await(ctx, pollInterval/4, func() error { return c.IsPrimary(ctx) })
}
