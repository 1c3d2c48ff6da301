package proxy

import (
	"context"
	"runtime/debug"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

const (
	// pollPeriod is how often the topology is read when nothing hints at a change.
	pollPeriod = time.Second
	// viewPeriod is how often the directory of views is read.
	viewPeriod = 250 * time.Millisecond
	// pollPause keeps any number of failing commands from flooding the servers with questions.
	pollPause = 25 * time.Millisecond
	// worthReturning is how many bytes of dropped buffers justify a garbage collection. The common
	// path allocates nothing, so none might otherwise run for minutes.
	worthReturning = 16 << 20
)

// suspectTopology has the topology read again soon.
func (p *Proxy) suspectTopology() { p.stale.Ring() }

// Refresh reads the grid's topology now, and routes by it. It may be called at any time.
func (p *Proxy) Refresh(ctx context.Context) error {
	_, err := p.grid.Refresh(ctx)
	// Each loop takes the latest, which another call may have found since.
	p.eachLoop(func(l *loop) { l.adopt(p.grid.Topology()) })
	return err
}

func (p *Proxy) watchTopology(s *site, refresh func(context.Context) error) {
	for failing := false; clock.Sleep(p.life, pollPause) && s.stale.Wait(p.life, pollPeriod); {
		err := refresh(p.life)
		if err != nil && !failing && p.life.Err() == nil {
			p.options.Log.Warn("the proxy cannot reach the grid", "error", err)
		}
		failing = err != nil
	}
}

func (p *Proxy) watchViews() {
	for failing := false; clock.Sleep(p.life, viewPeriod); {
		ctx, cancel := context.WithTimeout(p.life, p.options.ReplyTimeout)
		changed, err := p.readViews(ctx)
		cancel()
		if changed {
			p.eachLoop(func(l *loop) { l.useCatalog(p.directory.catalog) })
		} else if err != nil && !failing && p.life.Err() == nil {
			p.options.Log.Warn("the proxy keeps the views that it knew", "error", err)
		}
		failing = err != nil
	}
}

func (p *Proxy) returnMemory() {
	for clock.Sleep(p.life, 2*sweepPeriod) {
		if p.freed.Load() >= worthReturning {
			p.freed.Store(0)
			debug.FreeOSMemory()
		}
	}
}
