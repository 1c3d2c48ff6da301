// Package coordtest is the conformance suite of coord.Session.
package coordtest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/server"
)

// A scenario has a product to itself.
type scenario struct {
	*testing.T
	ctx     context.Context
	product string
	dialer  func(product string) coord.Dialer
}

// Run checks a coordinator. stop must take its server away; it is called last.
func Run(t *testing.T, dialer func(product string) coord.Dialer, stop func()) {
	for i, c := range []struct {
		name string
		run  func(scenario)
	}{
		{"compare and set", compareAndSet},
		{"racing writers lose no update", racingWriters},
		{"products do not meet", productsDoNotMeet},
		{"a lease passes on when its session ends", leasePassesOn},
		{"members follow the routing table", membersFollowRouting},
		{"the largest record fits", largestRecord},
		{"a session ends with its server", func(s scenario) { sessionEndsWithServer(s, stop) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			c.run(scenario{T: t, ctx: ctx, product: "p" + strconv.Itoa(i), dialer: dialer})
		})
	}
}

func (s scenario) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s scenario) conflicts(err error) {
	s.Helper()
	if !errors.Is(err, coord.ErrConflict) {
		s.Fatalf("got %v, want a conflict", err)
	}
}

func (s scenario) open() coord.Session {
	s.Helper()
	session, err := s.dialer(s.product)(s.ctx)
	s.must(err)
	s.Cleanup(session.Close)
	return session
}

func (s scenario) holds(session coord.Session, key, want string) coord.Entry {
	s.Helper()
	entry, err := session.Get(s.ctx, key)
	s.must(err)
	if string(entry.Value) != want || (entry.Version == 0) != (want == "") || entry.Key != key {
		s.Fatalf("%s is %+v, want the value %q", key, entry, want)
	}
	return entry
}

func compareAndSet(s scenario) {
	c := s.open()
	s.holds(c, "a/k", "")
	_, err := c.CompareAndSet(s.ctx, "a/k", []byte("never"), 7)
	s.conflicts(err)
	first, err := c.CompareAndSet(s.ctx, "a/k", []byte("\x00\xff"), 0)
	s.must(err)
	if got := s.holds(c, "a/k", "\x00\xff").Version; got != first {
		s.Fatalf("wrote version %d, read %d", first, got)
	}
	_, err = c.CompareAndSet(s.ctx, "a/k", []byte("again"), 0)
	s.conflicts(err)

	s.must(c.Delete(s.ctx, "a/k"))
	s.must(c.Delete(s.ctx, "a/k"))
	_, err = c.CompareAndSet(s.ctx, "a/k", []byte("reborn"), 0)
	s.must(err)
	_, err = c.CompareAndSet(s.ctx, "a/k", []byte("stale"), first)
	s.conflicts(err)
	s.holds(c, "a/k", "reborn")
}

func largestRecord(s scenario) {
	c, text := s.open(), strings.Repeat("x", coord.MaxRecord-100)
	version, err := coord.Write(s.ctx, c, "k", text, 0)
	s.must(err)
	if _, err := coord.Write(s.ctx, c, "k", text+text, version); err == nil || !strings.Contains(err.Error(), "too large") {
		s.Fatalf("twice as much gave %v", err)
	}
	got, _, err := coord.Read[string](s.ctx, c, "k")
	if s.must(err); got != text {
		s.Fatalf("read %d bytes of %d", len(got), len(text))
	}
}

func racingWriters(s scenario) {
	const writers, each = 3, 4
	var racing errgroup.Group
	for range writers {
		c := s.open()
		for range each {
			racing.Go(func() error { return coord.Record(s.ctx, c, "tester", "event") })
		}
	}
	s.must(racing.Wait())
	events, err := coord.Events(s.ctx, s.open())
	s.must(err)
	for i, event := range events {
		if event.Number != int64(i+1) {
			s.Fatalf("event %d has the number %d", i+1, event.Number)
		}
	}
	if len(events) != writers*each {
		s.Fatalf("%d events of %d", len(events), writers*each)
	}
}

func productsDoNotMeet(s scenario) {
	mine := s.open()
	s.product += "x"
	other := s.open()
	s.must(mine.Lease(s.ctx, "dir/k", []byte("mine")))
	s.holds(other, "dir/k", "")
	s.must(other.Lease(s.ctx, "dir/k", []byte("other")))
	s.must(mine.Lease(s.ctx, "dirt/k", []byte("next door")))
	entries, err := mine.List(s.ctx, "dir")
	s.must(err)
	if len(entries) != 1 || entries[0].Key != "dir/k" || string(entries[0].Value) != "mine" {
		s.Fatalf("listed %+v", entries)
	}
}

func leasePassesOn(s scenario) {
	first, second := s.open(), s.open()
	s.must(first.Lease(s.ctx, "leader", []byte("1")))
	s.must(first.Lease(s.ctx, "leader", []byte("first")))
	s.conflicts(second.Lease(s.ctx, "leader", []byte("second")))
	var holder string
	s.must(coord.Acquire(s.ctx, second, "leader", []byte("second"), func(value []byte) {
		holder = string(value)
		go first.Close()
	}))
	<-first.Done()
	if holder != "first" {
		s.Fatalf("the holder was %q", holder)
	}
	s.holds(second, "leader", "second")
}

func membersFollowRouting(s scenario) {
	c := s.open()
	awaitMembers := func(want string) {
		s.Helper()
		s.must(server.Await(s.ctx, func() error {
			members, err := coord.Members(s.ctx, c)
			versions := []int64{}
			for _, m := range members {
				versions = append(versions, m.Routing["east"], m.Routing["west"])
			}
			if got := fmt.Sprint(versions); err == nil && got != want {
				return fmt.Errorf("the members have the versions %s, want %s", got, want)
			}
			return err
		}))
	}
	life, leave := context.WithCancel(s.ctx)
	var member sync.WaitGroup
	defer member.Wait()
	defer leave()
	member.Go(func() {
		coord.Register(life, s.dialer(s.product), coord.Self("test", nil, "east", "west"),
			func(context.Context, string) error { return nil }, slog.New(slog.DiscardHandler))
	})
	awaitMembers("[0 0]")
	for _, step := range []struct{ center, primary, want string }{
		{"east", "a:1", "[1 0]"}, {"east", "a:1", "[1 0]"}, {"west", "c:1", "[1 1]"}, {"east", "b:1", "[2 1]"},
	} {
		_, err := coord.Publish(s.ctx, c, step.center, []coord.Route{{Primary: step.primary}})
		s.must(err)
		awaitMembers(step.want)
	}
	leave()
	awaitMembers("[]")
}

func sessionEndsWithServer(s scenario, stop func()) {
	c := s.open()
	stop()
	select {
	case <-c.Done():
	case <-s.ctx.Done():
		s.Fatal("the session outlived its server")
	}
	brief, cancel := context.WithTimeout(s.ctx, 200*time.Millisecond)
	defer cancel()
	if session, err := s.dialer(s.product)(brief); err == nil {
		session.Close()
		s.Fatal("a session opened without a server")
	}
}
