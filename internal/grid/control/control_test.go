package control

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// Key by key, a whole share of slots takes long whatever it holds. So these tests move a few
// slots, and `make drill` grows and shrinks a grid in full.

func TestGridOnAgentsChangesShapeUnderTraffic(t *testing.T) {
	t.Parallel()
	r := onAgents(t, 3)
	r.refuses(plan.Request{Kind: plan.Rebalance}, "no cluster yet")
	r.create(1, 1)
	first := r.shape("1024+1").Groups[0]
	check := r.traffic(20000)

	r.operate(plan.Request{Kind: plan.Failover, Server: first.Primary.Addr})
	if now := r.shape("1024+1").Groups[0].Primary; !now.Is(first.Replicas[0].Ref) {
		t.Fatalf("the primary is %s", now)
	}

	r.operate(plan.Request{Kind: plan.AddGroup, Empty: true})
	added := r.shape("1024+1 0+1").Groups[1]
	r.operate(plan.Request{Kind: plan.Move, Slots: "1020-1023", Server: added.Replicas[0].Addr})
	r.operate(plan.Request{Kind: plan.AddReplica, Server: first.Primary.Addr})
	status := r.shape("1020+2 4+1")
	r.must(server.Await(r.ctx, func() error {
		return r.withCoordinator(r.ctx, func(ctx context.Context, s coord.Session) error {
			table, err := coord.ReadRouting(ctx, s, "east")
			if err == nil && (len(table.Groups) != 2 || table.Groups[1].Primary != added.Primary.Addr || !slices.Equal(table.Groups[1].Slots, status.Groups[1].Slots)) {
				return fmt.Errorf("the routing table is %+v", table)
			}
			return err
		})
	}))

	r.operate(plan.Request{Kind: plan.RemoveReplica, Server: first.Primary.Addr})
	r.operate(plan.Request{Kind: plan.RemoveGroup, Server: added.Primary.Addr})
	r.shape("1024+1")
	check()
	events, err := r.Events(r.ctx)
	r.must(err)
	if e := events[0]; e.By != "tester" || e.Text != "east: create: requested" {
		t.Fatalf("the audit log starts with %+v", e)
	}
}

func TestMoveOutlivesItsControllerAndCanBeRolledBack(t *testing.T) {
	t.Parallel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 2, Password: password, TLS: true})
	r := onCluster(t, g)
	check := r.traffic(20000)
	midway := func(op Operation) bool { return op.Progress.Done > 0 }
	crawl := plan.Request{Kind: plan.Move, Slots: "0-15", Server: g.Addrs()[1], Rate: 10}

	r.begin(crawl)
	r.refuses(plan.Request{Kind: plan.Rebalance}, "is unfinished")
	r.awaitOperation(plan.Move, midway)
	r.stop()
	r.startController()
	_, err := r.ask(func() (Operation, error) { return r.Resume(r.ctx, Amendment{Rate: new(0)}) })
	r.must(err)
	r.ends(plan.Move, Done)
	r.shape("528+0 496+0")

	crawl.Slots = "16-31"
	r.begin(crawl)
	r.awaitOperation(plan.Move, midway)
	_, err = r.ask(func() (Operation, error) { return r.Cancel(r.ctx, Amendment{Rate: new(0)}) })
	r.must(err)
	r.ends(plan.Move, Undone)
	r.shape("528+0 496+0")

	r.operate(plan.Request{Kind: plan.Rebalance})
	r.shape("512+0 512+0")
	check()
}

func TestControllersWithCoordinatorsOfTheirOwnTakeTurns(t *testing.T) {
	t.Parallel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 2})
	first, second := onCluster(t, g), onCluster(t, g)
	first.must(first.write(first.client(), 0, 20000))
	first.begin(plan.Request{Kind: plan.Move, Slots: "0-99", Server: g.Addrs()[1], Rate: 10})
	first.awaitOperation(plan.Move, func(op Operation) bool { return op.Progress.Total > 0 })
	second.begin(plan.Request{Kind: plan.Move, Slots: "1023", Server: g.Addrs()[0]})
	op := second.awaitOperation(plan.Move, func(op Operation) bool { return op.Progress.Retrying != "" })
	if !strings.Contains(op.Progress.Retrying, "another coordinator") {
		t.Fatalf("the second controller has come to %+v", op)
	}
	first.stop()
	second.ends(plan.Move, Done)
	second.holds(20000)
}

