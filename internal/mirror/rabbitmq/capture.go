package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/view"
)

const (
	// retryPause spaces out attempts at the source and at a broker.
	retryPause = 500 * time.Millisecond
	// resignPause is long enough for a standby to take the source's lock first.
	resignPause = 3 * time.Second
	// memory is how long a capture that has stopped leading trusts what it knew of the centers.
	memory = time.Minute
)

var errResigned = errors.New("no broker confirms anything; letting another capture try")

// CaptureConfig describes the capture of one source.
type CaptureConfig struct {
	// Name is the source's name.
	Name   string
	Source mirror.Source
	// Views are those that Source was made with, in the same order.
	Views []view.Definition
	// Queues has one for each center.
	Queues []Queue
	Log    *slog.Logger
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// limits are the sizes and times by which a capture judges a broker.
type limits struct {
	// The source is read no further while each broker that works has lead bytes to confirm, or one
	// has capacity. A broker that does not work is given no more than capacity.
	lead, capacity int
	// A broker does not work once it has confirmed nothing for stall. When none has for resign, the
	// capture may be the one that is cut off.
	stall, resign time.Duration
	// A center that has been silent for absence loses its backlog to an alarm that lasts for alarm.
	absence, alarm time.Duration
	// A link that brings no request for unasked may have lost its queue.
	unasked time.Duration
}

// A Capture publishes one source's log to every center's queue, and answers the centers' requests.
// The source's lock picks one capture, and any others stand by.
type Capture struct {
	config  CaptureConfig
	log     *slog.Logger
	prints  []uint64
	limits  limits
	centers []*center

	mu     sync.Mutex
	phase  mirror.Phase
	reason string
	// term is nil unless the capture leads.
	term *term
}

// NewCapture returns a Capture, which does nothing until it is run.
func NewCapture(config CaptureConfig) *Capture {
	c := &Capture{
		config: config, log: config.Log.With("source", config.Name), prints: printsOf(config.Views), phase: mirror.Starting,
		limits: limits{
			lead: 8 << 20, capacity: 256 << 20, stall: 5 * time.Second, resign: 20 * time.Second,
			absence: 30 * time.Second, alarm: alarmLimit, unasked: silenceLimit,
		},
	}
	for _, q := range config.Queues {
		c.centers = append(c.centers, &center{queue: q, log: c.log.With("center", q.Center)})
	}
	if config.Metrics != nil {
		prometheus.WrapRegistererWith(prometheus.Labels{"source": config.Name}, config.Metrics).MustRegister(collector{c})
	}
	return c
}

// Run leads or stands by until ctx ends, through any failure of the source or a broker.
func (c *Capture) Run(ctx context.Context) {
	var led time.Time
	patience := c.limits.resign
	for pause := time.Duration(0); clock.Sleep(ctx, pause); {
		pause = retryPause
		source, err := c.config.Source.Open(ctx)
		if err == nil {
			if time.Since(led) > memory {
				for _, center := range c.centers {
					center.forget()
				}
			}
			err = newTerm(c, source, patience).run(ctx)
			source.Close()
			led = time.Now()
			// Each new term reads the log again from where the source holds it, so try less and less.
			if patience *= 2; errors.Is(err, errResigned) {
				pause = resignPause
			} else {
				patience = c.limits.resign
			}
		}
		if errors.Is(err, mirror.ErrLocked) {
			c.show(mirror.Standby, nil, nil)
		} else if ctx.Err() == nil {
			c.show(mirror.HeldBack, err, nil)
		}
	}
}

func (c *Capture) show(phase mirror.Phase, why error, t *term) {
	reason := ""
	if why != nil {
		reason = why.Error()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if news := phase != c.phase || reason != c.reason; news && why != nil {
		c.log.Warn(fmt.Sprintf("capture is %s, with trouble", phase), "reason", reason)
	} else if news {
		c.log.Info("capture is " + string(phase))
	}
	c.phase, c.reason, c.term = phase, reason, t
}
