package proxy

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/sidingdb/siding/internal/resp"
)

var (
	multiFrame  = resp.AppendCommand(nil, "MULTI")
	execFrame   = resp.AppendCommand(nil, "EXEC")
	queuedReply = []byte("+QUEUED\r\n")
)

// A transaction gathers the commands after MULTI, to be sent in one piece at EXEC.
type transaction struct {
	// open is true after MULTI, and spoiled once a command has been refused since.
	open, spoiled bool
	// frames has MULTI and the count commands after it.
	frames []byte
	count  int32
	effect effect
	// scripted says that it has a script, and confined that link has been logged in for that.
	scripted, confined bool
	// views lists the views that it reads, and invalidations is what a tracking client is then told.
	views         []string
	invalidations []byte

	// slot is that of all keys, watched ones included, if there is any. several says that there is
	// another than firstKey.
	slot           int
	keyed, several bool
	firstKey       []byte

	// watching is true after WATCH, and established once a server has accepted one on link. If the
	// link is then lost, the watch is broken and EXEC does nothing.
	watching, established, broken bool
	link                          *link
}

func (c *client) nullArray() []byte {
	if c.proto == 3 {
		return []byte("_\r\n")
	}
	return []byte("*-1\r\n")
}

func (c *client) multi(in *invocation) bool {
	if c.tx.open {
		return c.fail(in.command, "ERR MULTI calls can not be nested")
	}
	c.tx.open, c.tx.frames = true, append(c.tx.frames[:0], multiFrame...)
	return c.reply(in.command, okReply)
}

func (c *client) queue(in *invocation) bool {
	cmd := in.command
	if cmd.inTransaction == forbidden {
		return c.refuse(cmd, fmt.Sprintf("ERR the proxy cannot run '%s' in a transaction", cmd.name))
	}
	if cmd.name == "select" && string(in.args[1]) != "0" {
		return c.refuse(cmd, "ERR "+oneDatabase)
	}
	keys, t, refusal := c.aim(in, cmd.effect)
	if refusal != "" {
		return c.refuse(cmd, refusal)
	}
	if cmd.name == "spublish" {
		keys = in.args[1:2]
	}
	return c.enlist(cmd, in.frame, keys, t, cmd.effect)
}

// enlist adds a command that has been checked to the transaction.
func (c *client) enlist(cmd *command, frame []byte, keys [][]byte, t target, e effect) bool {
	tx := &c.tx
	if !tx.bind(keys, t) {
		return c.refuse(cmd, crossSlot)
	}
	if limit := c.loop.limits.Total; len(tx.frames)+len(frame) > limit {
		return c.refuse(cmd, fmt.Sprintf("ERR a transaction may have up to %d bytes", limit))
	}
	tx.frames, tx.count, tx.effect = append(tx.frames, frame...), tx.count+1, max(tx.effect, e)
	for _, key := range keys {
		if v := c.loop.catalog.viewOf(key); t.views && v != nil && !slices.Contains(tx.views, v.name) {
			tx.views = append(tx.views, v.name)
		}
	}
	tx.invalidations = c.appendInvalidation(tx.invalidations, e, keys)
	return c.reply(cmd, queuedReply)
}

// bind reports whether the keys are in the transaction's slot, which the first key decides.
func (tx *transaction) bind(keys [][]byte, t target) bool {
	if len(keys) == 0 {
		return true
	}
	if t.slot == anySlot || tx.keyed && t.slot != tx.slot {
		return false
	}
	if !tx.keyed {
		tx.slot, tx.keyed, tx.firstKey = t.slot, true, append(tx.firstKey[:0], keys[0]...)
	}
	tx.several = tx.several || len(keys) > 1 || !bytes.Equal(keys[0], tx.firstKey)
	return true
}

