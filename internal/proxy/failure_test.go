package proxy

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func awaitSent(s *served) {
	s.t.Helper()
	stacktest.Await(s.t, "a request has been sent", func() bool {
		return s.anyLink(func(k *link) bool { return k.answered < k.sent && k.written == k.sentAt })
	})
}

func TestMigration(t *testing.T) {
	t.Parallel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 2, Replicas: 1})
	s := serve(t, g, Options{})
	const library = "#!lua name=lib\nredis.register_function('next', function(keys) return redis.call('incr', keys[1]) end)"
	setUp := s.connect()
	setUp.is(setUp.do("FUNCTION", "LOAD", library), "lib")
	setUp.is(setUp.do("FUNCTION", "LOAD", library), "-ERR Library 'lib' already exists")
	sha := show(setUp.do("SCRIPT", "LOAD", "return redis.call('incr', KEYS[1])"))
	added, err := g.AddGroup(t.Context())
	must(t, err)

	t.Run("a new group that imports its first slot", func(t *testing.T) {
		c := dial(t, serve(t, g, Options{}).addr, nil)
		c.talk("MSET {m}1 1 {m}2 2 => OK")
		move, err := g.BeginMove(t.Context(), grid.Slot("m"), added)
		must(t, err)
		must(t, move.Keys(t.Context(), "{m}1"))
		c.send("INCR {m}1", "INCR {m}2", "GET {m}1", "MULTI", "INCR {m}1", "EXEC", "EVALSHA "+sha+" 1 {m}1", "FCALL next 1 {m}1")
		c.expect("2", "3", "2", "OK", "QUEUED", "[3]", "4", "5")

		c.talk("KEYS {m}* => [{m}? {m}?]\nDBSIZE => 2")
		if got := scanAll(c, func() {}); !slices.Equal(got, []string{"{m}1", "{m}2"}) {
			t.Errorf("SCAN found %q", got)
		}

		// The server refuses the first command for now, and would run the second.
		c = dial(t, s.addr, nil)
		c.send("MSET {m}1 first {m}2 first", "SET {m}2 second", "MGET {m}1 {m}2")
		s.awaitParked()
		must(t, move.Finish(t.Context()))
		c.expect("OK", "OK", "[first second]")
		must(t, g.Settle(t.Context()))
		must(t, s.Refresh(t.Context()))
	})

	t.Run("scripts and functions are removed from every group", func(t *testing.T) {
		dial(t, s.addr, nil).talk(`
			FUNCTION LIST => [[library_name lib *
			FUNCTION DELETE lib => OK
			FCALL next 1 {m}n => -ERR Function not found
			FCALL next 1 a => -ERR Function not found
			SCRIPT KILL => -NOTBUSY*
			SCRIPT EXISTS ` + sha + ` => [1]
			SCRIPT FLUSH => OK
			SCRIPT EXISTS ` + sha + ` => [0]
			EVALSHA ` + sha + ` 1 {m}n => -NOSCRIPT*`)
	})

	t.Run("a watched slot leaves", func(t *testing.T) {
		c, subscriber := dial(t, s.addr, nil), dial(t, s.addr, nil)
		c.talk("WATCH w => OK")
		subscriber.talk("SSUBSCRIBE w => [ssubscribe w 1]")
		must(t, g.MoveSlot(t.Context(), grid.Slot("w"), added))
		c.send("MULTI", "SET w 1", "EXEC", "GET w")
		c.expect("OK", "QUEUED", "nil", "nil")
		awaitReply(c, "SPUBLISH w again", "1")
		subscriber.expect("[smessage w again]")
	})

	t.Run("a subscriber leaves no connection behind", func(t *testing.T) {
		c, subscriber := dial(t, s.addr, nil), dial(t, s.addr, nil)
		subscriber.talk("SUBSCRIBE news => [subscribe news 1]")
		must(t, g.MoveSlot(t.Context(), homeSlot, added))
		must(t, g.Settle(t.Context()))
		must(t, s.Refresh(t.Context()))
		awaitReply(c, "PUBLISH news again", "1")
		subscriber.expect("[message news again]")
		if s.anyClient(func(c *client) bool { return c.subscriber != nil && len(c.subscriber.feeds) > 1 }) {
			t.Error("it keeps the one to the former owner")
		}
	})

	t.Run("a scan misses nothing", func(t *testing.T) {
		must(t, g.Flush(t.Context()))
		c := dial(t, s.addr, nil)
		keys, pages := fill(c, 200), 0
		got := scanAll(c, func() {
			if pages++; pages == 6 {
				first, err := g.Owner(t.Context(), 0)
				must(t, err)
				for _, key := range keys[:10] {
					must(t, g.MoveSlot(t.Context(), grid.Slot(key), first))
				}
			}
		})
		if !slices.Equal(got, keys) {
			t.Errorf("SCAN found %d of %d keys", len(got), len(keys))
		}
	})

	t.Run("a scan finds a key that moves behind it", func(t *testing.T) {
		must(t, g.Flush(t.Context()))
		must(t, s.Refresh(t.Context()))
		first, err := g.Owner(t.Context(), 0)
		must(t, err)
		key := "a"
		for ownerOf(t, g, key) == first {
			key += "a"
		}
		c := dial(t, s.addr, nil)
		c.talk("SET " + key + " 1 => OK")
		move, err := g.BeginMove(t.Context(), grid.Slot(key), first)
		must(t, err)
		got := scanAll(c, sync.OnceFunc(func() { must(t, move.Keys(t.Context(), key)) }))
		if must(t, move.Finish(t.Context())); !slices.Equal(got, []string{key}) {
			t.Errorf("SCAN found %q", got)
		}
	})

	t.Run("replies equal those of one server", func(t *testing.T) {
		must(t, g.Flush(t.Context()))
		r, plain := rand.New(rand.NewPCG(5, 6)), stacktest.Grid(t, stack.GridConfig{})
		compare(t, r, dial(t, s.addr, nil), dial(t, plain.Addrs()[0], nil), 15, func() {
			tag := string(rune('a' + r.IntN(5)))
			must(t, g.MoveSlot(t.Context(), grid.Slot(tag), otherPrimary(t, g, tag)))
		})
	})
}

