package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/postgres"
)

// MirrorRole names the role that keeps the grid equal to the source.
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

// Source returns a configuration's source, which changes the database only if prepare is set.
// log may be nil.
func Source(c *config.Config, prepare bool, log *slog.Logger) (*postgres.Source, error) {
	name, url := c.Source()
	return postgres.New(postgres.Config{Product: c.Product, Name: name, URL: url, Views: c.Definitions(), Prepare: prepare, Log: log})
}

func startMirror(_ context.Context, n *Node) (service, error) {
	c := n.config
	source, err := Source(c, n.prepare, n.log)
	if err != nil {
		return service{}, err
	}
	options, err := GridOptions(c)
	if err != nil {
		return service{}, err
	}
	name, _ := c.Source()
	m := mirror.New(mirror.Config{
		Product: c.Product, Name: name, Source: source, Views: c.Definitions(),
		Grid: options, SpillDir: n.dir.path(spillDir),
		LoadRate: c.Mirror.LoadRate, FullCheck: mirror.Window(c.Mirror.FullCheck),
		RollingShare: float64(c.Mirror.RollingCheck), RollingPeriod: c.Mirror.RollingPeriod,
		Log: n.log, Metrics: n.metrics,
	})
	n.reporters = append(n.reporters, func(s *admin.Status) { s.Mirrors = append(s.Mirrors, m.Status()) })
	admin.Verify.Handle(n.admin, func(ctx context.Context, r admin.VerifyRequest) (mirror.Comparison, error) {
		return m.Verify(ctx, r.View, r.Repair)
	})
	admin.Reload.Handle(n.admin, func(ctx context.Context, r admin.ReloadRequest) (admin.None, error) {
		return admin.None{}, m.Reload(ctx, r.View)
	})
	admin.Refresh.Handle(n.admin, func(ctx context.Context, r admin.RefreshRequest) (admin.None, error) {
		if len(r.Keys) == 0 {
			return admin.None{}, admin.RequestError("name at least one key")
		}
		return admin.None{}, m.Refresh(ctx, r.View, r.Keys)
	})
	admin.Explain.Handle(n.admin, func(ctx context.Context, r admin.ExplainRequest) (mirror.Explanation, error) {
		return m.Explain(ctx, r.View, r.Key)
	})
	run := func(ctx context.Context) error {
		// A start that fails later, on a port in use for instance, must not leave a new slot holding WAL.
		select {
		case <-n.started:
			return m.Run(ctx)
		case <-ctx.Done():
			return nil
		}
	}
	return service{run: run}, nil
}

// DropMirror removes all that the mirror keeps in the source, the grid and the data directory, and
// returns the number of keys. It calls confirm first, unless a running process rules it out anyway.
func DropMirror(ctx context.Context, c *config.Config, confirm func() error, log *slog.Logger) (keys int64, err error) {
	dir := DataDir(c.DataDir)
	release, err := dir.Lock(RoleNames())
	if errors.Is(err, ErrBusy) {
		return 0, fmt.Errorf("siding up is running on %s; stop it, and any standby, first", dir)
	} else if err != nil {
		return 0, err
	}
	defer release()
	if _, err := dir.lastStart(c); err != nil {
		return 0, err
	}
	if err := confirm(); err != nil {
		return 0, err
	}

	// The source goes first: it alone knows of a process on another host, and its slot does harm
	// for as long as it stays.
	source, err := Source(c, false, log)
	if err == nil {
		err = source.Drop(ctx)
	}
	var left error
	switch {
	case errors.Is(err, mirror.ErrLocked):
		return 0, errors.New("siding up is running elsewhere on this source; stop it, and any standby, first")
	case errors.Is(err, postgres.ErrPublicationLeft):
		// The keys must go all the same: without the slot they would be served and never renewed.
		left = fmt.Errorf("the keys are gone; %w", err)
	case err != nil:
		return 0, err
	}
	err = withGrid(ctx, c, log, func(options grid.Options) (err error) {
		keys, err = mirror.Drop(ctx, options, c.Product)
		return err
	})
	if err != nil {
		return keys, fmt.Errorf("the slot is gone, but not the keys; run this again: %w", err)
	}
	return keys, errors.Join(left, os.RemoveAll(dir.path(spillDir)), os.RemoveAll(dir.path(startedFile)))
}
