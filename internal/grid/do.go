package grid

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/resp"
)

// Pauses between attempts start short, for a key in mid-migration, and stay well below the time
// that a failover takes.
const (
	firstPause = time.Millisecond
	maxPause   = 100 * time.Millisecond
)

// A Call is one command and its reply.
type Call struct {
	// Slot is the hash slot of the command's keys.
	Slot int
	// Request is one encoded command.
	Request []byte
	// Reply is set by Do, which reuses its capacity.
	Reply resp.Value
	// Connection is set by Do. Calls with the same number were answered on the same connection.
	Connection uint64
	// Resent is set by Do if the call was sent more than once. It may then have run twice, and
	// after calls that follow it.
	Resent bool
}

// Do sends the calls to the groups that own their slots, to all groups at once and in order within
// each, and waits for the replies. It follows redirections and outlasts failovers and lost
// connections by sending calls again until ctx ends, so every call must be safe to repeat. Error
// replies that time will not mend stay in Reply. Do does not touch the calls after it returns.
func (c *Client) Do(ctx context.Context, calls []Call) error {
	f := newFlight(c, calls)
	topology := c.Topology()
	for i := range calls {
		calls[i].Resent = false
		f.add(topology.primaryOf(calls[i].Slot), step{call: i})
	}
	var cause error
	for attempt, pause := 0, firstPause; ; attempt++ {
		if err := f.fly(ctx); err != nil {
			return giveUp(err, cause)
		}
		var retries []retry
		if retries, cause = f.setbacks(); len(retries) == 0 {
			f.release()
			return nil
		}
		if errors.Is(cause, ErrClosed) {
			return ErrClosed
		}
		if slices.ContainsFunc(retries, func(r retry) bool { return !r.asking }) {
			c.stale.Ring()
		}
		// MOVED and then ASK is an ordinary path. More redirections mean that servers disagree.
		if attempt >= 2 || slices.ContainsFunc(retries, func(r retry) bool { return r.addr == "" }) {
			if !clock.Sleep(ctx, pause) {
				return giveUp(ctx.Err(), cause)
			}
			pause = min(2*pause, maxPause)
		}
		topology = c.Topology()
		for _, r := range retries {
			calls[r.call].Resent = true
			if r.addr == "" {
				r.addr = topology.primaryOf(calls[r.call].Slot)
			}
			f.add(r.addr, r.step)
		}
	}
}

func giveUp(err, cause error) error {
	if cause == nil {
		return err
	}
	return fmt.Errorf("%w, after %w", err, cause)
}

// Command runs one command as Do does, and returns an error reply as an error.
func (c *Client) Command(ctx context.Context, slot int, args ...string) (resp.Value, error) {
	calls := []Call{{Slot: slot, Request: resp.AppendCommand(nil, args...)}}
	if err := c.Do(ctx, calls); err != nil {
		return nil, err
	}
	return calls[0].result()
}

// CommandAt runs one command at one server, on the connection that Do uses, and returns an error
// reply as an error. It sends the command once and follows no redirection.
func (c *Client) CommandAt(ctx context.Context, addr string, args ...string) (resp.Value, error) {
	calls := []Call{{Request: resp.AppendCommand(nil, args...)}}
	f := newFlight(c, calls)
	f.add(addr, step{})
	if err := f.fly(ctx); err != nil {
		return nil, err
	}
	defer f.release()
	if err := f.batches[0].err; err != nil {
		c.stale.Ring()
		return nil, serverError(addr, err)
	}
	return calls[0].result()
}

func (c *Call) result() (resp.Value, error) {
	if err := c.Reply.Err(); err != nil {
		return nil, err
	}
	return c.Reply, nil
}

func serverError(addr string, err error) error { return fmt.Errorf("grid server %s: %w", addr, err) }

// A flight is one caller's batches, at most one a server. Flights are reused, so that a call that
// succeeds at once allocates nothing.
type flight struct {
	client *Client
	calls  []Call
	// batches keeps spent batches beyond its length.
	batches []*batch
}

var flights = sync.Pool{New: func() any { return new(flight) }}

func newFlight(client *Client, calls []Call) *flight {
	f, _ := flights.Get().(*flight)
	f.client, f.calls = client, calls
	return f
}

// release must not follow a failed fly, after which connections still hold the batches.
func (f *flight) release() {
	f.reset()
	f.client, f.calls = nil, nil
	flights.Put(f)
}

func (f *flight) reset() {
	for _, b := range f.batches {
		*b = batch{steps: b.steps[:0], done: b.done}
	}
	f.batches = f.batches[:0]
}

func (f *flight) add(addr string, s step) {
	f.calls[s.call].Reply = f.calls[s.call].Reply[:0]
	for _, b := range slices.Backward(f.batches) {
		if b.conn.addr == addr {
			b.steps = append(b.steps, s)
			return
		}
	}
	n := len(f.batches)
	f.batches = slices.Grow(f.batches, 1)[:n+1]
	if f.batches[n] == nil {
		f.batches[n] = &batch{done: clock.NewBell()}
	}
	b := f.batches[n]
	b.conn, b.calls, b.steps = f.client.connTo(addr), f.calls, append(b.steps, s)
}

// fly sends the batches and waits until each is answered or has lost its connection.
func (f *flight) fly(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, b := range f.batches {
		b.conn.enqueue(b)
	}
	for i, b := range f.batches {
		select {
		case <-b.done:
		case <-ctx.Done():
			for _, unfinished := range f.batches[i:] {
				unfinished.conn.abandon(unfinished)
			}
			return serverError(b.conn.addr, fmt.Errorf("no reply: %w", ctx.Err()))
		}
	}
	return nil
}

// A retry is a step to take next, at addr or, if that is empty, at the slot's owner.
type retry struct {
	step
	addr string
}

// setbacks empties the flight. It returns the calls to send again, in their first order, and the
// reason for one of them.
func (f *flight) setbacks() (retries []retry, cause error) {
	for _, b := range f.batches {
		var reason error
		for _, s := range b.steps[:b.answered] {
			err := f.calls[s.call].Reply.Err()
			if err == nil {
				continue
			}
			switch code, detail, _ := strings.Cut(err.Error(), " "); code {
			case "MOVED", "ASK":
				_, target, _ := strings.Cut(detail, " ")
				if code == "MOVED" && strings.HasPrefix(target, "?:") { // Only the topology knows where that is.
					retries = append(retries, retry{step: step{call: s.call}})
				} else {
					retries = append(retries, retry{step{s.call, code == "ASK"}, ResolveAddr(target, b.conn.addr)})
				}
				reason = err
			case "TRYAGAIN", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "READONLY":
				retries = append(retries, retry{step: step{call: s.call}})
				reason = err
			}
		}
		for _, s := range b.steps[b.answered:] {
			retries = append(retries, retry{step: step{call: s.call}})
			reason = b.err
		}
		if reason != nil {
			cause = serverError(b.conn.addr, reason)
		}
	}
	f.reset()
	slices.SortFunc(retries, func(a, b retry) int { return a.call - b.call })
	return retries, cause
}
