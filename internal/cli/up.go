package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/node"
)

func (a *app) upCommand() *cobra.Command {
	var asked []string
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run the mirror and serve its views",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.load()
			if err != nil {
				return err
			}
			roles, err := node.SelectRoles(c, asked)
			if err != nil {
				return usagef("--roles: %w", err)
			}
			d := a.newDisplay(c.Log)
			defer d.close()
			watch := func(context.Context, func() admin.Status) { d.log.Info("ready") }
			return node.Run(cmd.Context(), node.Options{Config: c, Roles: roles, Version: buildVersion(), Log: d.log, Watch: watch})
		},
	}
	cmd.Flags().StringSliceVar(&asked, "roles", nil, "run only these `ROLES`: "+strings.Join(node.RoleNames(), ", "))
	return cmd
}
