package proxy

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/view"
)

// buffered returns the bytes that the proxy's connections hold on to.
func (s *served) buffered() (total int) {
	s.eachLoop(func(l *loop) {
		for c := range l.clients {
			total += cap(c.in.data) + cap(c.out) + cap(c.held) + c.backlogged
		}
		for k := range l.links {
			total += cap(k.in.data) + cap(k.log)
		}
	})
	return total
}

func TestABadFrameClosesOnlyItsConnection(t *testing.T) {
	bothDrivers(t, func(t *testing.T, o Options) {
		o.Threads, o.MaxArgs, o.MaxValue = 1, 8, 1024
		s := serve(t, emptyGrid(t, 3, 0), o)
		bystander, value := s.connect(), strings.Repeat("x", 1000)
		for frame, want := range map[string]string{
			"*x\r\n":                            "invalid multibulk length",
			"*1\r\n:1\r\n":                      "expected '$'*",
			"*1\r\n$-1\r\n":                     "invalid bulk length",
			"*2\r\n$3\r\nGET\r\n$01\r\nk\r\n":   "invalid bulk length",
			"*1\r\n$1\r\nkk\r\n":                "a value is longer*",
			"*9\r\n":                            "*up to 8 arguments",
			"*1\r\n$1025\r\n":                   "*up to 1024 bytes",
			"a b c d e f g h i\n":               "*up to 8 arguments",
			encode("MSET", value, value, value): "*up to 2048 bytes",
			strings.Repeat("x", 70_000):         "too big inline request",
			encode("SET", "k", strings.Repeat(value, 2000)): "*up to 1024 bytes",
		} {
			c := s.connect()
			c.write("GET k\r\n" + frame)
			c.expect("nil", "-ERR Protocol error: "+want)
			c.expectEnd()
			bystander.talk("GET k => nil")
		}
		browser := s.connect()
		browser.write("POST / HTTP/1.1\r\nSET k 1\r\n")
		browser.expect("-ERR*HTTP*")
		browser.expectEnd()
		bystander.send("MULTI", "SET k "+value, "SET k "+value, "EXEC", "GET k")
		bystander.expect("OK", "QUEUED", "-ERR a transaction may have up to 2048 bytes", "-EXECABORT*", "nil")
	})
}

func TestLimitsOnClients(t *testing.T) {
	s := serve(t, emptyGrid(t, 3, 0), Options{MaxClients: 1, Users: []User{{Name: "default", Password: "p"}}})
	first := s.connect()
	first.talk("PING => -NOAUTH*")
	s.connect().expect("-ERR max number of clients reached")
	first.write("*2\r\n$4\r\nAUTH\r\n$20000\r\n")
	first.expect("-ERR Protocol error: a value may have up to 16384 bytes")
	first.Close()
	stacktest.Await(t, "the client has gone", func() bool { return s.clients.Load() == 0 })
	s.connect().talk("AUTH p => OK")
}

func TestRepliesFollowAHalfClose(t *testing.T) {
	bothDrivers(t, func(t *testing.T, o Options) {
		c := serve(t, emptyGrid(t, 3, 0), o).connect()
		c.send("SET a 1", "DBSIZE", "GET a")
		tcp, _ := c.Conn.(*net.TCPConn)
		must(t, tcp.CloseWrite())
		c.expect("OK", "1", "1")
		c.expectEnd()
	})
}

func TestValuesSurviveEveryBufferBoundary(t *testing.T) {
	bothDrivers(t, func(t *testing.T, o Options) {
		c := serve(t, emptyGrid(t, 3, 0), o).connect()
		for _, boundary := range []int{pumpRead, chunkSize, pumpWrite} {
			for size := boundary - 40; size <= boundary+2; size++ {
				value := strings.Repeat("\r\n$1\r\n*", size)[:size]
				c.write(encode("SET", "k", value) + encode("GET", "k") + encode("MGET", "k", "other"))
				c.expect("OK")
				if string(c.read().Bytes()) != value || string(c.read().Index(0).Bytes()) != value {
					t.Fatalf("a value of %d bytes changed", size)
				}
			}
		}
	})
}

