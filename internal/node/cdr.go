package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/cdr"
	"github.com/sidingdb/siding/internal/cdr/supply"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/grid"
)

// CDRRole names the role that works on call-record files.
const CDRRole = "cdr"

// The rejected records that one call of the admin API gives.
const (
	usualRejects = 100
	maxRejects   = 1000
)

func cdrRole() role {
	return role{name: CDRRole, configured: func(c *config.Config) bool { return c.CDR != nil && c.CDR.Inbox != "" }, start: startCDR}
}

// CDRRules says where a configuration's rules are. tables names files in place of those in a rules file.
func CDRRules(c *config.Config, tables map[string]string) supply.Options {
	o := supply.Options{
		File: string(c.CDR.Rules), View: c.CDR.RulesView, Tables: tables,
		Shelf: filepath.Join(c.CDRState(), "rules"), Product: c.Product,
	}
	if c.HasGrid() {
		o.Connect = func(ctx context.Context) (*grid.Client, error) { return ConnectGrid(ctx, c) }
	}
	return o
}

// CDRPlace says where a configuration's call records go.
func CDRPlace(c *config.Config) cdr.Place {
	return cdr.Place{State: c.CDRState(), Out: string(c.CDR.Out), Corrections: c.CDR.CorrectionsDir()}
}

// CDRWatcher returns the watcher of a configuration's feed. With the embedded coordinator there is only
// one host, whose processes know each other by their locks.
func CDRWatcher(c *config.Config, rules *supply.Source, log *slog.Logger) (*cdr.Watcher, error) {
	f := c.CDR
	feed := cdr.Feed{
		Place: CDRPlace(c), Inbox: string(f.Inbox), Archive: string(f.Archive),
		Types: f.Types, Ignore: f.Ignore, Settle: f.Settle, Silence: f.Silence,
		Workers: f.Workers.Policy(), HungAfter: f.Workers.HungAfter, Rules: rules.Load, Log: log,
	}
	if c.Coordinator.Kind != config.Embedded {
		feed.Coordinator = Coordinator(c)
	}
	return cdr.NewWatcher(feed)
}

func startCDR(_ context.Context, n *Node) (service, error) {
	rules := supply.New(CDRRules(n.config, nil))
	w, err := CDRWatcher(n.config, rules, n.log)
	if err != nil {
		return service{}, err
	}
	n.metrics.MustRegister(w)
	n.reporters = append(n.reporters, func(s *ops.Status) { s.CDR = new(w.Status()) })
	ops.CDRRejects.Handle(n.admin, func(_ context.Context, r ops.CDRRejectsRequest) ([]cdr.Reject, error) {
		return cdr.Rejects(w.State, min(cmp.Or(r.Limit, usualRejects), maxRejects))
	})
	ops.CDRRecycle.Handle(n.admin, func(ctx context.Context, _ admin.None) (cdr.Report, error) { return w.Recycle(ctx) })
	ops.CDRReprocess.Handle(n.admin, func(ctx context.Context, r ops.CDRReprocessRequest) (cdr.Report, error) {
		report, err := w.Reprocess(ctx, r.File)
		if _, refused := errors.AsType[cdr.UsageError](err); refused {
			err = admin.RequestError(err.Error())
		}
		return report, err
	})
	return service{run: func(ctx context.Context) error {
		defer rules.Close()
		w.Run(ctx)
		return nil
	}}, nil
}
