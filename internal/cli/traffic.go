package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/traffic"
	"github.com/sidingdb/siding/internal/view"
)

const forceUsage = "go ahead though a center is not ready, or the coordinator is away"

func (a *app) trafficCommand() *cobra.Command {
	return group("traffic", "Split reads between centers", a.trafficStatusCommand(), a.trafficSetCommand(), a.trafficSwitchCommand())
}

func (a *app) trafficStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the setting beside each center's health, rate, errors and latency",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.loadCenters()
			if err != nil {
				return err
			}
			status, err := askTraffic(cmd.Context(), a, c, ops.GetTraffic, admin.None{},
				func(r *traffic.Router, ctx context.Context, _ admin.None) (traffic.Status, error) {
					return r.Status(ctx), nil
				})
			if err != nil {
				return err
			}
			return report(a, status, func(w io.Writer) { writeTraffic(w, status) })
		},
	}
}

func (a *app) trafficSetCommand() *cobra.Command {
	var force, home bool
	cmd := &cobra.Command{
		Use:     "set CENTER=PERCENT...",
		Short:   "Divide the reads of views among centers",
		Example: "  siding traffic set east=70 west=30",
		RunE: func(cmd *cobra.Command, args []string) error {
			if home == (len(args) > 0) {
				return usagef("give either shares, such as east=70 west=30, or --home")
			}
			shares, err := traffic.ParseShares(args)
			if err != nil {
				return usageError{err}
			}
			return a.changeTraffic(cmd.Context(), shares, force)
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, forceUsage)
	cmd.Flags().BoolVar(&home, "home", false, "have each process read from its own center, as at first")
	return cmd
}

func (a *app) trafficSwitchCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "switch CENTER",
		Short: "Move all reads of views to one center",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.changeTraffic(cmd.Context(), traffic.Shares{args[0]: 100}, force)
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, forceUsage)
	return cmd
}

func (a *app) loadCenters() (*config.Config, error) {
	c, err := a.load()
	if err == nil && len(c.Centers) < 2 {
		return nil, usagef("%s has one center, which answers all reads; list two or more under `centers`", a.configFile)
	}
	return c, err
}

// askTraffic does without the admin API if no process here serves it, since a switch is needed most
// when processes have died.
func askTraffic[Request, Result any](ctx context.Context, a *app, c *config.Config, operation admin.Operation[Request, Result], request Request,
	itself func(*traffic.Router, context.Context, Request) (Result, error),
) (result Result, err error) {
	client, err := node.AdminClient(c)
	if err == nil {
		return operation.Call(ctx, client, request)
	} else if !errors.Is(err, node.ErrDown) && !errors.Is(err, node.ErrStarting) {
		return result, err
	}
	router, err := node.OpenTraffic(ctx, c, a.logger(a.stderr, c.Log))
	if err != nil {
		return result, err
	}
	defer router.Close()
	return itself(router, ctx, request)
}

func (a *app) changeTraffic(ctx context.Context, shares traffic.Shares, force bool) error {
	c, err := a.loadCenters()
	if err != nil {
		return err
	}
	if err := shares.Check(c.CenterNames()); err != nil {
		return usageError{err}
	}
	o, err := askTraffic(ctx, a, c, ops.SetTraffic, traffic.Change{Shares: shares, Force: force, By: operator()}, (*traffic.Router).Change)
	if err != nil {
		return err
	}
	return verdict(o.Confirmed(), report(a, o, func(w io.Writer) {
		writeSetting(w, o.Setting)
		if o.Unrecorded != "" {
			fmt.Fprintf(w, "The grids have the setting. The coordinator will get it when it is back: %s\n", oneLine(o.Unrecorded))
		}
		writeProcesses(w, o.Processes)
	}))
}

func writeSetting(w io.Writer, s traffic.Setting) {
	fmt.Fprintf(w, "Setting: %s", oneLine(s.Shares.String()))
	if s.Version != 0 {
		fmt.Fprintf(w, " (%s, %s)", oneLine(s.By), s.Time.Local().Format(time.DateTime))
	}
	if fmt.Fprintln(w); len(s.Despite) > 0 {
		fmt.Fprintf(w, "Forced on %s, which lag does not leave out until the next setting.\n", oneLine(strings.Join(s.Despite, " and ")))
	}
}

func writeTraffic(w io.Writer, s traffic.Status) {
	writeSetting(w, s.Setting)
	fmt.Fprintln(w, "\nCENTER\tSTATE\tSTALENESS\tSET\tACTUAL\tREADS/S\tERRORS/S\tP50\tP99")
	for _, c := range s.Centers {
		staleness, set, p50, p99 := "-", "-", "-", "-"
		if c.State.Complete() && c.StalenessSeconds < view.FreshSpan.Seconds() {
			staleness = fmt.Sprintf("%.1f s", c.StalenessSeconds)
		}
		if len(s.Setting.Shares) > 0 {
			set = fmt.Sprintf("%d%%", c.Share)
		}
		if c.ReadsPerSecond > 0 {
			p50, p99 = fmt.Sprintf("%.2f ms", 1000*c.P50Seconds), fmt.Sprintf("%.2f ms", 1000*c.P99Seconds)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%.1f%%\t%s\t%s\t%s\t%s\n", c.Name, c.State, staleness, set, c.Actual,
			humanize.CommafWithDigits(c.ReadsPerSecond, 1), humanize.CommafWithDigits(c.ErrorsPerSecond, 1), p50, p99)
	}
	for _, c := range s.Centers {
		if c.Reason != "" {
			fmt.Fprintf(w, "%s is %s: %s\n", c.Name, c.State, oneLine(c.Reason))
		}
	}
	writeProcesses(w, s.Processes)
}

func writeProcesses(w io.Writer, processes []traffic.Process) {
	if len(processes) == 0 {
		fmt.Fprintln(w, "\nNo API server or proxy reports to the grids.")
		return
	}
	fmt.Fprintln(w, "\nHOST\tPID\tHOME\tROLES\tREADS FROM\tSETTING")
	for _, p := range processes {
		state := "confirmed"
		if p.Silent {
			state = fmt.Sprintf("unknown: silent for %.0f s", p.AgeSeconds)
		} else if !p.Confirmed {
			state = "not confirmed"
		}
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%s\t%s\n", oneLine(p.Host), p.PID, oneLine(p.Home), oneLine(strings.Join(p.Roles, ",")), oneLine(p.Shares.String()), state)
	}
	if slices.ContainsFunc(processes, func(p traffic.Process) bool { return p.Silent }) {
		fmt.Fprintln(w, "A silent process is dead or cut off. It takes the setting when it next reaches a grid that has it.")
	}
}
