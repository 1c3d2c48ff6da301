//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sidingdb/siding/bench/internal/clients"
	"github.com/sidingdb/siding/internal/clock"
)

// leastShare of what a stream would do at its pace in the soak's time must succeed. Faults take up to half.
const leastShare = 0.25

// A stream is one client that does the same thing again and again, with a pause before each.
type stream struct {
	name              string
	pause             time.Duration
	succeeded, failed atomic.Int64
}

// enough fails if too little has succeeded to mean anything.
func (s *stream) enough(duration time.Duration) error {
	if least, done := int64(leastShare*float64(duration/s.pause)), s.succeeded.Load(); done < max(least, 1) {
		return fmt.Errorf("%s succeeded %d times and failed %d, and %d successes are needed", s.name, done, s.failed.Load(), least)
	}
	return nil
}

// traffic is all clients. Only its streams may be read before stop.
type traffic struct {
	rig       *rig
	going     context.Context
	end       context.CancelFunc
	running   sync.WaitGroup
	streams   []*stream
	tellers   []*teller
	appenders []*clients.Appender
	readers   []*clients.Reader

	mu       sync.Mutex
	readings []reading
	wrong    []error
}

func (r *rig) startTraffic(f *feed) *traffic {
	t := &traffic{rig: r}
	t.going, t.end = context.WithCancel(r.ctx)
	hot, other, seller := t.newTeller(), t.newTeller(), t.newTeller()
	t.start("deposits on hot cards", 20*time.Millisecond, func() error {
		_, err := hot.deposit(r.ctx, rand.N(hotCards))
		return err
	})
	t.start("deposits on any card", 50*time.Millisecond, func() error {
		_, err := other.deposit(r.ctx, rand.N(r.cardCount()))
		return err
	})
	t.start("tickets", 50*time.Millisecond, func() error { return seller.sellTicket(r.ctx) })
	t.start("files of calls", time.Second, func() error { return t.mustWork(errors.Join(f.send(false), f.take())) })
	for _, c := range r.centers {
		t.startClients(c)
	}
	return t
}

func (t *traffic) startClients(c *center) {
	ctx := t.rig.ctx
	for i := range 2 {
		a := clients.NewAppender(c.proxy)
		t.appenders = append(t.appenders, a)
		t.start(fmt.Sprintf("%s: proxy writes %d", c.name, i+1), 50*time.Millisecond, func() error { return a.Append(ctx) })
	}
	for _, way := range []struct {
		name   string
		center int
		read   func(*clients.Reader, context.Context, int) (clients.Answer, error)
	}{
		{"API reads by key", anyCenter, (*clients.Reader).FromAPI},
		{"API lookups", anyCenter, func(reader *clients.Reader, ctx context.Context, card int) (clients.Answer, error) {
			return reader.Query(ctx, card, fmt.Sprint("?holder=holder", card))
		}},
		{"proxy reads", anyCenter, (*clients.Reader).FromProxy},
		{"proxy reads at home", c.index, (*clients.Reader).FromHome},
	} {
		name, reader := c.name+": "+way.name, t.newReader(c)
		t.start(name, 40*time.Millisecond, func() error {
			r := reading{by: name, card: rand.N(hotCards), start: time.Now(), center: way.center}
			answer, err := way.read(reader, ctx, r.card)
			return t.note(r, answer, err)
		})
	}
	name, reader, owner := c.name+": API reads of own writes", t.newReader(c), t.newTeller()
	t.start(name, 500*time.Millisecond, func() (err error) {
		own := reading{card: rand.N(hotCards), start: time.Now()}
		if own.version, err = owner.deposit(ctx, own.card); err != nil {
			return err
		}
		position, err := owner.position(ctx)
		if err != nil {
			return err
		}
		r := reading{by: name, card: own.card, start: time.Now(), own: &own}
		answer, err := reader.Query(ctx, r.card, fmt.Sprintf("/%d?after=%s", r.card, position))
		return t.note(r, answer, err)
	})
	t.start(c.name+": console metrics", 2*time.Second, func() error {
		_, _, err := clients.Get(ctx, http.DefaultClient, "http://"+c.processes[console][0].admin+"/metrics", secret)
		return err
	})
}

func (t *traffic) newTeller() *teller {
	t.tellers = append(t.tellers, &teller{id: len(t.tellers), url: t.rig.postgres.URL()})
	return t.tellers[len(t.tellers)-1]
}

func (t *traffic) newReader(c *center) *clients.Reader {
	t.readers = append(t.readers, clients.NewReader(c.api, c.proxy))
	return t.readers[len(t.readers)-1]
}

func (t *traffic) start(name string, pause time.Duration, do func() error) {
	s := &stream{name: name, pause: pause}
	t.streams = append(t.streams, s)
	t.running.Go(func() {
		for clock.Sleep(t.going, pause) {
			if do() == nil {
				s.succeeded.Add(1)
			} else {
				s.failed.Add(1)
			}
		}
	})
}

// note records a reading that has just ended. An error is allowed, and a wrong answer is not.
func (t *traffic) note(r reading, answer clients.Answer, err error) error {
	r.end, r.version = time.Now(), answer.Row.Get("version").Int()
	if errors.Is(err, clients.ErrWrong) {
		return t.mustWork(fmt.Errorf("%s at %s: %w", r.by, r.end.Format(clockLayout), err))
	} else if err != nil {
		return err
	}
	if answer.Center != "" {
		r.center = slices.Index(centerNames[:], answer.Center)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.readings = append(t.readings, r)
	return nil
}

// mustWork has an error fail the soak.
func (t *traffic) mustWork(err error) error {
	if err != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.wrong = append(t.wrong, err)
	}
	return err
}

// flow waits until every stream has succeeded again, twice, so that once it began after this call.
func (t *traffic) flow() error {
	var before []int64
	for _, s := range t.streams {
		before = append(before, s.succeeded.Load())
	}
	return t.rig.Await(func() error {
		for i, s := range t.streams {
			if s.succeeded.Load() < before[i]+2 {
				return fmt.Errorf("%s do not succeed", s.name)
			}
		}
		return nil
	})
}

func (t *traffic) enough() (broken []error) {
	for _, s := range t.streams {
		if err := s.enough(t.rig.duration); err != nil {
			broken = append(broken, err)
		}
	}
	return broken
}

// stop lets every client finish what it is doing.
func (t *traffic) stop() {
	t.end()
	t.running.Wait()
	for _, teller := range t.tellers {
		teller.close()
	}
	for _, reader := range t.readers {
		reader.Close()
	}
}