func TestUsersOwnCluster(t *testing.T) {
	t.Parallel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 2})
	r := onCluster(t, g)
	a, b := g.Servers()[0], g.Servers()[1]
	r.must(r.write(r.client(), 0, 5000))

	// A slot that another tool left half moved is finished first.
	slot := grid.Slot("k0")
	to, _ := g.Owner(r.ctx, (slot+server.HashSlots/2)%server.HashSlots)
	half, err := g.BeginMove(r.ctx, slot, to)
	r.must(err)
	r.must(half.Keys(r.ctx, "k0"))
	r.refuses(plan.Request{Kind: plan.Backup, Dir: t.TempDir()}, "half moved")
	r.operate(plan.Request{Kind: plan.Move, Slots: "0", Server: b.Addr})
	r.holds(5000)

	// Only an empty server on its own may join.
	spare, err := g.StartServers(r.ctx, 2)
	r.must(err)
	r.must(spare[1].Run(r.ctx, "CLUSTER", "ADDSLOTS", "1"))
	r.refuses(plan.Request{Kind: plan.AddGroup, On: []string{spare[1].Addr}}, "slots of its own")
	r.refuses(plan.Request{Kind: plan.AddGroup, On: []string{stacktest.Addr(t)}}, "connection refused")
	r.operate(plan.Request{Kind: plan.AddReplica, Server: a.Addr, On: []string{spare[0].Addr}})

	// With two groups there is no majority, and no agent to fence the primary.
	a.Kill()
	r.refuses(plan.Request{Kind: plan.Rebalance}, "does not answer")
	r.refuses(plan.Request{Kind: plan.Failover, Server: a.Addr}, "--force")
	r.operate(plan.Request{Kind: plan.Failover, Server: a.Addr, Force: true})
	r.operate(plan.Request{Kind: plan.RemoveGroup, Server: a.Addr})
	r.holds(5000)

	// Without the coordinator, the grid is served and described, and nothing is changed.
	r.coordinator.Close()
	if _, err := r.Submit(r.ctx, Submission{Request: plan.Request{Kind: plan.Rebalance}}); err == nil || !strings.Contains(err.Error(), "coordinator is out of reach") {
		t.Fatalf("got %v", err)
	}
	if status := r.Status(r.ctx); len(status.Groups) != 2 || len(status.Problems) != 1 {
		t.Fatalf("got %+v", status)
	}
}

func TestKeyTooLargeToMoveByMigrate(t *testing.T) {
	t.Parallel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 2})
	r := onCluster(t, g)
	from, to := g.Servers()[0], g.Servers()[1]
	key := "{" + grid.Tag(0) + "}"
	r.must(from.Run(r.ctx, "SET", key, strings.Repeat("x", 3<<20)))

	// Called directly, so that servers with atomic migration are tried this way too.
	step := run{cluster: r.target.open(), guard: new(guard)}
	defer step.close()
	move := step.passage(r.shape("512+0 512+0").State, []int{0}, 0, 1)
	err := step.moveByKey(r.ctx, r.shape("512+0 512+0").State, move, 1<<20)
	if about, _ := errors.AsType[keyError](err); !refused(err) || !strings.Contains(about.key, key) || strings.Contains(err.Error(), key) {
		t.Fatalf("got %v", err)
	}
	r.must(step.moveByKey(r.ctx, r.shape("512+0 512+0").State, move, DefaultMaxKeyBytes))
	if n, err := to.Int(r.ctx, "STRLEN", key); n != 3<<20 {
		t.Fatalf("the target has %d bytes: %v", n, err)
	}
}

func TestRebalanceByMemory(t *testing.T) {
	t.Parallel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 2})
	r := onCluster(t, g)
	for slot := range 4 {
		r.must(g.Servers()[0].Run(r.ctx, "SET", "{"+grid.Tag(slot*server.SlotWidth)+"}", strings.Repeat("x", 1<<20)))
	}
	r.operate(plan.Request{Kind: plan.Rebalance, ByMemory: true})
	for _, group := range r.shape("510+0 514+0").Groups {
		if group.Primary.Keys != 2 {
			t.Fatalf("%s has %d keys", group.Primary, group.Primary.Keys)
		}
	}
}