func TestAPipelineOfTwoMillionCommandsIsNotCutOff(t *testing.T) {
	const n = 2_000_000
	s := serve(t, emptyGrid(t, 3, 0), Options{})
	c := s.connect()
	// As some clients do, it reads nothing until it has written everything.
	chunk := strings.Repeat(encode("INCR", "a")+encode("INCR", "b"), 5000)
	for range n / 10_000 {
		c.write(chunk)
	}
	for i := range int64(n) {
		if reply, err := c.next(); reply.Int() != i/2+1 {
			t.Fatalf("reply %d is %q, %v", i, reply, err)
		}
	}
	stacktest.Await(t, "the buffers are given back", func() bool { return s.buffered() < 64<<10 })
}

func TestASlowReaderIsHeldBackAndLosesNothing(t *testing.T) {
	bothDrivers(t, func(t *testing.T, o Options) {
		const n, size = 400, 256 << 10
		o.Threads, o.MaxValue, o.MaxOutput = 1, 1<<20, 4<<20
		s := serve(t, emptyGrid(t, 3, 0), o)
		slow, other := s.connect(), s.connect()
		for _, key := range []string{"a", "b", "c"} {
			other.is(other.do("SET", key, strings.Repeat(key, size)), "OK")
		}
		slow.send(slices.Repeat([]string{"GET a", "GET b", "GET c", "STRLEN a"}, n/4)...)
		stacktest.Await(t, "the reader is behind", func() bool {
			return s.anyClient(func(c *client) bool { return c.jammed && c.inFlight == 0 && c.unread() >= backlogSize })
		})
		other.talk("STRLEN a => 262144")
		for i := range n {
			if held := s.buffered(); held > n*size/3 {
				t.Fatalf("the proxy holds %d bytes", held)
			}
			if reply := slow.read(); i%4 == 3 && reply.Int() != size || i%4 < 3 && bytes.Count(reply, []byte{"abc"[i%4]}) != size {
				t.Fatalf("reply %d is %.50q", i, reply)
			}
		}
		other.is(other.do(append([]string{"MGET"}, slices.Repeat([]string{"a"}, 40)...)...), "-ERR the command ran, but its reply*")
	})
}

func TestRepliesInOrderAreHeldBackToo(t *testing.T) {
	s := serve(t, emptyGrid(t, 0, 0), Options{MaxValue: 1 << 20, MaxOutput: 1 << 20})
	c := s.connect()
	c.is(c.do("SET", "k", strings.Repeat("x", 256<<10)), "OK")
	c.talk("PING => PONG")
	c.send(slices.Repeat([]string{"GET k"}, 200)...)
	s.awaitParked()
	c.expect(slices.Repeat([]string{"x*"}, 200)...)
}

func TestAReplyPastTheLimitIsNotKept(t *testing.T) {
	const limit = 1 << 20
	s := serve(t, emptyGrid(t, 3, 0), Options{MaxValue: limit, MaxOutput: limit})
	l, c, links := bareLoop(s.Proxy)
	element := resp.AppendBulk(nil, strings.Repeat("x", 5*limit))
	replies := slices.Concat([]byte("*4\r\n"), bytes.Repeat(element, 4), []byte(":7\r\n"))
	l.do(func() { c.received([]byte("LRANGE b 0 -1\r\nLLEN b\r\n")) })
	for chunk := range slices.Chunk(replies, 100_000) {
		l.do(func() { links[0].received(chunk) })
		if held := links[0].in.len(); held > 2*limit {
			t.Fatalf("the link holds %d bytes", held)
		}
	}
	if out := taken(c.conn); !matches("-ERR the command ran, but its reply*\r\n:7\r\n", out) {
		t.Errorf("got %.200q", out)
	}

	subscriber, live := s.connect(), s.connect()
	subscriber.talk("SUBSCRIBE c => [subscribe c 1]")
	must(t, ownerOf(t, shared.Grid(t, 3, 0), "b").Run(t.Context(), "PUBLISH", "c", strings.Repeat("x", 5*limit)))
	subscriber.expectEnd()
	live.send("SETRANGE b 9000000 x", "GET b", "STRLEN b")
	live.expect("9000001", "-ERR the command ran, but its reply*", "9000001")
}

