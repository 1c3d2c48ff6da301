package node

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/rabbitmq"
)

// MirrorRole names the role that keeps the grids equal to the sources.
const MirrorRole = "mirror"

const spillDir = "spill"

func mirrorRole() role {
	return role{
		name:       MirrorRole,
		needs:      []string{GridRole, ConsoleRole},
		configured: func(c *config.Config) bool { return len(c.Views) > 0 },
		start:      startMirror,
	}
}

// mirrors holds a process's mirrors by center: one for each source. No name means home.
type mirrors map[string][]*mirror.Mirror

func startMirror(_ context.Context, n *Node) (service, error) {
	byCenter := mirrors{}
	var all []*mirror.Mirror
	for _, center := range n.config.OwnCenters() {
		census := mirror.NewCensus()
		for _, source := range n.config.SourceNames() {
			m, err := n.newMirror(source, center, census)
			if err != nil {
				return service{}, err
			}
			byCenter[center], all = append(byCenter[center], m), append(all, m)
			n.reporters = append(n.reporters, func(s *ops.Status) { s.Mirrors = append(s.Mirrors, m.Status()) })
		}
	}
	byCenter[""] = byCenter[n.config.Home]
	byCenter.handle(n.admin)
	run := func(ctx context.Context) error {
		// A start that fails later, on a port in use for instance, must not leave a new slot holding WAL.
		if !n.awaitStart(ctx) {
			return nil
		}
		running, ctx := errgroup.WithContext(ctx)
		for _, m := range all {
			running.Go(func() error { return m.Run(ctx) })
		}
		running.Go(func() error { n.dropAbandoned(ctx); return nil })
		return running.Wait()
	}
	return service{run: run}, nil
}

func (n *Node) newMirror(name, center string, census *mirror.Census) (*mirror.Mirror, error) {
	c := n.config
	options, err := GridOptions(c.At(center))
	if err != nil {
		return nil, err
	}
	var source mirror.Source
	if c.Queued() {
		source = rabbitmq.NewSource(Queue(c, name, center), c.Definitions(), n.log)
	} else {
		source, err = Source(c, config.Follower{Source: name, Center: center}, n.prepare, n.log)
	}
	if err != nil {
		return nil, err
	}
	return mirror.New(mirror.Config{
		Product: c.Product, Center: center, Name: name, Shards: c.SourceNames(), Source: source, Views: c.Definitions(),
		Grid: options, Census: census, SpillDir: n.dir.path(spillDir),
		LoadRate: c.Mirror.LoadRate, FullCheck: mirror.Window(c.Mirror.FullCheck),
		RollingShare: float64(c.Mirror.RollingCheck), RollingPeriod: c.Mirror.RollingPeriod,
		Log: n.log, Metrics: n.metrics,
	}), nil
}

func (ms mirrors) handle(server *admin.Server) {
	ops.Verify.Handle(server, func(ctx context.Context, r ops.VerifyRequest) ([]mirror.Comparison, error) {
		return onEachSource(ctx, ms, r.Center, func(ctx context.Context, m *mirror.Mirror) (mirror.Comparison, error) {
			return m.Verify(ctx, r.View, r.Repair, r.Series)
		})
	})
	ops.Reload.Handle(server, func(ctx context.Context, r ops.ReloadRequest) (admin.None, error) {
		_, err := onEachSource(ctx, ms, r.Center, func(ctx context.Context, m *mirror.Mirror) (admin.None, error) {
			return admin.None{}, m.Reload(ctx, r.View)
		})
		return admin.None{}, err
	})
	ops.Refresh.Handle(server, func(ctx context.Context, r ops.RefreshRequest) (admin.None, error) {
		if len(r.Keys) == 0 {
			return admin.None{}, admin.RequestError("name at least one key")
		}
		_, err := onEachSource(ctx, ms, r.Center, func(ctx context.Context, m *mirror.Mirror) (admin.None, error) {
			return admin.None{}, m.Refresh(ctx, r.View, r.Keys)
		})
		return admin.None{}, err
	})
	ops.Explain.Handle(server, func(ctx context.Context, r ops.ExplainRequest) (mirror.Explanation, error) {
		parts, err := onEachSource(ctx, ms, r.Center, func(ctx context.Context, m *mirror.Mirror) (mirror.Explanation, error) {
			return m.Explain(ctx, r.View, r.Key)
		})
		if err != nil {
			return mirror.Explanation{}, err
		}
		return mirror.JoinExplanations(parts), nil
	})
}

// onEachSource calls all the mirrors of a center at once, and returns their results in order.
func onEachSource[Result any](ctx context.Context, ms mirrors, center string, call func(context.Context, *mirror.Mirror) (Result, error)) ([]Result, error) {
	shards := ms[center]
	if len(shards) == 0 {
		return nil, admin.RequestError(fmt.Sprintf("this process does not mirror into %q; ask the one that does, which commands find if all have one console.token", center))
	}
	results := make([]Result, len(shards))
	calls, ctx := errgroup.WithContext(ctx)
	for i, m := range shards {
		calls.Go(func() (err error) {
			if results[i], err = call(ctx, m); err != nil && len(shards) > 1 {
				return fmt.Errorf("source %s: %w", m.Status().Source, err)
			}
			return err
		})
	}
	return results, calls.Wait()
}
