package proxy

import (
	"context"
	"runtime/debug"
	"time"
)

const (
	// pollPeriod is how often the topology and the views are read when nothing hints at a change.
	pollPeriod = time.Second
	// pollPause keeps any number of failing commands from flooding the servers with questions.
	pollPause = 25 * time.Millisecond
	// worthReturning is how many bytes of dropped buffers justify a garbage collection. The common
	// path allocates nothing, so none might otherwise run for minutes.
	worthReturning = 16 << 20
)

// suspectTopology has the topology read again soon.
func (p *Proxy) suspectTopology() {
	select {
	case p.stale <- struct{}{}:
	default:
	}
}

func (p *Proxy) watchTopology() {
	for failing := false; sleep(p.life, pollPause); {
		select {
		case <-p.stale:
		case <-time.After(pollPeriod):
		case <-p.life.Done():
			return
		}
		topology, err := p.grid.Refresh(p.life)
		if err == nil {
			p.eachLoop(func(l *loop) { l.adopt(topology) })
		} else if !failing && p.life.Err() == nil {
			p.options.Log.Warn("the proxy cannot reach the grid", "error", err)
		}
		failing = err != nil
	}
}

func (p *Proxy) watchViews() {
	for failing := false; sleep(p.life, pollPeriod/2); {
		ctx, cancel := context.WithTimeout(p.life, p.options.ReplyTimeout)
		changed, err := p.readViews(ctx)
		cancel()
		if changed {
			p.eachLoop(func(l *loop) {
				l.catalog = p.directory.catalog
				l.forgetMarks()
			})
		} else if err != nil && !failing && p.life.Err() == nil {
			p.options.Log.Warn("the proxy keeps the views that it knew", "error", err)
		}
		failing = err != nil
	}
}

func (p *Proxy) returnMemory() {
	for sleep(p.life, 2*sweepPeriod) {
		if p.freed.Load() >= worthReturning {
			p.freed.Store(0)
			debug.FreeOSMemory()
		}
	}
}
