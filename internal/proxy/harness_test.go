package proxy

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// patience bounds every wait. It is reached only if a test fails.
const patience = time.Minute

var shared stacktest.Shared

func TestMain(m *testing.M) { shared.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// emptyGrid returns a shared grid without keys. Tests that use one must not run in parallel.
func emptyGrid(t *testing.T, groups, replicas int) *stack.Grid {
	t.Helper()
	g := shared.Grid(t, groups, replicas)
	must(t, g.Flush(t.Context()))
	return g
}

// A served is a running proxy.
type served struct {
	*Proxy
	t    *testing.T
	addr string
	// shutDown returns once the proxy has drained.
	shutDown func()
}

func serve(t *testing.T, g *stack.Grid, o Options) *served {
	t.Helper()
	if o.Grid.Addrs == nil {
		o.Grid = grid.Options{Addrs: g.Addrs(), Password: g.Password(), TLS: g.TLSConfig()}
	}
	// No time-out may pass merely because the machine is busy.
	for _, timeout := range []*time.Duration{&o.FailoverWait, &o.ReplyTimeout, &o.DrainTimeout} {
		if *timeout == 0 {
			*timeout = patience
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p, err := New(t.Context(), listener, o)
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error)
	go func() { result <- p.Serve(ctx) }()
	s := &served{Proxy: p, t: t, addr: listener.Addr().String(), shutDown: sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil {
			t.Error(err)
		}
	})}
	t.Cleanup(s.shutDown)
	return s
}

// bothDrivers runs a test with epoll, where there is one, and with goroutines.
func bothDrivers(t *testing.T, test func(*testing.T, Options)) {
	t.Run("native", func(t *testing.T) { test(t, Options{}) })
	t.Run("portable", func(t *testing.T) { test(t, Options{portable: true}) })
}

func (s *served) connect() *conn { return dial(s.t, s.addr, nil) }

// anyLink reports whether some link is in a state.
func (s *served) anyLink(state func(*link) bool) (found bool) {
	s.eachLoop(func(l *loop) {
		for k := range l.links {
			found = found || state(k)
		}
	})
	return found
}

// anyClient reports whether some client is in a state.
func (s *served) anyClient(state func(*client) bool) (found bool) {
	s.eachLoop(func(l *loop) {
		for c := range l.clients {
			found = found || state(c)
		}
	})
	return found
}

func (s *served) awaitParked() {
	s.t.Helper()
	stacktest.Await(s.t, "a request is parked", func() bool { return s.anyClient(func(c *client) bool { return c.reviewed }) })
}

// A conn is a plain client that shows replies as they are.
type conn struct {
	net.Conn
	t       *testing.T
	in      []byte
	scanner resp.Scanner
}

func dial(t *testing.T, addr string, config *tls.Config) *conn {
	t.Helper()
	socket, err := grid.Options{TLS: config}.Dial(t.Context(), addr)
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	return &conn{Conn: socket, t: t}
}

func (c *conn) write(text string) {
	c.t.Helper()
	must(c.t, c.SetWriteDeadline(time.Now().Add(patience)))
	_, err := io.WriteString(c, text)
	must(c.t, err)
}

func encode(args ...string) string { return string(resp.AppendCommand(nil, args...)) }

// send writes commands at once. Their arguments are separated by spaces.
func (c *conn) send(commands ...string) {
	c.t.Helper()
	var text strings.Builder
	for _, command := range commands {
		text.WriteString(encode(strings.Fields(command)...))
	}
	c.write(text.String())
}

func (c *conn) next() (resp.Value, error) {
	for {
		n, err := c.scanner.Scan(c.in)
		if n > 0 || err != nil {
			reply := c.in[:n:n]
			c.in = c.in[n:]
			return reply, err
		}
		if len(c.in) == cap(c.in) {
			c.in = append(make([]byte, 0, 2*len(c.in)+64<<10), c.in...)
		}
		_ = c.SetReadDeadline(time.Now().Add(patience))
		if n, err = c.Read(c.in[len(c.in):cap(c.in)]); n == 0 {
			return nil, err
		}
		c.in = c.in[:len(c.in)+n]
	}
}

func (c *conn) read() resp.Value {
	c.t.Helper()
	reply, err := c.next()
	must(c.t, err)
	return reply
}

func (c *conn) do(args ...string) resp.Value {
	c.t.Helper()
	c.write(encode(args...))
	return c.read()
}

// show spells a reply as text, "nil", "-error" or "[elements]".
func show(v resp.Value) string {
	switch {
	case v.IsNull():
		return "nil"
	case v.IsError():
		return "-" + string(v.Bytes())
	case v.Bytes() != nil:
		return string(v.Bytes())
	}
	var parts []string
	for element := range v.Elements() {
		parts = append(parts, show(element))
	}
	return "[" + strings.Join(parts, " ") + "]"
}

// is checks a reply against its spelling, in which * stands for anything.
func (c *conn) is(reply resp.Value, want string) {
	c.t.Helper()
	if got := show(reply); !matches(want, []byte(got)) {
		c.t.Fatalf("got %.300q, want %.300q", got, want)
	}
}

func (c *conn) expect(replies ...string) {
	c.t.Helper()
	for _, want := range replies {
		c.is(c.read(), want)
	}
}

// talk sends each command of a transcript, in lines of "command => reply", and checks its reply.
func (c *conn) talk(transcript string) {
	c.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(transcript)) {
		command, want, _ := strings.Cut(strings.TrimSpace(line), " => ")
		c.write(command + "\r\n")
		if got := show(c.read()); !matches(want, []byte(got)) {
			c.t.Fatalf("%s: got %.300q, want %q", command, got, want)
		}
	}
}

func (c *conn) expectEnd() {
	c.t.Helper()
	if reply, err := c.next(); err == nil || os.IsTimeout(err) {
		c.t.Fatalf("the connection stays open: %q, %v", reply, err)
	}
}

func ownerOf(t *testing.T, g *stack.Grid, key string) *stack.Server {
	t.Helper()
	owner, err := g.Owner(t.Context(), grid.Slot(key))
	must(t, err)
	return owner
}

func replicaOf(t *testing.T, g *stack.Grid, primary *stack.Server) *stack.Server {
	t.Helper()
	replicas, err := g.ReplicasOf(t.Context(), primary)
	must(t, err)
	return replicas[0]
}

// otherPrimary returns a primary that does not own a key.
func otherPrimary(t *testing.T, g *stack.Grid, key string) *stack.Server {
	t.Helper()
	primaries, err := g.Primaries(t.Context())
	must(t, err)
	if primaries[0] == ownerOf(t, g, key) {
		return primaries[1]
	}
	return primaries[0]
}
