package server

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

const (
	// voteTimeout is ample for an election among servers that answer, which takes one round trip.
	voteTimeout = 250 * time.Millisecond
	// handoverTimeout bounds a promotion. A primary holds writes back for twice as long, so that it
	// cannot take any between its replica's catching up and its taking over.
	handoverTimeout = 5 * time.Second
)

// Replace makes a replica the primary in place of one that is dead or fenced. It asks for a vote
// where there can be a majority, since only a vote gives an epoch that no other failover can have.
// Without one it takes over.
func (c *Conn) Replace(ctx context.Context) error {
	view, err := c.Nodes(ctx)
	if err != nil || view.Myself().Is("master") {
		return err
	}
	if view.hasMajority(view.Myself().PrimaryID) && c.stand(ctx, "FORCE") == nil {
		return nil
	}
	return c.takeOver(ctx)
}

func (c *Conn) takeOver(ctx context.Context) error {
	if err := c.OutbidPrimary(ctx); err != nil {
		return err
	}
	return c.failover(ctx, handoverTimeout, "TAKEOVER")
}

// hasMajority reports whether most primaries seem able to vote, leaving out the one with the given ID.
func (ns Nodes) hasMajority(without string) bool {
	var primaries, voters int
	for _, n := range ns {
		if len(n.Slots) > 0 {
			primaries++
			if n.ID != without && !n.Failing() {
				voters++
			}
		}
	}
	return voters > primaries/2
}

// SwitchOver makes a replica the primary, and its live primary a replica. The primary holds
// writes back until the replica has them all, so none is lost. It needs a majority of primaries.
func (c *Conn) SwitchOver(ctx context.Context) error {
	view, err := c.Nodes(ctx)
	if err != nil || view.Myself().Is("master") {
		return err
	}
	followed, known := view.ByID(view.Myself().PrimaryID)
	if !known || followed.Failing() || !view.hasMajority("") {
		return fmt.Errorf("%s is out of touch with its primary, or with most of the others", c.Addr)
	}
	primary := NewConn(followed.Addr, c.auth)
	defer primary.Close()
	ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()
	if err := primary.Run(ctx, "CLIENT", "PAUSE", strconv.FormatInt(2*handoverTimeout.Milliseconds(), 10), "WRITE"); err != nil {
		return err
	}
	if err := primary.AwaitCopies(ctx, c); err != nil {
		return errors.Join(err, primary.unpause(ctx))
	}
	for _, n := range view.ReplicasOf(followed.ID) {
		if !n.Failing() {
			c.promptReplica(ctx, primary, n.Addr)
		}
	}
	// From here on the replica may be promoted whatever the error, so the pause is left to run out.
	if err := c.succeedPaused(ctx, primary); err != nil {
		return err
	}
	if err := clock.Await(ctx, pollInterval/4, func() error { return primary.isReplica(ctx) }); err != nil {
		return err
	}
	return primary.unpause(ctx)
}

// promptReplica has a replica tell its paused primary how far it is. The primary no longer asks, so a
// write that was just then waiting for its replicas would end in doubt. A failure costs only that.
func (c *Conn) promptReplica(ctx context.Context, primary *Conn, addr string) {
	ctx, cancel := context.WithTimeout(ctx, voteTimeout)
	defer cancel()
	replica := NewConn(addr, c.auth)
	defer replica.Close()
	if primary.AwaitCopies(ctx, replica) == nil {
		// The request has no reply. Hanging up ends the wait for one, with an error.
		_, _ = replica.Pipeline(ctx, [][]string{{"REPLCONF", "GETACK", "*"}, {"QUIT"}})
	}
}

// succeedPaused does not insist on a vote. The request for one is sent once, and is lost if a link
// of the cluster bus is being reopened; voters refuse a stale epoch, or a second vote about one
// primary within two node time-outs. And Redis holds no other election for four of them, even
// after one that it has won.
func (c *Conn) succeedPaused(ctx context.Context, primary *Conn) error {
	if err := awaitEpoch(ctx, primary, c); err != nil || c.stand(ctx) == nil {
		return err
	}
	return c.takeOver(ctx)
}

// stand asks for a vote, with an epoch that outbids the primary's already. For two node time-outs
// Redis counts the votes of an election that it has won again, and keeps that election's epoch. The
// old primary would then take its slots back, and wipe out what had been written since.
func (c *Conn) stand(ctx context.Context, mode ...string) error {
	if _, err := c.Bid(ctx); err != nil {
		return err
	}
	return c.failover(ctx, voteTimeout, mode...)
}

func (c *Conn) unpause(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handoverTimeout)
	defer cancel()
	return c.Run(ctx, "CLIENT", "UNPAUSE")
}

func (c *Conn) isReplica(ctx context.Context) error {
	info, err := c.Fields(ctx, "INFO", "replication")
	if err == nil && info["role"] == "master" {
		return fmt.Errorf("%s has not heard that it has been replaced", c.Addr)
	}
	return err
}

func (c *Conn) failover(ctx context.Context, limit time.Duration, mode ...string) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := c.Run(ctx, append([]string{"CLUSTER", "FAILOVER"}, mode...)...); err != nil {
		if c.IsPrimary(ctx) == nil { // an earlier attempt has come through
			return nil
		}
		return err
	}
	return clock.Await(ctx, pollInterval/4, func() error { return c.IsPrimary(ctx) })
}
