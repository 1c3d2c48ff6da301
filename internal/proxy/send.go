package proxy

import (
	"bytes"
	"fmt"

	"github.com/sidingdb/siding/internal/resp"
)

const (
	// largeReply is the size from which a reply is dropped and fetched again rather than kept for a
	// client that is far behind.
	largeReply = 4 << 10
	// smallReply is the size up to which a reply takes no more room than an error in its place would.
	smallReply = 256
)

// anySlot stands for all the slots of a command that is split.
const anySlot = -1

var asking = resp.AppendCommand(nil, "ASKING")

func fenceBit(slot int) uint64 {
	if slot == anySlot {
		return ^uint64(0)
	}
	return 1 << (slot % 64)
}

// laneFor returns the lane that a plain command prefers.
func (c *client) laneFor(e effect) *lane {
	if e == reading && c.tx.watching { // What a transaction depends on must not come from a replica.
		e = notifying
	}
	return c.loop.plain[c.proto-2][e]
}

// join reports whether a command can be sent now without overtaking any before it. If not, the
// client stalls.
func (c *client) join(ln *lane, t target, e effect) bool {
	switch {
	case c.idle():
		c.lane, c.epoch = ln, c.loop.epoch
	case c.epoch != c.loop.epoch:
		return c.stall()
	case c.lane != ln && (c.lane.kind <= ln.kind || c.lane.kind == confinedLane && (t.views || t.keys == 0)):
		return c.stall()
	case c.fenced&fenceBit(t.slot) != 0 && (c.wrote || e == writing):
		return c.stall()
	case e == notifying && c.wrote: // Subscribers expect to find what was written before the message.
		return c.stall()
	}
	c.wrote = c.wrote || e == writing
	if t.keys > 1 && t.slot != anySlot && c.loop.topology.Cluster {
		c.fenced |= fenceBit(t.slot)
	}
	return true
}

// send hands a request to a link for the first time.
func (c *client) send(i int, frame []byte) {
	r, l := &c.requests[i], c.loop
	n := l.owner(int(r.slot))
	if c.lane.kind == replicaLane && l.now >= n.reader.downUntil {
		n = n.reader
	}
	c.sentBytes += len(frame)
	c.sendTo(c.lane, n, i, frame, false)
}

func (c *client) sendTo(ln *lane, n *node, i int, frame []byte, asked bool) {
	r := &c.requests[i]
	var k *link
	if r.via > viaCenter {
		k = c.ownLink(ln, n, r.via)
	} else if n.index < len(ln.shared) && ln.shared[n.index] != nil {
		k = ln.shared[n.index]
	} else {
		k = c.loop.sharedLink(ln, n)
	}
	if k == nil {
		n.suspectTopology()
		c.park(i, frame, setback{reason: n.downReason})
		return
	}
	from, skip := len(k.log), r.skip
	if asked {
		k.log, skip = append(k.log, asking...), skip+1
	}
	k.log = append(k.log, frame...)
	k.enqueue(c, i, skip, from)
	if c.inFlight++; r.effect == writing {
		k.unconfirmed, k.writtenSlot = true, int(r.slot)
	}
}

// replied takes a server's reply to request i. It reports false if the link is not to confirm it.
func (c *client) replied(k *link, i int, frame []byte, reply resp.Value) bool {
	r, l := &c.requests[i], c.loop
	if r.via == viaCenter {
		if !c.arrived(k, i, frame, reply) {
			return false
		}
	} else if reply[0] == '-' {
		for _, cause := range []resp.Value{k.refusal, reply} {
			if s, ok := setbackOf(cause, k.node); ok {
				c.inFlight--
				c.park(i, frame, s)
				return false
			}
		}
		if r.merge == unwrapping && k.refusal != nil {
			reply = k.refusal
		}
	}
	buffered := c.unread() + len(c.held)
	if large := len(reply) >= largeReply; c.shedding || large && buffered > l.options.MaxOutput/4 {
		plain := r.via == viaCenter || r.via == viaShared && r.skip == 0
		if plain && !c.wrote && r.effect == reading && r.merge == unmerged && r.retry == nil {
			c.shedding = true
			c.inFlight--
			c.park(i, frame, setback{shed: true, large: large})
			return false
		}
	}
	if limit := 2 * l.options.MaxOutput; len(reply) > smallReply && buffered+len(reply) > limit {
		reply = tooLarge(limit)
	}
	if k.waiting {
		c.hold(r, reply)
		return true
	}
	if r.via == viaCenter {
		frame = r.roamingCommand(frame)
	}
	l.observe(c, r, k.node, frame, reply)
	c.inFlight--
	if len(reply) >= longReply && k.in.len() > 0 && i == c.head && r.merge == unmerged && c.veto == nil {
		c.completeInPlace(r, reply)
	} else {
		c.complete(i, reply)
	}
	return true
}

// completeInPlace is complete for a reply whose turn it is, and which the client may keep.
func (c *client) completeInPlace(r *request, reply []byte) {
	if len(c.out) > 0 {
		c.backlog = append(c.backlog, c.out)
	}
	c.backlog, c.backlogged, c.out = append(c.backlog, reply), c.backlogged+len(c.out)+len(reply), nil
	c.count(r, reply)
	c.head, c.ready, r.done = c.head+1, c.ready+1, true
	c.advance()
	c.wake()
}

// confirmed finishes a request whose reply waited for replicas. doubt is why they may not have it.
func (c *client) confirmed(n *node, i int, frame []byte, doubt string) {
	r := &c.requests[i]
	if doubt != "" && r.effect == writing {
		c.hold(r, unknownOutcome(doubt))
	}
	c.loop.observe(c, r, n, frame, c.heldReply(r))
	c.inFlight--
	r.done = true
	c.advance()
}

// lost handles a request whose link failed. sent says whether the server may have seen it.
func (c *client) lost(n *node, i int, frame []byte, sent bool, reason string) {
	c.inFlight--
	if r := &c.requests[i]; sent && r.effect != reading {
		reply := unknownOutcome(reason)
		c.loop.observe(c, r, n, frame, reply)
		c.complete(i, reply)
		return
	}
	c.park(i, frame, setback{reason: reason})
}

func tooLarge(limit int) []byte {
	return resp.AppendError(nil, fmt.Sprintf("ERR the command ran, but its reply would take this "+
		"connection's unread output past %d bytes; ask for less at a time", limit))
}

const unknownCode = "UNKNOWN"

func unknownOutcome(reason string) []byte {
	return resp.AppendError(nil, unknownCode+" the outcome of this write is unknown, and it was not sent again: "+reason)
}

// withoutAsking returns a request's own bytes, given those that a link sent for it.
func withoutAsking(frame []byte) []byte { return bytes.TrimPrefix(frame, asking) }
