package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/console"
	"github.com/sidingdb/siding/internal/console/account"
	"github.com/sidingdb/siding/internal/grid/control"
)

// ConsoleRole names the role that monitors the product, sends alerts, and serves the console, the admin API and /metrics.
const ConsoleRole = "console"

// AlertsPath is the page that alerts link to.
const AlertsPath = "/alerts"

const consoleDir = "console"

// consoleRole starts last, so that it finds the operations and the state of all the others.
func consoleRole() role {
	return role{name: ConsoleRole, configured: func(*config.Config) bool { return true }, start: startConsole}
}

func startConsole(ctx context.Context, n *Node) (service, error) {
	c := n.config.Console
	var err error
	if c.Token == "" {
		if c.Token, err = admin.EnsureToken(string(n.dir)); err != nil {
			return service{}, err
		}
	}
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(c.Listen, config.DefaultConsole))
	if err != nil && c.Listen == "" {
		// Commands find the console by its record, so any port will do.
		l, err = new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	}
	if err != nil {
		return service{}, listenError(err, "console.listen")
	}
	if c.TLS != nil {
		l = tls.NewListener(l, c.TLS.Config())
	}
	release, err := n.buildConsole(ConsoleURL(n.config, l.Addr().String()))
	if err != nil {
		return service{}, errors.Join(err, l.Close())
	}
	run := func(ctx context.Context) error {
		defer release()
		if !n.awaitStart(ctx) { // Until then the process's status is still being written.
			return l.Close()
		}
		running, ctx := errgroup.WithContext(ctx)
		running.Go(func() error { n.monitor.Run(ctx); return nil })
		running.Go(func() error { return n.admin.Serve(ctx, l, c.Token) })
		return running.Wait()
	}
	return service{run: run, addr: l.Addr().String(), tls: c.TLS != nil}, nil
}

// buildConsole adds the monitor, the alerts, the accounts and the pages to the admin API.
func (n *Node) buildConsole(url string) (release func(), err error) {
	c, s := n.config, n.admin
	if err := os.MkdirAll(n.dir.path(consoleDir), 0o700); err != nil {
		return nil, err
	}
	accounts, err := account.Open(n.dir.path(consoleDir, "accounts.json"))
	if err != nil {
		return nil, err
	}
	jobs, err := n.openJobDatabases()
	if err != nil {
		return nil, err
	}
	alerts := alert.Open(alert.Options{
		Policy: c.Alerts.Policy(), Channels: c.Alerts.Routes(), Product: c.Product, URL: url + AlertsPath,
		File: n.dir.path(consoleDir, "alerts.json"), Log: n.log,
	})
	journal := console.OpenJournal(n.dir.path(consoleDir, "audit.json"), n.log)
	n.monitor = n.newMonitor(url, alerts, jobs)
	o := console.Options{
		Product: c.Product, Version: n.status.Version, URL: url, Views: c.ViewNames(), Queued: c.Queued(), Roles: AgentRoles(),
		Snapshot: n.monitor.Snapshot, History: &n.monitor.History, Alerts: alerts, Accounts: accounts, Journal: journal, Admin: s, Reach: n.reach, Log: n.log,
	}
	if len(c.Views) > 0 {
		o.Sources = c.SourceNames()
	}
	pages := console.New(o)
	s.Pages, s.Audit, s.Hosts = pages, journal.Record, c.Console.Hosts
	s.Fronted = c.Console.URL != ""
	if hostname, err := os.Hostname(); err == nil {
		s.Hosts = append(slices.Clip(s.Hosts), hostname)
	}
	accounts.Handle(s, url)
	ops.HandleAlerts(s, alerts)
	ops.GetStatus.Handle(s, func(context.Context, admin.None) (ops.Status, error) { return n.report(), nil })
	for _, share := range []func(*admin.Server){
		ops.GetStatus.Share, ops.GetJob.Share, control.GetStatus.Share, control.GetEvents.Share, control.GetOperation.Share,
	} {
		share(s)
	}
	return func() { pages.Close(); jobs.close() }, nil
}

// ConsoleURL returns where people open a console that listens at addr.
func ConsoleURL(c *config.Config, addr string) string {
	if c.Console.URL != "" {
		return c.Console.URL
	}
	if host, port, _ := net.SplitHostPort(addr); host == "" || net.ParseIP(host).IsUnspecified() {
		hostname, _ := os.Hostname()
		addr = net.JoinHostPort(cmp.Or(hostname, "localhost"), port)
	}
	if c.Console.TLS != nil {
		return "https://" + addr
	}
	return "http://" + addr
}
