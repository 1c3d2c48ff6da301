package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// A crossing is a cluster without agents, whose hash slot 0 holds counters and is about to move from
// the first group to the second. No controller runs, so that a test can take the move step by step.
type crossing struct {
	*rig
	grid  *stack.Grid
	state plan.State
	step  *run
	keys  []string
	dead  []*stack.Server
}

func newCrossing(t *testing.T) *crossing { return newCrossingAmong(t, 3) }

func newCrossingAmong(t *testing.T, groups int) *crossing {
	return crossingOn(t, stack.GridConfig{Groups: groups, Replicas: 1})
}

func crossingOn(t *testing.T, config stack.GridConfig) *crossing {
	g := stacktest.Grid(t, config)
	c := &crossing{rig: onCluster(t, g), grid: g}
	for i := range 6 {
		c.keys = append(c.keys, "{"+grid.Tag(0)+"}"+strconv.Itoa(i))
	}
	c.state = c.shape("").State
	c.stop()
	c.step = c.manualRun()
	c.count(1)
	c.must(c.server(c.state.Groups[0].Primary).Run(c.ctx, "EXPIRE", c.keys[0], "9999"))
	c.must(c.step.awaitCopies(c.ctx, c.state.Groups[0]))
	return c
}

// manualRun returns a run for steps that the test takes itself.
func (r *rig) manualRun() *run {
	session, err := r.coordinator.Dialer("test")(r.ctx)
	r.must(err)
	r.Cleanup(session.Close)
	step := &run{cluster: r.target.open(), guard: &guard{session: session, key: r.key(transitKey), departedKey: r.key(departedKey)}}
	r.Cleanup(step.close)
	return step
}

func (c *crossing) server(s plan.Server) *stack.Server {
	servers := c.grid.Servers()
	return servers[slices.IndexFunc(servers, func(o *stack.Server) bool { return o.Addr == s.Addr })]
}

// count raises every counter, as a client would, and checks what it comes to.
func (c *crossing) count(want int64) {
	c.Helper()
	client := c.client()
	for _, key := range c.keys {
		reply, err := client.Command(c.ctx, 0, "INCR", key)
		if c.must(err); reply.Int() != want {
			c.Fatalf("%s has come to %d, want %d", key, reply.Int(), want)
		}
	}
}

// cutOff keeps a group's replica from getting anything more, while it goes on answering.
func (c *crossing) cutOff(g int) {
	group := c.state.Groups[g]
	c.must(c.server(group.Replicas[0]).Run(c.ctx, "CONFIG", "SET", "masterauth", "wrong", "masteruser", "nobody"))
	c.must(c.server(group.Primary).Run(c.ctx, "CLIENT", "KILL", "TYPE", "replica"))
}

// lose kills a group's primary, and waits until its replica has been told of the failure.
func (c *crossing) lose(g int) (heir *stack.Server) {
	c.kill(g)
	return c.mourn(g)
}

func (c *crossing) kill(g int) {
	c.dead = append(c.dead, c.server(c.state.Groups[g].Primary))
	c.server(c.state.Groups[g].Primary).Kill()
}

func (c *crossing) mourn(g int) (heir *stack.Server) {
	heir = c.server(c.state.Groups[g].Replicas[0])
	c.must(heir.Run(c.ctx, "CONFIG", "SET", "masterauth", "", "masteruser", ""))
	timeout := func(ms string) {
		for _, s := range slices.DeleteFunc(c.grid.Servers(), func(s *stack.Server) bool { return slices.Contains(c.dead, s) }) {
			c.must(s.Run(c.ctx, "CONFIG", "SET", "cluster-node-timeout", ms))
		}
	}
	timeout("2000")
	defer timeout("15000")
	c.must(server.Await(c.ctx, func() error {
		view, err := heir.Nodes(c.ctx)
		if node, _ := view.ByID(c.state.Groups[g].Primary.ID); err == nil && !node.Is("fail") {
			return errors.New("the failure has not been noticed")
		}
		return err
	}))
	if setting, err := heir.Strings(c.ctx, "CONFIG", "GET", noFailover); !slices.Contains(setting, "yes") {
		c.Fatalf("the replica may stand for election: %v, %v", setting, err)
	}
	return heir
}

