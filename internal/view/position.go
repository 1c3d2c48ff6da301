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

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
)

const (
	// pollInterval is about the time that a commit takes to reach the grid.
	pollInterval = time.Millisecond
	// pollTimeout keeps a source whose group is down from holding up the waiters of others for long.
	pollTimeout = time.Second
)

// Wait returns once the grid has every transaction up to a position of the view's source, or with
// ErrBehind when ctx ends. The position is a PostgreSQL LSN such as 16/B374D848. It may follow a
// source's name and ':', and must if the view has several sources.
func (r *Reader) Wait(ctx context.Context, view, after string) error {
	source, text := "", after
	if colon := strings.LastIndexByte(after, ':'); colon >= 0 {
		source, text = after[:colon], after[colon+1:]
	}
	lsn, ok := parseLSN(text)
	if !ok {
		return failure(ErrQuery, "%q is not a WAL position; give one such as 16/B374D848, from pg_current_wal_lsn()", after)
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
	return r.positions.wait(ctx, source, lsn)
}

func parseLSN(text string) (uint64, bool) {
	first, second, _ := strings.Cut(text, "/")
	high, highErr := strconv.ParseUint(first, 16, 32)
	low, lowErr := strconv.ParseUint(second, 16, 32)
	return high<<32 | low, highErr == nil && lowErr == nil
}

func formatLSN(lsn uint64) string { return fmt.Sprintf("%X/%X", lsn>>32, lsn&(1<<32-1)) }

// A position is the content of a source's AppliedKey.
type position struct {
	followed bool
	lsn      uint64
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
		reply, at := calls[i].Reply, position{}
		err := reply.Err()
		if err == nil && !reply.IsNull() {
			at.followed = true
			at.lsn, err = strconv.ParseUint(string(reply.Bytes()), 10, 64)
		}
		if err != nil {
			return fmt.Errorf("read %s: %w", AppliedKey(source), err)
		}
		applied[source] = at
	}
	return nil
}

// positions polls for all waiters at once, and only while there are any. It remembers no position
// between polls, because a grid that has lost data goes back to an earlier one.
type positions struct {
	client  *grid.Client
	arrived chan struct{}

	mu      sync.Mutex
	waiters map[*waiter]struct{}
}

type waiter struct {
	source  string
	lsn     uint64
	reached chan struct{}
	// last and err are the outcome of the latest poll, under the mutex of positions.
	last position
	err  error
}

func (p *positions) wait(ctx context.Context, source string, lsn uint64) error {
	w := &waiter{source: source, lsn: lsn, reached: make(chan struct{}), err: context.DeadlineExceeded}
	p.mu.Lock()
	p.waiters[w] = struct{}{}
	p.mu.Unlock()
	select {
	case p.arrived <- struct{}{}:
	default:
	}
	select {
	case <-w.reached:
		return nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.waiters, w)
	why := fmt.Sprintf("the grid has source %q up to %s", source, formatLSN(w.last.lsn))
	if w.err != nil {
		why = w.err.Error()
	} else if !w.last.followed {
		why = fmt.Sprintf("source %q is not being followed", source)
	}
	return failure(ErrBehind, "position %s did not become visible in time: %s", formatLSN(lsn), why)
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
		if w.last, w.err = applied[w.source], err; w.last.followed && w.last.lsn >= w.lsn {
			delete(p.waiters, w)
			close(w.reached)
		}
	}
	return len(p.waiters) > 0
}
