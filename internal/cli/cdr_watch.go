package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/sidingdb/siding/internal/cdr"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/node"
)

func (a *app) cdrWatchCommand() *cobra.Command {
	var flags cdrFlags
	var settle time.Duration
	var types []string
	var metrics string
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Work on files as they come, and archive them",
		Long: "Work on files as they come, and archive them, until SIGTERM or Ctrl-C. -c names a rules file or a configuration.\n" +
			"The cdr role of `siding up` does the same, with alerts and the console.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.cdrConfig()
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("settle") {
				c.CDR.Settle = settle
			}
			if cmd.Flags().Changed("types") {
				c.CDR.Types = types
			}
			if err := flags.apply(c.CDR); err != nil {
				return err
			}
			if metrics != "" && !config.IsLoopback(metrics) {
				return usagef("--metrics takes a loopback host:port; `siding up` serves them to other hosts, with a token")
			}
			if err := c.CheckFeed(); err != nil {
				return usageError{err}
			}
			return a.watch(cmd.Context(), c, flags.tables, metrics)
		},
	}
	flags.addDirs(cmd)
	flags.addTables(cmd)
	cmd.Flags().DurationVar(&settle, "settle", 0, "take a file once it has not changed for this `TIME`, in place of cdr.settle")
	cmd.Flags().StringSliceVar(&types, "types", nil, "take only files of these business `TYPES`, in place of cdr.types")
	cmd.Flags().StringVar(&metrics, "metrics", "", "serve /metrics on this loopback `ADDR`")
	return cmd
}

func (a *app) watch(ctx context.Context, c *config.Config, tables []string, metrics string) error {
	rules, err := cdrSource(c, tables)
	if err != nil {
		return err
	}
	defer rules.Close()
	// A fault in local files is the caller's to mend now. Anything in the grid may yet come.
	if c.CDR.Rules != "" {
		if _, err := rules.Load(ctx); errors.As(cdrError(err), new(usageError)) {
			return usageError{err}
		}
	}
	d := a.newDisplay(c.Log)
	defer d.close()
	w, err := node.CDRWatcher(c, rules, d.log)
	if err != nil {
		return cdrError(err)
	}
	if metrics != "" {
		registry, stop, err := serveMetrics(ctx, metrics, d.log)
		if err != nil {
			return err
		}
		defer stop()
		registry.MustRegister(w)
	}
	spareProcessors()
	d.log.Info("watching", "inbox", w.Inbox, "out", w.Out, "archive", w.Archive, "ledger", w.State)
	var showing sync.WaitGroup
	defer showing.Wait()
	showing.Go(func() {
		bars := cdrBars{display: d}
		defer bars.show(nil)
		poll(ctx, func() { bars.show(w.Status().Working) })
	})
	w.Run(ctx)
	return nil
}

// cdrBars shows the reading of files: as bars on a terminal, and otherwise as log lines when it is slow.
type cdrBars struct {
	*display
	shown  map[string]*mpb.Bar
	logged time.Time
}

func (b *cdrBars) show(working []cdr.Work) {
	for file, bar := range b.shown {
		if !slices.ContainsFunc(working, func(w cdr.Work) bool { return w.File == file }) {
			bar.Abort(true)
			delete(b.shown, file)
		}
	}
	for _, w := range working {
		fraction := float64(w.Read) / float64(max(w.Size, 1))
		if b.bars != nil {
			b.bar(w).SetCurrent(min(int64(fraction*barSteps), barSteps-1))
		} else if min(time.Since(w.Started), time.Since(b.logged)) >= logEvery {
			b.logged = time.Now()
			b.log.Info("progress", "task", w.File, "percent", int(fraction*100), "bytes_read", w.Read)
		}
	}
}

func (b *cdrBars) bar(w cdr.Work) *mpb.Bar {
	if b.shown == nil {
		b.shown = map[string]*mpb.Bar{}
	}
	if b.shown[w.File] == nil {
		b.shown[w.File] = b.bars.AddBar(barSteps,
			mpb.PrependDecorators(decor.Name(printable(w.File), decor.WCSyncSpaceR)),
			mpb.AppendDecorators(decor.NewPercentage("%d  "), decor.NewElapsed(decor.ET_STYLE_GO, w.Started)))
	}
	return b.shown[w.File]
}

// writeFeed is the part of `siding status` about call records.
func writeFeed(w io.Writer, s *cdr.Status) {
	fmt.Fprintf(w, "\ncall records from %s: %s waiting, %d of %d workers busy\n", printable(s.Inbox), count(int64(s.Waiting), "file", "files"), len(s.Working), s.Workers)
	fmt.Fprintf(w, "%s, %s.\n", count(s.Totals.Files, "file", "files"), spellCounts(s.Totals.Counts))
	writeReasons(w, s.Reasons)
	if n := s.Totals.SetAsideFiles; n > 0 {
		fmt.Fprintf(w, "%s set aside; see `siding cdr audit`.\n", count(n, "file is", "files are"))
	}
	if last := s.Corrected; last.Count > 0 {
		fmt.Fprintf(w, "%s for uploads that grew; the last is of %s, at %s.\n", count(last.Count, "correction", "corrections"), printable(last.File), last.Time.Local().Format(time.DateTime))
	}
	writeGaps(w, s.Gaps)
	if s.RulesProblem != "" {
		fmt.Fprintf(w, "The latest rules are not in use: %s\n", oneLine(s.RulesProblem))
	}
	if s.Problem != "" {
		fmt.Fprintf(w, "Work is held up: %s\n", oneLine(s.Problem))
	}
}
