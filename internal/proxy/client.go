package proxy

import (
	"errors"
	"io"
	"net"
	"time"

	"github.com/sidingdb/siding/internal/resp"
)

const (
	// backlogSize is how much unread output makes a client's commands wait, and how much waiting
	// input stops the reading of more.
	backlogSize = 1 << 20
	// chunkSize is how much output is written without waiting for the rest of its batch.
	chunkSize = 64 << 10
	// stuckLimit is how long a client may stay at the limit of output without reading.
	stuckLimit = time.Minute
	// loginLimit is how long a client may stay without logging in.
	loginLimit = time.Minute
	// A connection that is closed with input unread is reset, which can destroy the last replies.
	// So input is discarded until it ends, for lingerLimit at most. A proxy that is stopping waits
	// only until it has paused for lingerPause.
	lingerPause = 100 * time.Millisecond
	lingerLimit = 5 * time.Second
)

// anonymousLimits keep a client that has not logged in from taking memory.
var anonymousLimits = resp.Limits{Args: 10, Value: 16 << 10, Total: 64 << 10}

// A client is one connection to the proxy.
type client struct {
	loop *loop
	conn transport
	batch

	in      buffer
	scanner resp.CommandScanner
	// Output is backlog, whose size is backlogged, and then out.
	out        []byte
	backlog    [][]byte
	backlogged int

	// awake and late say that the client is in those lists of its loop.
	awake, late bool
	// jammed says that the transport takes no more for now, and paused that it does not read.
	jammed, paused bool
	// eof says that no more input will come, and quitting that none will be executed.
	eof, quitting bool
	closed        bool
	// lastRead and lastWrite are when bytes last moved. lingerUntil is set once all is said.
	lastRead, lastWrite, lingerUntil time.Duration

	session
	tx         transaction
	subscriber *subscriber
	// blocked is the link of a blocking command in progress.
	blocked *link
}

func (l *loop) accept(id int64, conn net.Conn) {
	c := &client{loop: l, lastRead: l.now, lastWrite: l.now}
	c.window = firstWindow
	c.session = session{id: id, addr: conn.RemoteAddr().String(), born: l.now}
	c.logOut()
	var err error
	if c.conn, err = l.driver.attach(conn, c); err != nil {
		l.options.Log.Warn("cannot serve a client", "error", err)
		return
	}
	l.clients[c] = struct{}{}
	l.proxy.clients.Add(1)
}

// wake has the client serviced before the round ends.
func (c *client) wake() {
	if !c.awake {
		c.awake = true
		c.loop.awake = append(c.loop.awake, c)
	}
}

// wakeLater has the client serviced at the next tick.
func (c *client) wakeLater() {
	if !c.late {
		c.late = true
		c.loop.late = append(c.loop.late, c)
	}
}

func (c *client) received(p []byte) {
	c.lastRead = c.loop.now
	if c.quitting {
		return
	}
	if c.in.len() == 0 {
		p = p[c.consume(p):]
	}
	if len(p) > 0 && !c.quitting {
		c.in.add(p)
		c.wake()
	}
}

func (c *client) writable() {
	c.jammed = false
	c.wake()
}

func (c *client) ended(err error) {
	if c.eof || !errors.Is(err, io.EOF) {
		c.close()
		return
	}
	c.eof = true
	c.wake()
}

func (c *client) unread() int { return c.backlogged + len(c.out) }

// hasRoom reports whether more replies may be produced while so many bytes of input wait. Many
// clients write a whole pipeline before they read, and would wait for ever if theirs were not taken.
func (c *client) hasRoom(input int) bool {
	unread := c.unread()
	return unread < min(backlogSize, c.loop.options.MaxOutput) ||
		input >= backlogSize && unread < c.loop.options.MaxOutput && c.account != nil
}

// consume executes the commands at the start of p for as long as it may, and returns their size.
func (c *client) consume(p []byte) int {
	l, used := c.loop, 0
	for used < len(p) && !c.stalled && !c.quitting && c.hasRoom(len(p)-used) {
		n, err := c.parse(p[used:])
		if err != nil {
			c.reject("ERR Protocol error: " + err.Error())
			c.quitting = true
		}
		if n == 0 || len(l.call.args) > 0 && !c.execute(&l.call) {
			break
		}
		used += n
		c.recalled, c.marksRead = false, false
		if len(c.requests) >= c.window || c.sentBytes >= backlogSize {
			c.stall()
		}
	}
	if c.due <= c.head {
		c.due = len(c.requests)
	}
	return used
}

