//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/bench/internal/site"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack"
)

// hosts are the addresses of the agents and their servers. Clients connect from 127.0.0.1.
var hosts = []string{"127.0.0.11", "127.0.0.12", "127.0.0.13", "127.0.0.14"}

const (
	password  = "drill"
	proxyAddr = "127.0.0.1:6380"
	// Checks are off, so that nothing mends a fault of the mirror before it is counted.
	configuration = `
sources: {main: %q}
views: {contacts: {key: username, lookups: [id_no]}}
mirror: {rolling_check: off, full_check: off}
grid: {addrs: [127.0.0.11:7000, 127.0.0.12:7000, 127.0.0.13:7000], password: drill}
agents: {hosts: [127.0.0.11:6900, 127.0.0.12:6900, 127.0.0.13:6900, 127.0.0.14:6900], token: drill}
proxy: {wait_for_replicas: %t}
`
	schema = `
CREATE TABLE contacts (id bigint PRIMARY KEY, username text, id_no text, name text, phone text, trips int, updated_at timestamptz);
INSERT INTO contacts SELECT i, 'user' || i %% (%[1]d / 8), 'N' || i, md5(i::text), 13800000000 + i, 0, now() FROM generate_series(1, %[1]d) i`
)

// The processes besides the agents, which are named by their hosts.
const (
	controller = "controller" // also runs the mirror
	proxy      = "proxy"
)

// A rig is a database, four agents, a controller with the mirror, and a proxy.
type rig struct {
	settings
	*site.Site
	ctx      context.Context
	postgres *stack.Postgres
	version  string
	loadTime time.Duration
	figures  []figures.Figure
}

func (r *rig) build() (err error) {
	r.Env = []string{"SIDING_GRID_PASSWORD=" + password}
	if r.postgres, err = stack.StartPostgres(r.ctx, stack.PostgresConfig{}); err != nil {
		return err
	}
	r.Defer(r.postgres.Close)
	if err := errors.Join(
		r.postgres.Exec(r.ctx, fmt.Sprintf(schema, r.rows)),
		r.Write("siding.yaml", configuration, r.postgres.URL(), r.waitForReplicas),
	); err != nil {
		return err
	}
	for _, host := range hosts {
		if err := r.start(host); err != nil {
			return err
		}
	}
	if err := r.launch(controller, "Siding is ready", "up", "--roles", "controller"); err != nil {
		return err
	}
	if _, err := r.Run("grid", "create", "--groups", "3", "--replicas", "1"); err != nil {
		return err
	}
	r.Process(controller).End(syscall.SIGTERM)
	began := time.Now()
	if err := r.start(controller); err != nil {
		return err
	}
	r.loadTime = time.Since(began)
	grid, err := r.Shell().AwaitHealthy()
	if err != nil {
		return err
	}
	r.version = grid.Groups[0].Primary.Version
	return r.start(proxy)
}

func (r *rig) start(name string) error {
	switch name {
	case controller:
		return r.launch(name, "Siding is ready", "up", "--prepare", "--roles", "mirror,controller")
	case proxy:
		return r.launch(name, "Siding is ready", "up", "--roles", "proxy")
	}
	return r.launch(name, "listening", "agent", "--listen", name+":6900", "--data-dir", name)
}

func (r *rig) launch(name, ready string, args ...string) error {
	return r.Launch(name, ready, r.Siding(args...))
}

// crash kills one of Siding's processes, and starts it again a second later.
func (r *rig) crash(name string) error {
	r.Process(name).End(syscall.SIGKILL)
	r.Wait(time.Second)
	return r.start(name)
}

func (r *rig) pid(s plan.Server) (int, error) {
	conn := server.NewConn(s.Addr, server.Auth{Password: password})
	defer conn.Close()
	info, err := conn.Fields(r.ctx, "INFO", "server")
	if err == nil && info.Int("process_id") <= 1 {
		err = fmt.Errorf("%s does not give its process ID", s)
	}
	return int(info.Int("process_id")), err
}

func hostOf(s plan.Server) string {
	host, _, _ := net.SplitHostPort(s.Addr)
	return host
}
