package grid_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func TestCallsFollowAMigratingSlot(t *testing.T) {
	t.Parallel()
	ctx, servers := t.Context(), stacktest.Grid(t, stack.GridConfig{Groups: 2})
	client, slot := connect(t, servers), grid.Slot("b")
	before, target := client.Topology(), servers.Servers()[1]
	expect(t, client, "OK", "MSET", "{b}1", "one", "{b}2", "two")
	move, err := servers.BeginMove(ctx, slot, target)
	must(t, err)
	must(t, move.Keys(ctx, "{b}1"))
	left, stayed := expect(t, client, "one", "GET", "{b}1"), expect(t, client, "two", "GET", "{b}2")
	if !left.Resent || stayed.Resent || left.Connection == stayed.Connection {
		t.Errorf("the key that left gives %+v, and the one that stayed %+v", left, stayed)
	}

	var split errgroup.Group
	split.Go(func() error {
		reply, err := client.Command(ctx, slot, "EXISTS", "{b}1", "{b}2")
		if err == nil && reply.Int() != 2 {
			err = errors.New("a key is missing")
		}
		return err
	})
	must(t, server.Await(ctx, func() error {
		stats, err := move.From.Fields(ctx, "INFO", "errorstats")
		if err == nil && stats["errorstat_TRYAGAIN"] == "" {
			err = errors.New("no TRYAGAIN yet")
		}
		return err
	}))
	must(t, move.Finish(ctx))
	must(t, split.Wait())
	must(t, server.Await(ctx, func() error {
		if expect(t, client, "two", "GET", "{b}2").Resent {
			return errors.New("still redirected")
		}
		return nil
	}))
	if after := client.Topology(); after.Equal(before) || after.Groups[after.Owner(slot)].Primary != target.Addr {
		t.Errorf("slot %d is with %v", slot, after.Groups[after.Owner(slot)])
	}
}

func TestCallsOutlastAFailover(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*stack.Server){
		"planned": func(*stack.Server) {}, "killed": (*stack.Server).Kill, "frozen": (*stack.Server).Freeze,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, servers := t.Context(), stacktest.Grid(t, stack.GridConfig{Groups: 2, Replicas: 1})
			client, primary, replica := connect(t, servers), servers.Servers()[0], servers.Servers()[1]
			expect(t, client, "OK", "SET", "b", "kept")
			must(t, server.Await(ctx, func() error {
				reply, err := client.CommandAt(ctx, primary.Addr, "WAIT", "1", "1000")
				if err == nil && reply.Int() != 1 {
					err = errors.New("not replicated")
				}
				return err
			}))
			fault(primary)
			var failover errgroup.Group
			failover.Go(func() error { return servers.Failover(ctx, replica) })
			expect(t, client, "kept", "GET", "b")
			must(t, failover.Wait())
			expect(t, client, "kept", "GETSET", "b", "new")
			if got, err := replica.Text(ctx, "GET", "b"); got != "new" {
				t.Errorf("the new primary has %q, %v", got, err)
			}
		})
	}
}

func TestSingleServerRestarts(t *testing.T) {
	t.Parallel()
	servers := stacktest.Grid(t, stack.GridConfig{})
	client, only := connect(t, servers), servers.Servers()[0]
	first := expect(t, client, "OK", "SET", "k", "v")
	only.Kill()
	if _, err := client.CommandAt(t.Context(), only.Addr, "PING"); err == nil {
		t.Error("a dead server answers")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := client.Command(ctx, 0, "PING"); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), only.Addr) {
		t.Errorf("got %v, want a time-out that names the server", err)
	}
	var restart errgroup.Group
	restart.Go(func() error { return only.RestartEmpty(t.Context()) })
	if expect(t, client, "0", "EXISTS", "k").Connection == first.Connection || client.Disconnects() == 0 {
		t.Error("the new connection cannot be told from the old")
	}
	must(t, restart.Wait())
}

func TestWritesFollowASwapOfSingleServers(t *testing.T) {
	t.Parallel()
	ctx, servers := t.Context(), stacktest.Grid(t, stack.GridConfig{Replicas: 1}).Servers()
	client, err := grid.Connect(ctx, grid.Options{Addrs: []string{servers[0].Addr, servers[1].Addr}})
	must(t, err)
	defer client.Close()
	expect(t, client, "OK", "SET", "k", "old")
	host, port, _ := strings.Cut(servers[1].Addr, ":")
	must(t, servers[1].Run(ctx, "REPLICAOF", "NO", "ONE"))
	must(t, servers[0].Run(ctx, "REPLICAOF", host, port))
	expect(t, client, "OK", "SET", "k", "new")
	if got, err := servers[1].Text(ctx, "GET", "k"); got != "new" {
		t.Errorf("the new primary has %q, %v", got, err)
	}
}

func TestSilentConnectionIsDropped(t *testing.T) {
	t.Parallel()
	client := connect(t, shared.Grid(t, 0, 1))
	// Only this connection goes silent; the server stays a healthy primary.
	_, err := client.CommandAt(t.Context(), client.Topology().Groups[0].Primary, "CLIENT", "REPLY", "OFF")
	if err == nil || !strings.Contains(err.Error(), "silent") {
		t.Errorf("got %v", err)
	}
	expect(t, client, "back", "ECHO", "back")
}
