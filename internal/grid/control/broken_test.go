package control

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// precious is too short for DUMP to compress.
const precious = "precious"

// The points at which a MIGRATE's connection can break, each known by what the source sends then.
var (
	arrivalOfTheKey     = precious
	arrivalOfTheReceipt = papersOf(0).receipt
)

// breakOff sends a key through a relay. That lets the target act on all up to the given point, calls
// then, and hangs up in place of passing the reply on.
func (c *crossing) breakOff(p passage, key, point string, then func()) {
	c.Helper()
	c.must(p.From.Run(c.ctx, "SET", key, precious))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	c.must(err)
	var relaying sync.WaitGroup
	defer relaying.Wait()
	defer listener.Close()
	target, over := p.To.Addr, make(chan struct{})
	defer close(over)
	relaying.Go(func() {
		for from, err := listener.Accept(); err == nil; from, err = listener.Accept() {
			relaying.Go(func() {
				<-over
				from.Close()
			})
			relaying.Go(func() { relayUpTo(from, target, point, then) })
		}
	})
	p.To = server.NewConn(listener.Addr().String(), server.Auth{Password: c.target.Options.Password})
	if p.dispatch(c.ctx, []string{key}) == nil {
		c.Fatal("the MIGRATE did not break off")
	}
}

// relayUpTo passes on one command and its reply, a single line, at a time.
func relayUpTo(from net.Conn, target, point string, then func()) {
	defer from.Close()
	to, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer to.Close()
	var pending []byte
	for buf := make([]byte, 4096); ; {
		command, rest := resp.Cut(pending)
		if command == nil {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			pending = append(pending, buf[:n]...)
			continue
		}
		pending = rest
		_, _ = to.Write(command)
		n, _ := to.Read(buf)
		if bytes.Contains(command, []byte(point)) {
			then()
			return
		}
		_, _ = from.Write(buf[:n])
	}
}

// isShut checks that the source sends nobody to the target for a key that it lacks.
func (c *crossing) isShut(p passage, key string) {
	c.Helper()
	if _, err := p.From.Text(c.ctx, "GET", key); server.Code(err) != "ASK" || !strings.HasSuffix(err.Error(), " "+p.others[0].Primary.Addr) {
		c.Fatalf("the source answers %v", err)
	}
}

// staysDeleted deletes a key that both ends have, and looks for it before and after the slot is mended.
func (c *crossing) staysDeleted(p passage, key string, mend func()) {
	c.Helper()
	if copies, err := p.To.Pipeline(c.ctx, [][]string{{"ASKING"}, {"STRLEN", key}}); err != nil {
		c.Fatal(err)
	} else if n, _ := copies[1].AsInt64(); n == 0 {
		c.Fatal("the target has no copy")
	}
	if n, err := p.From.Int(c.ctx, "DEL", key); n != 1 {
		c.Fatalf("the source had no copy: %v", err)
	}
	c.isShut(p, key)
	mend()
	c.has(key, "")
}

func (c *crossing) has(key, want string) {
	c.Helper()
	if got, err := c.client().Command(c.ctx, 0, "GET", key); err != nil || string(got.Bytes()) != want {
		c.Fatalf("%s holds %q, want %q: %v", key, got, want, err)
	}
}

// withEmptyThird returns a crossing between the only two groups that have slots.
func withEmptyThird(t *testing.T, settings map[string]string) *crossing {
	c := crossingOn(t, stack.GridConfig{Groups: 2, Settings: settings})
	_, err := c.grid.AddGroup(c.ctx)
	c.must(err)
	c.state, err = c.step.observe(c.ctx)
	c.must(err)
	return c
}

func TestAMigrateThatBreaksOffBringsNoKeyBack(t *testing.T) {
	t.Parallel()
	t.Run("among three groups", func(t *testing.T) {
		t.Parallel()
		crossingOn(t, stack.GridConfig{Groups: 3}).breakOffAtEachPoint()
	})
	t.Run("with an empty third", func(t *testing.T) {
		t.Parallel()
		withEmptyThird(t, nil).breakOffAtEachPoint()
	})
}

