// Package rabbitmq carries a source's log to the centers through RabbitMQ.
//
// A Capture holds the real source's session and publishes its log to a durable queue for each
// center. A Source is the far end of one such queue, and looks to the mirror like the database
// itself: what the mirror asks of it travels to the capture and back through the same broker.
//
// Nothing is stored but the messages. Each batch names the positions between which it holds the whole
// log, so a duplicate is one that ends too early and a gap is one that begins too late.
package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sidingdb/siding/internal/mirror"
)

// A Queue takes one source's log to one center.
type Queue struct {
	Product, Source, Center string
	// URLs locate the nodes of one broker.
	URLs []string
	// MaxBytes is the size past which a new queue drops its oldest messages.
	MaxBytes int64
	// Hold is how long the source keeps its log for a broker that confirms nothing.
	Hold time.Duration
}

// Name is the name of the durable queue.
func (q Queue) Name() string {
	return strings.Join([]string{"siding", q.Product, q.Source, q.Center}, ".")
}

// The other two queues are exclusive to the connections of the capture and the applier, and go with
// them. That makes the second the applier's lock.
func (q Queue) requests() string { return q.Name() + ".capture" }
func (q Queue) replies() string  { return q.Name() + ".applier" }

func (q Queue) arguments() amqp.Table {
	return amqp.Table{
		amqp.QueueTypeArg:        amqp.QueueTypeQuorum,
		amqp.QueueMaxLenBytesArg: q.MaxBytes,
		amqp.QueueOverflowArg:    amqp.QueueOverflowDropHead,
		// A new consumer then starts only once the messages of the last are back in their places.
		amqp.SingleActiveConsumerArg: true,
		// RabbitMQ 4 drops a message after 20 deliveries, and 3 has no word for no limit.
		"x-delivery-limit": int32(math.MaxInt32),
	}
}

func (q Queue) create(ch *amqp.Channel) (amqp.Queue, error) {
	return ch.QueueDeclare(q.Name(), true, false, false, false, q.arguments())
}

func (q Queue) find(ch *amqp.Channel) (amqp.Queue, error) {
	return ch.QueueDeclarePassive(q.Name(), true, false, false, false, nil)
}

// checkLock fails unless the link still has the applier's lock.
func (q Queue) checkLock(l *link) error {
	_, err := aside(l, func(ch *amqp.Channel) (amqp.Queue, error) {
		return ch.QueueDeclarePassive(berthName(q.replies(), l.berth), false, false, true, false, nil)
	})
	return err
}

// ensure creates the queue if there is none. One that was made with another size is used as it is.
func (q Queue) ensure(l *link) (amqp.Queue, error) {
	state, err := aside(l, q.find)
	if hasCode(err, amqp.NotFound) {
		state, err = aside(l, q.create)
	}
	if err != nil {
		return state, fmt.Errorf("declare queue %s: %w", q.Name(), err)
	}
	return state, nil
}

// An Inspection is what Inspect finds.
type Inspection struct {
	// Version is the broker's.
	Version  string
	Exists   bool
	Messages int
	// Mismatch says how the queue differs from the one that Siding would make.
	Mismatch string
}

// Inspect connects to the broker, tries what the capture and the applier need leave to do, and looks
// at the queue. It leaves nothing behind.
func (q Queue) Inspect(ctx context.Context) (found Inspection, err error) {
	l, err := q.dial(ctx, "check")
	if err != nil {
		return found, err
	}
	defer l.close()
	found.Version, _ = l.conn.Properties["version"].(string)
	if err := q.tryExchange(l); err != nil {
		return found, err
	}
	state, err := aside(l, q.find)
	if hasCode(err, amqp.NotFound) {
		return found, nil
	} else if err != nil {
		return found, fmt.Errorf("look at queue %s: %w", q.Name(), err)
	}
	found.Exists, found.Messages = true, state.Messages
	if _, err = aside(l, q.create); hasCode(err, amqp.PreconditionFailed) {
		found.Mismatch, err = err.Error(), nil
	}
	return found, err
}

// tryExchange sends the largest frame to a queue of its own, and takes it back.
func (q Queue) tryExchange(l *link) error {
	name := fmt.Sprintf("%s.check-%x", q.Name(), newID())
	echoes, err := l.listen(name)
	if err == nil {
		err = l.send(name, make([]byte, maxPart))
	}
	if err == nil {
		select {
		case <-echoes:
		case <-l.alive.Done():
		case <-time.After(dialLimit):
			return errors.New("the broker takes no messages; `rabbitmq-diagnostics alarms` says whether it lacks memory or disk")
		}
		if l.channel.IsClosed() {
			<-l.alive.Done()
		}
		err = context.Cause(l.alive)
	}
	if hasCode(err, amqp.PreconditionFailed) {
		return fmt.Errorf("%w; set max_message_size to %d or more in rabbitmq.conf", err, frameHead+maxPart)
	}
	if hasCode(err, amqp.AccessRefused) {
		names := `^siding\.` + q.Product + `\.`
		return fmt.Errorf(`%w; run: rabbitmqctl set_permissions -p VHOST USER '%s' '^amq\.default$' '%[2]s'`, err, names)
	}
	return err
}

// Drop deletes the queue with its messages. It returns mirror.ErrLocked while an applier reads it.
func (q Queue) Drop(ctx context.Context) error {
	l, err := q.dial(ctx, "drop")
	if err != nil {
		return err
	}
	defer l.close()
	if _, err := q.lock(l); err != nil {
		return err
	}
	if _, err := l.channel.QueueDelete(q.Name(), false, false, false); err != nil {
		return fmt.Errorf("delete queue %s: %w", q.Name(), err)
	}
	return nil
}

// lock makes a link that of the queue's only applier, and returns the capture's replies.
func (q Queue) lock(l *link) (<-chan amqp.Delivery, error) {
	replies, err := q.moor(l, q.replies())
	if hasCode(err, amqp.ResourceLocked) {
		return nil, mirror.ErrLocked
	}
	return replies, err
}

func (q Queue) purge(ctx context.Context) (messages int, err error) {
	l, err := q.dial(ctx, "purge")
	if err != nil {
		return 0, err
	}
	defer l.close()
	return l.channel.QueuePurge(q.Name(), false)
}
