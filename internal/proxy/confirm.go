package proxy

import (
	"fmt"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/view"
)

const (
	// waitSlice is the time-out of one WAIT, in milliseconds. After it the number of replicas is
	// looked up again, so a replica's death delays writes and need not fail them.
	waitSlice = 250
	// trialSlice takes its place for trialPeriod after a group has gained a replica, which is most
	// likely a newcomer. Writes would otherwise wait two whole slices for that to be found out.
	trialSlice, trialPeriod = 10, time.Second
	// barrierPrefix starts the names of the keys that enqueueWait uses. A hash tag follows it.
	barrierPrefix = view.Reserved + "barrier:{"
)

// startRound releases the unsent calls, with one WAIT behind them if they write.
func (k *link) startRound() {
	if k.unconfirmed && !k.loop.options.SkipReplicaWait {
		k.waitingFor = k.node.replicas
		if !k.node.primary {
			k.waitingFor = max(k.waitingFor, k.replicas)
		}
		// The group may have replicas by the time that a blocking command takes effect.
		holding := k.head < k.answered
		if k.waiting = k.waitingFor > 0 || holding || k.blocking && k.loop.topology.Cluster; k.waiting {
			k.enqueueWait()
		}
	}
	k.unconfirmed = false
	k.sent, k.sentAt = len(k.calls), len(k.log)
}

// enqueueWait makes and removes a key before the WAIT, which covers the server's changes only up to
// this connection's last one. A write that changes nothing, such as an SADD repeated after an unknown
// outcome, would otherwise be acknowledged while what it found may still be lost.
func (k *link) enqueueWait() {
	var space [len(barrierPrefix) + 16]byte
	key := append(append(append(space[:0], barrierPrefix...), grid.Tag(k.writtenSlot)...), '}')
	from := len(k.log)
	k.log = resp.AppendBulk(resp.AppendBulk(resp.AppendBulk(resp.AppendArray(k.log, 3), "SET"), key), "")
	k.log = resp.AppendBulk(resp.AppendBulk(resp.AppendArray(k.log, 2), "DEL"), key)
	k.log = resp.AppendBulk(resp.AppendArray(k.log, 3), "WAIT")
	slice := int64(waitSlice)
	if k.loop.now < k.node.trialUntil {
		slice = trialSlice
	}
	k.log = resp.AppendBulkInt(resp.AppendBulkInt(k.log, int64(k.waitingFor)), slice)
	k.enqueue(nil, 0, 2, from)
}

// waited handles the reply to a WAIT.
func (k *link) waited(reply resp.Value) {
	k.waiting = false
	k.flag()
	switch count := int(reply.Int()); {
	case reply.IsError():
		k.release(fmt.Sprintf("%s could not wait for its replicas", k.node.addr))
	case count >= max(k.waitingFor, k.node.replicas):
		k.release("")
	case k.node.retired || k.loop.now-k.heldSince >= k.loop.options.FailoverWait:
		k.release(fmt.Sprintf("%d of the %d replicas of %s confirmed it", count, max(k.waitingFor, k.node.replicas), k.node.addr))
	default:
		k.node.suspectTopology()
		k.loop.proxy.lagging.Ring()
		k.unconfirmed = true
	}
}

// release hands over the replies that waited for replicas. doubt is why the writes may yet be lost.
func (k *link) release(doubt string) {
	for ; k.head < k.answered; k.head++ {
		call := k.calls[k.head]
		if c := call.client; c != nil && !c.closed {
			c.confirmed(k.node, int(call.index), k.log[k.headAt:k.headAt+call.size], doubt)
		}
		k.headAt += call.size
	}
}

// wait answers with the fewest replicas that any group has: each has all acknowledged writes.
func (c *client) wait(in *invocation) bool {
	if c.loop.options.SkipReplicaWait {
		return c.fail(in.command, "ERR the proxy refuses 'wait': it is set not to wait for replicas")
	}
	for _, arg := range in.args[1:] {
		if _, ok := resp.ParseInt(arg); !ok {
			return c.fail(in.command, notInteger)
		}
	}
	fewest := slices.MinFunc(c.loop.primaries, func(a, b *node) int { return a.replicas - b.replicas })
	return c.reply(in.command, resp.AppendInt(nil, int64(fewest.replicas)))
}
