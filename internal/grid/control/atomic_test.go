package control

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

var slotZero = []server.Range{{Last: server.SlotWidth - 1}}

// inJob records an atomic job for the first slot, calls then, and leaves all as a controller that dies
// would. With servers that have no such jobs it checks that none would be tried, and reports false.
func (c *crossing) inJob(then func(from plan.Server, target plan.Group)) bool {
	from, target := c.state.Groups[0].Primary, c.state.Groups[1]
	has, err := hasAtomicMigration(c.ctx, c.step.conn(from.Addr))
	c.must(err)
	if uses, err := c.step.movesAtomically(c.ctx, c.state.Groups[0], target); uses != has || err != nil {
		c.Fatalf("atomic migration is there: %t, and used: %t, %v", has, uses, err)
	}
	if has {
		job := arrival{From: from.Ref, To: target.Primary.Ref, Slots: slotZero, Copies: []plan.Ref{target.Replicas[0].Ref}}
		_ = c.step.inTransit(c.ctx, c.state, []int{1}, cargo{Job: &job}, func() error {
			then(from, target)
			return errors.New("died")
		})
	}
	return has
}

// toFirstGate starts the job.
func (c *crossing) toFirstGate(from plan.Server, target plan.Group) {
	c.must(c.server(from).SetGate(c.ctx, server.BeforePause, true))
	c.must(c.step.startJob(c.ctx, slotZero, from, target.Primary))
	c.must(c.step.awaitJob(c.ctx, from, beforePause))
}

func TestSlotsDoNotChangeHandsUntilTheReplicasHaveThem(t *testing.T) {
	t.Parallel()
	c := newCrossing(t)
	if !c.inJob(func(from plan.Server, target plan.Group) {
		c.cutOff(1)
		if err := c.step.runJob(c.ctx, slotZero, from, target); err == nil {
			t.Fatal("the job went through")
		}
	}) {
		return
	}
	c.count(2)
	c.lose(1)
	c.must(c.step.tend(c.ctx, c.log))
	c.count(3)
}

func TestAJobLeftAtTheFirstGateIsStartedAfresh(t *testing.T) {
	t.Parallel()
	c := newCrossing(t)
	c.inJob(c.toFirstGate)
	c.count(2)
	c.startController()
	c.finish(c.server(c.state.Groups[1].Primary))
	c.count(3)
}

func TestTargetLostAtTheCutOver(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"before it", "after it", "after it, unheard by its replica"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCrossing(t)
			var epoch int64
			deaf, replica := strings.HasSuffix(name, "replica"), c.server(c.state.Groups[1].Replicas[0])
			if !c.inJob(func(from plan.Server, target plan.Group) {
				c.toFirstGate(from, target)
				c.count(2)
				c.must(c.server(target.Primary).SetGate(c.ctx, server.BeforeTakeover, true))
				c.must(c.server(from).SetGate(c.ctx, server.BeforePause, false))
				c.must(c.step.awaitJob(c.ctx, target.Primary, beforeTakeover))
				c.must(c.step.awaitCopies(c.ctx, target))
				c.cutOff(1)
				if deaf {
					c.must(replica.Run(c.ctx, "DEBUG", "DROP-CLUSTER-PACKET-FILTER", "-2")) // all
				}
				info, err := c.server(target.Primary).Fields(c.ctx, "CLUSTER", "INFO")
				c.must(err)
				if epoch = info.Int("cluster_current_epoch") + 1; name != "before it" {
					c.must(c.server(target.Primary).SetGate(c.ctx, server.BeforeTakeover, false))
					c.must(c.step.awaitJob(c.ctx, from, "success"))
				}
			}) {
				return
			}
			c.kill(1)
			c.must(replica.Run(c.ctx, "DEBUG", "DROP-CLUSTER-PACKET-FILTER", "-1")) // none
			heir := c.mourn(1)
			if view, err := heir.Nodes(c.ctx); deaf && view[slices.IndexFunc(view, func(n server.Node) bool { return n.Owns(0) })].ID != c.state.Groups[0].Primary.ID {
				t.Fatalf("the replica has heard: %v", err)
			}
			c.must(errors.Join(c.step.tend(c.ctx, c.log), heir.IsPrimary(c.ctx)))
			c.count(3)
			for _, s := range []*stack.Server{heir, c.server(c.state.Groups[0].Primary)} {
				if view, err := s.Nodes(c.ctx); name == "before it" && int64(view.Myself().Epoch) <= epoch {
					t.Errorf("%s has the epoch %d, and the old target may have %d: %v", s.Addr, view.Myself().Epoch, epoch, err)
				}
			}
		})
	}
}

func TestWithoutGatesKeysMoveOneByOneToAGroupWithReplicas(t *testing.T) {
	t.Parallel()
	r := onCluster(t, stacktest.Grid(t, stack.GridConfig{Groups: 2, Replicas: 1, Settings: map[string]string{"enable-debug-command": "no"}}))
	groups := r.shape("").Groups
	if atomic, err := r.manualRun().movesAtomically(r.ctx, groups[0], groups[1]); atomic || err != nil {
		t.Fatalf("got %t, %v", atomic, err)
	}
	check := r.traffic(20000)
	r.operate(plan.Request{Kind: plan.Move, Slots: "0-1", Server: groups[1].Primary.Addr})
	check()
}