// A ledger is clients that append rising numbers to lists, and what they were told.
type ledger struct {
	acknowledged atomic.Int64
	stop         func()
	// outcomes has each client's replies.
	outcomes [4][]string
}

func startLedger(s *served) *ledger {
	l := &ledger{}
	ctx, cancel := context.WithCancel(s.t.Context())
	var writers sync.WaitGroup
	l.stop = func() { cancel(); writers.Wait() }
	s.t.Cleanup(l.stop)
	for w := range l.outcomes {
		c := s.connect()
		writers.Go(func() {
			for ctx.Err() == nil {
				var text string
				for i := range 8 {
					text += encode("RPUSH", fmt.Sprint("{k}", w), strconv.Itoa(len(l.outcomes[w])+i))
				}
				_, _ = c.Write([]byte(text)) // The reads fail too.
				for range 8 {
					reply, err := c.next()
					if err != nil {
						s.t.Error(err)
						return
					}
					if l.outcomes[w] = append(l.outcomes[w], show(reply)); !reply.IsError() {
						l.acknowledged.Add(1)
					}
				}
				time.Sleep(time.Millisecond)
			}
		})
	}
	return l
}

func (l *ledger) awaitProgress(t *testing.T) {
	t.Helper()
	goal := l.acknowledged.Load() + 500
	stacktest.Await(t, "writes are acknowledged", func() bool { return l.acknowledged.Load() >= goal })
}

func (l *ledger) audit(t *testing.T, c *conn) {
	t.Helper()
	l.stop()
	for w, outcomes := range l.outcomes {
		stored, last := map[int]bool{}, -1
		for element := range c.do("LRANGE", fmt.Sprint("{k}", w), "0", "-1").Elements() {
			n := int(element.Int())
			if n <= last {
				t.Fatalf("%d follows %d", n, last)
			}
			stored[n], last = true, n
		}
		for n, outcome := range outcomes {
			if refused := strings.HasPrefix(outcome, "-UNAVAILABLE"); !strings.HasPrefix(outcome, "-UNKNOWN") && stored[n] == refused {
				t.Fatalf("write %d got %q, and stored is %v", n, outcome, stored[n])
			}
		}
	}
}

func TestFailoversLoseNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(primary *stack.Server){
		"planned": func(*stack.Server) {}, "killed": (*stack.Server).Kill, "frozen": (*stack.Server).Freeze,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := stacktest.Grid(t, stack.GridConfig{Groups: 1, Replicas: 1})
			s, primary := serve(t, g, Options{}), ownerOf(t, g, "k")
			replica, c, subscriber := replicaOf(t, g, primary), s.connect(), s.connect()
			subscriber.send("SUBSCRIBE news", "PSUBSCRIBE old*")
			subscriber.expect("[subscribe news 1]", "[psubscribe old* 2]")
			c.talk("SET kept 1 => OK")
			l := startLedger(s)
			l.awaitProgress(t)
			fail(primary)
			c.send("GET kept")
			must(t, g.Failover(t.Context(), replica))
			c.expect("1")
			l.awaitProgress(t)
			if name == "frozen" { // It now runs what it was sent, and then drops it.
				primary.Thaw()
				l.awaitProgress(t)
			}
			l.audit(t, c)
			must(t, g.Settle(t.Context()))
			must(t, s.Refresh(t.Context()))
			awaitReply(c, "PUBSUB NUMPAT", "1")
			awaitReply(c, "PUBLISH news again", "1")
			subscriber.expect("[message news again]")
		})
	}
}

func TestWritesWaitForReplicasAndReadsDoNot(t *testing.T) {
	g := emptyGrid(t, 2, 1)
	s, replica := serve(t, g, Options{Threads: 1}), replicaOf(t, g, ownerOf(t, g, "k"))
	writer, reader := s.connect(), s.connect()
	writer.talk("SET k 0 => OK\nWAIT 1 0 => 1")
	replica.Freeze()
	defer replica.Thaw()
	writer.send("INCR k", "INCR k")
	awaitReply(reader, "GET k", "2")
	if !s.anyClient(func(c *client) bool { return len(c.requests) == 2 && c.head == 0 }) {
		t.Error("the writes were acknowledged without the replica")
	}
	impatient := serve(t, g, Options{FailoverWait: time.Millisecond}).connect()
	// The first write changes nothing, and rests on one that the replica lacks.
	impatient.talk(`
		SETNX k 9 => -UNKNOWN*
		INCR k => -UNKNOWN*0 of the 1 replicas*
		EVAL "return redis.call('incr', KEYS[1])" 1 k => -UNKNOWN*
		RPUSH {k}q x => -UNKNOWN*
		BLPOP {k}q 0 => -UNKNOWN*
		WATCH k => OK
		MULTI => OK
		INCR k => QUEUED
		EXEC => -UNKNOWN*`)
	serve(t, g, Options{SkipReplicaWait: true}).connect().talk("INCR k => 6")
	replica.Thaw()
	writer.expect("1", "2")
}

func TestWritesDoNotWaitForAReplicasFirstCopy(t *testing.T) {
	t.Parallel()
	// The replica is never declared failed, which would end the wait too.
	g := stacktest.Grid(t, stack.GridConfig{Groups: 1, Replicas: 1, Settings: map[string]string{"cluster-node-timeout": "600000"}})
	ctx, primary := t.Context(), ownerOf(t, g, "k")
	s, replica := serve(t, g, Options{}), replicaOf(t, g, primary)
	must(t, primary.Run(ctx, "CONFIG", "SET", "repl-diskless-sync", "yes", "repl-diskless-sync-delay", "3600"))
	must(t, replica.RestartEmpty(ctx))
	c := s.connect()
	c.talk("INCR k => 1")

	must(t, replica.Run(ctx, "CONFIG", "SET", "cluster-replica-validity-factor", "0"))
	awaitReply(c, "WAIT 1 0", "1")
	must(t, replica.Run(ctx, "CONFIG", "SET", "cluster-replica-validity-factor", "10"))
	c.talk("INCR k => 2")

	must(t, primary.Run(ctx, "CONFIG", "SET", "repl-diskless-sync-delay", "0"))
	stacktest.Await(t, "the replica has its copy", func() bool {
		info, _ := replica.Fields(ctx, "INFO", "replication")
		return info["master_link_status"] == "up"
	})
	awaitReply(c, "WAIT 1 0", "1")
	stacktest.Await(t, "the proxy lets go of the replica", func() bool {
		info, _ := replica.Fields(ctx, "INFO", "clients")
		return info["connected_clients"] == "2" // Its primary, and this test.
	})
}