// begin opens the slot, calls then, and leaves all as a controller that dies would.
func (c *crossing) begin(then func(passage)) {
	p, died := c.step.passage(c.state, []int{0}, 0, 1), errors.New("died")
	if err := c.step.inTransit(c.ctx, c.state, []int{0, 1}, p.cargo(), func() error {
		c.must(c.step.openSlots(c.ctx, p))
		then(p)
		return died
	}); !errors.Is(err, died) {
		c.Fatal(err)
	}
}

func (c *crossing) awaitNoTransit() {
	c.must(server.Await(c.ctx, func() error {
		return c.withCoordinator(c.ctx, func(ctx context.Context, s coord.Session) error {
			if t, version, err := coord.Read[transit](ctx, s, c.key(transitKey)); err != nil || version != 0 {
				return fmt.Errorf("the transit is %+v: %w", t, err)
			}
			return nil
		})
	}))
}

// finish has the controller complete the move, and checks that nothing is left of the transit.
func (c *crossing) finish(target *stack.Server) {
	c.operate(plan.Request{Kind: plan.Move, Slots: "0", Server: target.Addr})
	if left, err := target.Int(c.ctx, "TTL", c.keys[0]); left <= 0 {
		c.Errorf("the key's time to live is %d: %v", left, err)
	}
	c.awaitNoTransit()
	for _, group := range c.state.Groups {
		if setting, err := c.server(group.Replicas[0]).Strings(c.ctx, "CONFIG", "GET", noFailover); !slices.Contains(setting, "no") {
			c.Errorf("%s is still held: %v, %v", group.Replicas[0], setting, err)
		}
	}
}

func TestSourceLostInMidMove(t *testing.T) {
	t.Parallel()
	c := newCrossing(t)
	c.begin(func(p passage) {
		c.must(c.step.carry(c.ctx, p, 0, append([]string{c.keys[0] + " is gone"}, c.keys[:3]...)))
		c.count(2)
		c.must(c.step.awaitCopies(c.ctx, p.source))
		c.cutOff(0)
		c.must(papersOf(0).send(c.ctx, p, c.keys[3:]))
		c.count(3)
	})
	heir := c.lose(0)
	c.startController()
	// There must be no moment at which the heir serves its old copy of a key that has left.
	for promoted := false; !promoted; {
		promoted = heir.IsPrimary(c.ctx) == nil
		if value, err := heir.Text(c.ctx, "GET", c.keys[5]); !server.IsReply(err) {
			t.Fatalf("the heir answers %q, %v", value, err)
		}
	}
	c.count(4)
	move := plan.Request{Kind: plan.Move, Slots: "0", Server: c.state.Groups[1].Primary.Addr}
	c.refuses(move, "gone for good")
	c.operate(plan.Request{Kind: plan.RemoveGroup, Server: c.state.Groups[0].Primary.Addr})
	c.finish(c.server(c.state.Groups[1].Primary))
	c.count(5)
}

func TestAKeyDeletedAtTheTargetDoesNotComeBack(t *testing.T) {
	t.Parallel()
	c := newCrossing(t)
	c.begin(func(p passage) {
		c.cutOff(0)
		c.must(papersOf(0).send(c.ctx, p, c.keys[:2]))
		_, err := c.client().Command(c.ctx, 0, "DEL", c.keys[0])
		c.must(err)
	})
	heir := c.lose(0)
	c.startController()
	c.must(server.Await(c.ctx, func() error { return heir.IsPrimary(c.ctx) }))
	left, err := heir.KeysIn(c.ctx, 0, papersOf(0).keys()...)
	if slices.Sort(left); !slices.Equal(left, c.keys[2:]) {
		t.Errorf("the heir has %q, %v", left, err)
	}
}

