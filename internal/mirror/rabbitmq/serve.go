package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror"
)

// depthInterval is how often the queue's length is read, for the status.
const depthInterval = 2 * time.Second

var errUnasked = errors.New("the center's mirror is connected, but its requests do not arrive")

// A server answers one center's requests on one link.
type server struct {
	*term
	link    *link
	outbox  *outbox
	workers sync.WaitGroup
	// sending is held while a reply is numbered and published.
	sending sync.Mutex
	// peer is the applier that last said hello, until it falls silent.
	peer *peer
	// asked is set by each request, and cleared by watchHearing.
	asked atomic.Bool
}

// A peer is the capture's side of a conversation.
type peer struct {
	id uint64
	// berth is that of the queue for its replies.
	berth int
	// alive ends with the conversation, and all its calls with it.
	alive          context.Context
	end            context.CancelFunc
	received, sent uint64

	mu    sync.Mutex
	calls map[uint64]*attempt
}

// An attempt is a call that is being answered.
type attempt struct {
	cancel context.CancelFunc
	// unread has an entry for each chunk that the applier has not asked to have replaced.
	unread chan struct{}
}

// serve feeds and answers a center until the link is lost.
func (t *term) serve(l *link, o *outbox) (err error) {
	s := &server{term: t, link: l, outbox: o}
	defer func() {
		l.end(err)
		s.workers.Wait()
	}()
	// In a cluster an alarm holds up the mooring, before there is a publisher to heed it.
	alarms := l.conn.NotifyBlocked(make(chan amqp.Blocking, 4))
	s.workers.Go(func() { o.heedAlarms(l.alive, alarms) })
	requests, err := o.center.queue.moor(l, o.center.queue.requests())
	if hasCode(err, amqp.ResourceLocked) {
		return errors.New("another capture has this queue: either it has died and the broker will soon notice, " +
			"or another database is mirrored under the same product and source")
	} else if err != nil {
		return err
	}
	o.center.setTrouble(serving, nil)
	s.workers.Go(s.watchDepth)
	s.workers.Go(s.watchHearing)
	// Only the capture that has the requests publishes. It does so on another link, where no rows
	// hold up the changes.
	s.workers.Go(func() { o.center.keep(l.alive, publishing, o.publish, o.probe) })
	var frames assembler
	silence := time.NewTimer(silenceLimit)
	defer silence.Stop()
	for {
		select {
		case <-l.alive.Done():
			return context.Cause(l.alive)
		case <-silence.C:
			s.part() // Or a Read would keep its snapshot open for ever.
		case d, ok := <-requests:
			if !ok {
				return l.why()
			}
			if len(d.Body) == 0 {
				continue // See sound.
			}
			silence.Reset(silenceLimit)
			s.asked.Store(true)
			r, _, err := unpackCall[request](&frames, d.Body)
			if err != nil {
				o.center.log.Warn("cannot read a center's request", "error", err)
			} else if r != nil {
				s.dispatch(r)
			}
		}
	}
}

func (s *server) watchDepth() {
	c := s.outbox.center
	for clock.Sleep(s.link.alive, depthInterval) {
		if state, err := c.queue.ensure(s.link); err == nil {
			c.mu.Lock()
			c.messages, c.consumers = state.Messages, state.Consumers
			c.mu.Unlock()
		}
	}
}

// watchHearing gives the link up if the center has an applier, and yet nothing is asked. A cluster can
// delete an exclusive queue without telling its consumer, and a node that is cut off from the others
// may keep its connections.
func (s *server) watchHearing() {
	q := s.outbox.center.queue
	for q.berths() > 1 && clock.Sleep(s.link.alive, s.limits.unasked) {
		if s.asked.Swap(false) {
			continue
		}
		if found, _ := q.sound(s.link, q.replies()); slices.Contains(found, occupied) && !s.asked.Load() {
			s.link.end(errUnasked)
		}
	}
}

