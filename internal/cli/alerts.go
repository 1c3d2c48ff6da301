package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/node"
)

func (a *app) alertsCommand() *cobra.Command {
	return group("alerts", "Show, acknowledge, silence and test alerts", a.listAlertsCommand(), a.acknowledgeCommand(), a.silenceCommand(), a.testAlertsCommand())
}

func (a *app) listAlertsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "Show the alerts that are firing, with what to do, and the silences",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return callAdmin(cmd.Context(), a, ops.GetAlerts, admin.None{}, writeAlerts)
		},
	}
}

func writeAlerts(w io.Writer, s alert.Status) {
	if len(s.Firing) == 0 {
		fmt.Fprintln(w, "No alert is firing.")
	}
	for _, one := range s.Firing {
		fmt.Fprintf(w, "%s\nID %s", alert.Notice{Alert: one.Alert}.Text(), printable(one.ID))
		if one.Acknowledged != nil {
			fmt.Fprint(w, ", acknowledged by ", oneLine(one.Acknowledged.By))
		}
		if one.Silenced != nil {
			fmt.Fprint(w, ", silenced")
		}
		fmt.Fprint(w, "\n\n")
	}
	for _, k := range s.Silences {
		fmt.Fprintf(w, "%s is silenced until %s by %s. %s\n", printable(k.Target), k.Until.Local().Format(time.DateTime), oneLine(k.By), oneLine(k.Reason))
	}
	if len(s.Channels) == 0 {
		fmt.Fprintln(w, "Nobody is told of alerts: the configuration has no alerts.channels.")
	}
}

func (a *app) acknowledgeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ack ID",
		Short: "Acknowledge an alert, so that it is not repeated",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return callAdmin(cmd.Context(), a, ops.Acknowledge, ops.Acknowledgement{ID: args[0], By: operator()}, func(w io.Writer, _ admin.None) {
				fmt.Fprintln(w, "Acknowledged. Its recovery will still be announced.")
			})
		},
	}
}

func (a *app) silenceCommand() *cobra.Command {
	var lasts time.Duration
	var reason string
	cmd := &cobra.Command{
		Use:   "silence ID|RULE|all",
		Short: "Send nothing for an alert, a rule or all alerts, for a time",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if lasts < 0 || lasts > alert.MaxSilence {
				return usagef("--for must be from 0 to %.0fh", alert.MaxSilence.Hours())
			}
			request := ops.SilenceRequest{Target: args[0], Seconds: int32(lasts.Seconds()), Reason: reason, By: operator()}
			return callAdmin(cmd.Context(), a, ops.Silence, request, func(w io.Writer, _ admin.None) {
				if request.Seconds == 0 {
					fmt.Fprintln(w, "The silence is lifted.")
				} else {
					fmt.Fprintf(w, "Silenced until %s.\n", time.Now().Add(lasts).Format(time.DateTime))
				}
			})
		},
	}
	cmd.Flags().DurationVar(&lasts, "for", time.Hour, "the `DURATION` of the silence; 0 lifts it")
	cmd.Flags().StringVar(&reason, "reason", "", "a `TEXT` that tells others why")
	return cmd
}

func (a *app) testAlertsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "test",
		Short: "Send a test alert through each channel",
		Long:  "Send a test alert through each channel of the configuration file, from this host. It needs no running process.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.load()
			if err != nil {
				return err
			}
			if len(c.Alerts.Routes()) == 0 {
				return usagef("there is nothing to test; add email, a webhook or a command under alerts.channels")
			}
			url := node.ConsoleURL(c, cmp.Or(c.Console.Listen, config.DefaultConsole)) + node.AlertsPath
			trials := alert.Try(cmd.Context(), c.Alerts.Routes(), c.Product, url)
			failed := slices.ContainsFunc(trials, func(t alert.Trial) bool { return t.Error != "" })
			return verdict(!failed, report(a, trials, func(w io.Writer) {
				for _, t := range trials {
					if t.Error == "" {
						fmt.Fprintf(w, "ok\t%s\n", printable(t.Channel))
					} else {
						fmt.Fprintf(w, "FAILED\t%s: %s\n", printable(t.Channel), oneLine(t.Error))
					}
				}
			}))
		},
	}
}
