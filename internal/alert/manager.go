package alert

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/monitor/figure"
	"github.com/sidingdb/siding/internal/statefile"
)

const (
	storedFormat = 1
	// handover is longer than it takes to notice that the console which sends has died.
	handover = 30 * time.Second
	// MaxSilence is the longest silence, so that none is forgotten for good.
	MaxSilence = 30 * 24 * time.Hour
)

// Options say what a Manager watches for, and whom it tells.
type Options struct {
	Policy
	Channels []Channel
	Product  string
	// URL is that of the console's page of alerts.
	URL  string
	File string
	Log  *slog.Logger
}

// stored is written as a whole, so that no alert counts as announced without its notices being kept.
type stored struct {
	State State `json:"state"`
	Marks Marks `json:"marks"`
	// Outbox holds the notices that each channel has yet to take.
	Outbox map[string][]Notice `json:"outbox"`
}

// A Manager keeps the state of alerts through restarts, and delivers their notices while it runs.
type Manager struct {
	options Options
	file    statefile.File[stored]
	routes  []*route

	mu sync.Mutex
	stored
	// sender is the other console that sends the product's alerts, if any.
	sender string
	// unsaved says that the last write failed.
	unsaved bool
}

// Open reads the stored state. One that cannot be read is reported and replaced: starting without
// it repeats some alerts, whereas not starting would send none.
func Open(o Options) *Manager {
	m := &Manager{options: o, file: statefile.File[stored]{Path: o.File, Format: storedFormat}}
	last, err := m.file.Read()
	if err != nil {
		o.Log.Warn("starting without the earlier alerts and silences", "error", err)
	}
	m.stored = stored{State: last.State, Marks: last.Marks, Outbox: map[string][]Notice{}}
	for _, c := range o.Channels {
		m.Outbox[c.Name] = last.Outbox[c.Name]
		m.routes = append(m.routes, &route{Channel: c, due: clock.NewBell()})
	}
	return m
}

// Observe takes in the latest figures.
func (m *Manager) Observe(now time.Time, figures []figure.Figure) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.State
	var notices []Notice
	m.State, notices = Step(before, m.options.Policy, m.Marks, figures, now)
	for _, n := range notices {
		m.options.Log.Info("alert "+string(n.Event), "rule", n.Rule, "severity", n.Level, "summary", n.Summary)
		if m.sender == "" {
			m.post(n)
		}
	}
	same := func(a, b Alert) bool { return a.ID == b.ID && a.Firing == b.Firing }
	if len(notices) > 0 || m.unsaved || !slices.EqualFunc(before.Open, m.State.Open, same) {
		_ = m.save() // It is logged, and tried again with the next figures.
	}
}

// save must not hold up delivery when it fails: a full disk is a thing to be told of.
func (m *Manager) save() error {
	err := m.file.Write(m.stored)
	if err != nil && !m.unsaved {
		m.options.Log.Error("cannot store the alerts", "error", err)
	}
	m.unsaved = err != nil
	return err
}

// Acknowledge stops the reminders of an alert.
func (m *Manager) Acknowledge(id, by string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.ContainsFunc(m.State.Open, func(a Alert) bool { return a.ID == id && a.Firing }) {
		return fmt.Errorf("no alert %q is firing; `siding alerts list` shows those that are", id)
	}
	return m.mark(Mark{Target: id, By: by, At: time.Now()})
}

// Silence keeps an alert, a rule or Everything quiet for a time. A time of zero lifts a silence.
func (m *Manager) Silence(target string, lasts time.Duration, reason, by string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	known := target == Everything ||
		slices.ContainsFunc(m.options.Rules, func(r Rule) bool { return r.Name == target }) ||
		slices.ContainsFunc(m.State.Open, func(a Alert) bool { return a.ID == target }) ||
		slices.ContainsFunc(m.Marks, func(k Mark) bool { return k.Target == target })
	switch {
	case !known:
		return fmt.Errorf("there is no alert or rule %q; name one, or %s", target, Everything)
	case lasts < 0 || lasts > MaxSilence:
		return fmt.Errorf("a silence lasts from 0 to %.0fh", MaxSilence.Hours())
	}
	now := time.Now()
	return m.mark(Mark{Target: target, By: by, At: now, Until: now.Add(lasts), Reason: line(reason)})
}