// Both ends may well be on one host, with the controller. Then nobody is left that knows of the move.
func TestBothEndsLostInMidMove(t *testing.T) {
	t.Parallel()
	for behind, name := range []string{"the source's replica is behind", "the target's replica is behind"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCrossingAmong(t, 5)
			c.begin(func(p passage) {
				c.must(c.step.carry(c.ctx, p, 0, c.keys[4:]))
				c.cutOff(behind)
				c.must(papersOf(0).send(c.ctx, p, c.keys[:2]))
				c.must(c.step.awaitCopies(c.ctx, c.state.Groups[1-behind]))
			})
			c.kill(0)
			c.kill(1)
			source, target := c.mourn(0), c.mourn(1)
			c.startController()
			c.must(server.Await(c.ctx, func() error { return errors.Join(source.IsPrimary(c.ctx), target.IsPrimary(c.ctx)) }))
			c.count(2)
			if left, err := source.KeysIn(c.ctx, 0, papersOf(0).keys()...); len(left) != 2 {
				t.Errorf("the source has %q, %v", left, err)
			}
		})
	}
}

func TestForcedFailoverInMidMoveWithoutAMajority(t *testing.T) {
	t.Parallel()
	c := newCrossingAmong(t, 2)
	target := c.state.Groups[1]
	c.must(stack.Tie(c.ctx, c.server(target.Primary), c.server(target.Replicas[0]), c.server(c.state.Groups[0].Replicas[0])))
	c.begin(func(p passage) {
		c.cutOff(1)
		c.must(papersOf(0).send(c.ctx, p, c.keys[:2]))
	})
	c.kill(1)
	source, heir := c.server(c.state.Groups[0].Primary), c.server(c.state.Groups[1].Replicas[0])
	for _, s := range []*stack.Server{source, heir} {
		c.must(s.Run(c.ctx, "CONFIG", "SET", "cluster-node-timeout", "2000"))
	}
	stacktest.Await(t, "the loss of the majority", func() bool {
		a, _ := source.Fields(c.ctx, "CLUSTER", "INFO")
		b, _ := heir.Fields(c.ctx, "CLUSTER", "INFO")
		return a["cluster_state"] == "fail" && b["cluster_state"] == "fail"
	})
	c.startController()
	c.operate(plan.Request{Kind: plan.Failover, Server: c.state.Groups[1].Primary.Addr, Force: true})
	if keys, err := heir.KeysIn(c.ctx, 0, papersOf(0).keys()...); len(keys) != 2 {
		t.Fatalf("the heir has %q, %v", keys, err)
	}
}

func TestPapersBringBackNoKeyThatAClientHasDeleted(t *testing.T) {
	t.Parallel()
	c := newCrossing(t)
	c.begin(func(p passage) {
		client := c.client()
		remove := func(key string) {
			t.Helper()
			_, err := client.Command(c.ctx, 0, "DEL", key)
			c.must(errors.Join(err, c.step.mend(c.ctx, p)))
			if n, err := client.Command(c.ctx, 0, "EXISTS", key); err != nil || n.Int() != 0 {
				t.Fatalf("%s has come back: %v", key, err)
			}
		}
		c.must(c.step.carry(c.ctx, p, 0, c.keys[1:3]))
		remove(c.keys[1])

		astray := p
		astray.To = server.NewConn(stacktest.Addr(t), server.Auth{})
		if papersOf(0).send(c.ctx, astray, c.keys[3:]) == nil {
			t.Fatal("keys were sent to nobody")
		}
		remove(c.keys[3])

		// As if the source had died before it could drop the key, and come back.
		c.must(p.From.Run(c.ctx, p.Migrate(c.keys[4:5], server.MigrateTimeout, "COPY")...))
		c.must(c.step.mend(c.ctx, p))
		remove(c.keys[4])

		c.breakOff(p, c.keys[5], arrivalOfTheKey, func() {})
		c.staysDeleted(p, c.keys[5], func() { c.must(c.step.mend(c.ctx, p)) })
	})
	c.startController()
	c.finish(c.server(c.state.Groups[1].Primary))
	groups := c.shape("").Groups
	if keys := groups[0].Primary.Keys + groups[1].Primary.Keys + groups[2].Primary.Keys; keys != 2 {
		t.Errorf("the grid has %d keys, papers included", keys)
	}
}

