// Package traffictest gives tests two centers on real servers, and routers between them.
package traffictest

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/traffic"
	"github.com/sidingdb/siding/internal/view"
	"github.com/sidingdb/siding/internal/view/viewtest"
)

// Patience is a time-out that only a failing test reaches.
const Patience = time.Minute

// View names the view that both centers have.
const View = "people"

// The indexes of the centers.
const (
	East = iota
	West
)

// A Center is a grid with a complete view, and a writer of that.
type Center struct {
	*viewtest.Writer
	Servers *stack.Grid
	Site    traffic.Site
	t       *testing.T
}

// Centers are east and west.
type Centers [2]*Center

// Start starts both grids. West's has the given shape, and east's is one server.
func Start(t *testing.T, west stack.GridConfig) Centers {
	t.Helper()
	return Centers{startCenter(t, "east", stack.GridConfig{}), startCenter(t, "west", west)}
}

func startCenter(t *testing.T, name string, shape stack.GridConfig) *Center {
	t.Helper()
	c := &Center{Servers: stacktest.Grid(t, shape), t: t}
	c.Site = traffic.Site{Name: name, Grid: grid.Options{Addrs: c.Servers.Addrs(), Password: shape.Password}}
	c.Writer = &viewtest.Writer{Descriptor: viewtest.Describe(View), Client: grid.Open(c.Site.Grid)}
	t.Cleanup(c.Client.Close)
	c.Layout = name // Centers need not have the same.
	c.Key[0].Kind = view.Number
	c.Load(0)
	return c
}

// Load makes the view complete and fresh. The keys "0" to n-1 get a row that names the center.
func (c *Center) Load(n int) {
	c.t.Helper()
	for key := range n {
		c.Put(fmt.Sprint(key), "1", fmt.Sprintf(`{"center":%q,"key":%d}`, c.Site.Name, key))
	}
	c.MarkAll().Publish()
	c.Lag(0)
}

// Lag makes the view so stale.
func (c *Center) Lag(staleness time.Duration) {
	c.t.Helper()
	c.Send("SET", view.FreshKey(View), "", "PX", fmt.Sprint((view.FreshSpan - staleness).Milliseconds()))
	c.Write()
}

// Write makes the changes that the Writer has gathered.
func (c *Center) Write() {
	c.t.Helper()
	if err := c.Flush(c.t.Context()); err != nil {
		c.t.Fatal(err)
	}
}

// Config returns that of a process at home in the east, with no coordinator. No limit in it can pass
// merely because the machine is busy.
func (cs Centers) Config() traffic.Config {
	dir := cs[East].t.TempDir()
	return traffic.Config{
		Product: "test", Sites: []traffic.Site{cs[East].Site, cs[West].Site}, Views: []string{View},
		Limits: traffic.Limits{Timeout: Patience, MaxLag: time.Hour},
		File:   filepath.Join(dir, "traffic.json"), Reader: dir, Roles: []string{"api"},
		Coordinator: func(context.Context) (coord.Session, error) { return nil, coord.ErrAbsent },
	}
}

// A Router is closed when its test ends.
type Router struct {
	*traffic.Router
	t *testing.T
}

// StartRouter starts a Router.
func StartRouter(t *testing.T, config traffic.Config) Router {
	t.Helper()
	r, err := traffic.Start(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	return Router{r, t}
}

// Split waits until both centers serve, and gives east a share and west the rest.
func (r Router) Split(east int) {
	r.t.Helper()
	stacktest.Await(r.t, "the split is made", func() bool {
		o, err := r.Change(r.t.Context(), traffic.Change{Shares: traffic.Shares{"east": east, "west": 100 - east}, Force: true})
		return err == nil && len(o.Setting.Despite) == 0
	})
}

// Await waits until a center is in a state.
func (r Router) Await(center int, state traffic.State) {
	r.t.Helper()
	stacktest.Await(r.t, "a center is "+string(state), func() bool { return r.Plan().Health(center).State == state })
}
