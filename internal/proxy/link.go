package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/resp"
)

const (
	// suspectSilence is how long a server may owe a reply before the topology is read again, and
	// all the time that one gets which has been replaced.
	suspectSilence = time.Second
	// idleLink is how long an unused link stays open.
	idleLink = time.Minute
	// A link never overwrites a reply of longReply bytes that it has gathered, so that needs no copy.
	longReply = 4 << 20
)

// A call is a request as its link sees it.
type call struct {
	// client is nil if nobody waits for the reply.
	client *client
	// index is the request's place in the client's batch.
	index int32
	// skip counts the replies before the one that matters, as for ASKING or MULTI.
	skip int32
	size int
}

// A link is a connection to a server. Replies are matched to calls by their order alone, so after
// any doubt the link is closed and never used again.
type link struct {
	loop *loop
	lane *lane
	node *node
	// conn is nil until the link is connected and logged in.
	conn transport
	// stopDial ends the connecting, which a frozen server would otherwise draw out.
	stopDial context.CancelFunc
	// serverID is the server's CLIENT ID for the connection.
	serverID int64
	// replicas is what a server that the topology does not list said of itself.
	replicas int
	// active is when the server last showed life, or was given work while it had none.
	active          time.Duration
	closed, flagged bool

	// calls[:head] are finished, [head:answered] wait for replicas, [answered:sent] for their replies,
	// and the rest to be sent. log has their bytes, and each offset marks the same place in it.
	calls                      []call
	head, answered, sent       int
	log                        []byte
	headAt, answeredAt, sentAt int
	// written is how much of log the transport has taken. No server has seen what follows.
	written int

	// unconfirmed says that a write needs a WAIT that has not been queued.
	unconfirmed bool
	// writtenSlot is the slot of the latest write.
	writtenSlot int
	// waiting says that calls[sent-1] is a WAIT for waitingFor replicas. Nothing is sent behind it.
	waiting    bool
	waitingFor int
	heldSince  time.Duration

	in      buffer
	scanner resp.Scanner
	// excess is set while a reply that no client may have is passed over.
	excess *resp.Skipper
	// skipped counts the replies passed over for the present call, and refusal is their first error.
	skipped int32
	refusal resp.Value

	// borrower has the link to itself. If lent is false, the link returns to its lane once answered.
	borrower *client
	lent     bool
	// spent says that the link is no longer set up as its lane's are.
	spent bool
	// blocking says that the server may rightly stay silent.
	blocking bool
	// feed says that the link carries the borrower's subscriptions.
	feed bool
}

// enqueue adds a call whose bytes the caller has appended to log, starting at from.
func (k *link) enqueue(c *client, index int, skip int32, from int) {
	if k.answered == len(k.calls) {
		k.active = k.loop.now
	}
	k.calls = append(k.calls, call{client: c, index: int32(index), skip: skip, size: len(k.log) - from})
	k.loop.inFlight++
	k.flag()
}

// tell sends a command whose reply nobody needs.
func (k *link) tell(args ...string) {
	from := len(k.log)
	k.log = resp.AppendCommand(k.log, args...)
	k.enqueue(nil, 0, 0, from)
}

func (k *link) flag() {
	if !k.flagged {
		k.flagged = true
		k.loop.unsent = append(k.loop.unsent, k)
	}
}

func (k *link) writable() {
	k.active = k.loop.now
	k.flag()
}

func (k *link) flush() {
	if k.conn != nil && !k.closed {
		if !k.waiting {
			k.startRound()
		}
		if k.written < k.sentAt {
			k.written += k.conn.write(k.log[k.written:k.sentAt])
		}
	}
	k.flagged = false
}

func (k *link) received(p []byte) {
	k.active = k.loop.now
	buffered := k.in.len() > 0
	if buffered {
		k.in.add(p)
		p = k.in.bytes()
	}
	used := 0
	if buffered || k.excess != nil {
		used = k.passOver(p)
	}
	for used < len(p) && !k.closed && k.excess == nil {
		n, err := k.scanner.Scan(p[used:])
		if err != nil {
			k.ended(err)
		}
		if n == 0 {
			break
		}
		k.answer(p[used : used+n])
		used += n
	}
	switch {
	case k.closed:
		return
	case buffered && used >= longReply:
		k.in = buffer{} // A client may have the reply in its backlog.
		k.in.add(p[used:])
	case buffered:
		k.in.discard(used)
		k.in.expect(min(k.scanner.Likely(k.in.bytes()), 2*k.loop.options.MaxOutput))
	default:
		k.in.add(p[used:])
	}
	k.compact()
	if k.borrower != nil && len(k.calls) == 0 {
		k.borrower.linkAnswered(k)
	}
}

// passOver drops the reply at the start of p as it arrives, once it has outgrown the limit on output.
// It returns how much of p it has dropped.
func (k *link) passOver(p []byte) int {
	limit := 2 * k.loop.options.MaxOutput
	if k.excess == nil {
		if len(p) <= limit {
			return 0
		}
		// Only the first reply counts, and it may have ended within the limit.
		probe := k.scanner
		if n, err := probe.Scan(p); n > 0 || err != nil {
			return 0
		}
		k.excess, k.scanner = new(resp.Skipper), resp.Scanner{}
	}
	n, done, err := k.excess.Skip(p)
	switch {
	case err != nil:
		k.ended(err)
	case k.feed:
		k.borrower.dropSubscriber()
	case done:
		k.excess = nil
		k.answer(tooLarge(limit))
	}
	return n
}

