package control

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack"
)

// reviveBeside restarts a former primary, and lets it hear of nobody but its heir until it has given up its slots.
func (c *crossing) reviveBeside(old, heir *stack.Server) {
	for _, s := range slices.DeleteFunc(c.grid.Servers(), func(s *stack.Server) bool { return s == old || s == heir }) {
		s.Freeze()
		defer s.Thaw()
	}
	c.must(old.Restart(c.ctx))
	c.must(server.Await(c.ctx, func() error {
		view, err := old.Nodes(c.ctx)
		if err == nil && len(view.Myself().Slots) > 0 {
			return errors.New("it still has slots")
		}
		return err
	}))
}

// rejoins checks that the source, which died before it heard that slots had gone, ends up as its heir's replica.
func (c *crossing) rejoins(heir *stack.Server) {
	source := c.state.Groups[0].Primary
	c.must(server.Await(c.ctx, func() error { return errors.Join(c.step.tend(c.ctx, c.log), heir.IsPrimary(c.ctx)) }))
	c.count(2)
	c.must(c.write(c.client(), 0, 300))
	c.must(c.step.tend(c.ctx, c.log))

	c.reviveBeside(c.server(source), heir)
	if err := c.server(source).IsPrimary(c.ctx); err != nil {
		c.Fatalf("it has rejoined unaided: %v", err)
	}
	c.startController()
	c.must(server.Await(c.ctx, func() error {
		state := c.Status(c.ctx).State
		rejoined, g := state.Find(source.Ref)
		if g < 0 || !rejoined.Linked || state.Groups[g].Primary.Addr != heir.Addr || rejoined.Keys != state.Groups[g].Primary.Keys {
			return fmt.Errorf("the groups are %+v", state.Groups)
		}
		return nil
	}))
	c.count(3)
	c.awaitNoTransit()
}

func TestASourceThatMissedTheHandOverRejoinsItsGroup(t *testing.T) {
	t.Parallel()
	t.Run("key by key", func(t *testing.T) {
		t.Parallel()
		c := newCrossing(t)
		c.begin(func(p passage) {
			c.must(c.step.carry(c.ctx, p, 0, c.keys))
			c.must(c.step.awaitCopies(c.ctx, p.source))
			c.kill(0)
			c.must(p.To.Run(c.ctx, "CLUSTER", "SETSLOT", "0", "NODE", c.state.Groups[1].Primary.ID))
		})
		c.rejoins(c.mourn(0))
	})
	t.Run("in a job", func(t *testing.T) {
		t.Parallel()
		c := newCrossing(t)
		if !c.inJob(func(from plan.Server, target plan.Group) {
			c.toFirstGate(from, target)
			c.must(c.step.reachTakeover(c.ctx, from, target))
			c.server(from).Freeze()
			c.must(c.server(target.Primary).SetGate(c.ctx, server.BeforeTakeover, false))
			c.must(c.step.awaitJob(c.ctx, target.Primary, "success"))
			c.kill(0)
		}) {
			return
		}
		heir := c.server(c.state.Groups[0].Replicas[0])
		c.must(c.step.introduce(c.ctx, []*server.Conn{heir.Conn, c.server(c.state.Groups[1].Primary).Conn}))
		c.must(heir.Replace(c.ctx))
		c.rejoins(heir)
	})
}

func TestWhoIsPartedFromALineup(t *testing.T) {
	t.Parallel()
	up := func(id string) plan.Server { return plan.Server{Ref: plan.Ref{ID: id, Addr: id}} }
	silent, replaced := up("old"), up("old")
	silent.Problem, replaced.Replaced = "no reply", true
	owner := func(id string, replicas ...plan.Server) plan.Group {
		return plan.Group{Primary: up(id), Replicas: replicas, Slots: slotZero}
	}
	for name, c := range map[string]struct {
		groups           []plan.Group
		parted, doubtful bool
	}{
		"its heir's replica":        {groups: []plan.Group{owner("heir", up("old"))}},
		"a silent replica":          {groups: []plan.Group{owner("heir", silent)}},
		"removed":                   {groups: []plan.Group{owner("heir")}},
		"given slots":               {groups: []plan.Group{owner("heir"), owner("old")}},
		"being given a slot":        {groups: []plan.Group{owner("heir"), {Primary: up("old"), Importing: true}}},
		"in a drained group":        {groups: []plan.Group{owner("other"), {Primary: up("heir"), Replicas: []plan.Server{up("old")}}}},
		"an empty primary":          {groups: []plan.Group{owner("heir"), {Primary: up("old")}}, parted: true},
		"following the slots":       {groups: []plan.Group{owner("other", up("old")), owner("heir")}, parted: true},
		"a silent primary":          {groups: []plan.Group{owner("heir"), {Primary: silent}}, doubtful: true},
		"yet to hear of any change": {groups: []plan.Group{owner("other", replaced), owner("heir")}, doubtful: true},
	} {
		primary, parted, doubtful := lineup{"heir", "old"}.compare(plan.State{Groups: c.groups})
		var want []plan.Server
		if c.parted {
			want = append(want, up("old"))
		}
		if !slices.Equal(parted, want) || c.parted && primary.ID != "heir" || doubtful != c.doubtful {
			t.Errorf("%s: %v should follow %v; doubtful: %t", name, parted, primary, doubtful)
		}
	}
}
