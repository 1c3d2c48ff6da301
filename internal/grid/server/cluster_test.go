package server_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The node time-out is so long that the test would end before Redis held another election.
func TestSwitchOverAgainAndAgain(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 1, Replicas: 1, Settings: map[string]string{"cluster-node-timeout": "600000"}})
	primary, replica := g.Servers()[0], g.Servers()[1]
	for want := int64(1); want <= 5; want++ {
		if n, err := primary.Int(ctx, "INCR", "n"); n != want {
			t.Fatalf("got %d, %v; want %d", n, err, want)
		}
		must(t, server.Await(ctx, func() error { return replica.SwitchOver(ctx) }))
		must(t, g.Settle(ctx))
		primary, replica = replica, primary
	}
}

// The writer pauses the primary itself, which is as if the switch-over's pause came just after it.
func TestASwitchOverConfirmsAWriteThatWaitsForItsReplica(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 1, Replicas: 1, Settings: map[string]string{"cluster-node-timeout": "600000"}})
	primary, replica := g.Servers()[0], g.Servers()[1]
	writer := server.NewConn(primary.Addr, server.Auth{})
	defer writer.Close()
	confirmed := make(chan error, 1)
	go func() {
		replies, err := writer.Pipeline(ctx, [][]string{{"SET", "k", "v"}, {"CLIENT", "PAUSE", "10000", "WRITE"}, {"WAIT", "1", "0"}})
		if err == nil {
			if n, _ := replies[2].AsInt64(); n != 1 {
				err = fmt.Errorf("%d replicas confirmed the write", n)
			}
		}
		confirmed <- err
	}()
	must(t, server.Await(ctx, func() error {
		if n, err := primary.Int(ctx, "EXISTS", "k"); n == 0 {
			return fmt.Errorf("the write has not come: %w", err)
		}
		return nil
	}))
	must(t, server.Await(ctx, func() error { return replica.SwitchOver(ctx) }))
	must(t, <-confirmed)
}

func TestAnEarlierWinnerOutbidsTheDeadPrimary(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 3, Replicas: 1, Settings: map[string]string{"cluster-node-timeout": "600000"}})
	primary := g.Servers()[0]
	replicas, err := g.ReplicasOf(ctx, primary)
	must(t, err)
	heir := replicas[0]
	for _, next := range []*stack.Server{heir, primary} {
		must(t, server.Await(ctx, func() error { return next.SwitchOver(ctx) }))
		must(t, g.Settle(ctx))
	}
	old, err := primary.Nodes(ctx)
	must(t, err)
	primary.Kill()
	must(t, heir.Replace(ctx))
	view, err := heir.Nodes(ctx)
	must(t, err)
	if got, outbid := view.Myself().Epoch, old.Myself().Epoch; got <= outbid {
		t.Fatalf("the heir has epoch %d, and the dead primary %d", got, outbid)
	}
}

func TestAReplicaWithItsPrimarysEpochOutbidsIt(t *testing.T) {
	t.Parallel()
	for name, alone := range map[string]bool{"beside another server": false, "alone": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
			defer cancel()
			g := stacktest.Grid(t, stack.GridConfig{Groups: 1, Replicas: 2})
			primary := g.Servers()[0]
			replicas, err := g.ReplicasOf(ctx, primary)
			must(t, err)
			heir := replicas[0]
			must(t, stack.Tie(ctx, primary, heir, replicas[1]))
			tied, err := primary.Bid(ctx)
			must(t, err)
			primary.Kill()
			if alone {
				replicas[1].Kill()
			}
			must(t, heir.Replace(ctx))
			view, err := heir.Nodes(ctx)
			must(t, err)
			if me := view.Myself(); me.Epoch <= tied || len(me.Slots) == 0 {
				t.Fatalf("the heir has epoch %d and the slots %v, and the dead primary epoch %d", me.Epoch, me.Slots, tied)
			}
		})
	}
}

func TestASlotChangesHandsOnlyOnceTheTargetKnowsTheSourcesEpoch(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 2, Settings: map[string]string{"cluster-node-timeout": "600000"}})
	from, to := g.Servers()[0], g.Servers()[1]
	for slot := range 3 {
		move := server.Move{Slots: []int{slot}, From: from.Conn, To: to.Conn}
		must(t, move.Open(ctx))
		// The target has the highest epoch that it knows of, and gossip brings the new one only in a second or so.
		must(t, from.Run(ctx, "CLUSTER", "BUMPEPOCH"))
		view, err := from.Nodes(ctx)
		must(t, err)
		bumped := view.Myself().Epoch
		must(t, move.Close(ctx, nil))
		view, err = to.Nodes(ctx)
		must(t, err)
		if got := view.Myself().Epoch; got <= bumped {
			t.Fatalf("the target took hash slot %d at epoch %d, which does not outbid %d", slot, got, bumped)
		}
		must(t, g.Settle(ctx))
	}
}
