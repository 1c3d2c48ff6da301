package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/preflight"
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
			return a.up(cmd.Context(), c, asked, prepare, d, func(_ context.Context, s ops.Status) { a.announce(d, c, s) })
		},
	}
	cmd.Flags().BoolVar(&prepare, "prepare", false, "make the changes in the source that check asks for")
	cmd.Flags().StringSliceVar(&asked, "roles", nil, "run only these `ROLES`: "+strings.Join(node.RoleNames(), ", "))
	_ = cmd.RegisterFlagCompletionFunc("roles", cobra.FixedCompletions(node.RoleNames(), cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// up runs the roles that are asked for. It calls ready once, when the views are served.
func (a *app) up(ctx context.Context, c *config.Config, asked []string, prepare bool, d *display, ready func(context.Context, ops.Status)) error {
	roles, err := node.SelectRoles(c, asked)
	if err != nil {
		return usagef("--roles: %w", err)
	}
	o := node.Options{Config: c, Roles: roles, Prepare: prepare, Version: buildVersion(), Log: d.log}
	if slices.Contains(roles, node.MirrorRole) || slices.Contains(roles, node.CaptureRole) {
		o.Preflight = func(ctx context.Context, restart bool) error {
			failures, err := preflight.Start(ctx, o, restart)
			if len(failures) > 0 {
				return a.reportFindings(failures)
			}
			return err
		}
	}
	o.Watch = func(ctx context.Context, status func() ops.Status) {
		a.announceConsole(ctx, d, c, status())
		announced := false
		poll(ctx, func() {
			s := status()
			for _, m := range s.Mirrors {
				d.show(c, m)
			}
			if !announced && settled(s) {
				announced = true
				ready(ctx, s)
			}
		})
	}
	return node.Run(ctx, o)
}
