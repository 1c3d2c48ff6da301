package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The purposes of a capture's links.
const (
	publishing = "publisher"
	serving    = "capture"
)

const (
	// inFlight is how many batches may await their confirmation, which hides a long round trip.
	inFlight = 32
	// After confirmLimit another node is tried: this one may be cut off from the rest of its cluster.
	confirmLimit = time.Minute
)

// A flight is a batch whose frames the broker has been sent.
type flight struct {
	parcel *parcel
	frames []*amqp.DeferredConfirmation
}

// publish sends the outbox's batches, from the oldest that is not confirmed, until the link is lost.
func (o *outbox) publish(l *link) error {
	q := o.center.queue
	if _, err := q.ensure(l); err != nil {
		return err
	}
	if err := l.channel.Confirm(false); err != nil {
		return err
	}
	flights := make(chan flight, inFlight)
	alarms := l.conn.NotifyBlocked(make(chan amqp.Blocking, 4))
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() { l.end(o.awaitConfirmations(l, flights)) })
	helpers.Go(func() { o.heedAlarms(l.alive, alarms) })

	timer := time.NewTimer(0)
	defer timer.Stop()
	for l.alive.Err() == nil {
		p, wait := o.take()
		if p == nil {
			timer.Reset(wait)
			select {
			case <-timer.C:
			case <-o.wake:
			case <-l.alive.Done():
			}
			continue
		}
		f := flight{parcel: p}
		for frame := range frames(p.message) {
			confirmation, err := l.channel.PublishWithDeferredConfirm("", q.Name(), false, false, amqp.Publishing{Body: frame, DeliveryMode: amqp.Persistent})
			if err != nil {
				l.end(fmt.Errorf("publish to %s: %w", q.Name(), err))
				return err
			}
			f.frames = append(f.frames, confirmation)
		}
		select {
		case flights <- f:
		case <-l.alive.Done():
		}
	}
	return context.Cause(l.alive)
}

func (o *outbox) awaitConfirmations(l *link, flights <-chan flight) error {
	for {
		select {
		case <-l.alive.Done():
			return context.Cause(l.alive)
		case f := <-flights:
			for _, frame := range f.frames {
				if err := awaitConfirmation(l, frame); err != nil {
					return err
				}
			}
			o.confirm(f.parcel)
			o.center.setTrouble(publishing, nil)
		}
	}
}

func awaitConfirmation(l *link, frame *amqp.DeferredConfirmation) error {
	select {
	case <-time.After(confirmLimit):
		return fmt.Errorf("the broker has confirmed nothing for %v", confirmLimit)
	case <-l.alive.Done():
		return context.Cause(l.alive)
	case <-frame.Done():
	}
	switch {
	case frame.Acked():
		return nil
	case l.channel.IsClosed():
		return l.why()
	}
	return errors.New("the broker refused a message; a policy may have the full queue reject them")
}

// heedAlarms empties the queue of an absent center when the broker has run out of memory or disk. An
// alarm stops all who publish: the other centers of that broker, and this one when it comes back. It
// also stops the mirror whose backlog may be the cause, so that goes once the center is abandoned.
func (o *outbox) heedAlarms(ctx context.Context, alarms <-chan amqp.Blocking) {
	c := o.center
	var lasted <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case alarm, open := <-alarms:
			if !open {
				return
			}
			if lasted = nil; alarm.Active {
				c.setTrouble(publishing, errors.New("the broker has an alarm: "+alarm.Reason))
				lasted = time.After(o.limits.alarm)
			}
		case <-lasted:
			if lasted = time.After(o.limits.alarm); c.absence() < o.limits.absence && !o.state().abandoned {
				continue
			}
			if messages, err := c.queue.purge(ctx); err != nil {
				c.log.Warn("cannot empty the center's queue", "error", err)
			} else if messages > 0 {
				c.log.Error("emptied the center's queue to end the broker's alarm; the center will be rebuilt", "messages", messages)
			}
		}
	}
}
