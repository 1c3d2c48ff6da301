package proxy

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
)

// offload answers a command from a goroutine, while the client stalls. The client must be idle. job
// runs outside the loop, so it may use only the proxy and its own copies.
func (c *client) offload(cmd *command, job func(context.Context) ([]byte, error)) bool {
	l, p := c.loop, c.loop.proxy
	_, i := c.begin(cmd, noSlot)
	c.stalled = true
	p.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(p.life, p.options.FailoverWait+p.options.ReplyTimeout)
		defer cancel()
		reply, err := job(ctx)
		if refusal, refused := errors.AsType[resp.Error](err); refused {
			reply = resp.AppendError(nil, string(refusal))
		} else if err != nil {
			reply = unavailable(err.Error())
		}
		l.do(func() {
			if !c.closed {
				c.complete(i, reply)
			}
		})
	})
	return true
}

// unknownError is the error of a job whose write may or may not have taken effect.
func unknownError(reason string) error { return resp.Value(unknownOutcome(reason)).Err() }

func texts(args [][]byte) []string {
	copies := make([]string, len(args))
	for i, arg := range args {
		copies[i] = string(arg)
	}
	return copies
}

// askAll returns every group's reply to a command that is safe to repeat, or else an error.
func (p *Proxy) askAll(ctx context.Context, args ...string) (replies []resp.Value, err error) {
	err = p.persist(ctx, func(topology *grid.Topology) error {
		var errs []error
		replies, errs = p.grid.AskEach(ctx, topology.Primaries(), args)
		return errors.Join(errs...)
	})
	return replies, err
}

// persist repeats an attempt through a failover.
func (p *Proxy) persist(ctx context.Context, attempt func(*grid.Topology) error) error {
	patience, cancel := context.WithTimeout(ctx, p.options.FailoverWait)
	defer cancel()
	for {
		topology := p.grid.Topology()
		err := attempt(topology)
		if refusal, refused := errors.AsType[resp.Error](err); refused {
			if refusal.Code() != "LOADING" && refusal.Code() != "MASTERDOWN" {
				return refusal
			}
			err = errors.New(string(refusal))
		}
		if err == nil {
			return nil
		}
		if p.suspectTopology(); !clock.Sleep(patience, pollPause) {
			return err
		}
	}
}

// durably runs a write through the grid client, and then waits for the replicas of every group.
func (p *Proxy) durably(ctx context.Context, write func() error) error {
	newcomers := p.findNewcomers(p.grid)
	disconnects := p.grid.Disconnects()
	if err := write(); err != nil || p.options.SkipReplicaWait {
		return err
	}
	timeout := strconv.FormatInt(p.options.FailoverWait.Milliseconds(), 10)
	for _, group := range p.grid.Topology().Groups {
		replicas := electable(group, newcomers)
		if replicas == 0 {
			continue
		}
		count, err := p.grid.CommandAt(ctx, group.Primary, "WAIT", strconv.Itoa(replicas), timeout)
		if err != nil || count.Int() < int64(replicas) || p.grid.Disconnects() != disconnects {
			return unknownError(fmt.Sprintf("the replicas of %s did not confirm it", group.Primary))
		}
	}
	return nil
}
