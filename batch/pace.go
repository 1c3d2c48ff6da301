package batch

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"github.com/sidingdb/siding/batch/internal/dialect"
)

// A pace says how hard the job may work, and why no harder.
type pace struct {
	// pressure is the nearest measure's share of its limit. From a half the job slows, and at 1 it waits.
	pressure float64
	reason   string
}

// offHours starts the reason of a runner that waits for its window.
const offHours = "the window "

func halt(format string, args ...any) pace { return pace{1, fmt.Sprintf(format, args...)} }

// rest returns the pause after a chunk that took so long: up to four times as long again.
func (p pace) rest(took time.Duration) time.Duration {
	return time.Duration(float64(took) * 8 * max(p.pressure-0.5, 0))
}

// orLag returns the slower of p and the pace that a lag allows. A negative limit is none.
func (p pace) orLag(lag, limit float64, reason string) pace {
	if pressure := lag / limit; pressure > max(p.pressure, 0.5) {
		if pressure < 1 {
			reason += "; slowing down"
		}
		return pace{pressure, reason}
	}
	return p
}

// A replica is a server that is asked for its own lag.
type replica struct {
	*DB
	host string
}

// A governor measures all that can hold a job up. What cannot be measured holds it up too.
type governor struct {
	*task
	replicas []replica
	warned   bool
}

func newGovernor(t *task) (*governor, error) {
	g := &governor{task: t}
	for _, address := range t.options.Replicas {
		db, err := Open(address)
		if err != nil {
			g.close()
			return nil, fmt.Errorf("replicas: %w", err)
		}
		r := replica{DB: db}
		if parsed, err := url.Parse(address); err == nil {
			r.host = parsed.Host
		}
		g.replicas = append(g.replicas, r)
	}
	return g, nil
}

func (g *governor) close() {
	for _, r := range g.replicas {
		_ = r.Close() // It has only been read.
	}
}

func (g *governor) measure(ctx context.Context, state State) pace {
	switch {
	case state == Paused:
		return halt("`siding batch resume`: the job is paused")
	case !g.options.Window.isOpen(time.Now()):
		return halt(offHours+"%s", g.options.Window)
	}
	if g.probe != nil {
		switch wait, err := g.db.holds(ctx, g.db.pool, *g.probe, g.args); {
		case err != nil:
			return halt("wait_while, which fails: %s", storable(err))
		case wait:
			return halt("wait_while, which is true: %s", g.probe.Source)
		}
	}
	return g.measureLags(ctx)
}

func (g *governor) measureLags(ctx context.Context) (p pace) {
	mostTime, mostBytes := g.options.MaxReplicaLag, g.options.MaxSlotLag
	var lags dialect.Lags
	var err error
	if mostTime > 0 || mostBytes > 0 {
		if lags, err = g.db.dialect.Lags(ctx, g.db.pool); err != nil {
			return halt("the database, whose lag cannot be read: %s", storable(err))
		}
	}
	const mebibyte = 1 << 20
	p = p.orLag(float64(lags.SlotBytes), float64(mostBytes), fmt.Sprintf("the replication slot %s, which is %.1f MiB behind (max_slot_lag is %.1f MiB)",
		lags.Slot, float64(lags.SlotBytes)/mebibyte, float64(mostBytes)/mebibyte))
	if mostTime < 0 {
		return p
	}
	if lags.Hidden && !g.warned {
		g.warned = true
		g.options.Log.Warn("this role cannot see the lag of the replicas; grant it pg_read_all_stats")
	}
	behind := func(name string, lag time.Duration) {
		p = p.orLag(float64(lag), float64(mostTime), fmt.Sprintf("the replica %s, which is %s behind (max_replica_lag is %s)", name, lag.Round(time.Second/10), mostTime))
	}
	behind(lags.Replica, lags.ReplicaTime)
	for _, r := range g.replicas {
		lag, err := r.dialect.OwnLag(ctx, r.pool)
		if err != nil {
			return halt("the replica %s: %s", r.host, storable(err))
		}
		behind(r.host, lag)
	}
	return p
}
