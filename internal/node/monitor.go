package node

import (
	"context"
	"slices"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/control"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/insight"
	"github.com/sidingdb/siding/internal/monitor"
	"github.com/sidingdb/siding/internal/traffic"
)

func (d DataDir) reports() string { return d.path("run", "reports") }

func (n *Node) newReporter() *monitor.Reporter {
	return &monitor.Reporter{
		Dir: n.dir.reports(), Center: n.config.Home, Status: n.report, Metrics: n.metrics,
		Insights: map[string]func() insight.Report{}, Log: n.log,
	}
}

// serveMachine has an agent tell consoles about its host.
func serveMachine(s *admin.Server, dir DataDir, host *agent.Host) {
	gauge := &monitor.Gauge{DataDir: string(dir), ReportDir: dir.reports(), Watchdogs: []monitor.Watchdog{host.Obey}}
	monitor.GetMachine.Handle(s, gauge.Look)
}

// newMonitor returns the monitor of all centers, and has the admin API answer for it.
func (n *Node) newMonitor(url string, alerts *alert.Manager, jobs jobDatabases) *monitor.Monitor {
	c, own := n.config, n.admin.Client(admin.Caller{Right: admin.Viewer})
	gauge := &monitor.Gauge{DataDir: string(n.dir), ReportDir: n.dir.reports(), Own: n.reporter}
	for _, local := range n.locals {
		gauge.Watchdogs = append(gauge.Watchdogs, local.Obey)
	}
	o := monitor.Options{
		Dir: n.dir.path(consoleDir), Self: monitor.Product{Name: c.Product, URL: url}, Queued: c.Queued(),
		Machine: gauge.Look, Agents: map[string]*admin.Client{}, Coordinator: n.coordinator, Jobs: jobs.listers(n.config), Alerts: alerts, Log: n.log,
		Peer: func(m coord.Member) *admin.Client { return peerClient(c, m) },
	}
	if len(c.Views) > 0 {
		o.Sources = c.SourceNames()
	}
	if c.Coordinator.Kind != config.Embedded {
		o.Directory = CoordinatorAt(c.Coordinator, c.CoordinatorTLS.Config(), n.dir, monitor.DirectoryName)
	}
	if len(c.Centers) > 1 {
		o.Traffic = func(ctx context.Context) (traffic.Status, error) {
			return ops.GetTraffic.Call(ctx, own, admin.None{})
		}
	}
	for _, name := range c.CenterNames() {
		if !c.HasGrid() {
			break
		}
		o.Centers = append(o.Centers, monitor.CenterOptions{
			Name: name, Own: slices.Contains(c.OwnCenters(), name),
			Grid: func() (control.Grid, error) { return n.controlledGrid(name) },
			Operation: func(ctx context.Context) (control.Operation, error) {
				client, err := n.reach(ctx, admin.Caller{Right: admin.Viewer}, ControllerRole, name)
				if err != nil {
					return control.Operation{}, err
				}
				return control.GetOperation.Call(ctx, client, control.Query{Scope: control.Scope{Center: name}, Kind: plan.Move})
			},
		})
		if agents := c.Centers[name].Agents; agents != nil {
			for _, host := range agents.Hosts {
				o.Agents[host] = agentClient(agents, host)
			}
		}
	}
	m := monitor.New(o)
	n.admin.Figures = m.Metrics()
	monitor.GetMachine.Handle(n.admin, gauge.Look)
	monitor.Forget.Handle(n.admin, func(_ context.Context, id monitor.ProcessID) (admin.None, error) { return admin.None{}, m.Forget(id) })
	return m
}
