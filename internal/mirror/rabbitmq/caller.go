package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// helloInterval is how soon an applier finds a capture that has just started.
const helloInterval = 50 * time.Millisecond

var errCaptureChanged = errors.New("the capture has restarted or moved, or a request to it was lost")

// A caller is the applier's side of a conversation.
type caller struct {
	queue        Queue
	link         *link
	conversation uint64

	// sending is held while a request is numbered and published.
	sending sync.Mutex
	sent    uint64

	mu    sync.Mutex
	calls map[uint64]chan *reply
}

func newCaller(q Queue, l *link) *caller {
	return &caller{queue: q, link: l, conversation: newID(), calls: map[uint64]chan *reply{}}
}

// receive hands replies to their calls until the conversation is over.
func (c *caller) receive(replies <-chan amqp.Delivery) error {
	var frames assembler
	var received uint64
	silence := time.NewTimer(silenceLimit)
	defer silence.Stop()
	for {
		select {
		case <-c.link.alive.Done():
			return context.Cause(c.link.alive)
		case <-silence.C:
			return fmt.Errorf("no capture answers through the broker: one must run with center %s in its configuration, "+
				"and reach both the source and this broker, which must have no alarm", c.queue.Center)
		case d, ok := <-replies:
			if !ok {
				return c.link.why()
			}
			if len(d.Body) == 0 {
				continue // See sound.
			}
			r, body, err := unpackCall[reply](&frames, d.Body)
			if err != nil {
				return err
			}
			if received > 0 {
				silence.Reset(silenceLimit) // A large reply may take long, but its parts keep coming.
			}
			if r == nil || r.Conversation != c.conversation {
				continue
			}
			if received++; r.Over || r.Number != received {
				return errCaptureChanged
			}
			silence.Reset(silenceLimit)
			r.body = body
			if err := c.route(r); err != nil {
				return err
			}
		}
	}
}

func (c *caller) route(r *reply) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	replies, waiting := c.calls[r.Call]
	if !waiting {
		return nil
	}
	select {
	case replies <- r:
		return nil
	default:
		return errors.New("the capture has sent more rows than it was asked for")
	}
}

// expect opens a call.
func (c *caller) expect() (id uint64, replies <-chan *reply, done func()) {
	id, inbound := newID(), make(chan *reply, readWindow+1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls[id] = inbound
	return id, inbound, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.calls, id)
	}
}

// send publishes a request. A failure ends the link, and with it every call.
func (c *caller) send(r request) {
	c.sending.Lock()
	defer c.sending.Unlock()
	if c.sent++; r.Verb == hello {
		c.sent = 1
	}
	r.Conversation, r.Number, r.Berth = c.conversation, c.sent, c.link.berth
	message := packCall(&r, nil)
	for berth := range c.queue.berths() { // The capture is in one of them.
		if err := c.link.send(berthName(c.queue.requests(), berth), message); err != nil {
			c.link.end(err)
			return
		}
	}
}

// greet waits for a capture to answer.
func (c *caller) greet() (*greeting, error) {
	id, replies, done := c.expect()
	defer done()
	for {
		c.send(request{envelope: envelope{Call: id}, Verb: hello})
		select {
		case r := <-replies:
			if r.Greeting == nil {
				return nil, errUnreadable
			}
			return r.Greeting, nil
		case <-c.link.alive.Done():
			return nil, context.Cause(c.link.alive)
		case <-time.After(helloInterval):
		}
	}
}

// call makes a request and returns its last reply. It passes any chunks before that to consume.
func (c *caller) call(ctx context.Context, r request, consume func(chunk []byte) error) (*reply, error) {
	id, replies, done := c.expect()
	defer done()
	r.Call = id
	c.send(r)
	for chunks := 1; ; chunks++ {
		var err error
		select {
		case <-c.link.alive.Done():
			return nil, context.Cause(c.link.alive)
		case <-ctx.Done():
			err = context.Cause(ctx)
		case answer := <-replies:
			if len(answer.body) == 0 || consume == nil {
				return answer, answer.err()
			}
			err = consume(answer.body)
		}
		if err != nil {
			c.send(request{envelope: r.envelope, Verb: cancel})
			return nil, err
		}
		if chunks%readCredit == 0 {
			c.send(request{envelope: r.envelope, Verb: more})
		}
	}
}
