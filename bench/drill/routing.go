//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/bench/internal/site"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/control"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/node"
)

// reroute times how long the slowest of two proxies takes to act on a new routing table. It switches
// groups over behind the controller's back, so that the time includes its noticing.
func reroute(r *rig, g control.Status) error {
	const idle = "idle-proxy" // it has no clients, and so no redirections to learn from
	if err := r.launch(idle, "listening", "proxy", "--listen", "127.0.0.1:6381", "--grid", g.Groups[0].Primary.Addr,
		"--coordinator", "embedded", "--data-dir", "data"); err != nil {
		return err
	}
	defer r.Process(idle).End(syscall.SIGTERM)
	ctx, cancel := context.WithTimeout(r.ctx, site.Patience)
	defer cancel()
	session, err := node.Coordinator(&config.Config{Product: "siding", DataDir: config.Path(r.Path("data"))})(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	var slowest time.Duration
	for i, group := range g.Groups {
		if err := awaitRouting(ctx, session, i, group.Primary); err != nil {
			return err
		}
		for _, next := range []plan.Server{group.Replicas[0], group.Primary} {
			if _, err := r.Shell().AwaitHealthy(); err != nil {
				return err
			}
			heir := server.NewConn(next.Addr, server.Auth{Password: password})
			err := heir.SwitchOver(ctx)
			began := time.Now()
			if heir.Close(); err != nil {
				return err
			}
			if err := awaitRouting(ctx, session, i, next); err != nil {
				return err
			}
			slowest = max(slowest, time.Since(began))
		}
	}
	r.figures = append(r.figures, figures.Figure{
		Name: "every proxy has a routing change", Unit: "s", Siding: slowest.Seconds(), LowerIsBetter: true, Target: 1,
	})
	return nil
}

// awaitRouting waits until both proxies have acted on a table in which a server is its group's primary.
func awaitRouting(ctx context.Context, s coord.Session, group int, primary plan.Server) error {
	return server.Await(ctx, func() error {
		table, err := coord.ReadRouting(ctx, s, config.OnlyCenter)
		if err != nil || len(table.Groups) <= group || table.Groups[group].Primary != primary.Addr {
			return errors.Join(err, fmt.Errorf("the routing table does not have %s", primary))
		}
		members, err := coord.Members(ctx, s)
		proxies := 0
		for _, m := range members {
			if m.Roles[node.ProxyRole] != "" && m.Routing[config.OnlyCenter] >= table.Version {
				proxies++
			}
		}
		if proxies != 2 {
			return errors.Join(err, fmt.Errorf("%d proxies have version %d", proxies, table.Version))
		}
		return nil
	})
}
