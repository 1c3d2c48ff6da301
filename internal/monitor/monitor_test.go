package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/cdr"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/coord/etcd"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/control"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/rabbitmq"
	"github.com/sidingdb/siding/internal/monitor/figure"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/traffic"
	"github.com/sidingdb/siding/internal/view"
)

var quiet = slog.New(slog.DiscardHandler)

func options(t *testing.T) Options {
	dir := t.TempDir()
	return Options{
		Dir: dir, Log: quiet, Machine: (&Gauge{DataDir: dir}).Look, Peer: func(coord.Member) *admin.Client { return nil },
		Alerts:      alert.Open(alert.Options{Policy: alert.Policy{Rules: alert.Defaults()}, File: filepath.Join(dir, "alerts"), Log: quiet}),
		Coordinator: func(context.Context) (coord.Session, error) { return nil, coord.ErrAbsent },
	}
}

// broken lists the default rules that a snapshot breaks.
func broken(s *Snapshot) string {
	state, _ := alert.Step(alert.State{}, alert.Policy{Rules: alert.Defaults()}, nil, s.Figures, s.Time)
	var rules []string
	for _, a := range state.Open {
		rules = append(rules, a.Rule)
	}
	slices.Sort(rules)
	return strings.Join(rules, " ")
}

func TestEachFaultBreaksItsOwnRule(t *testing.T) {
	now := time.Now()
	job := func(f *facts, state batch.State) {
		jobs := []batch.Status{{Name: "fee", State: state, Rows: batch.RowCounts{Planned: 9, Pending: 5}}}
		f.databases["main"] = Database{Name: "main"}.after(jobs, nil, now.Add(-time.Hour)).after(jobs, nil, now)
	}
	for _, c := range []struct {
		want  string
		fault func(*facts, *Report)
	}{
		{"", func(f *facts, _ *Report) { job(f, batch.Paused) }},
		{"job_stalled", func(f *facts, _ *Report) { job(f, batch.Running) }},
		{"job_failed", func(f *facts, _ *Report) { job(f, batch.Interrupted) }},
		{"disk_filling disk_full", func(f *facts, _ *Report) { f.local.Disk.Used = 99 }},
		{"memory_full", func(f *facts, _ *Report) { f.local.Memory.Used = 99 }},
		{"restarts_failing", func(f *facts, _ *Report) { f.local.Watched["server a"] = agent.Health{State: agent.Failed} }},
		{"agent_down", func(f *facts, _ *Report) { f.agents["b:6900"] = answer{err: errors.New("refused")} }},
		{"coordinator_down", func(f *facts, _ *Report) { f.coordinator = "refused" }},
		{"center_down", func(f *facts, _ *Report) { f.centers["east"] = Center{Seen: true, Problem: "refused"} }},
		{"center_unfit", func(f *facts, _ *Report) {
			f.traffic = &traffic.Status{Centers: []traffic.CenterStatus{{Name: "east", State: traffic.Lagging}}}
		}},
		{"mirror_lag", func(_ *facts, r *Report) { r.Mirrors[0].LagSeconds = 31 }},
		{"wal_piling_up", func(_ *facts, r *Report) { r.Mirrors[0].HeldBytes = 5 << 30 }},
		{"view_stopped", func(_ *facts, r *Report) { r.Mirrors[0].Views[0].State = view.Stopped }},
		{"differences_found", func(_ *facts, r *Report) {
			r.Views = []ViewFigures{{ViewID: ViewID{"v", "main", "east"}, Differences: 1}}
		}},
		{"mirror_held_back process_down queue_down", func(_ *facts, r *Report) { r.Stale = true }},
		{"queue_down", func(_ *facts, r *Report) { r.Captures[0].Queues[0].State = rabbitmq.Stalled }},
		{"", func(_ *facts, r *Report) { r.Captures[0] = rabbitmq.Status{Source: "main", Phase: mirror.Standby} }},
		{"queue_down", func(_ *facts, r *Report) { r.Captures[0] = rabbitmq.Status{Source: "other", Phase: mirror.Standby} }},
		{"queue_backlog", func(_ *facts, r *Report) { r.Captures[0].Queues[0].Messages = 1e6 }},
		{"cdr_backlog", func(_ *facts, r *Report) { r.CDR.Waiting, r.CDR.Oldest = 1, now.Add(-time.Hour) }},
		{"cdr_gap", func(_ *facts, r *Report) { r.CDR.Gaps = []ledger.Gap{{From: 3, To: 3}} }},
		{"cdr_silence", func(_ *facts, r *Report) { r.CDR.LastFile = now.Add(-time.Hour) }},
		{"cdr_silence", func(_ *facts, r *Report) { r.CDR.Elements = map[string]time.Time{"msc1": now.Add(-time.Hour)} }},
		{"cdr_corrected", func(_ *facts, r *Report) { r.CDR.Corrected = ledger.Corrections{Count: 1, Time: now} }},
		{"cdr_set_aside", func(_ *facts, r *Report) { r.CDR.Latest = []ledger.File{{Status: ledger.SetAside, Time: now}} }},
	} {
		o := options(t)
		o.Sources, o.Queued, o.Centers = []string{"main"}, true, []CenterOptions{{Name: "east", Own: true}}
		m := New(o)
		m.facts.local = &Machine{Hostname: "a", Disk: Room{1, 100}, Memory: Room{1, 100}, Watched: map[string]agent.Health{}, Reports: []Report{{Time: now, Status: ops.Status{
			Started: now, Roles: []ops.Role{{Name: "mirror"}}, CDR: &cdr.Status{Silence: time.Minute},
			Mirrors:  []mirror.Status{{Source: "main", Center: "east", Phase: mirror.Streaming, Views: []mirror.ViewStatus{{Name: "v", State: view.Ready}}}},
			Captures: []rabbitmq.Status{{Source: "main", Phase: mirror.Streaming, Queues: []rabbitmq.QueueStatus{{Center: "east", State: rabbitmq.Flowing}}}},
		}}}}
		c.fault(&m.facts, &m.facts.local.Reports[0])
		if got := broken(m.assemble(now)); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestARestartShowsForAMoment(t *testing.T) {
	m, now := New(options(t)), time.Now()
	var got []string
	for second, restarts := range []int{4, 4, 5, 5, 5, 5} {
		m.facts.local = &Machine{Watched: map[string]agent.Health{"proxy": {State: agent.Up, Restarts: restarts}}}
		got = append(got, fmt.Sprint(m.assemble(now.Add(time.Duration(second)*time.Second)).Value(figure.ProcessRestarted, "", "proxy")))
	}
	if strings.Join(got, "") != "001110" {
		t.Errorf("got %v", got)
	}
}

func TestAProcessThatLeavesTheRegistryIsMissedUntilItIsForgotten(t *testing.T) {
	o := options(t)
	m := New(o)
	m.facts.registered, m.facts.members = true, []coord.Member{{Host: "b", PID: 7, Roles: map[string]string{"proxy": ":6380"}}}
	if got := broken(m.assemble(time.Now())); got != "" {
		t.Errorf("while it is there: %s", got)
	}
	m = New(o)
	m.facts.registered = true
	if m.latest.Store(m.assemble(time.Now())); broken(m.Snapshot()) != "process_down" {
		t.Errorf("after a restart of the monitor: %q", broken(m.Snapshot()))
	}
	if err := m.Forget(ProcessID{"b", "proxy"}); err != nil || broken(m.assemble(time.Now())) != "" {
		t.Errorf("once it is forgotten: %v", err)
	}
}

func TestAReportHasRecentRatesAndOutlastsOnlyACrash(t *testing.T) {
	registry, now := prometheus.NewRegistry(), time.Now()
	latency := promauto.With(registry).NewHistogram(prometheus.HistogramOpts{Name: "siding_api_request_duration_seconds", Buckets: []float64{0.001, 0.002, 1}})
	r := &Reporter{Dir: t.TempDir(), Metrics: registry, Log: quiet, Status: func() ops.Status { return ops.Status{Roles: []ops.Role{{Name: apiRole}}} }}
	var report Report
	for second := range 20 {
		for range 100 {
			latency.Observe(map[bool]float64{true: 0.5, false: 0.0015}[second < 10])
		}
		report = r.take(now.Add(time.Duration(second) * time.Second))
	}
	if l := report.Listeners[0]; l.Rate != 100 || math.Abs(l.Latency.quantile(0.5)-0.0015) > 1e-9 || l.Latency.quantile(0.99) > 0.002 {
		t.Errorf("got %+v", l)
	}

	if err := errors.Join(leave(filepath.Join(r.Dir, "crashed.json"), report), os.WriteFile(filepath.Join(r.Dir, "cut.json"), []byte(`{"form`), 0o600)); err != nil {
		t.Fatal(err)
	}
	ended, end := context.WithCancel(t.Context())
	end()
	if r.Run(ended); r.Latest().Restarts != 1 || len(readReports(r.Dir)) != 0 {
		t.Errorf("the successor counts %d restarts, and leaves %v", r.Latest().Restarts, readReports(r.Dir))
	}
}

// run runs a monitor until the result is called, or the test ends.
func run(t *testing.T, m *Monitor) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestASingleServerIsMeasuredAndMissed(t *testing.T) {
	t.Parallel()
	g, o := stacktest.Grid(t, stack.GridConfig{Replicas: 1, Settings: map[string]string{"maxmemory": "1gb"}}), options(t)
	addr := g.Addrs()[0]
	o.Centers = []CenterOptions{{
		Name: "main", Grid: func() (control.Grid, error) { return control.Grid{Options: grid.Options{Addrs: []string{addr}}}, nil },
		Operation: func(context.Context) (control.Operation, error) { return control.Operation{}, nil },
	}}
	m := New(o)
	stop := run(t, m)
	stacktest.Await(t, "its figures", func() bool {
		s := m.Snapshot()
		return s.Value(figure.GridCommands, "main") > 0 && s.Value(figure.ServerMemory, "main", addr) > 0 && len(s.Centers[0].Members()) == 2 &&
			len(s.Hosts) == 1 && s.Hosts[0].Disk.Total > 0 && s.Hosts[0].Memory.Used > 0
	})
	g.Servers()[0].Kill()
	stacktest.Await(t, "the center to be down", func() bool { return m.Snapshot().Value(figure.CenterDown, "main") == 1 })
	if stop(); len(New(o).History.Read(figure.GridCommands, time.Now(), time.Hour, 10)) != 1 {
		t.Error("the history did not outlast the stop")
	}
}

func TestConsolesOnOneCoordinatorShareAlertsAndListTheirProducts(t *testing.T) {
	t.Parallel()
	server := &etcd.Embedded{Dir: t.TempDir()}
	t.Cleanup(server.Close)
	start := func(product string) (*Monitor, func()) {
		o := options(t)
		o.Self, o.Coordinator, o.Directory = Product{product, "http://" + product}, server.Dialer(product), server.Dialer(DirectoryName)
		m := New(o)
		return m, run(t, m)
	}
	a, stopA := start("rail")
	b, stopB := start("rail")
	start("bank")
	sends := func(m *Monitor) bool { return m.options.Alerts.Status().Sender == "" }
	for _, m := range []*Monitor{a, b} {
		stacktest.Await(t, "the registry", func() (read bool) { m.learn(func(f *facts) { read = f.registered && f.local != nil }); return read })
	}
	if !sends(a) || !sends(b) {
		t.Fatal("a console leaves its alerts to one that cannot see its host")
	}
	for m, other := range map[*Monitor]*Monitor{a: b, b: a} {
		machine, err := other.options.Machine(t.Context(), admin.None{})
		m.learn(func(f *facts) { f.agents["other"] = answer{machine, err} })
	}
	stacktest.Await(t, "one sender", func() bool {
		if sends(b) { // From here on, a is the sender.
			a, b, stopA, stopB = b, a, stopB, stopA
		}
		return sends(a) && !sends(b)
	})
	if err := b.options.Alerts.Silence(alert.Everything, time.Hour, "", "ann"); err != nil {
		t.Fatal(err)
	}
	stacktest.Await(t, "the silence to spread", func() bool { return len(a.options.Alerts.Status().Silences) == 1 })
	stacktest.Await(t, "both products", func() bool { return fmt.Sprint(b.Snapshot().Products) == "[{bank http://bank} {rail http://rail}]" })
	stopA()
	stacktest.Await(t, "the other to take over", func() bool { return sends(b) })
}

func TestTheFiguresOfAJobQuoteNoRow(t *testing.T) {
	var s Snapshot
	runner := batch.Runner{Waiting: `the last rows (1), which were put off: invalid input syntax for type integer: "4111-1111"`}
	s.addJob(Database{Name: "main"}, batch.Status{Name: "fee", Error: "4111-1111", Runners: []batch.Runner{runner}})
	var notes string
	for _, f := range s.Figures {
		notes += f.Note
	}
	if notes != "the last rows (1), which were put off" {
		t.Errorf("got %q", notes)
	}
}