func TestABlockedWriteWaitsForAReplicaThatCameMeanwhile(t *testing.T) {
	l, c, links := bareLoop(serve(t, emptyGrid(t, 3, 0), Options{}).Proxy)
	k, n := links[0], links[0].node
	k.lane.shared[n.index], k.lane.spare[n] = nil, []*link{k}
	l.do(func() { c.received([]byte("BLPOP b 0\r\n")) })
	n.replicas = 1
	l.do(func() { k.received([]byte("*2\r\n+b\r\n+job\r\n+OK\r\n:1\r\n:0\r\n")) })
	if out := taken(c.conn); len(out) > 0 {
		t.Fatalf("got %q before the replica had it", out)
	}
	l.do(func() { k.received([]byte("+OK\r\n:1\r\n:1\r\n")) })
	if out := show(taken(c.conn)); out != "[b job]" {
		t.Errorf("got %q", out)
	}
}

func TestAnEndlessPipelineIsSlowedDown(t *testing.T) {
	bothDrivers(t, func(t *testing.T, o Options) {
		o.MaxValue, o.MaxOutput = 1<<20, 2<<20
		s := serve(t, emptyGrid(t, 3, 0), o)
		c := s.connect()
		c.is(c.do("SET", "k", strings.Repeat("x", 1000)), "OK")
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			for chunk, err := strings.Repeat(encode("GET", "k"), 1000), error(nil); err == nil; {
				_, err = io.WriteString(c, chunk)
			}
		}()
		stacktest.Await(t, "the proxy stops reading", func() bool {
			return s.anyClient(func(c *client) bool { return c.paused && c.idle() && c.unread() >= o.MaxOutput })
		})
		if held := s.buffered(); held > 16<<20 {
			t.Errorf("the proxy holds %d bytes", held)
		}
		for range 20_000 {
			c.expect("xxx*")
		}
		c.Close()
		<-stopped
	})
}

func TestASubscriberThatDoesNotReadIsClosed(t *testing.T) {
	s := serve(t, emptyGrid(t, 3, 0), Options{MaxValue: 1 << 20, MaxOutput: 1 << 20})
	subscriber, publisher := s.connect(), s.connect()
	subscriber.talk("SUBSCRIBE c => [subscribe c 1]")
	stacktest.Await(t, "the subscriber is gone", func() bool {
		publisher.is(publisher.do("PUBLISH", "c", strings.Repeat("x", 200_000)), "?")
		return s.clients.Load() == 1
	})
}

func TestTLSOnBothSides(t *testing.T) {
	t.Parallel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 2, TLS: true, Password: "grid secret"})
	s := serve(t, g, Options{TLS: g.Cert.ServerConfig()})
	c := dial(t, s.addr, g.Cert.ClientConfig())
	keys := fill(c, 1000)
	if got := c.do(append([]string{"MGET"}, keys...)...); got.Len() != len(keys) || got.Index(999).Int() != 999 {
		t.Errorf("got %.100q", got)
	}
	c.talk(`EVAL "return redis.call('get', KEYS[1])" 1 key0007 => 7`)
	plain := s.connect()
	plain.send("PING")
	plain.expectEnd()
	serve(t, g, Options{}).connect().talk("GET key0008 => 8")
}

// A wire is a transport that keeps what is written.
type wire struct{ written []byte }

func (w *wire) write(p []byte) int { w.written = append(w.written, p...); return len(p) }
func (*wire) pause(bool)           {}
func (*wire) closeWrite()          {}
func (*wire) close()               {}

