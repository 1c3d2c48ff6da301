//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid/server"
)

// lookInterval is about how exactly the time of a failover is known.
const lookInterval = 250 * time.Millisecond

// A sighting is what a server said of itself, between asked and answered.
type sighting struct {
	addr            string
	pid             int
	asked, answered time.Time
	primary         bool
	// history changes when the server restarts or is promoted.
	history string
	// slots has those that the server owns or is importing.
	slots []server.Range
}

// A failover is a time in which some hash slots passed to a primary that may have lacked writes.
type failover struct {
	from, to time.Time
	slots    []server.Range
	// rival is the old primary, until it has been seen to stand down.
	rival string
}

func (f failover) covers(slot int) bool { return server.Node{Slots: f.slots}.Owns(slot) }

// A lookout asks each server of a grid about itself, without Siding. Failovers are seen and not inferred
// from the schedule: most faults should cause none, and a busy machine can cause one by itself.
type lookout struct {
	mu        sync.Mutex
	latest    map[string]sighting
	failovers []failover
}

func newLookout() *lookout { return &lookout{latest: map[string]sighting{}} }

// watch follows a server, and every other that it tells of, until ctx ends.
func (l *lookout) watch(ctx context.Context, addr string, running *sync.WaitGroup) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.latest[addr]; known {
		return
	}
	l.latest[addr] = sighting{addr: addr}
	running.Go(func() {
		conn := server.NewConn(addr, server.Auth{Password: secret})
		defer conn.Close()
		for more := true; more; more = clock.Sleep(ctx, lookInterval) {
			if s, nodes, err := look(ctx, conn); err == nil {
				l.note(s)
				for _, n := range nodes {
					l.watch(ctx, n.Addr, running)
				}
			}
		}
	})
}

func look(ctx context.Context, conn *server.Conn) (sighting, server.Nodes, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	asked := time.Now()
	nodes, err := conn.Nodes(ctx)
	if err != nil {
		return sighting{}, nil, err
	}
	info, err := conn.Fields(ctx, "INFO", "server", "replication")
	me := nodes.Myself()
	if err == nil && me.Is("master") != (info["role"] == "master") {
		err = errors.New("its role is changing")
	}
	for slot := range me.Importing {
		me.Slots = append(me.Slots, server.Range{First: slot, Last: slot})
	}
	return sighting{
		addr: conn.Addr, pid: int(info.Int("process_id")), asked: asked, answered: time.Now(),
		primary: me.Is("master"), history: info["run_id"] + info["master_replid"], slots: me.Slots,
	}, nodes, err
}

func (l *lookout) note(now sighting) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.latest[now.addr]
	l.latest[now.addr] = now
	switch {
	case before.asked.IsZero():
	case now.primary && len(now.slots) > 0 && (!before.primary || now.history != before.history):
		f := failover{from: before.asked, to: now.answered, slots: now.slots}
		for _, other := range l.latest {
			if !before.primary && other.primary && other.addr != now.addr && len(other.slots) > 0 && f.covers(other.slots[0].First) {
				f.rival = other.addr
			}
		}
		l.failovers = append(l.failovers, f)
	case before.primary && !now.primary:
		// A primary that was cut off has served beside its successor until now.
		if i := slices.IndexFunc(l.failovers, func(f failover) bool { return f.rival == now.addr }); i >= 0 {
			l.failovers[i].to, l.failovers[i].rival = now.answered, ""
		} else if len(before.slots) > 0 {
			l.failovers = append(l.failovers, failover{from: before.asked, to: now.answered, slots: before.slots})
		}
	}
}

// choose returns a primary that has slots, or a replica, that has just been seen.
func (l *lookout) choose(primary bool, pick int) (sighting, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fit := slices.DeleteFunc(slices.Collect(maps.Values(l.latest)), func(s sighting) bool {
		return s.pid <= 1 || time.Since(s.answered) > 4*lookInterval || s.primary != primary || primary && len(s.slots) == 0
	})
	if len(fit) == 0 {
		return sighting{}, errors.New("no such server answers")
	}
	slices.SortFunc(fit, func(a, b sighting) int { return cmp.Compare(a.addr, b.addr) })
	return fit[pick%len(fit)], nil
}

func (l *lookout) seen() []failover {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.failovers)
}
