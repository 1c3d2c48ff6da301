// Package clock paces loops and retries that a context ends.
package clock

import (
	"context"
	"fmt"
	"time"
)

// Sleep waits for d. It reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Ticks paces a loop: it turns at once, and again d after the end of each turn, until ctx ends.
func Ticks(ctx context.Context, d time.Duration) func(turn func() bool) {
	return func(turn func() bool) {
		for turn() && Sleep(ctx, d) {
		}
	}
}

// Backoff is the pause that starts as first, once it has doubled a number of times. It grows no
// longer than most.
func Backoff(first time.Duration, times int, most time.Duration) time.Duration {
	if first > most>>times {
		return most
	}
	return first << times
}

// Within returns a context that ends when either does, with that one's cause. It has the values of ctx.
func Within(ctx, other context.Context) (context.Context, context.CancelFunc) {
	both, cancel := context.WithCancelCause(ctx)
	if other.Err() != nil {
		cancel(context.Cause(other)) // AfterFunc would do so only a moment later.
	}
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return both, func() { stop(); cancel(nil) }
}

// Await calls check at intervals until it returns nil. When ctx ends first, the error holds check's
// last complaint.
func Await(ctx context.Context, interval time.Duration, check func() error) error {
	var last error
	for range Ticks(ctx, interval) {
		err := check()
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil { // A check that was cut short says nothing new.
			last = err
		}
	}
	return fmt.Errorf("%w (%w)", last, context.Cause(ctx))
}