func (k *link) answer(reply resp.Value) {
	switch {
	case k.feed && reply[0] == '>':
		k.borrower.pushed(k, reply)
		return
	case k.feed && reply[0] == '-':
		k.ended(reply.Err())
		return
	case k.answered == k.sent:
		k.ended(errors.New("a reply came that no command asked for"))
		return
	}
	call := &k.calls[k.answered]
	if k.skipped < call.skip {
		if k.skipped++; reply[0] == '-' && k.refusal == nil {
			k.refusal = bytes.Clone(reply)
		} else if c := call.client; k.lane.roaming && k.refusal == nil && reply[0] != '+' && !c.closed {
			// All that goes ahead of a roaming read is a mark, but for the OK of ASKING.
			k.refusal = c.requests[call.index].view.judge(reply)
		}
		return
	}
	frame := k.log[k.answeredAt : k.answeredAt+call.size]
	if k.answered == k.head {
		k.heldSince = k.loop.now
	}
	k.answered, k.answeredAt = k.answered+1, k.answeredAt+call.size
	k.loop.inFlight--
	if c := call.client; c != nil && !c.closed && !c.replied(k, int(call.index), frame, reply) {
		call.client = nil
	}
	k.skipped, k.refusal, k.blocking = 0, nil, false
	if !k.waiting {
		k.head, k.headAt = k.answered, k.answeredAt
	} else if k.answered == k.sent {
		k.waited(reply)
	}
}

// compact forgets finished calls, once they are half of the log.
func (k *link) compact() {
	n, size := k.head, k.headAt
	if n == 0 || 2*size < len(k.log) || size > k.written {
		return
	}
	k.calls, k.log = slices.Delete(k.calls, 0, n), append(k.log[:0], k.log[size:]...)
	k.head, k.answered, k.sent = 0, k.answered-n, k.sent-n
	k.headAt, k.answeredAt, k.sentAt, k.written = 0, k.answeredAt-size, k.sentAt-size, k.written-size
}

// ended closes the link. Each of its requests is then tried again, or gets an error if it may have
// had an effect.
func (k *link) ended(err error) {
	if k.closed {
		return
	}
	k.close()
	k.node.suspectTopology()
	reason := fmt.Sprintf("the connection to %s failed: %v", k.node.addr, err)
	k.release(reason)
	at := k.answeredAt
	for _, call := range k.calls[k.answered:] {
		if c := call.client; c != nil && !c.closed {
			c.lost(k.node, int(call.index), k.log[at:at+call.size], at < k.written, reason)
		}
		at += call.size
	}
}

// close must be called directly only if no client waits for the link.
func (k *link) close() {
	if k.closed {
		return
	}
	k.closed = true
	k.loop.inFlight -= len(k.calls) - k.answered
	k.loop.proxy.freed.Add(int64(cap(k.log) + cap(k.in.data)))
	if k.conn != nil {
		k.conn.close()
	} else {
		k.stopDial()
	}
	delete(k.loop.links, k)
	ln, n := k.lane, k.node
	if k.borrower != nil {
		k.borrower.linkClosed(k)
	} else if n.index < len(ln.shared) && ln.shared[n.index] == k {
		ln.shared[n.index] = nil
	} else {
		ln.spare[n] = slices.DeleteFunc(ln.spare[n], func(spare *link) bool { return spare == k })
	}
}

// giveBack makes a borrowed link a spare one.
func (k *link) giveBack() {
	if k.spent {
		k.close()
		return
	}
	k.borrower, k.lent = nil, false
	k.lane.spare[k.node] = append(k.lane.spare[k.node], k)
}

// check closes the link if the server has gone silent.
func (k *link) check() {
	silence := k.loop.now - k.active
	switch {
	case k.answered == len(k.calls) || silence < checkPeriod:
	case k.node.retired && silence >= suspectSilence:
		k.ended(errors.New("the server is silent and has been replaced"))
	case k.lane.hasty && silence >= k.loop.options.Traffic.Limits().Timeout:
		if !k.node.primary { // Probes do not look at replicas, so no plan would spare the next read.
			k.node.downUntil, k.node.downReason = k.loop.now+k.loop.options.ReplyTimeout, k.node.addr+" is silent"
		}
		k.ended(errors.New("the server is silent"))
	case k.blocking && k.conn != nil:
	case silence >= k.loop.options.ReplyTimeout:
		k.ended(fmt.Errorf("no reply for %v", k.loop.options.ReplyTimeout))
	default:
		if k.nudge(); silence >= suspectSilence {
			k.node.suspectTopology()
		}
	}
}

// nudge sends a byte. Valkey 9.1.0 forgets a long pipeline behind a paused command until more
// bytes arrive.
func (k *link) nudge() {
	if k.conn == nil || k.written < k.sentAt {
		return
	}
	// An empty line has no reply, so it can also follow a WAIT.
	k.conn.write([]byte{'\n'})
}

func (k *link) sweep() {
	l, unused := k.loop, k.loop.now-k.active
	if len(k.calls) == 0 && k.borrower == nil && (unused > idleLink || k.node.retired) {
		k.close()
		return
	}
	idle := unused > sweepPeriod
	k.calls, k.log, k.in.data = shrink(l, k.calls, idle), shrink(l, k.log, idle), shrink(l, k.in.data, idle)
}
