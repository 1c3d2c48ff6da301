package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/config"
)

// jobFlags are the flags that change what a job's file says.
type jobFlags struct {
	params             []string
	workers, chunkRows int
}

func (f *jobFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.params, "param", nil, "set a parameter, as `NAME=VALUE`; repeat it for more")
	cmd.Flags().IntVar(&f.workers, "workers", 0, "work on `N` chunks at once; the default is the CPUs less one")
	cmd.Flags().IntVar(&f.chunkRows, "chunk-rows", 0, "put at most `N` rows in a transaction; by default 2,000, and 1,000 on MySQL and MariaDB")
}

func (f *jobFlags) load(cmd *cobra.Command, file string) (batch.Job, batch.Options, error) {
	job, options, err := config.LoadJob(file)
	if err != nil {
		return job, options, usageError{err}
	}
	// To the engine 0 is the default, so --max-chunks 0 would run the whole job.
	for _, name := range []string{"workers", "chunk-rows", "rate", "max-chunks"} {
		if n, _ := cmd.Flags().GetInt(name); cmd.Flags().Changed(name) && n < 1 {
			return job, options, usagef("--%s must be 1 or more", name)
		}
	}
	if job.Params == nil {
		job.Params = map[string]string{}
	}
	for _, param := range f.params {
		name, value, _ := strings.Cut(param, "=")
		if value == "" { // More likely a scheduler's unset variable than a wish.
			return job, options, usagef("--param takes NAME=VALUE, with a value that is not empty")
		}
		job.Params[name] = value
	}
	options.Workers, options.ChunkRows = cmp.Or(f.workers, options.Workers), cmp.Or(f.chunkRows, options.ChunkRows)
	return job, options, nil
}

func (b *batchApp) planCommand() *cobra.Command {
	var flags jobFlags
	cmd := &cobra.Command{
		Use:   "plan JOB.yaml",
		Short: "Show a job's plan and its effect on one chunk, rolled back",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			job, options, err := flags.load(cmd, args[0])
			if err != nil {
				return err
			}
			return b.withDB(func(db *batch.DB) error {
				p, err := db.Preview(cmd.Context(), job, options)
				if err != nil {
					return err
				}
				return verdict(p.Sample == nil || p.Sample.Error == "", report(b.app, p, jobPreview{p, job}.write))
			})
		},
	}
	flags.register(cmd)
	return cmd
}

// runFlags are the flags of `siding batch run`.
type runFlags struct {
	jobFlags
	rate, maxChunks           int
	window, until, metrics    string
	amend, catchUp, trustKeys bool
}

func (b *batchApp) runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run JOB.yaml",
		Short: "Run a job, or go on with it",
		Long: "Run a job, or go on with it. Several hosts may run the same job at once.\n" +
			"The exit status is 0 once the job is done, 1 if it has failed, and 3 if it was stopped and can go on.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			job, options, err := f.load(cmd, args[0])
			if err == nil {
				err = f.apply(cmd, &options)
			}
			if err != nil {
				return err
			}
			return b.withDB(func(db *batch.DB) error { return b.runJob(cmd.Context(), db, job, options, f.metrics) })
		},
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.IntVar(&f.rate, "rate", 0, "process at most `N` rows a second")
	flags.StringVar(&f.window, "window", "", "work only within these `HOURS`, such as 22:00-06:00, or off")
	flags.StringVar(&f.until, "until", "", "stop at this `TIME`: 05:30, 2027-01-31T05:30:00+08:00, or a duration such as 45m")
	flags.IntVar(&f.maxChunks, "max-chunks", 0, "stop after `N` chunks")
	flags.BoolVar(&f.amend, "amend", false, "apply a changed definition to the unfinished rows")
	flags.BoolVar(&f.catchUp, "catch-up", false, "add the eligible rows that came after the plan")
	flags.BoolVar(&f.trustKeys, "trust-keys", false, "catch up although processed rows are gone from the table")
	flags.StringVar(&f.metrics, "metrics", "", "serve /metrics at this `ADDR`")
	return cmd
}

func (f *runFlags) apply(cmd *cobra.Command, o *batch.Options) (err error) {
	o.Rate, o.MaxChunks, o.Amend, o.CatchUp, o.TrustKeys = cmp.Or(f.rate, o.Rate), f.maxChunks, f.amend, f.catchUp, f.trustKeys
	if f.trustKeys && !f.catchUp {
		return usagef("--trust-keys goes with --catch-up")
	}
	if cmd.Flags().Changed("window") {
		if err := (*config.Window)(&o.Window).UnmarshalText([]byte(f.window)); err != nil {
			return usagef("--window %w", err)
		}
	}
	if cmd.Flags().Changed("until") {
		o.Until, err = parseUntil(f.until, time.Now())
	}
	return err
}

// parseUntil reads a duration from now, a time of day, which is the next such, or a date with a time.
func parseUntil(text string, now time.Time) (time.Time, error) {
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return now.Add(d), nil
	}
	for _, layout := range []string{"15:04", time.TimeOnly} {
		if clock, err := time.Parse(layout, text); err == nil {
			on := func(day int) time.Time {
				return time.Date(now.Year(), now.Month(), day, clock.Hour(), clock.Minute(), clock.Second(), 0, now.Location())
			}
			if today := on(now.Day()); !today.Before(now) {
				return today, nil
			}
			return on(now.Day() + 1), nil
		}
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if at, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return at, nil
		}
	}
	return time.Time{}, usagef("--until must be a time of day such as 05:30, a date and time such as 2027-01-31T05:30, or a duration such as 45m")
}

func (b *batchApp) runJob(ctx context.Context, db *batch.DB, job batch.Job, options batch.Options, metricsAddr string) error {
	shown := &jobDisplay{display: b.newDisplay(config.Log{}), logged: time.Now()}
	options.Log, options.Progress = shown.log, shown.show
	if metricsAddr != "" {
		stop, err := serveJobMetrics(metricsAddr, shown)
		if err != nil {
			shown.close()
			return err
		}
		defer stop()
	}
	began := time.Now()
	r, err := db.Run(ctx, job, options)
	shown.close()
	if r.Name != "" {
		result := jobResult{r, r.ByThisRun, time.Since(began).Seconds()}
		err = errors.Join(err, report(b.app, result, result.write))
	}
	return err
}
