package mirror

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/view"
)

const (
	keptEvents = 50
	// keptLogEnds bounds the memory of how the log grew. Beyond it, the lag is known more coarsely.
	keptLogEnds = 4096
)

// A board shows the state of a mirror to other goroutines, and outlasts its sessions.
type board struct {
	source, center string
	log            *slog.Logger
	views          []*viewBoard
	heldBack       *prometheus.CounterVec
	// described rings when a view's descriptor may have changed.
	described    clock.Bell
	applied      atomic.Pointer[view.Applied]
	acknowledged atomic.Uint64

	mu     sync.Mutex
	phase  Phase
	reason string
	// since is when the phase began.
	since time.Time
	// troubles holds the errors of the chores that are failing.
	troubles map[string]string
	held     int64
	// ends holds when the log was seen to reach positions that the grid may not have yet.
	ends []logEnd
	// level is the latest time at which the log is known to have had nothing that the grid now lacks.
	level  time.Time
	events []Event
}

type logEnd struct {
	commit uint64
	// The log was first and last seen to end there at these times.
	seen, lastSeen time.Time
}

func newBoard(config Config, log *slog.Logger) *board {
	b := &board{source: config.Name, center: config.Center, log: log, described: clock.NewBell(), phase: Starting, troubles: map[string]string{}}
	b.applied.Store(&view.Applied{})
	for _, v := range config.Views {
		b.views = append(b.views, &viewBoard{board: b, shown: view.Descriptor{Name: v.Name, State: view.Loading}})
	}
	return b
}

// begin shows a session that has started to stream.
func (b *board) begin(acknowledged uint64) {
	b.applied.Store(&view.Applied{Commit: acknowledged})
	b.acknowledged.Store(acknowledged)
	b.mu.Lock()
	b.ends, b.level, b.troubles = nil, time.Time{}, map[string]string{}
	b.mu.Unlock()
	b.setPhase(Streaming, nil)
}

func (b *board) setPhase(phase Phase, why error) {
	reason := ""
	if why != nil {
		reason = why.Error()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case phase == b.phase && reason == b.reason:
	case phase == HeldBack:
		b.heldBack.WithLabelValues(blame(why)).Inc()
		b.log.Warn("held back", "cause", blame(why), "reason", reason)
	case phase == Standby:
		b.log.Info("standing by: another process follows the source")
	default:
		b.log.Info(string(phase))
	}
	if phase != b.phase {
		b.since = time.Now()
	}
	b.phase, b.reason = phase, reason
}

// obstacle returns why a request should not wait any longer for the mirror, if it should not.
func (b *board) obstacle(patience time.Duration) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.phase == Standby:
		return errors.New("this process is standing by; ask the one that follows the source")
	case b.phase == HeldBack && time.Since(b.since) > patience:
		return errors.New("the mirror is held back: " + b.reason)
	}
	return nil
}

func (b *board) setTrouble(what string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		delete(b.troubles, what)
		return
	}
	if _, known := b.troubles[what]; !known {
		b.log.Warn("cannot "+what, "error", err)
	}
	b.troubles[what] = "cannot " + what + ": " + err.Error()
}

func (b *board) setLog(log Log, asked time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held = log.HeldBytes
	if n := len(b.pendingEnds()); n == 0 || n < keptLogEnds && log.End > b.ends[n-1].commit {
		b.ends = append(b.ends, logEnd{seen: time.Now()})
	}
	last := &b.ends[len(b.ends)-1]
	last.commit, last.lastSeen = max(last.commit, log.End), asked
}

func (b *board) pendingEnds() []logEnd {
	for applied := b.applied.Load().Commit; len(b.ends) > 0 && b.ends[0].commit <= applied; {
		b.level, b.ends = b.ends[0].lastSeen, b.ends[1:]
	}
	return b.ends
}

func (b *board) levelAt() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pendingEnds()
	return b.level
}

// note records a rebuild or the result of a check.
func (b *board) note(view, text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.events = append(b.events[max(0, len(b.events)+1-keptEvents):], Event{time.Now(), view, text})
}

func (b *board) status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	applied := b.applied.Load()
	s := Status{
		Source: b.source, Center: b.center, Phase: b.phase, Reason: b.reason, HeldBytes: b.held,
		Applied: applied.Commit, Executed: applied.Executed, Acknowledged: b.acknowledged.Load(), Events: slices.Clone(b.events),
	}
	if s.Phase == Streaming && len(b.troubles) > 0 {
		s.Reason = slices.Min(slices.Collect(maps.Values(b.troubles)))
	}
	if pending := b.pendingEnds(); len(pending) > 0 {
		s.LagBytes, s.LagSeconds = pending[len(pending)-1].commit-s.Applied, time.Since(pending[0].seen).Seconds()
		if s.Executed != "" {
			// A binlog's position is a file and an offset, so only the last file's bytes can be counted.
			s.LagBytes = min(s.LagBytes, pending[len(pending)-1].commit&(1<<BinlogOffsetBits-1))
		}
	}
	for _, v := range b.views {
		s.Views = append(s.Views, v.status())
	}
	return s
}
