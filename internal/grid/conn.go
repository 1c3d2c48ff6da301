package grid

import (
	"context"
	"errors"
	"net"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/rawconn"
	"github.com/sidingdb/siding/internal/resp"
)

// writeSize is how many bytes of requests are gathered for one write.
const writeSize = 256 << 10

var (
	askingRequest = resp.AppendCommand(nil, "ASKING")
	pingRequest   = resp.AppendCommand(nil, "PING")
)

// A batch is the calls of one caller that go to one server. From enqueue until done is signalled,
// it and its calls are guarded by the mutex of its connection.
type batch struct {
	conn *conn
	// calls is nil once the caller has given up.
	calls []Call
	steps []step
	// sent and answered count steps.
	sent, answered int
	// err is why the connection ended before all steps were answered.
	err  error
	done clock.Bell
}

// A step is one sending of a call.
type step struct {
	call   int
	asking bool
}

// A conn pipelines the batches of any number of callers to one server. Requests and replies are
// copied under its mutex and never used outside it, so a caller can leave at any moment.
type conn struct {
	id   uint64
	addr string
	// stop ends the connection and fails its batches with the given cause.
	stop context.CancelCauseFunc
	wake clock.Bell
	// active is set whenever the server shows life, and cleared by the client's watch.
	active atomic.Bool
	// silentTicks belongs to the client's watch.
	silentTicks int

	mu     sync.Mutex
	unsent queue[*batch]
	// awaited has the batch of each reply to come, or nil for a reply that nobody wants.
	awaited queue[*batch]
	ping    bool
	// err is set once the connection has ended.
	err error
}

// run connects and carries batches until ctx, which stop cancels, has ended.
func (c *conn) run(ctx context.Context, options Options) {
	socket, err := options.Dial(ctx, c.addr)
	if err != nil {
		c.stop(err)
		return
	}
	socket = rawconn.Wrap(socket)
	var loops sync.WaitGroup
	loops.Go(func() { c.stop(c.write(ctx, socket)) })
	loops.Go(func() { c.stop(c.read(socket)) })
	<-ctx.Done()
	_ = socket.Close()
	loops.Wait()
}

func (c *conn) enqueue(b *batch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		b.fail(c.err)
		return
	}
	if c.unsent.push(b); c.unsent.len() == 1 {
		c.wake.Ring()
	}
}

// abandon makes the connection let go of a batch's calls. The batch itself cannot be used again.
func (c *conn) abandon(b *batch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b.calls = nil
}

// fail ends every batch, present and future, with err.
func (c *conn) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = err
	// A batch can be queued many times, and must not be touched once its caller has been told.
	waiting := map[*batch]struct{}{}
	for _, q := range []*queue[*batch]{&c.awaited, &c.unsent} {
		for q.len() > 0 {
			waiting[q.pop()] = struct{}{}
		}
	}
	delete(waiting, nil)
	for b := range waiting {
		b.fail(err)
	}
}

func (b *batch) fail(err error) {
	b.err = err
	b.done.Ring()
}

// silent reports whether replies are due and the server has shown no life since the last call.
// If so it sends a PING: Valkey 9.1.0 forgets a long pipeline behind a blocked command until
// more bytes arrive.
func (c *conn) silent() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.active.Swap(false) || c.awaited.len()+c.unsent.len() == 0 {
		return false
	}
	c.ping = true
	c.wake.Ring()
	return true
}

func (c *conn) write(ctx context.Context, socket net.Conn) error {
	var out []byte
	for {
		select {
		case <-c.wake:
		case <-ctx.Done():
			return nil
		}
		c.linger()
		out = c.gather(out[:0])
		for rest := out; len(rest) > 0; {
			n, err := socket.Write(rest[:min(len(rest), 2*writeSize)])
			if err != nil {
				return err
			}
			// A frozen server's socket takes small writes for a long time, but few large ones.
			if n >= writeSize {
				c.active.Store(true)
			}
			rest = rest[n:]
		}
		if cap(out) > 4*writeSize {
			out = nil
		}
	}
}

// linger lets callers that can run add their requests, for as long as some do: a write costs far
// more than a request. It never sleeps, so a lone caller is not delayed.
func (c *conn) linger() {
	const maxTurns = 8
	for turn, before := 0, 0; turn < maxTurns; turn++ {
		c.mu.Lock()
		waiting := c.unsent.len()
		c.mu.Unlock()
		if waiting == before {
			return
		}
		before = waiting
		runtime.Gosched()
	}
}

// gather appends whole requests to out until it has writeSize bytes or none is left.
func (c *conn) gather(out []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.unsent.len() > 0 {
		b := c.unsent.first()
		for ; b.calls != nil && b.sent < len(b.steps); b.sent++ {
			if len(out) >= writeSize {
				c.wake.Ring()
				return out
			}
			step := b.steps[b.sent]
			if step.asking {
				out = append(out, askingRequest...)
				c.awaited.push(nil)
			}
			out = append(out, b.calls[step.call].Request...)
			c.awaited.push(b)
		}
		c.unsent.pop()
	}
	if c.ping {
		c.ping = false
		out = append(out, pingRequest...)
		c.awaited.push(nil)
	}
	return out
}

func (c *conn) read(socket net.Conn) error {
	replies := newReplyReader(socket)
	for {
		if err := replies.fill(); err != nil {
			return err
		}
		c.active.Store(true)
		if err := c.deliver(replies); err != nil {
			return err
		}
	}
}

// deliver hands out the replies that have arrived whole.
func (c *conn) deliver(replies *replyReader) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		reply, err := replies.next()
		if reply == nil {
			return err
		}
		if c.awaited.len() == 0 {
			return errors.Join(errors.New("a reply came that no command asked for"), reply.Err())
		}
		b := c.awaited.pop()
		if b == nil || b.calls == nil {
			continue
		}
		call := &b.calls[b.steps[b.answered].call]
		if len(reply) <= max(readSize, cap(call.Reply)) {
			reply = append(call.Reply[:0], reply...)
		}
		call.Reply, call.Connection = reply, c.id
		if b.answered++; b.answered == len(b.steps) {
			b.done.Ring()
		}
	}
}
