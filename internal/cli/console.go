package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/console/account"
	"github.com/sidingdb/siding/internal/node"
)

func (a *app) consoleCommand() *cobra.Command {
	return group("console", "Manage the console's users and tokens", a.linkCommand(), a.addTokenCommand(), a.accountsCommand(), a.removeAccountCommand())
}

func (a *app) linkCommand() *cobra.Command {
	var role string
	cmd := &cobra.Command{
		Use:   "link [NAME]",
		Short: "Print a one-time link that adds a user, or resets a password",
		Long:  "Print a link that works once, within an hour. Whoever opens it sets the password of NAME.\nWithout NAME, it makes a new operator.",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request := account.LinkRequest{Name: append(args, "")[0], Right: admin.Right(role)}
			return callAdmin(cmd.Context(), a, account.NewLink, request, func(w io.Writer, s account.Secret) { fmt.Fprintln(w, s.Link) })
		},
	}
	cmd.Flags().StringVar(&role, "role", "", "the `ROLE`, viewer or operator; by default a user keeps theirs, and a new NAME is a viewer")
	return cmd
}

func (a *app) addTokenCommand() *cobra.Command {
	var role string
	cmd := &cobra.Command{
		Use:   "add-token NAME",
		Short: "Make a token for the admin API and /metrics, and print it once",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			request := account.TokenRequest{Name: args[0], Right: admin.Right(role)}
			return callAdmin(cmd.Context(), a, account.NewToken, request, func(w io.Writer, s account.Secret) { fmt.Fprintln(w, s.Token) })
		},
	}
	cmd.Flags().StringVar(&role, "role", string(admin.Viewer), "the `ROLE`, viewer or operator")
	return cmd
}

func (a *app) accountsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the users and tokens",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return callAdmin(cmd.Context(), a, account.List, admin.None{}, func(w io.Writer, all []account.Account) {
				fmt.Fprintln(w, "NAME\tKIND\tROLE\tCREATED")
				for _, one := range all {
					kind := "user"
					if one.Token {
						kind = "token"
					}
					fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", one.Name, kind, one.Right, one.Created.Local().Format(time.DateTime))
				}
			})
		},
	}
}

func (a *app) removeAccountCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a user or a token",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return callAdmin(cmd.Context(), a, account.Remove, account.Removal{Name: args[0]}, func(w io.Writer, _ admin.None) {
				fmt.Fprintf(w, "%s is removed.\n", printable(args[0]))
			})
		},
	}
}

// announceConsole says where this process's console is, with a one-time link while it has no users.
// The link is a secret, so only a terminal gets it: a service's standard output is its log.
func (a *app) announceConsole(ctx context.Context, d *display, c *config.Config, s ops.Status) {
	if a.json || addrOf(s, node.ConsoleRole).Addr == "" {
		return
	}
	var entrance account.Secret
	client, err := node.AdminClient(c)
	if err == nil {
		entrance, err = account.Entrance.Call(ctx, client, admin.None{})
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		d.log.Warn("cannot make a link to the console; try `siding console link`", "error", err)
	case entrance.Link != "" && !isTerminal(a.stdout):
		fmt.Fprintf(d.out, "The console is at %s\nThis prints a link that makes its first account:\n  %s\n", entrance.URL, a.commandLine("console link"))
	case entrance.Link != "":
		fmt.Fprintf(d.out, "Open the console and make its first account. This link works once, within an hour:\n  %s\n", entrance.Link)
	default:
		fmt.Fprintf(d.out, "The console is at %s\n", entrance.URL)
	}
}
