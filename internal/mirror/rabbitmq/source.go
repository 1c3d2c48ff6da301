package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/view"
)

// A standby looks at the queue at each standbyInterval, and tries the lock when the queue has no
// consumer or after standbyLooks: the broker logs each refusal as an error.
const (
	standbyInterval = 500 * time.Millisecond
	standbyLooks    = 60
)

// A Source is the far end of a queue. It implements mirror.Source.
type Source struct {
	queue  Queue
	prints []uint64
	log    *slog.Logger
	// lockedOut says that the last Open found another applier.
	lockedOut atomic.Bool
}

// NewSource returns the source of a center's mirror, which has the given views. It does not connect.
func NewSource(q Queue, views []view.Definition, log *slog.Logger) *Source {
	return &Source{queue: q, prints: printsOf(views), log: log.With("source", q.Source, "center", q.Center)}
}

// A session implements mirror.Session. It ends with the capture's session, as the mirror's would end
// with its own connection to the database.
type session struct {
	source *Source
	// alive ends with the session, and so ends its links and its calls.
	alive   context.Context
	end     context.CancelCauseFunc
	helpers sync.WaitGroup

	start    mirror.Start
	greeting *greeting
	caller   *caller
	inbox    *inbox
	player   *player
}

// Open implements mirror.Source.
func (s *Source) Open(ctx context.Context) (mirror.Session, error) {
	opened := &session{source: s, inbox: newInbox(s.log)}
	opened.alive, opened.end = context.WithCancelCause(context.WithoutCancel(ctx))
	defer opened.endWith(ctx)()
	err := opened.open()
	s.lockedOut.Store(errors.Is(err, mirror.ErrLocked))
	if err != nil {
		opened.Close()
		return nil, fmt.Errorf("open queue %s: %w", s.queue.Name(), err)
	}
	return opened, nil
}

func (s *session) endWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { s.end(context.Cause(ctx)) })
}

// dial returns a link that ends with the session, and the session with it.
func (s *session) dial(purpose string) (*link, error) {
	l, err := s.source.queue.dial(s.alive, purpose)
	if err == nil {
		s.helpers.Go(func() {
			<-l.alive.Done()
			s.end(context.Cause(l.alive))
			l.close()
		})
	}
	return l, err
}

func (s *session) open() error {
	if err := s.converse(); err != nil {
		return err
	}
	// Asked under the lock, the source's position is after all that any applier has written.
	log, err := s.Log(s.alive)
	if err != nil {
		return err
	}
	if err := s.consume(); err != nil {
		return err
	}
	s.helpers.Go(func() {
		for range clock.Ticks(s.alive, pulseInterval) {
			s.caller.send(request{Verb: pulse, Crowded: s.inbox.crowded()})
		}
	})
	from, gap, err := s.inbox.seek(s.alive, s.greeting.Generation)
	if err != nil {
		return err
	}
	s.start = mirror.Start{Generation: s.greeting.Generation, Acknowledged: from, End: max(log.End, s.greeting.End, from), Gap: gap}
	s.player = newPlayer(s.inbox, s.source.prints, s.greeting.Capture, from)
	return nil
}

// converse takes the lock and finds the capture.
func (s *session) converse() error {
	q := s.source.queue
	l, err := s.dial("applier")
	if err != nil {
		return err
	}
	for looks := 0; s.source.lockedOut.Load() && looks < standbyLooks; looks++ {
		if state, err := aside(l, q.find); err != nil || state.Consumers == 0 || !clock.Sleep(l.alive, standbyInterval) {
			break
		}
	}
	replies, err := q.lock(l)
	if err != nil {
		return err
	}
	s.caller = newCaller(q, l)
	s.helpers.Go(func() { l.end(s.caller.receive(replies)) })
	s.greeting, err = s.caller.greet()
	return err
}

// consume has a link of its own, on which a backlog holds up no reply.
func (s *session) consume() error {
	q, in := s.source.queue, s.inbox
	l, err := s.dial("consumer")
	if err != nil {
		return err
	}
	defer time.AfterFunc(silenceLimit, func() { l.end(errors.New("the queue does not answer: most of its nodes may be down")) }).Stop()
	if _, err := q.ensure(l); err != nil {
		return err
	}
	if err := l.channel.Qos(window, 0, false); err != nil {
		return err
	}
	in.stopped, in.settle = l.why, func(tag uint64) error { return l.channel.Ack(tag, true) }
	in.deliveries, err = l.channel.Consume(q.Name(), "", false, false, false, false, nil)
	return err
}

// Start implements mirror.Session.
func (s *session) Start() mirror.Start { return s.start }

// Stream implements mirror.Session.
func (s *session) Stream(ctx context.Context, h mirror.Handler) error {
	defer s.endWith(ctx)()
	s.end(s.player.run(s.alive, h))
	return context.Cause(s.alive)
}

// Acknowledge implements mirror.Session.
func (s *session) Acknowledge(ctx context.Context, commit uint64) error {
	defer s.endWith(ctx)()
	if err := s.source.queue.checkLock(s.caller.link); err != nil {
		return fmt.Errorf("check the applier's lock: %w", err)
	}
	return s.inbox.acknowledge(commit, s.player.builds.count())
}

// Describe implements mirror.Session.
func (s *session) Describe(ctx context.Context) ([]mirror.Table, error) {
	return s.player.builds.describe(func() (tables []mirror.Table, err error) {
		r, err := s.caller.call(ctx, request{Verb: describe}, nil)
		if err != nil {
			return nil, err
		}
		for _, print := range s.source.prints {
			if i := slices.Index(s.greeting.Prints, print); i >= 0 && i < len(r.Tables) {
				tables = append(tables, r.Tables[i])
			} else {
				tables = append(tables, mirror.Table{Problem: unfollowed + "; restart every capture with the same views as this process"})
			}
		}
		return tables, nil
	})
}

// Marker implements mirror.Session.
func (s *session) Marker(ctx context.Context) (uint64, error) {
	// Until then a break may lie ahead, and the stream be of another history than the answer.
	select {
	case <-s.player.arrived:
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	case <-s.alive.Done():
		return 0, context.Cause(s.alive)
	}
	r, err := s.caller.call(ctx, request{Verb: marker}, nil)
	if err != nil {
		return 0, err
	}
	return r.Marker, nil
}

// Read implements mirror.Session.
func (s *session) Read(ctx context.Context, q mirror.Query, emit func(*mirror.Row) error) error {
	asked := &query{Print: s.source.prints[q.View], Build: s.player.builds.real(q.View, q.Build), Keys: q.Keys, After: s.player.position()}
	var buffer []byte
	var row mirror.Row
	var rows int64
	r, err := s.caller.call(ctx, request{Verb: read, Query: asked}, func(chunk []byte) (err error) {
		buffer, err = expand(buffer, chunk)
		for c := (cursor{rest: buffer}); err == nil && len(c.rest) > 0; rows++ {
			c.row(&row)
			if err = c.err(); err == nil {
				err = emit(&row)
			}
		}
		return err
	})
	if err == nil && r.Rows != rows {
		return fmt.Errorf("the capture read %d rows, and %d arrived", r.Rows, rows)
	}
	return err
}

// Log implements mirror.Session.
func (s *session) Log(ctx context.Context) (mirror.Log, error) {
	r, err := s.caller.call(ctx, request{Verb: logState}, nil)
	if err != nil {
		return mirror.Log{}, err
	}
	return r.Log, nil
}

// Close implements mirror.Session.
func (s *session) Close() {
	s.end(errClosed)
	s.helpers.Wait()
}
