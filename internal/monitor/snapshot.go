package monitor

import (
	"math"
	"time"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/control"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/monitor/figure"
	"github.com/sidingdb/siding/internal/traffic"
)

// A Snapshot is all that is known of the product at one time. It is never changed.
type Snapshot struct {
	Time    time.Time
	Centers []Center
	Hosts   []Host
	// Mirrors has an entry for each source and center that some process speaks for.
	Mirrors []Mirror
	Fronts  []Front
	// Traffic is nil with one center.
	Traffic   *traffic.Status
	Databases []Database
	Feeds     []Feed
	// Members is the coordinator's registry as it last was.
	Members []coord.Member
	// Products lists the consoles of all products that share the coordinator.
	Products []Product

	Figures []figure.Figure
	values  map[string]float64
}

// add records figures, but for those that could not be worked out.
func (s *Snapshot) add(figures ...figure.Figure) {
	if s.values == nil {
		s.values = map[string]float64{}
	}
	for _, f := range figures {
		key := f.Key()
		if _, taken := s.values[key]; !taken && !math.IsNaN(f.Value) && !math.IsInf(f.Value, 0) {
			s.Figures, s.values[key] = append(s.Figures, f), f.Value
		}
	}
}

// Value returns a figure, or NaN if there is none.
func (s *Snapshot) Value(k *figure.Kind, labels ...string) float64 {
	if v, ok := s.values[figure.Key(k.Name, labels)]; ok {
		return v
	}
	return math.NaN()
}

// reports yields the report of every live process, with the name of its host.
func (s *Snapshot) reports(yield func(string, Report) bool) {
	for _, h := range s.Hosts {
		for r := range h.live {
			if !yield(h.Name, r) {
				return
			}
		}
	}
}

// A Center is one grid.
type Center struct {
	Name string
	// Seen is false until the first look has ended. Problem is why that found no server.
	Seen    bool
	Problem string
	control.Sight
	// Operation is the latest but for failovers, if there has been one.
	Operation *control.Operation
	// rates holds each server's commands a second.
	rates map[string]float64
}

// GroupName returns the lowest address in a group, which a failover does not change.
func GroupName(g plan.Group) string {
	name := g.Primary.Addr
	for _, replica := range g.Replicas {
		name = min(name, replica.Addr)
	}
	return name
}

// A Host is a machine and its processes.
type Host struct {
	// Name is unique.
	Name string
	// Agent is the address of its agent, if it has one. Problem is why that does not answer.
	Agent, Problem string
	// Machine is nil if only the coordinator's registry knows of the host.
	*Machine
	Processes []Process
}

// A Process is a server, or a process of Siding's.
type Process struct {
	// Name is unique on its host, and outlasts restarts.
	Name string
	agent.Health
	Roles   []string
	Version string
	// Watched says that a watchdog restarts it.
	Watched bool
}

// Down reports whether the process has ended or does not answer.
func (p Process) Down() bool { return p.State != agent.Up && p.State != agent.Starting }

// A Mirror is one source's mirror in one center, as the process that leads it reports.
type Mirror struct {
	mirror.Status
	Host string
	// Checked counts the keys compared since that process started, by view.
	Checked map[string]float64
}

// A Database is one that may have batch jobs.
type Database struct {
	Name    string
	Problem string
	Jobs    []batch.Status
	// moved holds when each running job was last seen to make progress.
	moved map[string]progress
}

type progress struct {
	pending int64
	time    time.Time
}

// A Product is the console of one.
type Product struct {
	Name string `json:"name"`
	URL  string `json:"url"`
}
