package proxy

import (
	"bytes"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func TestAClosedLinkStopsConnecting(t *testing.T) {
	g := emptyGrid(t, 3, 0)
	c, frozen := serve(t, g, Options{ReplyTimeout: time.Hour}).connect(), ownerOf(t, g, "q")
	frozen.Freeze()
	defer frozen.Thaw()
	stacks := make([]byte, 4<<20)
	dialing := func() bool { return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("(*Proxy).dial(")) }
	c.send("BLPOP q 0")
	stacktest.Await(t, "the link is connecting", dialing)
	c.Close()
	stacktest.Await(t, "it has stopped", func() bool { return !dialing() })
}

func TestTheRightsOfFormerViewsAreForgotten(t *testing.T) {
	g := emptyGrid(t, 3, 0)
	s := serve(t, g, Options{Threads: 1})
	c := s.connect()
	for _, name := range []string{"people", "trains"} {
		c.talk("EVAL return(1) 0 => 1")
		must(t, viewWriter(t, g, name).MarkAll().Publish().Flush(t.Context()))
		awaitReply(c, "DEL "+name+":none", "-NOPERM*read-only*")
	}
	c.talk("EVAL return(1) 0 => 1")
	c.Close()
	s.shutDown()
	lanes := 0
	for key := range s.loops[0].lanes {
		if key.kind == confinedLane {
			lanes++
		}
	}
	if kept := len(s.directory.confinements); kept != 2 || lanes != 1 {
		t.Errorf("%d confinements and %d lanes are kept", kept, lanes)
	}
}

func TestResetDoesNotPutOffTheLogin(t *testing.T) {
	s := serve(t, emptyGrid(t, 3, 0), Options{Users: []User{{Name: "default", Password: "p"}}})
	l, stranger, _ := bareLoop(s.Proxy)
	_, user, _ := bareLoop(s.Proxy)
	user.loop, user.account = l, s.accounts[0]
	l.now = loginLimit
	for _, c := range []*client{stranger, user} {
		c.received([]byte("RESET\r\n"))
	}
	l.now += time.Second
	stranger.sweep()
	if user.sweep(); !stranger.closed || user.closed {
		t.Errorf("the stranger is closed: %v; the user who has just logged out: %v", stranger.closed, user.closed)
	}
	s.clients.Store(0) // The proxy has never counted them.
}

func TestTheSlowLogKeepsOnlyTheStartOfAName(t *testing.T) {
	c := serve(t, emptyGrid(t, 3, 0), Options{SlowerThan: 1}).connect()
	c.is(c.do("CLIENT", "SETNAME", strings.Repeat("x", 100_000)), "OK")
	c.talk("GET k => nil")
	if name := c.do("SLOWLOG", "GET").Index(0).Index(5).Bytes(); len(name) != slowArgBytes {
		t.Errorf("the entry has %d bytes of it", len(name))
	}
}