func (c *client) exec(in *invocation) bool {
	tx, cmd := &c.tx, in.command
	switch {
	case !tx.open:
		return c.fail(cmd, "ERR EXEC without MULTI")
	case (tx.watching || len(tx.views) > 0) && !c.idle():
		return c.stall()
	case tx.spoiled:
		c.endTransaction()
		return c.fail(cmd, "EXECABORT Transaction discarded because of previous errors.")
	case tx.watching && (tx.broken || tx.link == nil || tx.link.node != c.loop.owner(tx.slot) || tx.link.lane != c.watchLane()):
		c.endTransaction()
		return c.reply(cmd, c.nullArray())
	}
	t := target{slot: tx.slot, keys: 1, views: len(tx.views) > 0}
	if tx.several {
		t.keys++
	}
	ln := c.laneFor(max(tx.effect, notifying))
	if tx.watching {
		ln = tx.link.lane
	} else if tx.scripted {
		ln = c.confinedLane(t.views)
	}
	// A transaction may write, so its marks must be known before it is sent.
	if t.views && !c.marksRead {
		if c.marksRead = true; !c.readTransactionMarks() {
			return c.stall()
		}
	}
	if c.veto != nil && c.idle() {
		c.endTransaction()
		return c.reply(cmd, nil)
	}
	if tx.watching && tx.scripted && !tx.confined {
		return c.confineWatch(t)
	}
	if !c.join(ln, t, tx.effect) {
		return false
	}
	r, i := c.begin(cmd, tx.slot)
	r.effect, r.skip = tx.effect, tx.count+1
	if tx.watching {
		r.via, c.stalled = viaWatched, true
		tx.watching, tx.established = false, false
	}
	tx.frames = append(tx.frames, execFrame...)
	c.send(i, tx.frames)
	if c.caching = false; len(tx.invalidations) > 0 {
		c.reply(nil, tx.invalidations)
	}
	c.endTransaction()
	return true
}

// readTransactionMarks reports whether the verdict on the transaction's views is already in.
func (c *client) readTransactionMarks() bool {
	c.lane, c.epoch = c.laneFor(notifying), c.loop.epoch
	for _, name := range c.tx.views {
		if v := c.loop.catalog.views[name]; v != nil && len(v.sources) == 0 {
			c.veto = resp.AppendError(nil, v.incomplete())
		} else if v != nil {
			c.readMark(v, c.tx.slot)
		}
	}
	return c.idle()
}

// endTransaction forgets the commands and the watches.
func (c *client) endTransaction() {
	tx := &c.tx
	if tx.link != nil && tx.confined {
		tx.link.spent = true
	}
	if k := tx.link; k != nil && tx.watching {
		k.tell("UNWATCH")
		k.giveBack()
		tx.link = nil
	}
	*tx = transaction{frames: tx.frames[:0], firstKey: tx.firstKey, link: tx.link}
}

func (c *client) dropWatch() {
	if c.tx.link != nil {
		c.tx.link.close()
	}
}

func (c *client) discard(in *invocation) bool {
	if !c.tx.open {
		return c.fail(in.command, "ERR DISCARD without MULTI")
	}
	c.endTransaction()
	return c.reply(in.command, okReply)
}

func (c *client) unwatch(in *invocation) bool {
	c.endTransaction()
	return c.reply(in.command, okReply)
}

// watchLane has the links that clients borrow to watch keys.
func (c *client) watchLane() *lane { return c.loop.lane(laneKey{kind: writeLane, proto: c.proto}) }

func (c *client) watch(in *invocation) bool {
	cmd := in.command
	if c.tx.open {
		return c.fail(cmd, "ERR WATCH inside MULTI is not allowed")
	}
	if !c.idle() {
		return c.stall()
	}
	keys, t, refusal := c.aim(in, reading)
	if refusal != "" {
		return c.fail(cmd, refusal)
	}
	if !c.tx.bind(keys, t) {
		return c.fail(cmd, crossSlot)
	}
	c.join(c.watchLane(), t, reading)
	r, i := c.begin(cmd, t.slot)
	r.via, c.stalled, c.tx.watching = viaWatch, true, true
	c.send(i, in.frame)
	return true
}