func (m *Manager) mark(k Mark) error {
	m.Marks = m.Marks.Merge(Marks{k}, k.At)
	if err := m.save(); err != nil {
		return fmt.Errorf("it holds only until a restart: %w", err)
	}
	return nil
}

// Share takes in the marks of other consoles, and returns the marks of all.
func (m *Manager) Share(theirs Marks) Marks {
	m.mu.Lock()
	defer m.mu.Unlock()
	merged := m.Marks.Merge(theirs, time.Now())
	m.unsaved = m.unsaved || !merged.Equal(m.Marks)
	m.Marks = merged
	return merged
}

// Equal reports whether two results of Merge are the same.
func (m Marks) Equal(other Marks) bool {
	return slices.EqualFunc(m, other, func(a, b Mark) bool { return a.Target == b.Target && a.At.Equal(b.At) })
}

// DeferTo leaves the sending to another console, or takes it back if sender is empty. What is firing
// then, or has just ended, is announced again, since the other may have died before it did so.
func (m *Manager) DeferTo(sender string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if now := time.Now(); m.sender != "" && sender == "" {
		for _, a := range m.State.Past {
			if !a.Notified.IsZero() && now.Sub(a.Ended) < handover {
				m.post(Notice{Ended, a.Ended, a})
			}
		}
		for _, a := range m.State.Open {
			if !a.Notified.IsZero() && m.Marks.Acknowledging(a) == nil && m.Marks.Silencing(a, now) == nil {
				m.post(Notice{Raised, now, a})
			}
		}
		m.unsaved = true
	}
	m.sender = sender
}

// Status is all that there is to show of alerts.
type Status struct {
	// Firing holds the most urgent first, and Past the latest first.
	Firing   []Marked        `json:"firing"`
	Pending  []Alert         `json:"pending,omitempty"`
	Past     []Alert         `json:"past,omitempty"`
	Silences []Mark          `json:"silences,omitempty"`
	Channels []ChannelStatus `json:"channels,omitempty"`
	// Sender is the other console that sends alerts, if any.
	Sender string `json:"sender,omitempty"`
}

// Marked is an alert with what people have said of it.
type Marked struct {
	Alert
	Acknowledged *Mark `json:"acknowledged,omitempty"`
	Silenced     *Mark `json:"silenced,omitempty"`
}

// ChannelStatus says how delivery goes.
type ChannelStatus struct {
	Name      string    `json:"name"`
	Levels    []Level   `json:"levels"`
	Waiting   int       `json:"waiting"`
	Delivered time.Time `json:"delivered,omitzero"`
	// Problem is why the last attempt failed, if it did.
	Problem string `json:"problem,omitempty"`
}

// Status returns the present state.
func (m *Manager) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	s := Status{Firing: []Marked{}, Past: slices.Clone(m.State.Past), Sender: m.sender}
	slices.Reverse(s.Past)
	for _, a := range m.State.Open {
		if a.Firing {
			s.Firing = append(s.Firing, Marked{a, m.Marks.Acknowledging(a), m.Marks.Silencing(a, now)})
		} else {
			s.Pending = append(s.Pending, a)
		}
	}
	s.Silences = slices.DeleteFunc(slices.Clone(m.Marks), func(k Mark) bool { return !k.Until.After(now) })
	for _, r := range m.routes {
		s.Channels = append(s.Channels, ChannelStatus{r.Name, r.Levels, len(m.Outbox[r.Name]), r.delivered, r.problem})
	}
	return s
}

// Rules returns the rules in force.
func (m *Manager) Rules() []Rule { return m.options.Rules }
