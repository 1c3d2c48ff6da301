package cli

import (
	"context"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror/postgres"
	"github.com/sidingdb/siding/internal/node"
)

func (a *app) upCommand() *cobra.Command {
	var asked []string
	var prepare bool
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run the mirror and serve its views",
		Long: "Run every configured role, or some, until SIGTERM or Ctrl-C.\n\n" +
			"The source is changed only under --prepare. Without it, up prints the SQL that is needed and exits.\n" +
			"A second up on the same data directory stands by, and takes over when the first ends.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.load()
			if err != nil {
				return err
			}
			d := a.newDisplay(c.Log)
			defer d.close()
			return a.up(cmd.Context(), c, asked, prepare, d, func(_ context.Context, s admin.Status) { a.announce(d, c, s) })
		},
	}
	cmd.Flags().BoolVar(&prepare, "prepare", false, "make the changes in the source that check asks for")
	cmd.Flags().StringSliceVar(&asked, "roles", nil, "run only these `ROLES`: "+strings.Join(node.RoleNames(), ", "))
	_ = cmd.RegisterFlagCompletionFunc("roles", cobra.FixedCompletions(node.RoleNames(), cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// up runs the roles that are asked for. It calls ready once, when the views are served.
func (a *app) up(ctx context.Context, c *config.Config, asked []string, prepare bool, d *display, ready func(context.Context, admin.Status)) error {
	roles, err := node.SelectRoles(c, asked)
	if err != nil {
		return usagef("--roles: %w", err)
	}
	o := node.Options{Config: c, Roles: roles, Prepare: prepare, Version: buildVersion(), Log: d.log}
	if slices.Contains(roles, node.MirrorRole) {
		o.Preflight = func(ctx context.Context, restart bool) error {
			return a.preflight(ctx, c, prepare, restart, d.log)
		}
	}
	o.Watch = func(ctx context.Context, status func() admin.Status) {
		announced := false
		poll(ctx, func() {
			s := status()
			for _, m := range s.Mirrors {
				d.show(m.Views)
			}
			if !announced && settled(s) {
				announced = true
				ready(ctx, s)
			}
		})
	}
	return node.Run(ctx, o)
}

// preflight prepares the source if asked, and reports what keeps the mirror from starting.
//
// A first start is strict, since a person is watching. Once the system has run, a restart must not
// turn a partial failure into a whole one: a source that is away, or one view's fault, is left to
// the mirror, which waits or stops that view alone.
func (a *app) preflight(ctx context.Context, c *config.Config, prepare, restart bool, log *slog.Logger) error {
	source, err := node.Source(c, prepare, log)
	if err != nil {
		return usageError{err}
	}
	var all findings
	if all, err = source.Check(ctx); err != nil && restart && ctx.Err() == nil {
		log.Warn("starting without the source", "error", err)
		return nil
	} else if err != nil {
		return err
	}
	// A slot shows that the system has run, perhaps on another host. If it cannot be read, a finding says why.
	slot, _ := source.Slot(ctx)
	established := restart || slot.Name != ""

	var room *gridRoom
	if !established {
		var ofGrid findings
		ofGrid, room = checkGrid(ctx, c)
		all = append(all, ofGrid...)
	}
	if prepare {
		all = slices.DeleteFunc(all, func(f postgres.Finding) bool { return f.Preparable })
	}
	failures := all.at(postgres.Failed)
	if slices.ContainsFunc(failures, func(f postgres.Finding) bool { return !established || f.View == "" }) {
		return a.reportFindings(failures)
	}
	if prepare {
		// The mirror keeps trying a table that is busy, while the others stream.
		if err := source.Prepare(ctx); err != nil && (!established || ctx.Err() != nil) {
			return err
		}
	}
	if !established {
		// Sizes are estimates, which must not have the last word.
		all = append(all, checkRoom(ctx, c, source, room)...)
	}
	for _, f := range all {
		if f.Level != postgres.OK {
			log.Warn(f.Detail, "check", f.Name, "fix", f.Fix)
		}
	}
	return nil
}
