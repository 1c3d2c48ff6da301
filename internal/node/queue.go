package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/rabbitmq"
)

// Queue returns the queue that takes a source's log to a center.
func Queue(c *config.Config, source, center string) rabbitmq.Queue {
	b := c.Broker(center)
	return rabbitmq.Queue{Product: c.Product, Source: source, Center: center, URLs: b.URLs, MaxBytes: b.MaxBytes, Hold: b.Hold}
}

// dropQueues removes the queues of the given sources and centers.
func dropQueues(ctx context.Context, c *config.Config, sources, centers []string) error {
	for _, center := range centers {
		for _, source := range sources {
			if err := Queue(c, source, center).Drop(ctx); errors.Is(err, mirror.ErrLocked) {
				return fmt.Errorf("siding up is running elsewhere for center %s; stop it, and any standby, and run this again", center)
			} else if err != nil {
				return fmt.Errorf("the queue of center %s is left; run this again: %w", center, err)
			}
		}
	}
	return nil
}
