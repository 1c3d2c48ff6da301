package server

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

// Outbid gives each server in turn the cluster's highest epoch, starting above that of before.
func Outbid(ctx context.Context, before *Conn, conns ...*Conn) error {
	for _, c := range conns {
		if err := awaitEpoch(ctx, before, c); err != nil {
			return err
		}
		if _, err := c.Bid(ctx); err != nil {
			return err
		}
		before = c
	}
	return nil
}

// epochPatience is twice as long as servers go without news of each other by default.
const epochPatience = 15 * time.Second

// awaitEpoch waits until a server knows the epoch of the one whose slots it is to take, which it then
// outbids. Otherwise, just after that one has gained slots itself, gossip that it sent before
// letting go would win, and each server would name the other as the owner.
func awaitEpoch(ctx context.Context, from, to *Conn) error {
	ctx, cancel := context.WithTimeout(ctx, epochPatience)
	defer cancel()
	return clock.Await(ctx, gossipInterval, func() error {
		own, err := from.Nodes(ctx)
		if err != nil {
			return err
		}
		heard, err := to.Nodes(ctx)
		if err != nil {
			return err
		}
		if source, _ := heard.ByID(own.Myself().ID); source.Epoch < own.Myself().Epoch {
			return from.remind(ctx, to, heard)
		}
		return nil
	})
}

// Bid gives the server a new epoch, unless it has the highest that it knows of, and returns the one
// that it has then. In no other way does a replica tell its own.
func (c *Conn) Bid(ctx context.Context) (uint64, error) {
	reply, err := c.Text(ctx, "CLUSTER", "BUMPEPOCH")
	if err != nil {
		return 0, err
	}
	_, epoch, _ := strings.Cut(reply, " ")
	return strconv.ParseUint(epoch, 10, 64)
}

// Raise has the server bid above all that the others know of, and tells them.
func (c *Conn) Raise(ctx context.Context, others ...*Conn) error {
	for _, other := range others {
		if err := other.tell(ctx, c); err != nil {
			return err
		}
	}
	_, err := c.Bid(ctx)
	for _, other := range others {
		err = errors.Join(err, c.tell(ctx, other))
	}
	return err
}

// tell waits until another server knows the highest epoch that this one does.
func (c *Conn) tell(ctx context.Context, other *Conn) error {
	const highest = "cluster_current_epoch"
	return clock.Await(ctx, gossipInterval, func() error {
		own, ownErr := c.Fields(ctx, "CLUSTER", "INFO")
		heard, heardErr := other.Fields(ctx, "CLUSTER", "INFO")
		view, viewErr := other.Nodes(ctx)
		if err := errors.Join(ownErr, heardErr, viewErr); err != nil || heard.Int(highest) >= own.Int(highest) {
			return err
		}
		return c.remind(ctx, other, view)
	})
}

// remind greets a server that lacks this one's news, and returns that as an error. Gossip stops for
// half a node time-out when a ping is lost with its link.
func (c *Conn) remind(ctx context.Context, other *Conn, itsView Nodes) error {
	return errors.Join(fmt.Errorf("%s has not yet heard from %s", other.Addr, c.Addr), c.Greet(ctx, other.Addr, itsView.Myself().BusPort))
}

// OutbidPrimary readies a replica to take over without a vote. It may have kept, from when both
// joined, the very epoch of its primary, and would not get a new one if that is the highest. The
// others would then ignore its claim, and the old primary could win the slots back.
func (c *Conn) OutbidPrimary(ctx context.Context) error {
	view, err := c.Nodes(ctx)
	old, follows := view.ByID(view.Myself().PrimaryID)
	if err != nil || !follows {
		return err
	}
	outbids := func() error {
		epoch, err := c.Bid(ctx)
		if err == nil && epoch <= old.Epoch {
			return fmt.Errorf("%s has the same epoch as its primary", c.Addr)
		}
		return err
	}
	if outbids() == nil {
		return nil
	}
	for _, n := range view {
		if n.ID != old.ID && !n.Is("myself") && c.askToRaise(ctx, n.Addr) == nil && outbids() == nil {
			return nil
		}
	}
	// An election starts a new epoch too. With no other server in touch, it cannot be won.
	ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()
	if err := c.Run(ctx, "CLUSTER", "FAILOVER", "FORCE"); err != nil {
		return err
	}
	return Await(ctx, outbids)
}

func (c *Conn) askToRaise(ctx context.Context, addr string) error {
	ctx, cancel := context.WithTimeout(ctx, 4*voteTimeout)
	defer cancel()
	other := NewConn(addr, c.auth)
	defer other.Close()
	return other.Raise(ctx, c)
}
