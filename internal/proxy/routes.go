package proxy

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/grid"
)

// homeSlot's owner takes the commands that have no key. Publishers and subscribers meet there, which
// makes PUBLISH count its receivers rightly.
const homeSlot = 0

const blockSlots = 64

// routes is what a loop knows of a grid.
type routes struct {
	site     *site
	topology *grid.Topology
	// epoch changes with the topology. A command routed in a later epoch could overtake one that is
	// about to be redirected.
	epoch int
	// primaries is parallel to topology.Groups.
	primaries []*node
	// newcomers are the replicas that writes do not wait for.
	newcomers []string
	// blocks has the owner of each run of blockSlots slots, or nil if it has several. Unlike the
	// topology's table, it stays in the processor's cache.
	blocks [grid.Slots / blockSlots]*node
	byAddr map[string]*node
	lanes  map[laneKey]*lane
	// plain has the lanes of RESP2 and of RESP3 for each effect.
	plain [2][effects]*lane
}

// A node is a server of the grid.
type node struct {
	routes *routes
	addr   string
	index  int
	// primary says that it owns slots, and retired that it has lost its place in the topology.
	primary, retired bool
	// replicas is how many must confirm a write. A former primary keeps its last number.
	replicas int
	// trialUntil is trialPeriod after that number last rose.
	trialUntil time.Duration
	// reader is the replica that this loop reads from, or the node itself.
	reader *node
	// Until downUntil no connection is tried, since the last one failed for downReason.
	downUntil  time.Duration
	downReason string
	stats      tally
}

// A laneKind says what a lane's links are for. A command may use a lane of a later kind than its own.
type laneKind uint8

const (
	replicaLane laneKind = iota
	primaryLane
	// writeLane keeps other clients' reads from waiting for replicas.
	writeLane
	// confinedLane logs in as a server user that has only the client's rights.
	confinedLane
)

type laneKey struct {
	kind  laneKind
	proto int
	// confinement is set for a confinedLane.
	confinement *confinement
	// roaming lanes carry only roaming reads. Hasty ones wait less for a silent server.
	roaming, hasty bool
}

// A lane is a set of links that are set up alike. Commands to one key keep their order within a lane.
type lane struct {
	laneKey
	// shared has at most one link for each node, at the node's index.
	shared []*link
	// spare holds links that are free to be borrowed.
	spare map[*node][]*link
}

func newRoutes(s *site) routes {
	return routes{site: s, byAddr: map[string]*node{}, lanes: map[laneKey]*lane{}}
}

func (rs *routes) lane(key laneKey) *lane {
	if rs.lanes[key] == nil {
		rs.lanes[key] = &lane{laneKey: key, spare: map[*node][]*link{}}
	}
	return rs.lanes[key]
}

func (rs *routes) node(addr string) *node {
	if rs.byAddr[addr] == nil {
		rs.byAddr[addr] = &node{routes: rs, addr: addr, index: len(rs.byAddr)}
	}
	return rs.byAddr[addr]
}

func (rs *routes) owner(slot int) *node {
	if n := rs.blocks[slot/blockSlots]; n != nil {
		return n
	}
	return rs.primaries[rs.topology.Owner(slot)]
}

// suspectTopology has the topology of the node's grid read again soon.
func (n *node) suspectTopology() { n.routes.site.stale.Ring() }

// follow brings the nodes in line with a topology, and reports whether that is a new one.
func (rs *routes) follow(topology *grid.Topology, replicaReads bool) bool {
	if topology == rs.topology {
		return false
	}
	for _, n := range rs.primaries {
		n.primary, n.retired, n.reader.retired = false, true, true
	}
	rs.topology, rs.primaries = topology, nil
	rs.epoch++
	for _, group := range topology.Groups {
		n := rs.node(group.Primary)
		n.primary, n.retired, n.reader = true, false, n
		rs.primaries = append(rs.primaries, n)
		if len(group.Replicas) > 0 && replicaReads {
			n.reader = rs.node(group.Replicas[rand.IntN(len(group.Replicas))])
			n.reader.retired = false
		}
	}
	for slot := range grid.Slots {
		if n, block := rs.primaries[topology.Owner(slot)], &rs.blocks[slot/blockSlots]; slot%blockSlots == 0 {
			*block = n
		} else if *block != n {
			*block = nil
		}
	}
	return true
}

func (l *loop) adopt(topology *grid.Topology) {
	if !l.follow(topology, l.options.ReplicaReads) {
		return
	}
	l.countReplicas()
	reads, writes := primaryLane, primaryLane
	if slices.ContainsFunc(topology.Groups, func(g grid.Group) bool { return len(g.Replicas) > 0 }) {
		if !l.options.SkipReplicaWait {
			writes = writeLane
		}
		if l.options.ReplicaReads {
			reads = replicaLane
		}
	}
	for i := range l.plain {
		for effect, kind := range [effects]laneKind{reading: reads, notifying: primaryLane, writing: writes} {
			l.plain[i][effect] = l.lane(laneKey{kind: kind, proto: 2 + i})
		}
	}
	for c := range l.clients {
		if c.subscriber != nil {
			c.subscriber.stale = true
			c.wake()
		}
	}
}

// sharedLink returns the lane's link to a node, or nil if the node is down.
func (l *loop) sharedLink(ln *lane, n *node) *link {
	for n.index >= len(ln.shared) {
		ln.shared = append(ln.shared, nil)
	}
	if ln.shared[n.index] == nil {
		ln.shared[n.index] = l.open(ln, n)
	}
	return ln.shared[n.index]
}

// borrowLink returns a link for one client alone, or nil if the node is down.
func (l *loop) borrowLink(ln *lane, n *node, c *client) *link {
	var k *link
	if spare := ln.spare[n]; len(spare) > 0 {
		k, ln.spare[n] = spare[len(spare)-1], spare[:len(spare)-1]
	} else if k = l.open(ln, n); k == nil {
		return nil
	}
	k.borrower = c
	return k
}
