package view

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/gtid"
	"github.com/sidingdb/siding/internal/resp"
)

const (
	// pollInterval is about the time that a commit takes to reach the grid.
	pollInterval = time.Millisecond
	// pollTimeout keeps a source whose group is down from holding up the waiters of others for long.
	pollTimeout = time.Second
)

// Wait returns once the grid has every transaction up to a position of the view's source, or with
// ErrBehind when ctx ends. The position is a PostgreSQL LSN such as 16/B374D848, or a GTID set. It
// may follow a source's name and ':', and must if the view has several sources.
func (r *Reader) Wait(ctx context.Context, view, after string) error {
	var source string
	wanted, ok := parsePosition(after)
	if name, rest, named := strings.Cut(after, ":"); !ok && named {
		source = name
		wanted, ok = parsePosition(rest)
	}
	if !ok {
		return failure(ErrQuery, "%q is not a WAL position or a GTID set; give one such as 16/B374D848, from pg_current_wal_lsn(), "+
			"or MySQL's @@gtid_executed, or MariaDB's @@last_gtid", after)
	}
	err := r.with(ctx, view, func(v *published) error {
		if source == "" && len(v.Sources) == 1 {
			source = v.Sources[0]
		}
		if !slices.Contains(v.Sources, source) {
			return failure(ErrQuery, "put a source of view %q (%s) and ':' before the position", view, strings.Join(v.Sources, ", "))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return r.positions.wait(ctx, source, wanted)
}

// A position is a place in a source's log: a GTID set if it has any, or else an LSN.
type position struct {
	lsn   uint64
	gtids gtid.Set
	// followed says that the position was read from an AppliedKey that exists.
	followed bool
}

func parsePosition(text string) (position, bool) {
	first, second, isLSN := strings.Cut(text, "/")
	if !isLSN {
		set, err := gtid.Parse(text)
		return position{gtids: set}, err == nil && len(set) > 0
	}
	high, highErr := strconv.ParseUint(first, 16, 32)
	low, lowErr := strconv.ParseUint(second, 16, 32)
	return position{lsn: high<<32 | low}, highErr == nil && lowErr == nil
}

func (p position) String() string {
	if len(p.gtids) > 0 {
		return p.gtids.String()
	}
	return fmt.Sprintf("%X/%X", p.lsn>>32, p.lsn&(1<<32-1))
}

// includes is false for a position of the other kind.
func (p position) includes(other position) bool {
	if len(other.gtids) > 0 {
		return p.gtids.Contains(other.gtids)
	}
	return len(p.gtids) == 0 && p.lsn >= other.lsn
}

func parseApplied(text string) (position, error) {
	applied, err := ParseApplied(text)
	if err != nil {
		return position{}, err
	}
	set, err := gtid.Parse(applied.Executed)
	return position{followed: true, lsn: applied.Commit, gtids: set}, err
}

// readPositions fills in the position of each source in the map.
func readPositions(ctx context.Context, client *grid.Client, applied map[string]position) error {
	sources := slices.Collect(maps.Keys(applied))
	calls := make([]grid.Call, len(sources))
	for i, source := range sources {
		key := AppliedKey(source)
		calls[i] = grid.Call{Slot: grid.Slot(key), Request: resp.AppendCommand(nil, "GET", key)}
	}
	if err := client.Do(ctx, calls); err != nil {
		return fmt.Errorf("read applied positions: %w", err)
	}
	for i, source := range sources {
		reply := calls[i].Reply
		err := reply.Err()
		if err == nil && !reply.IsNull() {
			applied[source], err = parseApplied(string(reply.Bytes()))
		}
		if err != nil {
			return fmt.Errorf("read %s: %w", AppliedKey(source), err)
		}
	}
	return nil
}

// positions polls for all waiters at once, and only while there are any. It remembers no position
// between polls, because a grid that has lost data goes back to an earlier one.
type positions struct {
	client  *grid.Client
	arrived clock.Bell

	mu      sync.Mutex
	waiters map[*waiter]struct{}
}

type waiter struct {
	source  string
	wanted  position
	reached chan struct{}
	// last and err are the outcome of the latest poll, under the mutex of positions.
	last position
	err  error
}

func (p *positions) wait(ctx context.Context, source string, wanted position) error {
	w := &waiter{source: source, wanted: wanted, reached: make(chan struct{}), err: context.DeadlineExceeded}
	p.mu.Lock()
	p.waiters[w] = struct{}{}
	p.mu.Unlock()
	p.arrived.Ring()
	select {
	case <-w.reached:
		return nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.waiters, w)
	var why string
	switch {
	case w.err != nil:
		why = w.err.Error()
	case !w.last.followed:
		why = fmt.Sprintf("source %q is not being followed", source)
	default:
		why = fmt.Sprintf("the grid has source %q up to %s", source, w.last)
	}
	return failure(ErrBehind, "position %s did not become visible in time: %s", wanted, why)
}

func (p *positions) run(ctx context.Context) {
	for ctx.Err() == nil {
		var again <-chan time.Time
		if p.poll(ctx) {
			again = time.After(pollInterval)
		}
		select {
		case <-again:
		case <-p.arrived:
		case <-ctx.Done():
		}
	}
}

// poll releases the waiters whose positions have been reached, and reports whether any are left.
func (p *positions) poll(ctx context.Context) bool {
	applied := map[string]position{}
	p.mu.Lock()
	waiters := slices.Collect(maps.Keys(p.waiters))
	p.mu.Unlock()
	for _, w := range waiters {
		applied[w.source] = position{}
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	err := readPositions(ctx, p.client, applied)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range waiters {
		if w.last, w.err = applied[w.source], err; err == nil && w.last.followed && w.last.includes(w.wanted) {
			delete(p.waiters, w)
			close(w.reached)
		}
	}
	return len(p.waiters) > 0
}
