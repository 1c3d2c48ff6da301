package proxy

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/traffic"
	"github.com/sidingdb/siding/internal/traffic/traffictest"
	"github.com/sidingdb/siding/internal/view"
)

const (
	east, west = traffictest.East, traffictest.West
	loadedKeys = 200
)

// across is a proxy at home in the east.
type across struct {
	*served
	centers traffictest.Centers
	router  traffictest.Router
}

func loadedCenters(t *testing.T, westShape stack.GridConfig) traffictest.Centers {
	centers := traffictest.Start(t, westShape)
	for _, c := range centers {
		c.Load(loadedKeys)
	}
	return centers
}

func serveAcross(t *testing.T, centers traffictest.Centers, timeout time.Duration, o Options) *across {
	config := centers.Config()
	config.Timeout = timeout
	router := traffictest.StartRouter(t, config)
	router.Await(west, traffic.Serving)
	o.Traffic, o.Grid, o.Views = router.Router, centers[east].Site.Grid, []string{traffictest.View}
	a := &across{serve(t, nil, o), centers, router}
	stacktest.Await(t, "the proxy has west's views", func() (has bool) {
		a.eachLoop(func(l *loop) { has = l.centers[west].views != nil })
		return has
	})
	return a
}

func row(center string, key int) string { return fmt.Sprintf(`{"center":"%s","key":%d}`, center, key) }

// readAll reads every key in one pipeline, with local replies between them, and returns those from west.
func readAll(c *conn) (fromWest map[int]bool, err error) {
	var pipeline strings.Builder
	for key := range loadedKeys {
		pipeline.WriteString(encode("HGET", fmt.Sprint("people:", key), "1") + encode("ECHO", fmt.Sprint(key)))
	}
	if _, err := c.Write([]byte(pipeline.String())); err != nil {
		return nil, err
	}
	fromWest = map[int]bool{}
	for i := range 2 * loadedKeys {
		reply, err := c.next()
		if err != nil {
			return nil, err
		}
		switch got, key := show(reply), i/2; {
		case i%2 == 0 && got == row("west", key):
			fromWest[key] = true
		case i%2 == 0 && got == row("east", key) || i%2 == 1 && got == fmt.Sprint(key):
		default:
			return nil, fmt.Errorf("reply %d is %s", i, got)
		}
	}
	return fromWest, nil
}

func TestOnlyPlainReadsOfOneKeyOfAViewChangeCenter(t *testing.T) {
	centers := loadedCenters(t, stack.GridConfig{Password: "another"})
	centers[west].Put("only", "1", "x")
	centers[west].Write()
	a := serveAcross(t, centers, patience, Options{Users: []User{{Name: "default", Password: "p"}, {Name: "few", Password: "p", Keys: []string{"people:1"}}}})
	a.router.Split(0)
	c := a.connect()
	c.talk(`
		AUTH p => OK
		HGETALL people:1 => [1 *west*]
		HVALS people:1 => [*west*]
		EXISTS people:only => 1
		EXISTS people:only people:only => 0
		GET people:1 => -WRONGTYPE*
		HSCAN people:1 0 => [0 [1 *east*]]
		EVAL_RO "return redis.call('hget', KEYS[1], 1)" 1 people:1 => *east*
		MULTI => OK
		HGET people:1 1 => QUEUED
		EXEC => [*east*]
		WATCH people:1 => OK
		HGET people:1 1 => *east*
		UNWATCH => OK
		HSET people:1 1 x => -NOPERM*
		SET own 1 => OK
		HELLO 3 => *
		HGETALL people:2 => [1 *west*]
		AUTH few p => OK
		HGET people:1 1 => *west*
		HGET people:2 1 => -NOPERM*`)
	dial(t, centers[east].Servers.Addrs()[0], nil).talk("GET own => 1")

	c.talk("AUTH default p => OK")
	c.send("INCR own", "HGET people:1 1", "INCR own", "HGET people:2 1", "GET own")
	c.expect("2", row("west", 1), "3", row("west", 2), "3")

	a.router.Split(70)
	fromWest, err := readAll(c)
	must(t, err)
	for key := range loadedKeys {
		if want := grid.Slot(fmt.Sprint("people:", key))%100 >= 70; fromWest[key] != want {
			t.Errorf("key %d came from west: %v", key, fromWest[key])
		}
	}
}