func TestASwitchOverDoesNotSlipIntoAMove(t *testing.T) {
	t.Parallel()
	c := newCrossing(t)
	source := c.state.Groups[0]
	p, switched := c.step.passage(c.state, []int{0}, 0, 1), make(chan error, 1)
	_ = c.step.inTransit(c.ctx, c.state, []int{0, 1}, p.cargo(), func() error {
		go func() {
			switched <- c.step.promote(c.ctx, plan.Step{Action: plan.SwitchOver, From: source.Primary.Ref, To: source.Replicas[0].Ref})
		}()
		select {
		case err := <-switched:
			t.Fatalf("the switch-over did not wait: %v", err)
		case <-time.After(time.Second):
		}
		c.must(p.Open(c.ctx))
		return errors.New("the move failed")
	})
	if err := <-switched; !refused(err) {
		t.Fatalf("got %v, want a refusal", err)
	}
}

func TestTargetLostBeforeItsReplicaHasTheKeys(t *testing.T) {
	t.Parallel()
	c := newCrossing(t)
	c.begin(func(p passage) {
		c.must(c.step.carry(c.ctx, p, 0, c.keys[4:]))
		c.cutOff(1)
		if c.step.carry(c.ctx, p, 0, c.keys[:3]) == nil {
			t.Fatal("the keys were taken for replicated")
		}
	})
	heir := c.lose(1)
	c.startController()
	c.must(server.Await(c.ctx, func() error { return heir.IsPrimary(c.ctx) }))
	if keys, err := heir.KeysIn(c.ctx, 0, papersOf(0).keys()...); len(keys) != 5 {
		t.Fatalf("the heir has taken over with %q, %v", keys, err)
	}
	// Until the old target is back the slot stays half moved, and is served.
	c.step.progress = func(int64, int64) {}
	err := c.step.move(c.ctx, plan.Step{Slots: []server.Range{{Last: 15}}, To: c.state.Groups[1].Primary.Ref})
	if err == nil || !strings.Contains(err.Error(), "no slot can move") {
		t.Fatalf("got %v", err)
	}
	c.count(2)
	c.must(c.server(c.state.Groups[1].Primary).Restart(c.ctx))
	c.must(server.Await(c.ctx, func() error {
		if replicas, err := c.grid.ReplicasOf(c.ctx, heir); len(replicas) == 0 {
			return fmt.Errorf("the old target does not follow its heir: %w", err)
		}
		return c.server(c.state.Groups[1].Primary).InSync(c.ctx)
	}))
	c.finish(heir)
	c.count(3)
}

func TestNothingMovesToAGroupWhoseReplicasAreOutOfAction(t *testing.T) {
	t.Parallel()
	c := newCrossing(t)
	c.cutOff(1)
	c.must(server.Await(c.ctx, func() error {
		if c.server(c.state.Groups[1].Replicas[0]).InSync(c.ctx) == nil {
			return errors.New("the replica has not noticed")
		}
		return nil
	}))
	c.step.progress = func(int64, int64) {}
	err := c.step.move(c.ctx, plan.Step{Slots: []server.Range{{Last: 15}}, To: c.state.Groups[1].Primary.Ref})
	if left, _ := c.server(c.state.Groups[0].Primary).KeysIn(c.ctx, 0); err == nil || !strings.Contains(err.Error(), "one copy") || len(left) != len(c.keys) {
		t.Fatalf("got %v, and the source has %q", err, left)
	}
}
