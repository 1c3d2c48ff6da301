package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// A watched source is a real one whose stream waits for a gate, and whose reads are counted.
type watched struct {
	mirror.Source
	gate             chan struct{}
	reads, rows, end atomic.Int64
}

type watchedSession struct {
	mirror.Session
	*watched
}

func (w *watched) Open(ctx context.Context) (mirror.Session, error) {
	s, err := w.Source.Open(ctx)
	return watchedSession{s, w}, err
}

func (s watchedSession) Stream(ctx context.Context, h mirror.Handler) error {
	select {
	case <-s.gate:
	case <-ctx.Done():
	}
	return s.Session.Stream(ctx, h)
}

func (s watchedSession) Read(ctx context.Context, q mirror.Query, emit func(*mirror.Row) error) error {
	s.reads.Add(1)
	defer s.end.Add(1)
	return s.Session.Read(ctx, q, func(r *mirror.Row) error { s.rows.Add(1); return emit(r) })
}

// reacher is a Handler that only keeps count of the position.
type reacher struct{ atomic.Uint64 }

func (*reacher) Change(*mirror.Change) error   { return nil }
func (r *reacher) Reached(commit uint64) error { r.Store(commit); return nil }
func (*reacher) Executed(string) error         { return nil }
func (*reacher) Idle() error                   { return nil }

// follow opens a session and streams up to a position.
func (r *rig) follow(q Queue, end uint64) mirror.Session {
	var s mirror.Session
	stacktest.Eventually(r.T, func() (err error) { s, err = NewSource(q, r.views, r.log).Open(r.Context()); return err })
	r.Cleanup(s.Close)
	var h reacher
	h.Store(s.Start().Acknowledged)
	background(r.T, func(ctx context.Context) { _ = s.Stream(ctx, &h) })
	stacktest.Eventually(r.T, func() error {
		if h.Load() < end {
			return fmt.Errorf("the stream is at %d, before %d", h.Load(), end)
		}
		return nil
	})
	return s
}

// unacknowledging keeps the source's log, as a capture that dies in time does.
type unacknowledging struct {
	mirror.Source
	mirror.Session
}

func (u unacknowledging) Open(ctx context.Context) (_ mirror.Session, err error) {
	u.Session, err = u.Source.Open(ctx)
	return u, err
}

func (unacknowledging) Acknowledge(context.Context, uint64) error { return nil }

func TestAReadWaitsForTheNewCaptureAndForItsReader(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const rows, rowSize = 20_000, 1000
	r.exec(fmt.Sprintf("INSERT INTO contacts SELECT i, 'bulk', i, repeat('x', %d) FROM generate_series(1001, %d) i", rowSize, rows+500))
	q := r.queueOf("east")
	first := r.newCapture(q)
	first.config.Source = unacknowledging{Source: first.config.Source}
	first.start().await(inPhase(mirror.Streaming))
	r.scramble()
	end := r.logEnd()
	r.follow(q, end).Close()
	first.stop()

	second, source := r.newCapture(q), &watched{Source: r.source(), gate: make(chan struct{})}
	second.config.Source = source
	second.start()
	s := r.follow(q, end)
	tables, err := s.Describe(t.Context())
	must(t, err)
	// roundTrips returns once the capture has had what was sent before, and time to act on it.
	roundTrips := func() {
		for range 20 {
			_, err := s.Log(t.Context())
			must(t, err)
		}
	}
	query, blocked, result := mirror.Query{Build: tables[0].Build}, make(chan struct{}), make(chan error, 1)
	enough := errors.New("enough")
	go func() {
		result <- s.Read(t.Context(), query, func(*mirror.Row) error {
			select {
			case <-blocked:
			case <-t.Context().Done():
			}
			return enough
		})
	}()
	if roundTrips(); source.reads.Load() > 0 {
		t.Fatal("the capture took a snapshot before it had streamed what the center has")
	}
	close(source.gate)
	stacktest.Eventually(t, func() error {
		if source.rows.Load() < readWindow*batchSize/(2*rowSize) {
			return errors.New("the read has not begun")
		}
		return nil
	})
	if roundTrips(); source.rows.Load() > (readWindow+2)*batchSize/rowSize {
		t.Fatalf("the capture has read %d rows for a reader that takes none", source.rows.Load())
	}
	close(blocked)
	if err := <-result; !errors.Is(err, enough) {
		t.Fatal(err)
	}
	stacktest.Eventually(t, func() error {
		if source.end.Load() == 0 {
			return errors.New("the capture has not given the read up")
		}
		return nil
	})

	count := func(q mirror.Query) (n int, err error) {
		err = s.Read(t.Context(), q, func(*mirror.Row) error { n++; return nil })
		return n, err
	}
	for want, keys := range map[int][][]byte{rows: nil, 10: {[]byte("user7"), {}}} {
		if n, err := count(mirror.Query{Build: query.Build, Keys: keys}); n != want || err != nil {
			t.Errorf("keys %q: %d rows, %v; want %d", keys, n, err, want)
		}
	}
	if _, err := count(mirror.Query{Build: query.Build + 1}); !errors.Is(err, mirror.ErrSchemaChanged) {
		t.Errorf("with another build: %v", err)
	}
}

// The inbox relies on this, which RabbitMQ's versions have differed in.
func TestTheBrokerHandsOverAWholeWindowAgainAndAgainInOrder(t *testing.T) {
	t.Parallel()
	q := newQueue("east")
	l := connect(t, q)
	_, err := q.ensure(l)
	must(t, err)
	publish := func(from, to int) {
		for i := from; i < to; i++ {
			must(t, l.channel.Publish("", q.Name(), false, false, amqp.Publishing{Body: []byte(strconv.Itoa(i)), DeliveryMode: amqp.Persistent}))
		}
	}
	expect := func(messages int, redelivered bool) {
		consumer := connect(t, q)
		defer consumer.close()
		must(t, consumer.channel.Qos(window, 0, false))
		deliveries, err := consumer.channel.Consume(q.Name(), "", false, false, false, false, nil)
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		for i := range messages {
			select {
			case d := <-deliveries:
				if string(d.Body) != strconv.Itoa(i) || redelivered && !d.Redelivered {
					t.Fatalf("message %d is %q, redelivered: %v", i, d.Body, d.Redelivered)
				}
			case <-ctx.Done():
				t.Fatalf("only %d messages of %d came", i, messages)
			}
		}
	}
	publish(0, 40)
	for round := range 25 {
		expect(40, round > 0)
	}
	publish(40, window+100)
	for round := range 3 {
		expect(window, round > 0)
	}
}

func TestInspectSaysWhatIsWrongWithoutThePassword(t *testing.T) {
	t.Parallel()
	q := newQueue("east")
	l := connect(t, q)
	_, err := q.ensure(l)
	must(t, err)
	inspect(t, q, func(found Inspection, err error) bool { return err == nil && found.Exists && found.Mismatch == "" })
	q.MaxBytes++
	inspect(t, q, func(found Inspection, _ error) bool { return strings.Contains(found.Mismatch, "x-max-length-bytes") })
	untrusted, _, _ := strings.Cut(broker().TLSURL(), "?")
	for url, want := range map[string]string{
		"amqp://siding:hush@" + broker().Addr(): "username or password",
		"amqp://siding:hush@[":                  "malformed",
		broker().URL() + "nowhere":              "vhost",
		untrusted:                               "certificate",
	} {
		q.URLs = []string{url}
		inspect(t, q, func(_ Inspection, err error) bool {
			return err != nil && strings.Contains(err.Error(), want) && !strings.Contains(err.Error(), "hush")
		})
	}
}
