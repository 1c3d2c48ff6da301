package rabbitmq

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

// The pauses between the batches of a stream that is not busy enough to fill them. An applier gets
// only so many messages a second: see window.
const (
	livePace    = 5 * time.Millisecond
	crowdedPace = 100 * time.Millisecond
	// absentPace keeps the backlog of a center that is away in few messages.
	absentPace = 5 * time.Second
)

// A center is what a capture knows of one center and its broker. It outlasts the capture's terms.
type center struct {
	queue Queue
	log   *slog.Logger

	mu sync.Mutex
	// heard is when the applier last sent a pulse, and crowded what that said.
	heard   time.Time
	crowded bool
	// confirmed is when the broker last confirmed a batch, and outage how long it has kept earlier
	// terms waiting since.
	confirmed time.Time
	outage    time.Duration
	// troubles holds what is failing, by the purpose of the link.
	troubles            map[string]string
	messages, consumers int
}

// forget starts afresh, after another capture may have led.
func (c *center) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heard, c.crowded, c.confirmed, c.outage, c.troubles = time.Now(), false, time.Time{}, 0, map[string]string{}
}

func (c *center) hear(crowded bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heard, c.crowded = time.Now(), crowded
}

func (c *center) pace() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case time.Since(c.heard) > silenceLimit:
		return absentPace
	case c.crowded:
		return crowdedPace
	}
	return livePace
}

// absence is how long the applier had been silent when the broker last worked. An alarm silences
// those that are there, too.
func (c *center) absence() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.confirmed.Sub(c.heard)
}

func (c *center) noteConfirmed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.confirmed, c.outage = time.Now(), 0
}

// addOutage adds to the outage, and returns it.
func (c *center) addOutage(d time.Duration) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outage += d
	return c.outage
}

func (c *center) setTrouble(purpose string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		delete(c.troubles, purpose)
		return
	}
	if _, known := c.troubles[purpose]; !known {
		c.log.Warn("trouble with the broker", "link", purpose, "error", err)
	}
	c.troubles[purpose] = err.Error()
}

// keep runs work on one link after another until ctx ends.
func (c *center) keep(ctx context.Context, purpose string, work func(*link) error, failed func()) {
	for range clock.Ticks(ctx, retryPause) {
		l, err := c.queue.dial(ctx, purpose)
		if err == nil {
			l.end(work(l))
			l.close()
			err = context.Cause(l.alive)
		}
		if ctx.Err() == nil {
			c.setTrouble(purpose, err)
			failed()
		}
	}
}
