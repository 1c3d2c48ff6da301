package stack

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid/server"
)

// Primaries lists the live servers that are primaries now.
func (g *Grid) Primaries(ctx context.Context) ([]*Server, error) {
	return g.withInfo(ctx, "role", "master")
}

// ReplicasOf lists the live servers that follow primary now.
func (g *Grid) ReplicasOf(ctx context.Context, primary *Server) ([]*Server, error) {
	return g.withInfo(ctx, "master_port", strconv.Itoa(primary.config.Port))
}

func (g *Grid) withInfo(ctx context.Context, field, value string) ([]*Server, error) {
	var found []*Server
	for _, s := range g.live() {
		info, err := s.Fields(ctx, "INFO", "replication")
		if err != nil {
			return nil, err
		}
		if info[field] == value {
			found = append(found, s)
		}
	}
	return found, nil
}

// KeySlot returns a key's hash slot in a cluster.
func (g *Grid) KeySlot(ctx context.Context, key string) (int, error) {
	live := g.live()
	if len(live) == 0 {
		return 0, fmt.Errorf("find the slot of %q: no server is running", key)
	}
	slot, err := live[0].Int(ctx, "CLUSTER", "KEYSLOT", key)
	return int(slot), err
}

// Owner returns the live primary that serves a hash slot.
func (g *Grid) Owner(ctx context.Context, slot int) (*Server, error) {
	if g.config.Groups == 0 {
		return g.Servers()[0], nil
	}
	for _, s := range g.live() {
		nodes, err := s.Nodes(ctx)
		if err != nil {
			return nil, err
		}
		if nodes.Myself().Owns(slot) {
			return s, nil
		}
	}
	return nil, fmt.Errorf("no live server owns hash slot %d", slot)
}

// Settle waits until the live servers of a cluster agree on roles and slots, serve, and list
// every live replica. Every group must have a live primary.
func (g *Grid) Settle(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	live := g.live()
	if g.config.Groups > 0 {
		if err := server.Settle(ctx, conns(live)); err != nil {
			return err
		}
	}
	for _, s := range slices.Backward(live) { // replicas first, since they make their primaries fork
		if err := clock.Await(ctx, pollInterval, func() error {
			if err := s.atRest(ctx); err != nil || g.config.Groups == 0 {
				return err
			}
			return announceReplica(ctx, s, live)
		}); err != nil {
			return err
		}
	}
	return nil
}

// announceReplica checks that all servers list s in CLUSTER SLOTS if it replicates any slot.
// They do so only after hearing that its offset has left zero.
func announceReplica(ctx context.Context, s *Server, all []*Server) error {
	nodes, err := s.Nodes(ctx)
	if err != nil {
		return err
	}
	me := nodes.Myself()
	if primary, _ := nodes.ByID(me.PrimaryID); len(primary.Slots) == 0 {
		return nil
	}
	var pending error
	for _, other := range all {
		slots, err := other.Do(ctx, "CLUSTER", "SLOTS")
		if err != nil {
			return err
		}
		if !strings.Contains(slots.String(), me.ID) {
			pending = errors.Join(fmt.Errorf("%s does not list the replica %s", other.Addr, s.Addr),
				s.Greet(ctx, other.Addr, strconv.Itoa(other.config.BusPort)))
		}
	}
	return pending
}

// AddGroup adds a primary with no slots, and the configured number of replicas. It returns the primary.
func (g *Grid) AddGroup(ctx context.Context) (*Server, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	group, err := g.StartServers(ctx, 1+g.config.Replicas)
	if err != nil {
		return nil, err
	}
	if err := server.Introduce(ctx, conns(g.live())); err != nil {
		return nil, err
	}
	for _, replica := range group[1:] {
		if err := server.Replicate(ctx, replica.Conn, group[0].Conn); err != nil {
			return nil, err
		}
	}
	return group[0], g.Settle(ctx)
}

// Failover promotes a cluster's replica and waits until the cluster agrees. A live primary hands
// over without loss and becomes a replica; a dead or frozen one is replaced at once.
func (g *Grid) Failover(ctx context.Context, replica *Server) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// A handover is abandoned after five seconds, so it may have to be asked for again.
	err := clock.Await(ctx, pollInterval, func() error {
		nodes, err := replica.Nodes(ctx)
		if err != nil || nodes.Myself().Is("master") {
			return err
		}
		primary, _ := nodes.ByID(nodes.Myself().PrimaryID)
		if slices.ContainsFunc(g.live(), func(s *Server) bool { return s.Addr == primary.Addr }) {
			return replica.SwitchOver(ctx)
		}
		return replica.Replace(ctx)
	})
	if err != nil {
		return err
	}
	return g.Settle(ctx)
}

// Tie gives a primary and its replica the same epoch, the cluster's highest, as joining at one moment
// can. It takes another replica to raise the bidding.
func Tie(ctx context.Context, primary, replica, other *Server) error {
	return server.Await(ctx, func() error {
		if err := other.Raise(ctx, primary.Conn, replica.Conn); err != nil {
			return err
		}
		a, primaryErr := primary.Bid(ctx)
		b, replicaErr := replica.Bid(ctx)
		if a != b {
			return errors.Join(fmt.Errorf("the epochs are %d and %d", a, b), primaryErr, replicaErr)
		}
		return errors.Join(primaryErr, server.Outbid(ctx, primary.Conn, replica.Conn))
	})
}

// SlotMove is a hash slot on its way between two primaries. Until Finish, clients get ASK for
// keys that have left, and TRYAGAIN for commands whose keys are on both sides.
type SlotMove struct {
	From *Server

	grid *Grid
	move server.Move
}

// BeginMove opens the move of a hash slot, and moves no key yet.
func (g *Grid) BeginMove(ctx context.Context, slot int, to *Server) (*SlotMove, error) {
	from, err := g.Owner(ctx, slot)
	if err != nil {
		return nil, err
	}
	m := &SlotMove{From: from, grid: g, move: server.Move{Slots: []int{slot}, From: from.Conn, To: to.Conn}}
	return m, m.move.Open(ctx)
}

// Keys moves the named keys.
func (m *SlotMove) Keys(ctx context.Context, keys ...string) error { return m.move.Send(ctx, keys) }

// Finish moves the remaining keys and gives the slot to its new owner.
func (m *SlotMove) Finish(ctx context.Context) error {
	if err := m.move.Drain(ctx, m.move.Slots[0], func(keys []string) error { return m.move.Send(ctx, keys) }); err != nil {
		return err
	}
	primaries, err := m.grid.Primaries(ctx)
	if err != nil {
		return err
	}
	return m.move.Close(ctx, conns(primaries))
}

// MoveSlot moves a hash slot key by key. It does nothing if the slot is there already.
func (g *Grid) MoveSlot(ctx context.Context, slot int, to *Server) error {
	if owner, err := g.Owner(ctx, slot); err != nil || owner == to {
		return err
	}
	move, err := g.BeginMove(ctx, slot, to)
	if err != nil {
		return err
	}
	return move.Finish(ctx)
}
