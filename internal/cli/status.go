package cli

import (
	"cmp"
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
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/view"
)

// shownEvents is how many of the latest events the text form has. The JSON has all.
const shownEvents = 5

// lookTimeout bounds a look at a process or a source that may be frozen.
const lookTimeout = 15 * time.Second

// A statusReport is the report of `siding status`.
type statusReport struct {
	// OK says that a process runs, with no source held back, no view stopped and no problem in the feed.
	OK      bool `json:"ok"`
	Running bool `json:"running"`
	// Error says why the process cannot be asked.
	Error string `json:"error,omitempty"`
	*ops.Status
	// Slots come straight from the sources, for the followers that nothing streaming speaks for.
	Slots []slotReport `json:"slots,omitempty"`
}

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show health, lag, progress and the WAL that the source holds",
		Long: "Show health, lag, progress and the WAL that the source holds. The last is shown even when up is not running.\n" +
			"The exit status is 1 if up is not running, a source is held back or a view is stopped.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.load()
			if err != nil {
				return err
			}
			r := gatherStatus(cmd.Context(), c)
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			return verdict(r.OK, report(a, r, func(w io.Writer) { r.write(w, c) }))
		},
	}
}

func gatherStatus(ctx context.Context, c *config.Config) (r statusReport) {
	status, err := askStatus(ctx, c)
	if err != nil {
		r.Error, r.Running = err.Error(), !errors.Is(err, node.ErrDown)
	} else {
		r.Status, r.Running, r.OK = &status, true, !slices.ContainsFunc(status.Mirrors, troubled) && !slices.ContainsFunc(status.Captures, captureTroubled)
		r.OK = r.OK && (status.CDR == nil || status.CDR.Problem == "" && status.CDR.RulesProblem == "")
	}
	r.Slots = askSlots(ctx, c, status)
	return r
}

func troubled(m mirror.Status) bool {
	return m.Phase == mirror.HeldBack || slices.ContainsFunc(m.Views, func(v mirror.ViewStatus) bool { return v.State == view.Stopped })
}

func askStatus(ctx context.Context, c *config.Config) (ops.Status, error) {
	client, err := node.AdminClient(c)
	if err != nil {
		return ops.Status{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	return ops.GetStatus.Call(ctx, client, admin.None{})
}

func (r statusReport) write(w io.Writer, c *config.Config) {
	if r.Status == nil {
		fmt.Fprintln(w, oneLine(r.Error))
	} else {
		fmt.Fprintf(w, "%s: process %d, up for %s, version %s\n", r.Product, r.PID, time.Since(r.Started).Round(time.Second), r.Version)
		for _, role := range r.Roles {
			if role.Addr != "" {
				fmt.Fprintf(w, "  %s\t%s\n", role.Name, role.Addr)
			}
		}
		for _, m := range r.Mirrors {
			writeMirror(w, c, m)
		}
		for _, capture := range r.Captures {
			writeCapture(w, capture)
		}
		if r.CDR != nil {
			writeFeed(w, r.CDR)
		}
	}
	for _, slot := range r.Slots {
		slot.write(w, c)
	}
}

func writeMirror(w io.Writer, c *config.Config, m mirror.Status) {
	fmt.Fprintf(w, "\nsource %s%s: %s", m.Source, place(c, "", m.Center), m.Phase)
	if m.Phase == mirror.Streaming {
		fmt.Fprintf(w, " at %s, %s and %.1f s behind", cmp.Or(m.Executed, lsn(m.Applied)), size(int64(m.LagBytes)), m.LagSeconds)
		if !isMySQL(c, m.Source) {
			fmt.Fprintf(w, "; the source keeps %s of log for it", size(m.HeldBytes))
		}
	}
	if m.Reason != "" {
		fmt.Fprintf(w, ": %s", oneLine(m.Reason))
	}
	fmt.Fprintln(w)
	if m.Phase == mirror.Standby {
		return
	}
	fmt.Fprintln(w, "  VIEW\tSTATE\tCHANGES\tNOTES")
	for _, v := range m.Views {
		fmt.Fprintf(w, "  %s\t%s\t%s\t%s\n", v.Name, v.State, humanize.Comma(int64(v.Changes)), oneLine(viewNotes(v)))
	}
	if len(m.Events) > 0 {
		fmt.Fprintln(w, "\nLatest events:")
	}
	for _, e := range m.Events[max(len(m.Events)-shownEvents, 0):] {
		fmt.Fprintf(w, "  %s\t%s\t%s\n", e.Time.Local().Format(time.DateTime), e.View, oneLine(e.Text))
	}
}

func viewNotes(v mirror.ViewStatus) string {
	notes := []string{v.Reason, v.Warning}
	if v.Work != nil {
		notes = append(notes, fmt.Sprintf("%s at %d%% with %s read", v.Work.Task, int(v.Work.Fraction*100), count(v.Work.RowsRead, "row", "rows")))
	}
	if v.IncompleteSlots > 0 {
		notes = append(notes, count(int64(v.IncompleteSlots), "hash slot is", "hash slots are")+" incomplete")
	}
	if v.NullKeys > 0 {
		notes = append(notes, count(v.NullKeys, "row", "rows")+" with a NULL key, not served")
	}
	return strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
}
