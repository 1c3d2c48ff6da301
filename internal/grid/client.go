// Package grid talks to the grid: a Valkey or Redis cluster, or a single server. It finds out who
// owns each hash slot and pipelines raw commands there, through migrations and failovers.
package grid

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

const (
	// watchTick is how often connections are checked for silence.
	watchTick = 200 * time.Millisecond
	// suspectTicks of silence make the client ask whether the server has been replaced.
	suspectTicks = 5
	// SilenceLimit is how long a server that is still a primary may owe a reply and send nothing
	// before its connection is dropped. It leaves room for commands on hashes of millions of
	// fields. A blocking command must have a shorter time-out.
	SilenceLimit = 15 * time.Second
	// refreshPause keeps any number of failing calls from flooding the servers with questions.
	refreshPause = 50 * time.Millisecond
)

// ErrClosed is returned by a Client after Close.
var ErrClosed = errors.New("the grid client is closed")

// A Client has one connection to each server that it uses, which all its callers share. A command
// that blocks, such as WAIT, therefore delays them all.
type Client struct {
	options Options
	// life ends with Close, and with it every goroutine in tasks.
	life  context.Context
	end   context.CancelCauseFunc
	tasks sync.WaitGroup
	// stale asks for a refresh of the topology in the background.
	stale       clock.Bell
	topology    atomic.Pointer[Topology]
	refreshes   atomic.Uint64
	disconnects atomic.Uint64

	mu     sync.Mutex
	conns  map[string]*conn
	lastID uint64
	// adopted is the number of the refresh that found the topology, so that a slow, older one
	// cannot replace it.
	adopted uint64
}

// Connect reads the grid's topology. It fails if no server answers, without trying again.
func Connect(ctx context.Context, options Options) (*Client, error) {
	c := Open(options)
	if _, err := c.Refresh(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close ends all connections. Calls in progress return ErrClosed.
func (c *Client) Close() {
	c.mu.Lock()
	c.end(ErrClosed)
	c.mu.Unlock()
	c.tasks.Wait()
}

// Topology returns the latest known topology. It is refreshed when a call meets a change.
func (c *Client) Topology() *Topology { return c.topology.Load() }

// Disconnects counts the connections that have ended. WAIT vouches only for writes made on its own
// connection, so it proves nothing if this number has changed since before those writes.
func (c *Client) Disconnects() uint64 { return c.disconnects.Load() }

// Refresh asks the servers for the topology and adopts it.
func (c *Client) Refresh(ctx context.Context) (*Topology, error) {
	number := c.refreshes.Add(1)
	found, err := c.options.discover(ctx, c.Topology())
	if err != nil {
		return nil, fmt.Errorf("read the grid's topology: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.Topology()
	if number < c.adopted {
		return old, nil
	}
	c.adopted = number
	if found.Equal(old) {
		return old, nil
	}
	c.topology.Store(found)
	for addr, conn := range c.conns {
		if old.HasPrimary(addr) && !found.HasPrimary(addr) {
			conn.stop(errors.New("the server is no longer a primary"))
		}
	}
	return found, nil
}

// HasPrimary reports whether the server at addr is the primary of a group.
func (t *Topology) HasPrimary(addr string) bool {
	return slices.ContainsFunc(t.Groups, func(g Group) bool { return g.Primary == addr })
}

// connTo returns the connection to a server at once. A new one connects in the background.
func (c *Client) connTo(addr string) *conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if existing := c.conns[addr]; existing != nil {
		return existing
	}
	if c.life.Err() != nil {
		return &conn{addr: addr, err: ErrClosed}
	}
	c.lastID++
	ctx, stop := context.WithCancelCause(c.life)
	fresh := &conn{id: c.lastID, addr: addr, stop: stop, wake: clock.NewBell()}
	c.conns[addr] = fresh
	c.tasks.Go(func() {
		fresh.run(ctx, c.options)
		c.disconnects.Add(1)
		c.mu.Lock()
		delete(c.conns, fresh.addr)
		c.mu.Unlock()
		fresh.fail(context.Cause(ctx))
	})
	return fresh
}

// watch finds servers that have gone silent without closing. It counts ticks and not time, so that
// a pause of this process is not held against them.
func (c *Client) watch() {
	for clock.Sleep(c.life, watchTick) {
		c.mu.Lock()
		for _, conn := range c.conns {
			if !conn.silent() {
				conn.silentTicks = 0
				continue
			}
			if conn.silentTicks++; conn.silentTicks%suspectTicks == 0 {
				c.stale.Ring()
			}
			if conn.silentTicks >= int(SilenceLimit/watchTick) {
				conn.stop(fmt.Errorf("silent for %v", SilenceLimit))
			}
		}
		c.mu.Unlock()
	}
}

func (c *Client) refreshWhenStale() {
	for {
		select {
		case <-c.stale:
			// If this fails, the calls that need it fail again, ask again and report their own cause.
			_, _ = c.Refresh(c.life)
			clock.Sleep(c.life, refreshPause)
		case <-c.life.Done():
			return
		}
	}
}
