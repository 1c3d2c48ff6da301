package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// dialLimit bounds the wait for one node, so that the next gets its turn.
	dialLimit = 10 * time.Second
	// alarmLimit is how long a broker's alarm may last before a backlog is given up for it.
	alarmLimit = 10 * time.Second
	// farewellLimit bounds an orderly close, which a broker under an alarm never answers.
	farewellLimit = time.Second

	// The broker keeps a silent capture's queue for two or three heartbeats, and no other capture can
	// work before that. So that link beats fast, and allows the broker servingSlack more than the
	// client's one and a half beats: to give it up costs every load under way.
	servingHeartbeat = 3 * time.Second
	servingSlack     = 10 * time.Second
)

var errClosed = errors.New("the connection to the broker is closed")

// A link is a connection with one channel. The client's calls take no context, so the end of the
// link's context closes its socket, which ends them all.
type link struct {
	conn    *amqp.Connection
	channel *amqp.Channel
	// alive ends when the link is lost, with the reason.
	alive  context.Context
	end    context.CancelCauseFunc
	closed chan struct{}
	// berth is that of the exclusive queue which it reads.
	berth int
}

// dial connects to any node that answers, so that one which answers and does no more is left in the
// end. The link lasts no longer than ctx.
func (q Queue) dial(ctx context.Context, purpose string) (*link, error) {
	failures := make([]error, len(q.URLs))
	for _, i := range rand.Perm(len(q.URLs)) {
		l, err := q.dialNode(ctx, q.URLs[i], purpose)
		if err == nil {
			return l, nil
		}
		failures[i] = err
	}
	return nil, errors.Join(failures...)
}

func (q Queue) dialNode(ctx context.Context, url, purpose string) (*link, error) {
	uri, err := amqp.ParseURI(url)
	if err != nil {
		return nil, errors.New("the broker's URL is malformed") // The client's error repeats the password.
	}
	addr := net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))
	opening, cancel := context.WithTimeout(ctx, dialLimit)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(opening, "tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("connect to the broker: %w", err)
	}
	hangUp := func() { _ = raw.Close() }
	defer context.AfterFunc(opening, hangUp)()

	l := &link{closed: make(chan struct{})}
	s := &socket{Conn: raw}
	config := amqp.Config{Properties: amqp.NewConnectionProperties(), Dial: func(string, string) (net.Conn, error) { return s, nil }}
	if purpose == serving {
		config.Heartbeat, s.slack = servingHeartbeat, servingSlack
	}
	config.Properties.SetClientConnectionName(q.Name() + " " + purpose)
	if l.conn, err = amqp.DialConfig(url, config); err == nil {
		l.channel, err = l.conn.Channel()
	}
	if err != nil {
		hangUp()
		if opening.Err() != nil {
			err = context.Cause(opening)
		}
		return nil, fmt.Errorf("connect to the broker at %s: %w", addr, err)
	}
	l.alive, l.end = context.WithCancelCause(ctx)
	lost := l.channel.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		defer close(l.closed)
		select {
		case <-l.alive.Done():
		case why := <-lost:
			if why != nil {
				l.end(fmt.Errorf("lost the broker at %s: %w", addr, why))
			}
			l.end(errClosed)
		}
		defer time.AfterFunc(farewellLimit, hangUp).Stop()
		_ = l.conn.Close() // The socket is closed in any case.
		hangUp()
	}()
	return l, nil
}

// A socket closes when a read fails, as it does once heartbeats stop. A write to a silently cut link
// would otherwise block for many minutes, holding a lock that the client needs to report the loss.
type socket struct {
	net.Conn
	slack time.Duration
}

// SetReadDeadline is how the client waits for heartbeats.
func (s *socket) SetReadDeadline(t time.Time) error {
	if !t.IsZero() {
		t = t.Add(s.slack)
	}
	return s.Conn.SetReadDeadline(t)
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if err != nil {
		_ = s.Close()
	}
	return n, err
}

func (l *link) close() {
	l.end(errClosed)
	<-l.closed
}

// why returns the reason for which the link's deliveries have stopped.
func (l *link) why() error {
	if !l.channel.IsClosed() {
		l.end(errors.New("the queue was deleted"))
	}
	<-l.alive.Done()
	return context.Cause(l.alive)
}

// listen makes a queue that lasts as long as the link and that no other can make or read meanwhile.
func (l *link) listen(queue string) (<-chan amqp.Delivery, error) {
	_, err := l.channel.QueueDeclare(queue, false, false, true, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic})
	if err != nil {
		return nil, fmt.Errorf("declare queue %s: %w", queue, err)
	}
	return l.channel.Consume(queue, "", true, false, false, false, nil)
}

// send publishes a message that need not outlast the broker. Calls must not overlap.
func (l *link) send(queue string, message []byte) error {
	for frame := range frames(message) {
		if err := l.channel.Publish("", queue, false, false, amqp.Publishing{Body: frame}); err != nil {
			return fmt.Errorf("publish to %s: %w", queue, err)
		}
	}
	return nil
}

// aside makes a call on a channel of its own, since a refusal closes the channel.
func aside[T any](l *link, call func(*amqp.Channel) (T, error)) (result T, err error) {
	ch, err := l.conn.Channel()
	if err != nil {
		return result, err
	}
	defer ch.Close()
	return call(ch)
}

func hasCode(err error, code int) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Code == code
}

// newID returns a number that nothing else has.
func newID() uint64 { return rand.Uint64() }
