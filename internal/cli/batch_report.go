package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sidingdb/siding/batch"
)

// shownKeys is the most keys of one kind in a report's text.
const shownKeys = 10

// A jobList is the report of `siding batch status` without a name.
type jobList struct {
	Jobs []batch.Status `json:"jobs"`
}

func (l jobList) write(w io.Writer) {
	if len(l.Jobs) == 0 {
		fmt.Fprintln(w, "No job has run in this database.")
		return
	}
	fmt.Fprintln(w, "JOB\tSTATE\tSETTLED\tFAILED\tPLANNED\tTABLE\tCREATED")
	for _, j := range l.Jobs {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", printable(j.Name), j.State, humanize.Comma(j.Rows.Settled()), humanize.Comma(j.Rows.Failed),
			humanize.Comma(j.Rows.Planned), printable(j.Table), j.Created.Local().Format(time.DateTime))
	}
}

// A jobResult is the report of `siding batch run`.
type jobResult struct {
	batch.Report
	// Processed and Seconds are this run's own.
	Processed int64   `json:"processed_by_this_run"`
	Seconds   float64 `json:"seconds"`
}

func (r jobResult) write(w io.Writer) {
	r.Error = "" // The command's own error says it.
	jobReport(r.Report).write(w)
	if r.State == batch.Done && r.Processed == 0 && r.Rows.Processed > 0 {
		fmt.Fprintln(w, "This run changed no row: other runs had processed them all.")
		return
	}
	fmt.Fprintf(w, "This run processed %s in %.1f s.\n", count(r.Processed, "row", "rows"), r.Seconds)
}

type jobReport batch.Report

func (r jobReport) write(w io.Writer) {
	fmt.Fprintf(w, "%s on %s: %s\n", printable(r.Name), printable(r.Table), r.State)
	if r.Error != "" {
		fmt.Fprintf(w, "  %s\n", oneLine(r.Error))
	}
	line := func(name string, n int64, remark string) {
		fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("  %-10s %13s  %s", name, humanize.Comma(n), remark), " "))
	}
	line("planned", r.Rows.Planned, "in "+count(r.Chunks.Done+r.Chunks.Failed+r.Chunks.Pending, "chunk", "chunks"))
	line("processed", r.Rows.Processed, r.versions())
	line("ineligible", r.Rows.Ineligible, ifAny(r.Rows.Ineligible, "no longer met `where`"))
	line("missing", r.Rows.Missing, ifAny(r.Rows.Missing, "vanished or changed key: "+someKeys(r.MissingKeys, r.Rows.Missing)))
	line("failed", r.Rows.Failed, "")
	line("pending", r.Rows.Pending, "")
	if r.Later != nil {
		line("later", *r.Later, ifAny(*r.Later, "eligible, but not in the plan; --catch-up processes them"))
	}
	if len(r.Totals) > 0 {
		fmt.Fprintf(w, "Totals: %s\n", r.Totals)
	}
	for _, f := range r.Failures[:min(len(r.Failures), shownKeys)] {
		fmt.Fprintf(w, "Failed row %s: %s\n", printable(f.Key.String()), oneLine(f.Error))
	}
	if more := r.Rows.Failed - shownKeys; more > 0 {
		fmt.Fprintf(w, "And %s more; --json lists them.\n", humanize.Comma(more))
	}
	if len(r.DroppedIndexes) > 0 {
		fmt.Fprintf(w, "Dropped until the job ends or is cancelled: %s\n", printable(strings.Join(r.DroppedIndexes, ", ")))
	}
	for _, runner := range r.Runners {
		fmt.Fprintf(w, "Runner %s, %s: %s\n", printable(runner.Name), count(int64(runner.Workers), "worker", "workers"),
			progressLine(batch.Progress{Status: r.Status, Runner: runner}))
	}
	if r.State == batch.Stopped || r.State == batch.Interrupted {
		fmt.Fprintln(w, "No runner is at work; `siding batch run` goes on with the job.")
	}
}

// versions says how many rows got each definition of an amended job.
func (r jobReport) versions() string {
	var parts []string
	for _, version := range slices.Sorted(maps.Keys(r.ProcessedByVersion)) {
		parts = append(parts, fmt.Sprintf("%s by version %d", humanize.Comma(r.ProcessedByVersion[version]), version))
	}
	return ifAny(int64(r.Version-1), strings.Join(parts, ", "))
}

func ifAny(n int64, text string) string {
	if n == 0 {
		return ""
	}
	return text
}

func someKeys(keys []batch.Key, all int64) string {
	var shown []string
	for _, key := range keys[:min(len(keys), shownKeys)] {
		shown = append(shown, printable(key.String()))
	}
	return strings.Join(shown, ", ") + ifAny(all-int64(len(shown)), " and more")
}

// A jobPreview is the report of `siding batch plan`.
type jobPreview struct {
	batch.Preview
	job batch.Job
}

func (p jobPreview) write(w io.Writer) {
	fmt.Fprintf(w, "%s on %s, by %s\n", printable(p.Name), printable(p.Table), printable(batch.Key(p.Key).String()))
	fmt.Fprintf(w, "  %s, in %s of up to %s, for %s\n", count(p.Rows, "eligible row", "eligible rows"), count(p.Chunks, "chunk", "chunks"),
		humanize.Comma(int64(p.ChunkRows)), count(int64(p.Workers), "worker", "workers"))
	if len(p.job.RebuildIndexes) > 0 {
		fmt.Fprintf(w, "  %s to drop and rebuild: %s\n", count(int64(len(p.Indexes)), "index", "indexes"), printable(strings.Join(p.Indexes, ", ")))
	}
	if e := p.Existing; e != nil {
		fmt.Fprintf(w, "  A job of this name exists and is %s, with %s pending; a run keeps to its plan.\n", e.State, count(e.Rows.Pending, "row", "rows"))
	}
	if len(p.Changed) > 0 {
		fmt.Fprintf(w, "  It has other %s, so a run needs --amend.\n", strings.Join(p.Changed, " and "))
	}
	if p.Sample != nil {
		p.writeSample(w, *p.Sample)
	}
	fmt.Fprintln(w, "Nothing has been changed.")
}

func (p jobPreview) writeSample(w io.Writer, s batch.Sample) {
	fmt.Fprintf(w, "A sample of %s took %.0f ms, and was rolled back:\n", count(int64(s.Rows), "row", "rows"), s.Seconds*1000)
	for i, n := range s.Counts {
		fmt.Fprintf(w, "  %s\t%.72s\n", count(n, "row", "rows"), oneLine(p.job.SQL[i].SQL))
	}
	if len(s.Totals) > 0 {
		fmt.Fprintf(w, "  Totals: %s\n", s.Totals)
	}
	for _, change := range s.Changes {
		var parts []string
		for _, c := range change.Columns {
			parts = append(parts, fmt.Sprintf("%s %.40s -> %.40s", c.Column, c.Before, c.After))
		}
		switch {
		case change.Gone:
			parts = []string{"gone"}
		case len(parts) == 0:
			parts = []string{"unchanged"}
		}
		fmt.Fprintf(w, "  Row %s: %s\n", printable(change.Key.String()), printable(strings.Join(parts, ", ")))
	}
	if s.Error != "" {
		fmt.Fprintf(w, "  It failed: %s\n", oneLine(s.Error))
	}
}