// part ends the conversation, if there is one.
func (s *server) part() {
	if s.peer != nil {
		s.peer.end()
		s.peer = nil
	}
}

func (s *server) dispatch(r *request) {
	p := s.peer
	known := p != nil && p.id == r.Conversation
	switch {
	case r.Verb == hello && known:
	case r.Verb == hello:
		s.part()
		s.peer = &peer{id: r.Conversation, berth: r.Berth, received: 1, calls: map[uint64]*attempt{}}
		s.peer.alive, s.peer.end = context.WithCancel(s.link.alive)
		s.send(s.peer, r.Call, reply{Greeting: &s.greeting}, nil)
	case !known || r.Number != p.received+1:
		if known {
			s.part()
		}
		s.send(&peer{id: r.Conversation, berth: r.Berth}, r.Call, reply{Over: true}, nil)
	default:
		p.received++
		s.heed(p, r)
	}
}

func (s *server) heed(p *peer, r *request) {
	if r.Verb == pulse {
		s.outbox.center.hear(r.Crowded)
		s.outbox.nudge()
		s.send(p, r.Call, reply{}, nil)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch a := p.calls[r.Call]; {
	case r.Verb == more && a != nil:
		for range min(readCredit, len(a.unread)) {
			<-a.unread
		}
	case r.Verb == cancel && a != nil:
		a.cancel()
	case r.Verb != more && r.Verb != cancel:
		ctx, cancel := context.WithCancel(p.alive)
		a = &attempt{cancel: cancel, unread: make(chan struct{}, readWindow)}
		p.calls[r.Call] = a
		s.workers.Go(func() {
			defer cancel()
			// The failure of a call that the term's end cut short is no news: the conversation ends too.
			if answer := s.answer(ctx, p, r, a); p.alive.Err() == nil {
				s.send(p, r.Call, answer, nil)
			}
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.calls, r.Call)
		})
	}
}

func (s *server) answer(ctx context.Context, p *peer, r *request, a *attempt) (answer reply) {
	var err error
	switch {
	case r.Verb == describe:
		answer.Tables, err = s.describe(ctx)
	case r.Verb == marker:
		answer.Marker, err = s.source.Marker(ctx)
	case r.Verb == logState:
		answer.Log, err = s.source.Log(ctx)
	case r.Verb == read && r.Query != nil:
		answer.Rows, err = s.read(ctx, r.Query, func(chunk []byte) error {
			select {
			case a.unread <- struct{}{}:
				s.send(p, r.Call, reply{}, chunk)
				return nil
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		})
	default:
		err = fmt.Errorf("the capture does not know the request %q; upgrade it", r.Verb)
	}
	answer.setError(err)
	return answer
}

func (s *server) read(ctx context.Context, q *query, send func(chunk []byte) error) (rows int64, err error) {
	view := slices.Index(s.prints, q.Print)
	if view < 0 {
		return 0, errors.New(unfollowed)
	}
	if err := s.relay.await(ctx, q.After); err != nil {
		return 0, err
	}
	var chunk []byte
	err = s.source.Read(ctx, mirror.Query{View: view, Build: q.Build, Keys: q.Keys}, func(r *mirror.Row) (err error) {
		if rows, chunk = rows+1, appendRow(chunk, r); len(chunk) >= batchSize {
			err, chunk = send(chunk), emptied(chunk)
		}
		return err
	})
	if err == nil && len(chunk) > 0 {
		err = send(chunk)
	}
	return rows, err
}

// send publishes a reply. A failure ends the link.
func (s *server) send(p *peer, call uint64, r reply, body []byte) {
	s.sending.Lock()
	defer s.sending.Unlock()
	p.sent++
	r.envelope = envelope{Conversation: p.id, Number: p.sent, Call: call}
	if err := s.link.send(berthName(s.outbox.center.queue.replies(), p.berth), packCall(&r, body)); err != nil {
		s.link.end(err)
	}
}
