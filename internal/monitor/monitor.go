// Package monitor gathers the state of a whole product each second, from its processes, hosts, grids
// and databases. It turns that into figures, which feed the history, the alerts and /metrics.
//
// Each source of facts is asked by a goroutine of its own, so that one that hangs delays no other.
package monitor

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/control"
	"github.com/sidingdb/siding/internal/monitor/figure"
	"github.com/sidingdb/siding/internal/monitor/history"
	"github.com/sidingdb/siding/internal/traffic"
)

const (
	interval = time.Second
	// askTimeout is how long an agent, a console or a database may take to answer.
	askTimeout = 5 * time.Second
	// saveInterval is how much history a crash can lose.
	saveInterval = 2 * time.Minute
	historyFile  = "history"
)

// Options say what is to be watched.
type Options struct {
	// Dir holds the monitor's files.
	Dir     string
	Self    Product
	Sources []string
	Queued  bool
	Centers []CenterOptions
	// Machine looks at this host, and Agents are the other hosts', by address.
	Machine func(context.Context, admin.None) (Machine, error)
	Agents  map[string]*admin.Client
	// Peer returns a client of another process's console, or nil if that is out of reach.
	Peer func(coord.Member) *admin.Client
	// Directory is the part of the coordinator that all products share. It is nil if none can.
	Coordinator, Directory coord.Dialer
	// Traffic is nil with one center.
	Traffic func(context.Context) (traffic.Status, error)
	// Jobs lists the batch jobs of each database.
	Jobs   map[string]func(context.Context) ([]batch.Status, error)
	Alerts *alert.Manager
	Log    *slog.Logger
}

// CenterOptions say how to look at one center.
type CenterOptions struct {
	Name string
	// Own says that this process works for the center, so its mirror must be in sight.
	Own       bool
	Grid      func() (control.Grid, error)
	Operation func(context.Context) (control.Operation, error)
}

// A Monitor watches a product while it runs.
type Monitor struct {
	History history.Store

	options Options
	latest  atomic.Pointer[Snapshot]
	roll    roll

	mu    sync.Mutex
	facts facts
}

// facts holds the latest answer of each source of facts. A value is replaced, never changed.
type facts struct {
	centers map[string]Center
	local   *Machine
	agents  map[string]answer
	peers   []Machine
	// members is the registry as it last was. registered says that it has been read at all.
	members     []coord.Member
	registered  bool
	coordinator string
	products    []Product
	traffic     *traffic.Status
	databases   map[string]Database
}

type answer struct {
	machine Machine
	err     error
}

// New returns a monitor with the stored history.
func New(o Options) *Monitor {
	m := &Monitor{options: o, facts: facts{centers: map[string]Center{}, agents: map[string]answer{}, databases: map[string]Database{}}}
	if err := m.History.Load(filepath.Join(o.Dir, historyFile)); err != nil {
		o.Log.Warn("starting without the earlier history", "error", err)
	}
	m.roll.open(o.Dir, o.Log)
	m.latest.Store(m.assemble(time.Now()))
	return m
}

// Snapshot returns the latest state.
func (m *Monitor) Snapshot() *Snapshot { return m.latest.Load() }

// Run watches until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	m.gather(ctx, &tasks)
	tasks.Go(func() { m.options.Alerts.Run(ctx) })
	tasks.Go(func() {
		for more := true; more; {
			more = clock.Sleep(ctx, saveInterval)
			if err := m.History.Save(filepath.Join(m.options.Dir, historyFile), time.Now()); err != nil {
				m.options.Log.Warn("cannot keep the history through a restart", "error", err)
			}
		}
	})
	for clock.Sleep(ctx, interval) {
		s := m.assemble(time.Now())
		if ctx.Err() != nil { // What was cut short by the stop is no fault.
			break
		}
		m.History.Add(s.Time, s.Figures)
		m.options.Alerts.Observe(s.Time, s.Figures)
		m.latest.Store(s)
	}
	tasks.Wait()
}

// learn changes the facts.
func (m *Monitor) learn(change func(*facts)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.facts)
}

func (m *Monitor) assemble(now time.Time) *Snapshot {
	m.mu.Lock()
	defer m.mu.Unlock()
	f := &m.facts
	s := &Snapshot{Time: now, Traffic: f.traffic, Members: f.members, Products: f.products}
	s.addHosts(f, &m.roll)
	s.addFronts()
	s.addMirrors(m.options, &m.roll)
	for _, c := range m.options.Centers {
		center := f.centers[c.Name]
		center.Name = c.Name
		s.addCenter(center)
	}
	s.addTraffic()
	s.addFeeds()
	s.addDatabases(f.databases)
	s.add(figure.CoordinatorDown.When(f.coordinator != "", f.coordinator))
	for _, c := range m.options.Alerts.Status().Channels {
		s.add(figure.ChannelFailing.When(c.Problem != "", c.Problem, c.Name))
	}
	return s
}
