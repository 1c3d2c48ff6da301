package coord

import (
	"context"
	"sync"
	"time"
)

// Renew keeps a lease that was asked for at granted, and returns once it can no longer be relied on.
// It counts from when each renewal was sent. The libraries count from the answer, and so would go on
// after the server had given the lease's keys to another.
//
// A renewal does not wait for the one before it, which may have gone to a member that is silent.
func Renew(ctx context.Context, granted time.Time, renew func(context.Context) error) {
	const validity = LeaseTTL * 4 / 5
	var renewing sync.WaitGroup
	defer renewing.Wait()
	ctx, end := context.WithCancel(ctx)
	defer end()
	expiry, due := time.NewTimer(time.Until(granted.Add(validity))), time.Tick(LeaseTTL/5)
	for renewed := make(chan time.Time); ; {
		select {
		case <-due:
			renewing.Go(func() {
				sent := time.Now()
				attempt, cancel := context.WithTimeout(ctx, validity)
				defer cancel()
				if renew(attempt) == nil {
					select {
					case renewed <- sent:
					case <-ctx.Done():
					}
				} else if time.Since(sent) < validity {
					end()
				}
			})
		case sent := <-renewed:
			if sent.After(granted) {
				granted = sent
				expiry.Reset(time.Until(granted.Add(validity)))
			}
		case <-expiry.C:
			return
		case <-ctx.Done():
			return
		}
	}
}
