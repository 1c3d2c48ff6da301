package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/cdr"
	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/node"
)

func (a *app) cdrRunCommand() *cobra.Command {
	var flags cdrFlags
	var flush bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Work once through a directory of files, and leave them in place",
		Long: "Work once through a directory of files, and leave them in place. -c names a rules file or a configuration.\n" +
			"Files that the ledger in the data directory has seen are skipped, so a run that was stopped can be repeated.\n" +
			"The exit status is 1 if a file was set aside as unreadable.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.cdrPass(cmd, flags.tables, func(c *config.Config) error { return flags.apply(c.CDR) }, func(c *config.Config, p *cdr.Pass) (cdr.Report, error) {
				return p.Run(cmd.Context(), string(c.CDR.Inbox), c.CDR.Ignore, flush)
			})
		},
	}
	flags.addDirs(cmd)
	flags.addTables(cmd)
	cmd.Flags().BoolVar(&flush, "flush", false, "at the end, write the sessions that are still open as incomplete")
	return cmd
}

func (a *app) cdrRecycleCommand() *cobra.Command {
	var flags cdrFlags
	cmd := &cobra.Command{
		Use:   "recycle",
		Short: "Run the rejected records, and the files that were set aside, again",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.cdrPass(cmd, flags.tables, func(c *config.Config) error {
				c.CDR.Out = cmp.Or(config.Path(flags.out), c.CDR.Out)
				return findOut(c)
			}, func(_ *config.Config, p *cdr.Pass) (cdr.Report, error) { return p.Recycle(cmd.Context()) })
		},
	}
	cmd.Flags().StringVar(&flags.out, "out", "", "write the outputs below `DIR`, in place of where the last ones went")
	flags.addTables(cmd)
	return cmd
}

func (a *app) cdrReprocessCommand() *cobra.Command {
	var flags cdrFlags
	cmd := &cobra.Command{
		Use:   "reprocess FILE",
		Short: "Run one file again under today's rules, into the directory of corrections",
		Long: "Run one file again under today's rules, into the directory of corrections, and name the outputs that this supersedes.\n" +
			"FILE is a path, or a name that `siding cdr audit` shows.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.cdrPass(cmd, flags.tables, func(c *config.Config) error {
				c.CDR.Corrections = cmp.Or(config.Path(flags.out), c.CDR.Corrections)
				return findOut(c)
			}, func(_ *config.Config, p *cdr.Pass) (cdr.Report, error) {
				info, err := os.Stat(args[0])
				return p.Reprocess(cmd.Context(), args[0], err == nil && info.Mode().IsRegular())
			})
		},
	}
	cmd.Flags().StringVar(&flags.out, "out", "", "write the corrections below `DIR`, in place of cdr.corrections")
	flags.addTables(cmd)
	return cmd
}

func (a *app) cdrDismissCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "dismiss NAME",
		Short: "Give up a file that was set aside",
		Long: "Give up a file that was set aside, so that it is no longer recycled or reported. It stays where it is kept.\n" +
			"NAME is one that `siding cdr audit` shows.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.cdrLedgerConfig(cmd)
			if err == nil {
				err = findOut(c)
			}
			if err != nil {
				return err
			}
			n, err := (&cdr.Pass{Place: node.CDRPlace(c)}).Dismiss(cmd.Context(), args[0])
			if err != nil {
				return cdrError(err)
			}
			return report(a, map[string]int{"dismissed": n}, func(w io.Writer) { fmt.Fprintf(w, "Dismissed %s.\n", count(int64(n), "file", "files")) })
		},
	}
}

// cdrLedgerConfig is cdrConfig for a command that needs only a ledger, which --data-dir alone may name.
func (a *app) cdrLedgerConfig(cmd *cobra.Command) (c *config.Config, err error) {
	c = &config.Config{DataDir: config.Path(a.dataDir), CDR: config.DefaultCDR()}
	if _, statErr := os.Stat(a.configFile); statErr == nil || a.dataDir == "" || cmd.Flags().Changed("config") {
		if c, err = a.cdrConfig(); err != nil {
			return nil, err
		}
	}
	if exists, _ := disk.Exists(c.CDRState()); !exists {
		return nil, noLedger(c)
	}
	return c, nil
}

func noLedger(c *config.Config) error {
	return usagef("%s has no record of any file; give the -c and --data-dir that the files were processed with", c.CDRState())
}