func TestAnErrorOrAnIncompleteSlotIsNoAnswer(t *testing.T) {
	centers := loadedCenters(t, stack.GridConfig{})
	a := serveAcross(t, centers, patience, Options{})
	a.router.Split(0)
	e, w := centers[east], centers[west]
	w.Delete("1", "1").Mark(grid.Slot("people:1"), "").Send("SET", "people:2", "no hash").Mark(grid.Slot("people:3"), "")
	w.Write()
	e.Mark(grid.Slot("people:3"), "")
	e.Write()
	c := a.connect()
	c.send("HGET people:0 1", "HGET people:1 1", "HGET people:2 1", "HGET people:3 1", "HGET people:4 1", "HGET people:none 1")
	c.expect(row("west", 0), row("east", 1), row("east", 2), "-INCOMPLETE*", row("west", 4), "nil")

	dial(t, w.Servers.Addrs()[0], nil).talk("ACL SETUSER default -hvals => OK")
	c.talk("HVALS people:4 => [*east*]")
	stacktest.Await(t, "the errors are reported", func() bool {
		s := a.router.Status(t.Context())
		return s.Centers[west].Errors == 3 && s.Centers[east].Errors == 1 && s.Centers[east].Reads == 3
	})
}

func TestNoReadFailsWhenACenterIsLost(t *testing.T) {
	for name, lose := range map[string]func(*stack.Server){"killed": (*stack.Server).Kill, "frozen": (*stack.Server).Freeze} {
		for _, lost := range []int{east, west} {
			t.Run(fmt.Sprint(name, lost), func(t *testing.T) {
				centers := loadedCenters(t, stack.GridConfig{})
				a := serveAcross(t, centers, 2*time.Second, Options{portable: lost == west})
				a.router.Split(50)
				var rounds atomic.Int64
				var stop atomic.Bool
				var readers sync.WaitGroup
				defer readers.Wait()
				defer stop.Store(true)
				for range 3 {
					c := a.connect()
					readers.Go(func() {
						for ; !stop.Load(); rounds.Add(1) {
							if _, err := readAll(c); err != nil {
								t.Error(err)
								return
							}
						}
					})
				}
				awaitRounds := func() {
					goal := rounds.Load() + 20
					stacktest.Await(t, "reads go on", func() bool { return rounds.Load() >= goal || t.Failed() })
				}
				awaitRounds()
				lose(centers[lost].Servers.Servers()[0])
				a.router.Await(lost, traffic.Unreachable)
				awaitRounds()
			})
		}
	}
}

func TestTheProxyStartsWhileItsOwnCenterIsDown(t *testing.T) {
	centers := loadedCenters(t, stack.GridConfig{})
	home := centers[east].Servers.Servers()[0]
	home.Kill()
	a := serveAcross(t, centers, 5*time.Second, Options{FailoverWait: 100 * time.Millisecond})
	c := a.connect()
	awaitReply(c, "HGET people:1 1", row("west", 1))
	c.talk(`
		HSET people:1 1 x => -NOPERM*
		SET own 1 => -UNAVAILABLE*`)
	must(t, home.Restart(t.Context()))
	centers[east].Load(loadedKeys)
	awaitReply(c, "SET own 1", "OK")
	awaitReply(c, "HGET people:1 1", row("east", 1))
}

func TestARoamingReadFollowsAMovingSlot(t *testing.T) {
	centers := loadedCenters(t, stack.GridConfig{Groups: 2})
	a := serveAcross(t, centers, patience, Options{})
	a.router.Split(0)
	g, c := centers[west].Servers, a.connect()
	move, err := g.BeginMove(t.Context(), grid.Slot("people:1"), otherPrimary(t, g, "people:1"))
	must(t, err)
	c.talk("HGET people:1 1 => *west*")
	must(t, move.Keys(t.Context(), "people:1"))
	c.talk("HGET people:1 1 => *west*")
	marks := view.SlotKey(grid.Tag(grid.Slot("people:1")), traffictest.View)
	must(t, move.Keys(t.Context(), marks))
	c.talk("HGET people:1 1 => *west*")
	centers[west].Mark(grid.Slot("people:1"), "").Put("1", "1", "partial")
	centers[west].Write()
	c.talk("HGET people:1 1 => *east*")
	centers[west].Load(2)
	must(t, move.Finish(t.Context()))
	awaitReply(c, "HGET people:1 1", row("west", 1))
}

func TestAClientThatIsFarBehindGetsAllItsRoamingReplies(t *testing.T) {
	centers := loadedCenters(t, stack.GridConfig{})
	large := strings.Repeat("x", 100<<10)
	centers[west].Put("large", "1", large)
	centers[west].Write()
	a := serveAcross(t, centers, patience, Options{MaxValue: 1 << 20, MaxOutput: 1 << 20})
	a.router.Split(0)
	c := a.connect()
	c.write(strings.Repeat(encode("HGET", "people:large", "1")+encode("HGET", "people:1", "1"), 200))
	for range 200 {
		c.expect(large, row("west", 1))
	}
}
