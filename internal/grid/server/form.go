package server

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

const (
	// SlotWidth is the number of hash slots in each of the 1,024 slots that Siding places.
	SlotWidth = 16
	// pollInterval paces waits on state that servers announce in no other way.
	pollInterval = 20 * time.Millisecond
	// gossipInterval is how often servers look at their cluster links.
	gossipInterval = 100 * time.Millisecond
	// patience bounds a command whose context has no deadline.
	patience = 2 * time.Minute
)

// Await calls check until it returns nil. When ctx ends first, the error holds check's last complaint.
func Await(ctx context.Context, check func() error) error {
	return clock.Await(ctx, pollInterval, check)
}

// Share returns the hash slots of group i out of n in a new cluster.
func Share(i, n int) Range {
	const slots = HashSlots / SlotWidth
	return Range{i * slots / n * SlotWidth, (i+1)*slots/n*SlotWidth - 1}
}

// Form makes one cluster of empty servers and waits until it serves. The first server of each
// group becomes its primary. Calling it again finishes what an interrupted call began.
func Form(ctx context.Context, groups [][]*Conn) error {
	for i, group := range groups {
		if err := claim(ctx, group[0], Share(i, len(groups)), i+1); err != nil {
			return err
		}
	}
	all := slices.Concat(groups...)
	if err := Introduce(ctx, all); err != nil {
		return err
	}
	for _, group := range groups {
		for _, replica := range group[1:] {
			if err := Replicate(ctx, replica, group[0]); err != nil {
				return err
			}
		}
	}
	return Settle(ctx, all)
}

func claim(ctx context.Context, c *Conn, share Range, epoch int) error {
	nodes, err := c.Nodes(ctx)
	if err != nil {
		return err
	}
	if _, taken := nodes.Find(func(n Node) bool { return n.Owns(share.First) }); taken {
		return nil
	}
	// Distinct epochs from the start spare the cluster its slow way of resolving ties.
	if len(nodes) == 1 && nodes[0].Epoch == 0 {
		if err := c.Run(ctx, "CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(epoch)); err != nil {
			return err
		}
	}
	return c.Run(ctx, "CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(share.First), strconv.Itoa(share.Last))
}

// Replicate makes replica follow primary, which it must know already.
func Replicate(ctx context.Context, replica, primary *Conn) error {
	id, err := primary.Text(ctx, "CLUSTER", "MYID")
	if err != nil {
		return err
	}
	nodes, err := replica.Nodes(ctx)
	if err != nil || nodes.Myself().PrimaryID == id {
		return err
	}
	if err := replica.diverge(ctx); err != nil {
		return err
	}
	return replica.Run(ctx, "CLUSTER", "REPLICATE", id)
}

// diverge takes a former primary past the point where its successor took over, so that it gets a full
// copy. Redis 7.0 drops the keys of lost slots without a trace in the replication stream, and would
// carry on from there as a replica without them.
func (c *Conn) diverge(ctx context.Context) error {
	before, err := c.Fields(ctx, "INFO", "replication")
	if err != nil || before["role"] != "master" || before["repl_backlog_active"] != "1" {
		return err
	}
	// A WAIT that cannot be met asks the replicas for their offsets, through the stream.
	if err := c.Run(ctx, "WAIT", strconv.FormatInt(before.Int("connected_slaves")+1, 10), "1"); err != nil {
		return err
	}
	after, err := c.Fields(ctx, "INFO", "replication")
	if err == nil && after["master_repl_offset"] == before["master_repl_offset"] {
		return fmt.Errorf("the writes of %s are paused", c.Addr)
	}
	return err
}

// Introduce waits until every server knows what each of the others says about itself: its role
// and its slots. Gossip alone takes seconds for that, so a server that is misunderstood is made
// to greet the other again, which carries its state.
func Introduce(ctx context.Context, conns []*Conn) error {
	return clock.Await(ctx, gossipInterval, func() error {
		views := make([]Nodes, len(conns))
		for i, c := range conns {
			var err error
			if views[i], err = c.Nodes(ctx); err != nil {
				return err
			}
		}
		var pending error
		for i, speaker := range conns {
			me := views[i].Myself()
			for j, listener := range conns {
				seen, known := views[j].ByID(me.ID)
				if known && seen.PrimaryID == me.PrimaryID && slices.Equal(seen.Slots, me.Slots) {
					continue
				}
				pending = speaker.remind(ctx, listener, views[j])
			}
		}
		return pending
	})
}

// Greet makes the server send its state to another now, joining their clusters if they differ.
func (c *Conn) Greet(ctx context.Context, addr, busPort string) error {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return err
	}
	return c.Run(ctx, "CLUSTER", "MEET", host, port, busPort)
}

// Settle waits until the servers agree, the cluster serves and every replica is in sync.
func Settle(ctx context.Context, conns []*Conn) error {
	if err := Introduce(ctx, conns); err != nil {
		return err
	}
	for _, c := range conns {
		if err := Await(ctx, func() error { return c.Serving(ctx) }); err != nil {
			return err
		}
	}
	return nil
}

// Serving returns nil if the server sees a working cluster and, as a replica, has its primary's data.
func (c *Conn) Serving(ctx context.Context) error {
	cluster, err := c.Fields(ctx, "CLUSTER", "INFO")
	if err != nil {
		return err
	}
	if cluster["cluster_state"] != "ok" {
		return fmt.Errorf("%s reports that the cluster is down", c.Addr)
	}
	return c.InSync(ctx)
}

// IsPrimary returns nil if the server is a primary.
func (c *Conn) IsPrimary(ctx context.Context) error {
	info, err := c.Fields(ctx, "INFO", "replication")
	if err == nil && info["role"] != "master" {
		return fmt.Errorf("%s is still a replica", c.Addr)
	}
	return err
}

// InSync returns nil if the server is a primary, or a replica that follows one.
func (c *Conn) InSync(ctx context.Context) error {
	info, err := c.Fields(ctx, "INFO", "replication")
	if err != nil {
		return err
	}
	if info["role"] == "slave" && info["master_link_status"] != "up" {
		return fmt.Errorf("%s has not caught up with its primary", c.Addr)
	}
	return nil
}

// LogTail returns the end of a log file's text, for an error message.
func LogTail(log []byte) string {
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return strings.Join(lines[max(0, len(lines)-8):], "\n")
}