// findOut fills in cdr.out, if it is not set, from where the last outputs went.
func findOut(c *config.Config) error {
	l, err := ledger.Open(c.CDRState(), disk.Disk{})
	if err != nil {
		return err
	}
	out, err := l.Out()
	if err == nil && out == "" {
		return noLedger(c)
	}
	c.CDR.Out = cmp.Or(c.CDR.Out, config.Path(out))
	return err
}

// cdrPass does one command's work on files, once place has settled its directories, and reports it.
func (a *app) cdrPass(cmd *cobra.Command, tables []string, place func(*config.Config) error, work func(*config.Config, *cdr.Pass) (cdr.Report, error)) error {
	c, err := a.cdrConfig()
	if err != nil {
		return err
	}
	if err := place(c); err != nil {
		return err
	}
	p := &cdr.Pass{Place: node.CDRPlace(c)}
	if p.Rules, err = cdrRules(cmd.Context(), c, tables); err != nil {
		return err
	}
	spareProcessors()
	stop := a.showPass(cmd.Context(), c, cmd.Name(), p)
	r, err := work(c, p)
	if stop(); err != nil {
		return cdrError(err)
	}
	return verdict(r.Failed+r.SetAsideFiles == 0, report(a, r, func(w io.Writer) { writeCDRReport(w, c, r) }))
}

// spareProcessors lets the runtime go on computing while threads wait for the disk, which it otherwise
// notices only after up to 10 ms. A limit that has been set is left alone.
func spareProcessors() {
	if runtime.GOMAXPROCS(0) == runtime.NumCPU() {
		runtime.GOMAXPROCS(runtime.NumCPU() + 2)
	}
}

// showPass shows how far a pass has read until stop is called.
func (a *app) showPass(ctx context.Context, c *config.Config, name string, p *cdr.Pass) (stop func()) {
	d := a.newDisplay(c.Log)
	ctx, cancel := context.WithCancel(ctx)
	var showing sync.WaitGroup
	showing.Go(func() {
		bars, started := cdrBars{display: d}, time.Now()
		defer bars.show(nil)
		poll(ctx, func() {
			read, size := p.Progress()
			bars.show([]cdr.Work{{File: name, Started: started, Read: read, Size: size}})
		})
	})
	return func() {
		cancel()
		showing.Wait()
		d.close()
	}
}

func spellCounts(c ledger.Counts) string {
	text := fmt.Sprintf("%s: %s written, %s rejected, %s, %s filtered", count(c.Records, "record", "records"),
		humanize.Comma(c.Written), humanize.Comma(c.Rejected), count(c.Duplicates, "duplicate", "duplicates"), humanize.Comma(c.Filtered))
	if c.Merged != 0 || c.Held != 0 {
		text += fmt.Sprintf(", %s merged, %s held for merging", humanize.Comma(c.Merged), humanize.Comma(c.Held))
	}
	return text
}

func writeCDRReport(w io.Writer, c *config.Config, r cdr.Report) {
	fmt.Fprintf(w, "%s, %s; %s.\n", count(r.Files, "file", "files"), spellCounts(r.Counts), count(r.Outputs, "output", "outputs"))
	if r.Skipped > 0 {
		fmt.Fprintf(w, "Skipped %s that the ledger in %s has already.\n", count(r.Skipped, "file", "files"), printable(c.CDRState()))
	}
	for _, note := range r.Notes {
		fmt.Fprintln(w, oneLine(note))
	}
	if writeReasons(w, r.Reasons); r.Rejected > 0 {
		fmt.Fprintf(w, "The rejected records are in %s. After a fix, `siding cdr recycle` runs them again.\n", printable(filepath.Join(c.CDRState(), "rejected")))
	}
	writeGaps(w, r.Gaps)
	for _, path := range r.Corrections {
		fmt.Fprintf(w, "  correction\t%s\n", printable(path))
	}
	for _, path := range r.Supersedes {
		fmt.Fprintf(w, "  supersedes\t%s\n", printable(path))
	}
}

func writeReasons(w io.Writer, reasons map[string]int64) {
	for _, reason := range slices.Sorted(maps.Keys(reasons)) {
		fmt.Fprintf(w, "  %s rejected\t%s\n", humanize.Comma(reasons[reason]), oneLine(reason))
	}
}

func writeGaps(w io.Writer, gaps []ledger.Gap) {
	for _, g := range gaps {
		if g.From == g.To {
			fmt.Fprintf(w, "Gap: file %d of %s has not come.\n", g.From, oneLine(g.Element))
		} else {
			fmt.Fprintf(w, "Gap: files %d to %d of %s have not come.\n", g.From, g.To, oneLine(g.Element))
		}
	}
}