// bareLoop returns a loop that no driver runs, a client of it, and its links to each group.
func bareLoop(p *Proxy) (*loop, *client, []*link) {
	l := newLoop(p)
	c := &client{loop: l, conn: &wire{}, batch: batch{window: firstWindow}}
	c.logOut()
	var links []*link
	ln := l.plain[0][writing]
	ln.shared = make([]*link, len(l.byAddr))
	for _, n := range l.primaries {
		ln.shared[n.index] = &link{loop: l, lane: ln, node: n, conn: &wire{}}
		links = append(links, ln.shared[n.index])
	}
	return l, c, links
}

func taken(t transport) []byte {
	w, _ := t.(*wire)
	written := w.written
	w.written = w.written[:0]
	return written
}

// roundTrip passes a pipeline through a bare loop, answers every request alike, and returns the output.
func roundTrip(l *loop, c *client, links []*link, pipeline, replies []byte, replySize int) []byte {
	l.do(func() { c.received(pipeline) })
	l.do(func() {
		for _, k := range links {
			taken(k.conn)
			k.received(replies[:replySize*len(k.calls)])
		}
	})
	return taken(c.conn)
}

func TestTheCommonPathAllocatesNothing(t *testing.T) {
	s := serve(t, emptyGrid(t, 3, 0), Options{Views: []string{"k"}})
	s.shutDown() // Or what its goroutines allocate would be counted.
	l, c, links := bareLoop(s.Proxy)
	const mark = "$33\r\n0123456789abcdef.0123456789abcdef\r\n"
	l.catalog.views["k"] = newServedView(&view.Descriptor{Name: "k", Layout: "0123456789abcdef", Sources: []string{"a_source_with_a_long_name"}})
	for command, reply := range map[string]string{
		"GET key%d": "$1\r\nx\r\n", "SET key%d v": "+OK\r\n", "MGET a%d b c": "*1\r\n$1\r\nx\r\n", "HGET k:%d 1": mark,
	} {
		var pipeline []byte
		for i := range 30 {
			pipeline = resp.AppendCommand(pipeline, strings.Fields(fmt.Sprintf(command, i))...)
		}
		replies := bytes.Repeat([]byte(reply), 100)
		if allocs := testing.AllocsPerRun(1000, func() {
			if out := roundTrip(l, c, links, pipeline, replies, len(reply)); len(out) < 30*len(reply) || out[0] == '-' {
				t.Fatalf("%s: got %q", command, out)
			}
		}); allocs != 0 {
			t.Errorf("%s: %v allocations for 30 commands", command, allocs)
		}
	}
}

// A server that becomes a primary in mid-pipeline redirects one command and runs the next.
func TestAnOvertakenWriteIsNotSentAgain(t *testing.T) {
	l, c, links := bareLoop(serve(t, emptyGrid(t, 3, 0), Options{}).Proxy)
	l.do(func() { c.received([]byte("SET b 1\r\nSET b 2\r\n")) })
	l.do(func() { links[0].received([]byte("-MOVED 3300 " + links[1].node.addr + "\r\n+OK\r\n")) })
	if out := taken(c.conn); !matches("-UNAVAILABLE*\r\n+OK\r\n", out) || len(links[1].calls) > 0 {
		t.Errorf("got %q", out)
	}
}

func BenchmarkPipelineOfGets(b *testing.B) {
	const depth = 128
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	o := Options{}
	o.Grid.Addrs = shared.Grid(b, 3, 0).Addrs()
	p, err := New(b.Context(), listener, o)
	must(b, err)
	defer p.stop()
	l, c, links := bareLoop(p)
	var pipelines [64][]byte
	for i := range depth * len(pipelines) {
		pipelines[i/depth] = resp.AppendCommand(pipelines[i/depth], "GET", "key:"+strconv.Itoa(100_000_000_000+i*7919))
	}
	reply := resp.AppendBulk(nil, strings.Repeat("v", 100))
	replies := bytes.Repeat(reply, depth)
	for i := 0; b.Loop(); i++ {
		roundTrip(l, c, links, pipelines[i%len(pipelines)], replies, len(reply))
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*depth), "ns/request")
}
