package control

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack"
)

// reviveBeside restarts a former primary, and lets it hear of nobody but its heir until it has given up the heir's slots.
func (c *crossing) reviveBeside(old, heir *stack.Server) {
	for _, s := range slices.DeleteFunc(c.grid.Servers(), func(s *stack.Server) bool { return s == old || s == heir }) {
		s.Freeze()
		defer s.Thaw()
	}
	c.must(old.Restart(c.ctx))
	c.awaitLoss(old, server.SlotWidth)
}

func (c *crossing) awaitLoss(s *stack.Server, slot int) {
	c.must(server.Await(c.ctx, func() error {
		view, err := s.Nodes(c.ctx)
		if err == nil && view.Myself().Owns(slot) {
			return errors.New("it still has the slot")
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
	c.awaitLoss(c.server(source), 0)
	if err := c.server(source).IsPrimary(c.ctx); err != nil {
		c.Fatalf("it has rejoined unaided: %v", err)
	}
	if err := c.step.move(c.ctx, plan.Step{To: c.state.Groups[1].Primary.Ref, Slots: slotZero}); err == nil || !strings.Contains(err.Error(), "has rejoined") {
		c.Fatalf("a move does not wait for it: %v", err)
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
		groups  []plan.Group
		parted  []plan.Server
		settled bool
	}{
		"still the primary":         {groups: []plan.Group{owner("old", up("heir"))}, settled: true},
		"its heir's replica":        {groups: []plan.Group{owner("heir", up("old"))}, settled: true},
		"its heir's silent replica": {groups: []plan.Group{owner("heir", silent)}, settled: true},
		"removed":                   {groups: []plan.Group{owner("heir")}, settled: true},
		"given slots":               {groups: []plan.Group{owner("heir"), owner("old")}, settled: true},
		"importing since a restart": {groups: []plan.Group{owner("heir"), {Primary: up("old"), Importing: true}}, parted: []plan.Server{up("old")}},
		"drained":                   {groups: []plan.Group{owner("other"), {Primary: up("old"), Replicas: []plan.Server{up("heir")}}}, settled: true},
		"a replica has migrated":    {groups: []plan.Group{owner("old", up("heir")), owner("other", up("spare"))}, settled: true},
		"an empty primary":          {groups: []plan.Group{owner("heir"), {Primary: up("old")}}, parted: []plan.Server{up("old")}},
		"with a follower":           {groups: []plan.Group{owner("heir"), {Primary: up("old"), Replicas: []plan.Server{up("spare")}}}, parted: []plan.Server{up("spare"), up("old")}},
		"following the slots":       {groups: []plan.Group{owner("other", up("old"), up("theirs")), owner("heir")}, parted: []plan.Server{up("old")}},
		"silent in another group":   {groups: []plan.Group{owner("other", silent), owner("heir")}},
		"a silent primary":          {groups: []plan.Group{owner("heir"), {Primary: silent}}},
		"yet to hear of anything":   {groups: []plan.Group{owner("other", replaced), owner("heir")}},
		"yet to be replaced":        {groups: []plan.Group{{Primary: up("old"), Replicas: []plan.Server{up("heir")}, Slots: slotZero, Overclaims: true}}},
	} {
		heir, parted, settled := lineup{Primary: "old", Replicas: []string{"heir", "spare"}}.compare(plan.State{Groups: c.groups})
		if !slices.Equal(parted, c.parted) || len(parted) > 0 && heir.ID != "heir" || settled != c.settled {
			t.Errorf("%s: %v should follow %v; settled: %t", name, parted, heir, settled)
		}
	}
}

func TestAReplicaInTheWrongGroupLeavesItOnlyWhenThatIsSafe(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		problem        string
		linked, leaves bool
	}{
		"in sync":                {linked: true, leaves: true},
		"yet to get its copy":    {},
		"its primary is frozen":  {problem: "no reply", linked: true},
		"its primary has exited": {problem: "connection refused"},
	} {
		state := plan.State{Groups: []plan.Group{{
			Primary:  plan.Server{Ref: plan.Ref{ID: "other"}, Problem: c.problem},
			Replicas: []plan.Server{{Ref: plan.Ref{ID: "old"}, Linked: c.linked}},
			Slots:    slotZero,
		}, {Primary: plan.Server{Ref: plan.Ref{ID: "heir"}}, Slots: slotZero}}}
		l := lineup{Primary: "old", Replicas: []string{"heir"}}
		if leaves, err := l.mayLeave(state), l.awaited(state); leaves != c.leaves || err == nil {
			t.Errorf("%s: it may leave: %t; a move gets %v", name, leaves, err)
		}
	}
}

func TestAMoveNamesTheKeysThatKeepAFormerPrimaryOut(t *testing.T) {
	t.Parallel()
	state := plan.State{Groups: []plan.Group{
		{Primary: plan.Server{Ref: plan.Ref{ID: "heir"}}, Slots: slotZero},
		{Primary: plan.Server{Ref: plan.Ref{ID: "old"}, Keys: 7}},
	}}
	if err := (lineup{Primary: "old", Replicas: []string{"heir"}}).awaited(state); err == nil || !strings.Contains(err.Error(), "has 7 keys") {
		t.Error(err)
	}
}

func TestAPrimaryThatLostItsKeysWithItsSlotsCopiesThemAgain(t *testing.T) {
	t.Parallel()
	c := newCrossingAmong(t, 2)
	old, heir := c.server(c.state.Groups[0].Primary), c.server(c.state.Groups[0].Replicas[0])
	c.must(old.Run(c.ctx, "CONFIG", "SET", "repl-ping-replica-period", "3600", "cluster-allow-replica-migration", "no"))
	c.must(heir.OutbidPrimary(c.ctx))
	// With one slot more, the heir is not taken for a successor.
	c.must(heir.Transact(c.ctx, [][]string{{"CLUSTER", "DELSLOTS", "16383"}, {"CLUSTER", "ADDSLOTS", "16383"}, {"CLUSTER", "FAILOVER", "TAKEOVER"}}))
	c.awaitLoss(old, 0)
	c.must(server.Await(c.ctx, func() error { return server.Replicate(c.ctx, old.Conn, heir.Conn) }))
	c.must(awaitServing(c.ctx, []*server.Conn{old.Conn}))
	if keys, err := old.Int(c.ctx, "DBSIZE"); keys != int64(len(c.keys)) {
		t.Errorf("it has %d of %d keys: %v", keys, len(c.keys), err)
	}
}
