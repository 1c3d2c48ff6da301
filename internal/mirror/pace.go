package mirror

import (
	"context"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

// The pauses between attempts double from minPause, which nobody notices, up to maxPause, which
// keeps recovery prompt after a long outage.
const (
	minPause = 25 * time.Millisecond
	maxPause = 2 * time.Second
)

// A backoff paces the attempts at something that fails.
type backoff struct{ waits int }

// wait pauses for longer than the last time, and reports whether ctx is still live.
func (b *backoff) wait(ctx context.Context) bool {
	b.waits++
	return clock.Sleep(ctx, clock.Backoff(minPause, b.waits-1, maxPause))
}

// await waits for a value or the closing of a channel.
func await[T any](ctx context.Context, c <-chan T) (T, error) {
	select {
	case v := <-c:
		return v, nil
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}

// offer sends a value.
func offer[T any](ctx context.Context, c chan<- T, v T) error {
	select {
	case c <- v:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// permits limit how many goroutines do something at once.
type permits chan struct{}

func (p permits) take(ctx context.Context) error { return offer(ctx, p, struct{}{}) }
func (p permits) release()                       { <-p }