func TestReadsFromReplicasFallBackToThePrimary(t *testing.T) {
	t.Parallel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 1, Replicas: 1})
	c, replica := serve(t, g, Options{ReplicaReads: true}).connect(), replicaOf(t, g, ownerOf(t, g, "k"))
	c.talk("SET k 1 => OK\nGET k => 1")
	if stats, _ := replica.Fields(t.Context(), "INFO", "commandstats"); !strings.HasPrefix(stats["cmdstat_get"], "calls=1,") {
		t.Errorf("the replica's GETs are %q", stats["cmdstat_get"])
	}
	replica.Kill()
	c.talk("GET k => 1\nGET k => 1")
}

func TestASilentServerMixesUpNoReplies(t *testing.T) {
	bothDrivers(t, func(t *testing.T, o Options) {
		g := emptyGrid(t, 3, 0)
		o.Threads, o.ReplyTimeout, o.FailoverWait = 1, 500*time.Millisecond, time.Millisecond
		s, silent := serve(t, g, o), ownerOf(t, g, "a")
		first, second := s.connect(), s.connect()
		awaitReply(first, "MSET a first {a}2 second b healthy", "OK")
		silent.Freeze()
		defer silent.Thaw()
		first.send("GET a", "INCR {a}n")
		first.expect("-UNAVAILABLE*", "-UN*")
		awaitReply(second, "GET b", "healthy")
		silent.Thaw()
		stacktest.Await(t, "the server is used again", func() bool {
			reply := second.do("GET", "{a}2")
			if !reply.IsError() {
				second.is(reply, "second")
			}
			return !reply.IsError()
		})
		if n := dial(t, silent.Addr, nil).do("GET", "{a}n").Int(); n > 1 {
			t.Errorf("the write ran %d times", n)
		}
	})
}

func TestAServerDiesDuringASplitCommand(t *testing.T) {
	t.Parallel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 2})
	s, doomed := serve(t, g, Options{FailoverWait: 200 * time.Millisecond}), ownerOf(t, g, "a")
	c := s.connect()
	awaitReply(c, "MSET a 1 b 1", "OK")
	doomed.Freeze()
	c.send("MSET a 2 b 2", "GET b")
	awaitSent(s)
	doomed.Kill()
	c.expect("-UNKNOWN*", "2")
	c.talk(`
		MGET a b => -UNAVAILABLE*
		SUNION s a => -UNAVAILABLE*
		SET a 3 => -UNAVAILABLE*
		DEL a b => -UNKNOWN*some of its keys*
		KEYS * => -UNAVAILABLE*
		DBSIZE => -UNAVAILABLE*`)
	must(t, doomed.Restart(t.Context()))
	awaitReply(c, "MSET a 4 b 4", "OK")
}

func TestALongPipelineOutlastsAPause(t *testing.T) {
	g := emptyGrid(t, 3, 0)
	c := serve(t, g, Options{}).connect()
	c.talk("SET k 0 => OK")
	must(t, ownerOf(t, g, "k").Run(t.Context(), "CLIENT", "PAUSE", "200", "WRITE"))
	c.send(slices.Repeat([]string{"SET k " + strings.Repeat("x", 1000)}, 200)...)
	c.expect(slices.Repeat([]string{"OK"}, 200)...)
}
