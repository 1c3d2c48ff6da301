package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/grid"
)

// GridRole names the role that runs the servers of a local grid.
const GridRole = "grid"

const (
	gridDir = "grid"
	// reconnectPause is the time between attempts to reach a grid that is away.
	reconnectPause = 2 * time.Second
)

func gridRole() role {
	return role{name: GridRole, configured: func(c *config.Config) bool { return len(localCenters(c)) > 0 }, start: startGrid}
}

// localCenters lists the process's own centers whose servers it starts.
func localCenters(c *config.Config) []string {
	return slices.DeleteFunc(c.OwnCenters(), func(name string) bool { return c.Centers[name].Grid.Local == nil })
}

func startGrid(ctx context.Context, n *Node) (service, error) {
	centers := localCenters(n.config)
	n.locals = map[string]*agent.Local{}
	for _, center := range centers {
		local, err := startLocal(ctx, n.config.At(center), n.log)
		if err != nil {
			for _, started := range n.locals {
				err = errors.Join(err, started.Stop())
			}
			return service{}, err
		}
		n.locals[center] = local
	}
	run := func(ctx context.Context) error {
		running, ctx := errgroup.WithContext(ctx)
		for _, local := range n.locals {
			running.Go(func() error { return local.Run(ctx) })
		}
		return running.Wait()
	}
	return service{run: run, addr: n.locals[centers[0]].Options().Addrs[0]}, nil
}

// localDir returns the folder of the home center's local grid.
func localDir(c *config.Config) string {
	if c.Home == config.OnlyCenter {
		return DataDir(c.DataDir).path(gridDir)
	}
	return DataDir(c.DataDir).path(gridDir + "-" + c.Home)
}

func startLocal(ctx context.Context, c *config.Config, log *slog.Logger) (*agent.Local, error) {
	shape := c.Grid.Local
	return agent.StartLocal(ctx, agent.LocalConfig{Dir: localDir(c), Groups: shape.Groups, Replicas: shape.Replicas, Port: shape.Port, Log: log})
}

// GridOptions says how to reach the grid of a configuration's home center.
func GridOptions(c *config.Config) (grid.Options, error) {
	if c.Grid.Local != nil {
		return agent.LocalOptions(localDir(c))
	}
	g := c.Grid
	return grid.Options{Addrs: g.Addrs, Username: g.Username, Password: g.Password, TLS: g.TLS.Config()}, nil
}

// ConnectGrid returns a new client of a configuration's grid.
func ConnectGrid(ctx context.Context, c *config.Config) (*grid.Client, error) {
	options, err := GridOptions(c)
	if err != nil {
		return nil, err
	}
	return grid.Connect(ctx, options)
}

// connectGrid returns a client for one role, so that no role waits behind another's commands. On a
// restart it waits for a grid that is away.
func (n *Node) connectGrid(ctx context.Context) (*grid.Client, error) {
	for {
		client, err := ConnectGrid(ctx, n.config)
		if errors.Is(err, agent.ErrNoLocalGrid) {
			return nil, fmt.Errorf("%w; add %s to --roles", err, GridRole)
		}
		if err == nil || !n.restart {
			return client, err
		}
		n.log.Warn("waiting for the grid", "error", err)
		if !clock.Sleep(ctx, reconnectPause) {
			return nil, ctx.Err()
		}
	}
}

// withGrid calls use while the grid runs, starting a local one just for that. It does nothing if
// the grid is local and has never been made. The caller must hold the grid role's lock.
func withGrid(ctx context.Context, c *config.Config, log *slog.Logger, use func(grid.Options) error) error {
	options, err := GridOptions(c)
	switch {
	case errors.Is(err, agent.ErrNoLocalGrid):
		return nil
	case err != nil:
		return err
	case c.Grid.Local == nil:
		return use(options)
	}
	local, err := startLocal(ctx, c, log)
	if err != nil {
		return err
	}
	return errors.Join(use(local.Options()), local.Stop())
}