func (c *crossing) breakOffAtEachPoint() {
	c.begin(func(p passage) {
		mend := func() { c.must(c.step.mend(c.ctx, p)) }
		c.breakOff(p, c.keys[0], arrivalOfTheKey, func() {})
		c.staysDeleted(p, c.keys[0], mend)

		// A key that a client has made anew is no stale copy, however often the slot is shut.
		_, err := c.client().Command(c.ctx, 0, "SET", c.keys[0], "anew")
		c.must(err)
		c.must(p.Shut(c.ctx, p.third()))
		mend()
		c.has(c.keys[0], "anew")

		// If the receipt fails, the parcels could bring back a key that is deleted at the target.
		c.breakOff(p, c.keys[1], arrivalOfTheReceipt, func() {})
		c.isShut(p, c.keys[1])

		// Nothing more arrives on the connection of a MIGRATE that was given up.
		late, err := net.Dial("tcp", p.To.Addr)
		c.must(err)
		defer late.Close()
		_, err = late.Write(resp.AppendCommand(nil, "SELECT", "0"))
		c.must(err)
		_, err = io.ReadFull(late, make([]byte, len("+OK\r\n")))
		c.must(err)
		mend()
		_, _ = late.Write(resp.AppendCommand(nil, "PING"))
		if _, err := late.Read(make([]byte, 1)); err == nil {
			c.Error("the target still listens to it")
		}
		c.has(c.keys[1], precious)

		c.breakOff(p, c.keys[2], arrivalOfTheKey, func() {})
		c.staysDeleted(p, c.keys[2], c.startController)
		c.stop()
	})
}

func TestASourceThatDiesInAMigrateBringsNoKeyBack(t *testing.T) {
	t.Parallel()
	for name, point := range map[string]string{"before the receipt": arrivalOfTheKey, "after it": arrivalOfTheReceipt} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := withEmptyThird(t, map[string]string{"appendonly": "yes", "appendfsync": "no"})
			c.begin(func(p passage) {
				c.must(c.step.carry(c.ctx, p, 0, c.keys[:1]))
				_, err := c.client().Command(c.ctx, 0, "DEL", c.keys[0])
				c.must(err)
				source := c.server(p.source.Primary)
				c.breakOff(p, c.keys[1], point, source.Kill)
				c.must(server.ShutSaved(c.ctx, source.Dir(), server.Auth{}))
				c.must(source.Restart(c.ctx))
				stacktest.Eventually(t, func() error { return p.From.Serving(c.ctx) })
				c.staysDeleted(p, c.keys[1], c.startController)
				c.has(c.keys[0], "")
				c.has(c.keys[2], "1")
			})
		})
	}
}

func TestTwoGroupsShutSlotsWithAWitnessEvenOnceItsHostIsLost(t *testing.T) {
	t.Parallel()
	r := onAgents(t, 1)
	r.create(2, 0)
	state := r.shape("512+0 512+0").State
	steps, err := plan.Steps(state, plan.Request{Kind: plan.Move, Slots: "0", Server: state.Groups[1].Primary.Addr}, plan.Facts{KeyByKey: true})
	r.must(err)
	r.stop()
	c := &crossing{rig: r, step: r.manualRun()}
	c.step.progress = func(_, _ int64) {}
	take := func(actions ...plan.Action) {
		for _, step := range steps {
			if slices.Contains(actions, step.Action) {
				r.must(c.step.do(r.ctx, step))
			}
		}
	}
	take(plan.Start, plan.JoinGroup)
	c.state, err = c.step.observe(r.ctx)
	r.must(err)
	key := "{" + grid.Tag(0) + "}"
	_, err = r.client().Command(r.ctx, 0, "SET", key, "")
	r.must(err)

	c.begin(func(p passage) {
		c.breakOff(p, key, arrivalOfTheKey, func() {})
		_, err := c.step.order(r.ctx, "a", agent.Order{Verb: agent.RemoveServer, Name: server.WitnessName})
		r.must(err)
		c.step.Agents = nil
		c.staysDeleted(p, key, func() {
			lost, err := c.step.observe(r.ctx)
			r.must(errors.Join(err, c.step.mendAll(r.ctx, lost, lost.Open)))
		})
	})
	take(plan.MoveSlots, plan.Forget)
	r.startController()
	r.shape("513+0 511+0")
	c.has(key, "")
}
