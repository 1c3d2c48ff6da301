package control

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/server"
)

const (
	// publishInterval leaves processes half of a second in which to take up a change.
	publishInterval = 500 * time.Millisecond
	// announceTimeout is how long processes get to take up a table. A dead one holds nothing up.
	announceTimeout = 2 * time.Second
)

// A Controller takes the requests for one center's grid, and carries them out while it holds the lease.
type Controller struct {
	grid Grid
	dial coord.Dialer
	self coord.Member
	log  *slog.Logger

	// tried is closed once the first session has opened or failed to.
	tried     chan struct{}
	triedOnce sync.Once
	mu        sync.Mutex
	session   coord.Session // nil while there is none
	outage    error         // why there is none

	// badge and guard are replaced before the work of each session begins.
	badge string
	guard *guard

	publishing sync.Mutex
	client     *grid.Client // nil until the grid has answered
	published  *grid.Topology
	version    int64
}

// New returns a controller, which does nothing until it runs.
func New(g Grid, dial coord.Dialer, self coord.Member, log *slog.Logger) *Controller {
	return &Controller{grid: g, dial: dial, self: self, log: log, tried: make(chan struct{})}
}

// Run works until ctx ends, through any outage of the coordinator or the grid.
func (c *Controller) Run(ctx context.Context) {
	coord.Keep(ctx, c.dial, c.lead, func(err error) { c.setSession(nil, err) })
	c.setSession(nil, ctx.Err())
}

func (c *Controller) key(name string) string { return coord.CenterKey(c.grid.Center, name) }

func (c *Controller) setSession(s coord.Session, outage error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.session, c.outage = s, outage
	c.triedOnce.Do(func() { close(c.tried) })
}

// coordinator returns the present session.
func (c *Controller) coordinator(ctx context.Context) (coord.Session, error) {
	select {
	case <-c.tried:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session == nil {
		return nil, c.outage
	}
	return c.session, nil
}

func (c *Controller) lead(ctx context.Context, s coord.Session) error {
	c.setSession(s, nil)
	defer c.setSession(nil, coord.ErrSessionEnded)
	self, err := coord.Encode(c.self)
	if err != nil {
		return err
	}
	if err := coord.Acquire(ctx, s, c.key(leaderKey), self, func([]byte) { c.log.Info("another controller has the lease; standing by") }); err != nil {
		return err
	}
	defer c.stopPublishing()
	if c.badge, err = badgeOf(ctx, s, c.key(badgeKey)); err != nil {
		return err
	}
	c.guard = &guard{session: s, key: c.key(transitKey), departedKey: c.key(departedKey)}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.guard.watch(ctx, c.grid, c.log) })
	group.Go(func() error { return c.guard.sweep(ctx, c.grid, c.log) })
	group.Go(func() error { return c.work(ctx, s, c.key(mainLane)) })
	group.Go(func() error { return c.work(ctx, s, c.key(failoverLane)) })
	group.Go(func() error {
		for range clock.Ticks(ctx, publishInterval) {
			if _, err := c.publish(ctx, s); err != nil {
				c.log.Debug("cannot publish the routing table", "error", err)
			}
		}
		return ctx.Err()
	})
	return group.Wait()
}

// publish makes the routing table what clients of the grid see, and returns its version.
func (c *Controller) publish(ctx context.Context, s coord.Session) (int64, error) {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if c.client == nil {
		client, err := grid.Connect(ctx, c.grid.Options)
		if err != nil {
			return 0, err
		}
		c.client = client
	}
	topology, err := c.client.Refresh(ctx)
	if err != nil || c.published != nil && c.published.Equal(topology) {
		return c.version, err
	}
	routes := make([]coord.Route, len(topology.Groups))
	for i, g := range topology.Groups {
		routes[i] = coord.Route{Primary: g.Primary, Replicas: g.Replicas, Slots: server.Where(func(slot int) bool { return topology.Owner(slot) == i })}
	}
	version, err := coord.Publish(ctx, s, c.grid.Center, routes)
	if err == nil {
		c.published, c.version = topology, version
	}
	return version, err
}

func (c *Controller) stopPublishing() {
	c.publishing.Lock()
	defer c.publishing.Unlock()
	if c.client != nil {
		c.client.Close()
	}
	c.client, c.published = nil, nil
}

// announce publishes at once and waits briefly for the live processes. One that misses it learns
// from the cluster's redirections, so a failure here is none of the operation's.
func (c *Controller) announce(ctx context.Context, s coord.Session) {
	ctx, cancel := context.WithTimeout(ctx, announceTimeout)
	defer cancel()
	version, err := c.publish(ctx, s)
	if err == nil {
		err = server.Await(ctx, func() error {
			members, err := c.members(ctx, s)
			if i := slices.IndexFunc(members, func(m coord.Member) bool { return m.Routing[c.grid.Center] < version }); i >= 0 {
				return fmt.Errorf("process %d on %s has version %d", members[i].PID, members[i].Host, members[i].Routing[c.grid.Center])
			}
			return err
		})
	}
	if err != nil {
		c.log.Debug("not every process has the new routing table", "error", err)
	}
}
