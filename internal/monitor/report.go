package monitor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/insight"
)

const (
	reportFormat = 1
	// Rates and percentiles are taken over the last rateWindow times reportInterval.
	reportInterval = 2500 * time.Millisecond
	rateWindow     = 2
	// staleAfter is the age at which a report is that of a dead or frozen process.
	staleAfter = 10 * time.Second
	// differencesLast is how long a difference counts as recent.
	differencesLast = 10 * time.Minute
)

// A Report is what one process says of itself. It works out its own rates, so that neither its restarts
// nor its clock concern the reader.
type Report struct {
	Format int `json:"format"`
	ops.Status
	Center string    `json:"center"`
	Time   time.Time `json:"time"`
	// Stale is set by the host that reads the report, by its own clock.
	Stale bool `json:"stale,omitempty"`
	// Restarts counts the predecessors in a row that did not end cleanly.
	Restarts   int        `json:"restarts"`
	Memory     float64    `json:"memory"`
	Goroutines int        `json:"goroutines"`
	Listeners  []Listener `json:"listeners,omitempty"`
	// Servers holds the latency of each of the grid's servers as the proxy finds it.
	Servers map[string]Spread `json:"servers,omitempty"`
	Views   []ViewFigures     `json:"views,omitempty"`
	// RecordRate and RejectRate are call records a second.
	RecordRate float64 `json:"record_rate,omitempty"`
	RejectRate float64 `json:"reject_rate,omitempty"`
}

// A Listener is a proxy or an API server.
type Listener struct {
	Role    string         `json:"role"`
	Addr    string         `json:"addr"`
	Rate    float64        `json:"rate"`
	Errors  float64        `json:"errors"`
	Clients float64        `json:"clients"`
	Latency Spread         `json:"latency"`
	Insight insight.Report `json:"insight"`
}

// ViewFigures has a view's rates, the keys checked since the process started, and the recent differences.
type ViewFigures struct {
	ViewID
	ChangeRate  float64 `json:"change_rate"`
	CheckRate   float64 `json:"check_rate"`
	Checked     float64 `json:"checked"`
	Differences float64 `json:"differences"`
}

func (r Report) roles() (names []string) {
	for _, role := range r.Roles {
		names = append(names, role.Name)
	}
	return names
}

// A Reporter leaves a process's report in a directory, where the host's agent or console finds it.
// That takes no port and no credential.
type Reporter struct {
	Dir, Center string
	Status      func() ops.Status
	Metrics     prometheus.Gatherer
	// Insights is by role.
	Insights map[string]func() insight.Report
	Log      *slog.Logger

	latest atomic.Pointer[Report]
	window []scrape
	found  []finding
}

// A finding is a number of differences.
type finding struct {
	ViewID
	time time.Time
	keys float64
}

// Latest returns nil until the reporter runs.
func (r *Reporter) Latest() *Report { return r.latest.Load() }

// Run reports until ctx ends. It then removes the report: one that stays is that of a crash.
func (r *Reporter) Run(ctx context.Context) {
	roles := Report{Status: r.Status()}.roles()
	restarts := r.succeed(roles)
	file := filepath.Join(r.Dir, r.Center+"."+strings.Join(roles, "+")+".json")
	defer os.Remove(file)
	for warned := false; ; {
		report := r.take(time.Now())
		report.Restarts = restarts
		r.latest.Store(&report)
		err := leave(file, report)
		if err != nil && !warned {
			r.Log.Warn("cannot leave this process's figures for the console", "error", err)
		}
		if warned = err != nil; !clock.Sleep(ctx, reportInterval) {
			return
		}
	}
}

// succeed removes the reports of crashed processes whose roles this one now holds.
func (r *Reporter) succeed(roles []string) (restarts int) {
	for file, old := range readReports(r.Dir) {
		if old.Center == r.Center && slices.ContainsFunc(old.roles(), func(role string) bool { return slices.Contains(roles, role) }) {
			restarts = max(restarts, old.Restarts+1)
			_ = os.Remove(file) // If it stays, the console shows a process that is down.
		}
	}
	return restarts
}

// leave does not sync: a report is soon replaced, and the disk is the servers'.
func leave(file string, report Report) error {
	text, err := json.Marshal(report)
	if err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file+".new", text, 0o600)); err != nil {
		return err
	}
	return os.Rename(file+".new", file)
}

// readReports returns the readable reports in a directory, by file.
func readReports(dir string) map[string]Report {
	reports := map[string]Report{}
	entries, _ := os.ReadDir(dir) // There is none until a process has reported.
	for _, entry := range entries {
		var report Report
		file := filepath.Join(dir, entry.Name())
		text, err := os.ReadFile(file)
		if filepath.Ext(file) == ".json" && err == nil && json.Unmarshal(text, &report) == nil && report.Format == reportFormat {
			report.Stale = time.Since(report.Time) > staleAfter
			reports[file] = report
		}
	}
	return reports
}

func (r *Reporter) take(now time.Time) Report {
	families, _ := r.Metrics.Gather() // It returns what it could gather.
	var previous scrape
	if len(r.window) > 0 {
		previous = r.window[len(r.window)-1]
	}
	last, status := newScrape(families, now), r.Status()
	if feed := status.CDR; feed != nil {
		last.records, last.rejects = feed.Totals.Records, feed.Totals.Rejected
	}
	r.window = append(r.window[max(0, len(r.window)-rateWindow):], last)
	first := r.window[0]
	seconds := max(now.Sub(first.time).Seconds(), 1e-3)

	report := Report{Format: reportFormat, Status: status, Center: r.Center, Time: now, Memory: last.memory, Servers: map[string]Spread{}}
	report.Goroutines = runtime.NumGoroutine()
	report.RecordRate, report.RejectRate = float64(max(last.records-first.records, 0))/seconds, float64(max(last.rejects-first.rejects, 0))/seconds
	for _, role := range report.Roles {
		if role.Name != proxyRole && role.Name != apiRole {
			continue
		}
		l := Listener{Role: role.Name, Addr: role.Addr, Latency: last.requests[role.Name].plus(first.requests[role.Name], -1)}
		l.Rate, l.Errors = l.Latency.total()/seconds, (last.errors[role.Name]-first.errors[role.Name])/seconds
		if role.Name == proxyRole {
			l.Clients = last.clients
		}
		if look := r.Insights[role.Name]; look != nil {
			l.Insight = look()
		}
		report.Listeners = append(report.Listeners, l)
	}
	for addr, spread := range last.servers {
		// A server's counts start again if the proxy forgets it and meets it anew.
		if recent := spread.plus(first.servers[addr], -1); recent.total() > 0 {
			report.Servers[addr] = recent
		}
	}
	r.found = slices.DeleteFunc(r.found, func(f finding) bool { return now.Sub(f.time) > differencesLast })
	for id, counts := range last.views {
		if more := counts.differences - previous.views[id].differences; more > 0 {
			r.found = append(r.found, finding{id, now, more})
		}
		v := ViewFigures{ViewID: id, Checked: counts.checked}
		v.ChangeRate, v.CheckRate = (counts.changes-first.views[id].changes)/seconds, (counts.checked-first.views[id].checked)/seconds
		for _, f := range r.found {
			if f.ViewID == id {
				v.Differences += f.keys
			}
		}
		report.Views = append(report.Views, v)
	}
	slices.SortFunc(report.Views, func(a, b ViewFigures) int { return cmp.Compare(a.View, b.View) })
	return report
}
