package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/traffic"
)

const trafficFile = "traffic.json"

// A sharedRouter is the one choice of center that the roles of a process go by. It starts when it is
// first needed, which is after any local grid has.
type sharedRouter struct {
	node *Node
	// serving lists the process's roles that serve reads.
	serving []string

	mu     sync.Mutex
	router *traffic.Router
}

// newSharedRouter gives the admin API its operations on traffic, if there are several centers.
func (n *Node) newSharedRouter(roles []string) *sharedRouter {
	s := &sharedRouter{node: n, serving: slices.DeleteFunc(slices.Clone(roles), func(r string) bool { return r != APIRole && r != ProxyRole })}
	if len(n.config.Centers) < 2 {
		return s
	}
	ops.GetTraffic.Share(n.admin)
	ops.GetTraffic.Handle(n.admin, func(ctx context.Context, _ admin.None) (traffic.Status, error) {
		r, err := s.get(ctx)
		if err != nil {
			return traffic.Status{}, err
		}
		return r.Status(ctx), nil
	})
	ops.SetTraffic.Handle(n.admin, func(ctx context.Context, change traffic.Change) (traffic.Outcome, error) {
		r, err := s.get(ctx)
		if err != nil {
			return traffic.Outcome{}, err
		}
		outcome, err := r.Change(ctx, change)
		if _, invalid := errors.AsType[traffic.InvalidError](err); invalid {
			err = admin.RequestError(err.Error())
		}
		return outcome, err
	})
	return s
}

func (s *sharedRouter) get(ctx context.Context) (*traffic.Router, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.router != nil {
		return s.router, nil
	}
	n := s.node
	t, err := trafficConfig(n.config, n.log)
	if err != nil {
		return nil, err
	}
	if t.Coordinator, t.Roles = n.coordinator, s.serving; len(s.serving) > 0 {
		host, _ := os.Hostname() // The directory and the roles tell a host's processes apart.
		t.Reader = strings.Join(append([]string{host, string(n.dir)}, s.serving...), " ")
	}
	if s.router, err = traffic.Start(ctx, t); err != nil {
		return nil, err
	}
	n.metrics.MustRegister(s.router)
	return s.router, nil
}

// forServing returns the router once some center answers. As with a single grid, only a restart waits
// for that.
func (s *sharedRouter) forServing(ctx context.Context) (*traffic.Router, error) {
	r, err := s.get(ctx)
	if err != nil {
		return nil, err
	}
	for {
		plan := r.Plan()
		best, _ := plan.Fittest(0)
		h := plan.Health(best)
		if h.State != traffic.Unreachable {
			return r, nil
		}
		if err = fmt.Errorf("no center answers; %s: %s", r.Centers()[best].Name, h.Reason); !s.node.restart {
			return nil, err
		}
		if s.node.log.Warn("waiting for a grid", "error", err); !clock.Sleep(ctx, reconnectPause) {
			return nil, ctx.Err()
		}
	}
}

func (s *sharedRouter) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.router != nil {
		s.router.Close()
	}
}

// OpenTraffic returns a router that serves no reads, for a command that finds no admin API to ask.
func OpenTraffic(ctx context.Context, c *config.Config, log *slog.Logger) (*traffic.Router, error) {
	t, err := trafficConfig(c, log)
	if err != nil {
		return nil, err
	}
	return traffic.Start(ctx, t)
}

func trafficConfig(c *config.Config, log *slog.Logger) (traffic.Config, error) {
	names := c.CenterNames()
	t := traffic.Config{
		Product: c.Product, Home: slices.Index(names, c.Home), Views: c.ViewNames(), Limits: traffic.Limits(c.Traffic),
		Coordinator: Coordinator(c), File: DataDir(c.DataDir).path(trafficFile), Log: log,
	}
	for _, name := range names {
		options, err := GridOptions(c.At(name))
		if errors.Is(err, agent.ErrNoLocalGrid) {
			err = fmt.Errorf("%w; run `siding up` here for all centers, or set centers.%s.grid.addrs", err, name)
		}
		if err != nil {
			return t, fmt.Errorf("center %s: %w", name, err)
		}
		t.Sites = append(t.Sites, traffic.Site{Name: name, Grid: options})
	}
	return t, nil
}