func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	r := onAgents(t, 2)
	r.create(2, 1)
	client, dir := r.client(), filepath.Join(t.TempDir(), "backup")
	r.must(r.write(client, 0, 5000))
	r.operate(plan.Request{Kind: plan.Backup, Dir: dir})
	r.refuses(plan.Request{Kind: plan.Backup, Dir: dir}, "not empty")
	r.must(r.write(client, 5000, 6000))
	r.operate(plan.Request{Kind: plan.Move, Slots: "0", Server: r.shape("").Groups[1].Primary.Addr})

	restore := plan.Request{Kind: plan.Restore, Dir: dir}
	r.refuses(restore, "--replace")
	restore.Force = true
	file := filepath.Join(dir, "group-2.rdb")
	good, err := os.ReadFile(file)
	r.must(err)
	r.must(os.WriteFile(file, good[:len(good)-1], 0o600))
	r.begin(restore)
	if op := r.ends(plan.Restore, Failed); !strings.Contains(op.Error, "has changed") {
		t.Fatalf("a damaged backup gave %q", op.Error)
	}
	if n := r.Status(r.ctx).Groups; n[0].Primary.Keys+n[1].Primary.Keys != 6000 {
		t.Fatalf("a refused restore has changed the grid: %+v", n)
	}

	primary := r.Status(r.ctx).Groups[0].Primary
	for _, start := range []string{"", "junk", "REDIS9999", "VALKEY999"} {
		_, err := r.manualRun().order(r.ctx, primary.Agent, agent.Order{Verb: agent.Upload, Name: primary.Name, Data: []byte(start)})
		if !refused(err) {
			t.Errorf("a snapshot that starts with %q gave %v", start, err)
		}
	}

	r.must(os.WriteFile(file, good, 0o600))
	_, err = r.ask(func() (Operation, error) { return r.Resume(r.ctx, Amendment{}) })
	r.must(err)
	r.ends(plan.Restore, Done)
	r.holds(5000)
	for _, g := range r.shape("512+1 512+1").Groups {
		if g.Replicas[0].Keys != g.Primary.Keys {
			t.Fatalf("the replica has %d keys and its primary %d", g.Replicas[0].Keys, g.Primary.Keys)
		}
	}
}

func TestGridThatIsAllDownIsNotTakenForNone(t *testing.T) {
	t.Parallel()
	addr := stacktest.Addr(t)
	report := agent.Report{Servers: []agent.Server{{Name: "1", Addr: addr, Member: true, Health: agent.Health{Problem: "it exited"}}}}
	c := Controller{grid: Grid{Agents: []Agent{{Name: "a", Obey: func(context.Context, agent.Order) (agent.Report, error) { return report, nil }}}}}
	for _, request := range []plan.Request{{Kind: plan.Create, Groups: 1}, {Kind: plan.RemoveReplica, Server: addr}} {
		if steps, err := c.plan(t.Context(), request); err == nil || !strings.Contains(err.Error(), "no server of the grid answers") {
			t.Errorf("%s: got %v, %v", request, steps, err)
		}
	}
}

func TestFenceKillsOnlyASilentPrimary(t *testing.T) {
	t.Parallel()
	r := onAgents(t, 1)
	r.create(1, 0)
	primary := r.shape("1024+0").Groups[0].Primary
	step := run{cluster: r.target.open()}
	defer step.close()
	r.must(step.do(r.ctx, plan.Step{Action: plan.Fence, From: primary.Ref}))
	report, err := step.order(r.ctx, primary.Agent, agent.Order{Verb: agent.Describe})
	if s := report.Servers[0]; err != nil || s.Restarts != 0 || !s.Member {
		t.Fatalf("got %+v, %v", s, err)
	}

	r.must(syscall.Kill(report.Servers[0].PID, syscall.SIGSTOP))
	r.must(step.do(r.ctx, plan.Step{Action: plan.Fence, From: primary.Ref}))
	r.must(step.conn(primary.Addr).IsPrimary(r.ctx))
}

func TestFenceGivesUpOnAGroupThatStaysDown(t *testing.T) {
	t.Parallel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 2})
	primary := plan.Ref{Addr: g.Addrs()[0], Agent: "a", Name: "1"}
	g.Servers()[0].Kill()
	ctx, expire := context.WithCancel(t.Context())
	defer expire()
	obey := func(_ context.Context, o agent.Order) (agent.Report, error) {
		if o.Verb == agent.KillServer {
			expire()
		}
		return agent.Report{}, nil
	}
	step := run{cluster: Grid{Options: grid.Options{Addrs: g.Addrs()}, Agents: []Agent{{Name: "a", Obey: obey}}}.open()}
	defer step.close()
	// Only a refusal ends the operation, and frees the lane for other groups' failovers.
	if err := step.do(ctx, plan.Step{Action: plan.Fence, From: primary}); !refused(err) || !strings.Contains(err.Error(), "has no primary yet") {
		t.Fatalf("got %v", err)
	}
}
