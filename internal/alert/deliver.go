package alert

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

const (
	// gather is how long a notice waits for others of the same cause. It covers the next reading.
	gather = 1200 * time.Millisecond
	// maxGroup notices fit the limits of Slack's and DingTalk's messages.
	maxGroup    = 20
	sendTimeout = 20 * time.Second
	firstRetry  = time.Second
	lastRetry   = 2 * time.Minute
	// A channel that fails keeps maxWaiting notices, for giveUp. The oldest of the least urgent makes room.
	maxWaiting = 1000
	giveUp     = 24 * time.Hour
)

// A route is a channel at work. The manager's mutex guards delivered and problem.
type route struct {
	Channel
	due       clock.Bell
	delivered time.Time
	problem   string
}

// post queues a notice for the channels of its level.
func (m *Manager) post(n Notice) {
	for _, r := range m.routes {
		waiting := m.Outbox[r.Name]
		untold := func(w Notice) bool { return w.ID == n.ID && w.Since.Equal(n.Since) }
		if !slices.Contains(r.Levels, n.Level) || n.Event == Repeated && slices.ContainsFunc(waiting, untold) {
			continue
		}
		if waiting = append(waiting, n); len(waiting) > maxWaiting {
			least := leastUrgent(waiting)
			waiting = slices.Delete(waiting, least, least+1)
		}
		m.Outbox[r.Name] = waiting
		r.due.Ring()
	}
}

// leastUrgent returns the place of the first notice of the lowest level.
func leastUrgent(notices []Notice) (least int) {
	for i := range notices {
		if notices[i].Level.Rank() < notices[least].Level.Rank() {
			least = i
		}
	}
	return least
}

// Run delivers notices until ctx ends. Each channel goes at its own pace, so none waits for another.
// A notice leaves the outbox only once it has been taken, so a crash can repeat one but not lose it.
func (m *Manager) Run(ctx context.Context) {
	var routes sync.WaitGroup
	defer routes.Wait()
	for _, r := range m.routes {
		routes.Go(func() {
			for {
				m.drain(ctx, r)
				select {
				case <-ctx.Done():
					return
				case <-r.due:
					clock.Sleep(ctx, gather)
				}
			}
		})
	}
}

func (m *Manager) drain(ctx context.Context, r *route) {
	for pause := firstRetry; ctx.Err() == nil; {
		group := m.next(r)
		if len(group) == 0 {
			return
		}
		err := send(ctx, r.Channel, Message{m.options.Product, m.options.URL, group})
		if err != nil && ctx.Err() != nil {
			return
		}
		if m.settle(r, group, err); err != nil {
			clock.Sleep(ctx, pause)
			pause = min(2*pause, lastRetry)
		}
		clock.Sleep(ctx, r.Rest)
	}
}

func (m *Manager) next(r *route) []Notice {
	m.mu.Lock()
	defer m.mu.Unlock()
	waiting := slices.DeleteFunc(m.Outbox[r.Name], func(n Notice) bool { return time.Since(n.Time) > giveUp })
	m.Outbox[r.Name] = waiting
	return slices.Clone(waiting[:min(len(waiting), maxGroup)])
}

func (m *Manager) settle(r *route, group []Notice, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		if r.problem == "" {
			m.options.Log.Warn("cannot deliver alerts; trying again", "channel", r.Name, "error", err)
		}
		r.problem = err.Error()
		return
	}
	r.problem, r.delivered = "", time.Now()
	if len(group) > 0 {
		m.Outbox[r.Name] = slices.DeleteFunc(m.Outbox[r.Name], func(w Notice) bool {
			return slices.ContainsFunc(group, func(n Notice) bool { return n.ID == w.ID && n.Time.Equal(w.Time) })
		})
		_ = m.save() // It is logged, and tried again with the next figures.
	}
}

func send(ctx context.Context, c Channel, message Message) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	return c.Send(ctx, message)
}

// TestRule is the rule that a test alert names.
const TestRule = "test"

// A Trial is the result of testing one channel.
type Trial struct {
	Channel string `json:"channel"`
	Error   string `json:"error,omitempty"`
}

// Try sends a test alert through each channel, at the lowest of its levels.
func Try(ctx context.Context, channels []Channel, product, url string) []Trial {
	trials, now := make([]Trial, len(channels)), time.Now()
	var sending sync.WaitGroup
	for i, c := range channels {
		sending.Go(func() {
			test := Alert{
				ID: TestRule, Rule: TestRule, Level: slices.MinFunc(c.Levels, func(a, b Level) int { return a.Rank() - b.Rank() }),
				Summary: "This is a test of the channel " + c.Name, Remedy: "Nothing.", Since: now, Firing: true,
			}
			trials[i].Channel = c.Name
			if err := send(ctx, c, Message{product, url, []Notice{{Raised, now, test}}}); err != nil {
				trials[i].Error = err.Error()
			}
		})
	}
	sending.Wait()
	return trials
}

// Try tests the manager's channels.
func (m *Manager) Try(ctx context.Context) []Trial {
	trials := Try(ctx, m.options.Channels, m.options.Product, m.options.URL)
	for i, trial := range trials {
		if trial.Error == "" {
			m.settle(m.routes[i], nil, nil)
		}
	}
	return trials
}
