package proxy

import (
	"context"
	"strconv"
)

// ownLink returns the link for a request that cannot share one, or nil if the node is down.
func (c *client) ownLink(ln *lane, n *node, via via) *link {
	if via == viaBlocking {
		if c.blocked != nil { // It was redirected, and still awaits its WAIT.
			c.blocked.close()
		}
		if c.blocked = c.loop.borrowLink(ln, n, c); c.blocked != nil {
			c.blocked.blocking = true
		}
		return c.blocked
	}
	if c.tx.link == nil {
		c.tx.link = c.loop.borrowLink(ln, n, c)
	}
	if c.tx.link != nil {
		c.tx.link.lent = via == viaWatch
	}
	return c.tx.link
}

// linkAnswered is called when a borrowed link has nothing outstanding.
func (c *client) linkAnswered(k *link) {
	switch {
	case k.feed:
		c.wake()
	case k.lent:
		c.tx.established = true
	default:
		c.linkClosed(k)
		k.giveBack()
	}
}

// linkClosed makes the client let go of a borrowed link.
func (c *client) linkClosed(k *link) {
	switch {
	case k == c.blocked:
		c.blocked = nil
	case k == c.tx.link:
		c.tx.link, c.tx.broken = nil, c.tx.established
	case c.subscriber != nil && k == c.subscriber.feeds[k.node]:
		delete(c.subscriber.feeds, k.node)
		c.subscriber.stale, c.subscriber.notBefore = true, c.loop.now+redialPause
		c.wakeLater()
	}
}

// unblockClients makes blocking commands time out now. Closing their links instead could lose an
// element that a server has just popped.
func (l *loop) unblockClients(ctx context.Context) {
	for c := range l.clients {
		if k := c.blocked; k != nil && k.conn != nil && k.blocking && l.now-k.active >= checkPeriod {
			k.active = l.now
			addr, id := k.node.addr, strconv.FormatInt(k.serverID, 10)
			// If this fails, the command ends with the time for draining.
			l.proxy.tasks.Go(func() { _, _ = l.proxy.grid.CommandAt(ctx, addr, "CLIENT", "UNBLOCK", id) })
		}
	}
}