// parse reads the command at the start of p into the loop's call, and returns its size in p.
func (c *client) parse(p []byte) (n int, err error) {
	l, limits := c.loop, &c.loop.limits
	if c.account == nil {
		limits = &anonymousLimits
	}
	if p[0] == '*' {
		l.call.args, n, err = c.scanner.Scan(p, l.call.args, limits)
		l.call.frame = p[:n]
		return n, err
	}
	if l.inline, n, err = resp.AppendInline(l.inline[:0], p); n == 0 {
		return 0, err
	}
	l.call.frame = l.inline
	if l.call.args, _, err = c.scanner.Scan(l.inline, l.call.args, limits); err != nil {
		return 0, err
	}
	return n, nil
}

// service does whatever the client's state allows.
func (c *client) service() {
	c.awake = false
	if c.closed {
		return
	}
	c.flush()
	if c.parked > 0 {
		c.recover()
	}
	if c.subscriber != nil {
		c.tendSubscriptions()
	}
	if c.in.len() > 0 && !c.closed {
		c.in.discard(c.consume(c.in.bytes()))
		c.in.expect(c.scanner.Awaited(c.in.bytes()))
	}
	if c.closed {
		return
	}
	full := c.in.len() >= backlogSize && !c.quitting && (c.stalled || !c.hasRoom(c.in.len()))
	if pause := full || c.eof; pause != c.paused {
		c.paused = pause
		c.conn.pause(pause)
	}
	if c.eof || c.quitting || c.loop.draining {
		c.wrapUp()
	}
}

func (c *client) flush() {
	for len(c.backlog) > 0 && !c.jammed {
		n := c.write(c.backlog[0])
		c.backlogged -= n
		c.loop.proxy.freed.Add(int64(n))
		if c.backlog[0] = c.backlog[0][n:]; !c.jammed {
			c.backlog[0], c.backlog = nil, c.backlog[1:]
		}
	}
	rest := c.out
	if len(rest) > 0 && !c.jammed {
		if rest = rest[c.write(rest):]; !c.jammed {
			c.out = c.out[:0]
			return
		}
	}
	if len(rest) < len(c.out) || len(rest) >= chunkSize {
		c.backlog, c.backlogged, c.out = append(c.backlog, rest), c.backlogged+len(rest), nil
	}
}

func (c *client) write(p []byte) int {
	n := c.conn.write(p)
	if c.jammed = n < len(p); n > 0 {
		c.lastWrite = c.loop.now
	}
	return n
}

// wrapUp closes the connection once nothing more is owed on it.
func (c *client) wrapUp() {
	now := c.loop.now
	switch {
	case c.eof && c.blocked != nil:
		c.close()
	case !c.idle() || c.unread() > 0:
	case c.eof:
		c.close()
	case !c.quitting && (c.in.len() > 0 || c.tx.open || c.tx.watching):
	case c.lingerUntil == 0:
		c.quitting, c.lingerUntil = true, now+lingerLimit
		c.unsubscribeAll()
		c.conn.closeWrite()
		c.wakeLater()
	case now >= c.lingerUntil || c.loop.draining && now-max(c.lastRead, c.lastWrite) >= lingerPause:
		c.close()
	default:
		c.wakeLater()
	}
}

func (c *client) close() {
	if c.closed {
		return
	}
	c.closed, c.quitting = true, true
	c.conn.close()
	c.unsubscribeAll()
	for _, k := range []*link{c.blocked, c.tx.link} {
		if k != nil {
			k.close()
		}
	}
	l := c.loop
	delete(l.clients, c)
	l.proxy.clients.Add(-1)
	l.proxy.freed.Add(int64(cap(c.in.data) + c.backlogged + cap(c.out) + cap(c.held) + cap(c.tx.frames)))
}

func (c *client) sweep() {
	l := c.loop
	switch {
	case c.account == nil && l.now-c.born > loginLimit:
		c.close()
	case c.paused && c.jammed && l.now-c.lastWrite > stuckLimit:
		l.options.Log.Warn("closing a client that does not read its replies", "addr", c.addr, "unread", c.unread())
		c.close()
	default:
		idle := l.now-max(c.lastRead, c.lastWrite) > sweepPeriod
		c.in.data, c.out, c.held = shrink(l, c.in.data, idle), shrink(l, c.out, idle), shrink(l, c.held, idle)
		c.requests, c.tx.frames = shrink(l, c.requests, idle), shrink(l, c.tx.frames, idle)
	}
}
