package node

import (
	"context"
	"sync"

	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror/rabbitmq"
)

// CaptureRole names the role that passes the sources' changes to the queue.
const CaptureRole = "capture"

func captureRole() role {
	return role{name: CaptureRole, needs: []string{ConsoleRole}, configured: (*config.Config).Queued, start: startCapture}
}

// startCapture feeds every center, whichever of them the process works for.
func startCapture(_ context.Context, n *Node) (service, error) {
	c := n.config
	var captures []*rabbitmq.Capture
	for _, f := range c.Followers(c.CenterNames()) {
		source, err := Source(c, f, n.prepare, n.log)
		if err != nil {
			return service{}, err
		}
		var queues []rabbitmq.Queue
		for _, center := range c.CenterNames() {
			queues = append(queues, Queue(c, f.Source, center))
		}
		capture := rabbitmq.NewCapture(rabbitmq.CaptureConfig{
			Name: f.Source, Source: source, Views: c.Definitions(), Queues: queues, Log: n.log, Metrics: n.metrics,
		})
		captures = append(captures, capture)
		n.reporters = append(n.reporters, func(s *ops.Status) { s.Captures = append(s.Captures, capture.Status()) })
	}
	run := func(ctx context.Context) error {
		if !n.awaitStart(ctx) { // Only a start that is complete may make a slot.
			return nil
		}
		var running sync.WaitGroup
		for _, capture := range captures {
			running.Go(func() { capture.Run(ctx) })
		}
		running.Wait()
		return nil
	}
	return service{run: run}, nil
}
