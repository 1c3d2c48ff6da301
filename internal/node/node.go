// Package node starts and stops the roles of one process. A role is one file here and one line in
// roles.go.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/monitor"
)

// Options say what a process runs.
type Options struct {
	Config *config.Config
	// Roles is a result of SelectRoles.
	Roles   []string
	Version string
	Log     *slog.Logger
	// Prepare lets the mirror change the source as its views need.
	Prepare bool
	// Preflight, if set, may refuse the start. It is called once the roles have been claimed, and is
	// told whether the data directory has seen a start before.
	Preflight func(ctx context.Context, restart bool) error
	// Watch, if set, is called once every role has started. It must return when its context ends.
	Watch func(ctx context.Context, status func() ops.Status)
}

// A Node is what the roles of one process share. Its fields change only while roles are starting.
type Node struct {
	config  *config.Config
	dir     DataDir
	log     *slog.Logger
	metrics *prometheus.Registry
	prepare bool
	// restart says that the configuration has started before, so a server that does not answer is
	// more likely away than misconfigured.
	restart   bool
	lastStart *start
	// locals holds the grids that this process runs, by center.
	locals map[string]*agent.Local
	// started is closed once every role has started.
	started chan struct{}
	// coordinator can be dialled for all the life of every role, though it may be away.
	coordinator coord.Dialer
	// Each of a center's refreshers is called for a new routing table there.
	refreshers map[string][]func(context.Context) error
	// traffic chooses among centers.
	traffic *sharedRouter
	// admin takes the operations of roles. They are served if the console role runs.
	admin *admin.Server
	// status holds what never changes, and each of reporters adds a role's present state to a copy.
	status    ops.Status
	reporters []func(*ops.Status)
	// reporter leaves this process's figures for consoles. monitor is nil without the console role.
	reporter *monitor.Reporter
	monitor  *monitor.Monitor
}

// Run runs the roles until ctx ends, which is no error, or one of them fails. While another process
// runs any of them on the same data directory, it stands by.
func Run(ctx context.Context, o Options) error {
	n := &Node{config: o.Config, dir: DataDir(o.Config.DataDir), log: o.Log, metrics: monitor.ProcessMetrics()}
	release, err := n.dir.await(ctx, o.Roles, o.Log)
	if err != nil {
		return unlessStopped(ctx, err)
	}
	defer release()
	if n.lastStart, err = n.dir.lastStart(o.Config); err != nil {
		return err
	}
	n.prepare, n.restart = o.Prepare, n.lastStart != nil
	if o.Preflight != nil {
		if err := o.Preflight(ctx, n.restart); err != nil {
			return unlessStopped(ctx, err)
		}
	}

	n.refreshers = map[string][]func(context.Context) error{}
	defer n.openCoordinator(o.Roles)()
	n.admin = admin.NewServer(n.metrics, o.Log)
	n.traffic = n.newSharedRouter(o.Roles)
	defer n.traffic.close()
	n.status = ops.Status{Product: o.Config.Product, Version: o.Version, PID: os.Getpid(), Started: time.Now()}
	selected := slices.DeleteFunc(roles(), func(r role) bool { return !slices.Contains(o.Roles, r.name) })
	return n.run(ctx, selected, o.Watch)
}

func (n *Node) run(parent context.Context, selected []role, watch func(context.Context, func() ops.Status)) (err error) {
	ctx, end := context.WithCancel(parent)
	defer end()
	n.started, n.reporter = make(chan struct{}), n.newReporter()
	for _, r := range selected {
		s, startErr := r.start(ctx, n)
		if startErr != nil {
			return unlessStopped(ctx, fmt.Errorf("start the %s: %w", r.name, startErr))
		}
		described := s.describe(r.name)
		n.status.Roles = append(n.status.Roles, described)
		stop := launch(ctx, r.name, s, end)
		defer func() { err = errors.Join(err, stop()) }()
		if err := n.dir.record(described); err != nil {
			return err
		}
		if s.addr != "" {
			n.log.Info("listening", "role", r.name, "addr", s.addr)
		}
	}
	if err := n.dir.recordStart(n.config, n.lastStart); err != nil {
		return err
	}
	close(n.started)
	var registry sync.WaitGroup
	defer registry.Wait()
	registry.Go(func() { n.register(ctx) })
	registry.Go(func() { n.reporter.Run(ctx) })
	if watch != nil {
		watch(ctx, n.report)
	}
	<-ctx.Done()
	n.log.Info("stopping")
	return nil
}

// awaitStart waits until every role has started. It reports false if ctx ends first.
func (n *Node) awaitStart(ctx context.Context) bool {
	select {
	case <-n.started:
		return true
	case <-ctx.Done():
		return false
	}
}

// launch runs a service until the returned function is called, which gives its result. The end of
// ctx does not stop it, so that services can be stopped one by one.
func launch(ctx context.Context, name string, s service, ended func()) (stop func() error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	result := make(chan error, 1)
	go func() {
		defer ended()
		err := s.run(ctx)
		if ctx.Err() == nil && err == nil {
			err = errors.New("it ended by itself")
		}
		if err = unlessStopped(ctx, err); err != nil {
			err = fmt.Errorf("run the %s: %w", name, err)
		}
		result <- err
	}()
	return func() error {
		cancel()
		return <-result
	}
}

// unlessStopped drops an error that only reports the end of ctx.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func (n *Node) report() ops.Status {
	status := n.status
	for _, add := range n.reporters {
		add(&status)
	}
	return status
}
