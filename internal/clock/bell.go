package clock

import (
	"context"
	"time"
)

// A Bell wakes the one goroutine that receives from it. Rings that it has not heard yet count as one.
type Bell chan struct{}

// NewBell returns a bell that has not been rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Wait returns after a ring or after d, and reports whether ctx is still live.
func (b Bell) Wait(ctx context.Context, d time.Duration) bool {
	select {
	case <-b:
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
