package database

import (
	"context"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

// Poll calls done, at growing intervals, until it reports true or fails.
func Poll(ctx context.Context, done func() (bool, error)) error {
	for wait := time.Millisecond; ; wait = min(2*wait, 200*time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if !clock.Sleep(ctx, wait) {
			return context.Cause(ctx)
		}
	}
}
