package view_test

import (
	"errors"
	"testing"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// A growing grid is two groups with two rows, and an empty primary for the slot of one of them.
type growing struct {
	*fixture
	servers *stack.Grid
	target  *stack.Server
	slot    int
}

func newGrowing(t *testing.T) growing {
	t.Parallel()
	g := growing{servers: stacktest.Grid(t, stack.GridConfig{Groups: 2, Replicas: 1})}
	g.fixture = newFixture(t, g.servers)
	g.write(g.Put("ann", "1", `{"id":1}`).Put("bob", "2", `{"id":2}`))
	added, err := g.servers.StartServers(t.Context(), 1)
	g.must(err)
	g.target, g.slot = added[0], grid.Slot(g.RowKey("ann"))
	var conns []*server.Conn
	for _, s := range g.servers.Servers() {
		conns = append(conns, s.Conn)
	}
	g.must(server.Introduce(t.Context(), conns))
	g.must(server.Await(t.Context(), func() error { return g.target.Serving(t.Context()) }))
	return g
}

// scan calls meanwhile at the first row.
func (g growing) scan(meanwhile func()) (rows int, err error) {
	err = g.reader.Scan(g.t.Context(), g.Name, func(_, _ []byte) error {
		if rows++; rows == 1 && meanwhile != nil {
			meanwhile()
		}
		return nil
	})
	return rows, err
}

func TestScanMissesNoRowOnTheWordOfAServerThatIsCutOff(t *testing.T) {
	g := newGrowing(t)
	ctx, all, source := t.Context(), g.servers.Servers(), g.slot*2/grid.Slots*2
	// The other group's replica hears nothing, on Valkey.
	g.must(all[3-source].Run(ctx, "DEBUG", "DROP-CLUSTER-PACKET-FILTER", "-2"))
	move := server.Move{Slots: []int{g.slot}, From: all[source].Conn, To: g.target.Conn}
	g.must(move.Open(ctx))
	g.must(move.Drain(ctx, g.slot, func(keys []string) error { return move.Send(ctx, keys) }))
	g.must(move.Close(ctx, nil))
	whole := 0
	for range 30 {
		if rows, err := g.scan(nil); err == nil && rows == 2 {
			whole++
		} else if err == nil {
			t.Fatalf("a scan gave %d of 2 rows", rows)
		}
	}
	if whole == 0 {
		t.Error("no scan succeeded")
	}
}

func TestScanFailsWhileASlotIsHalfMoved(t *testing.T) {
	g := newGrowing(t)
	move, err := g.servers.BeginMove(t.Context(), g.slot, g.target)
	g.must(err)
	g.must(move.Keys(t.Context(), g.RowKey("ann")))
	if rows, err := g.scan(nil); !errors.Is(err, grid.ErrMoving) {
		t.Errorf("it gave %d of 2 rows: %v", rows, err)
	}
}

func TestScanFailsIfASlotChangesHands(t *testing.T) {
	g := newGrowing(t)
	if _, err := g.scan(func() { g.must(g.servers.MoveSlot(t.Context(), g.slot, g.target)) }); !errors.Is(err, grid.ErrMoving) {
		t.Errorf("it gave %v", err)
	}
}

func TestScanFailsIfAPrimaryRestarts(t *testing.T) {
	t.Parallel()
	servers := stacktest.Grid(t, stack.GridConfig{})
	g := growing{fixture: newFixture(t, servers)}
	g.write(g.Put("ann", "1", `{"id":1}`))
	only := servers.Servers()[0]
	g.must(only.Run(t.Context(), "SAVE"))
	if _, err := g.scan(func() { g.must(only.Restart(t.Context())) }); err == nil {
		t.Error("it succeeded")
	}
}
