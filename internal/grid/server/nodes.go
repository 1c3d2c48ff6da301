package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Node is one line of CLUSTER NODES: a member of the cluster as one server sees it.
type Node struct {
	ID        string
	Addr      string
	BusPort   string
	Flags     []string
	PrimaryID string // empty for a primary
	Epoch     uint64
	Slots     []Range
	// Migrating and Importing map a hash slot to the other node's ID. A server reports only its own.
	Migrating, Importing map[int]string
}

// Is reports whether the node has a flag such as "myself", "master", "fail" or "handshake".
func (n Node) Is(flag string) bool { return slices.Contains(n.Flags, flag) }

// Failing reports whether the node is suspected or known to be down.
func (n Node) Failing() bool { return n.Is("fail") || n.Is("fail?") || n.Is("noaddr") }

// Owns reports whether the node serves a hash slot.
func (n Node) Owns(slot int) bool {
	return slices.ContainsFunc(n.Slots, func(r Range) bool { return r.First <= slot && slot <= r.Last })
}

// Nodes is one server's view of the cluster.
type Nodes []Node

// Find returns the first node that matches.
func (ns Nodes) Find(match func(Node) bool) (Node, bool) {
	if i := slices.IndexFunc(ns, match); i >= 0 {
		return ns[i], true
	}
	return Node{}, false
}

// ByID returns the node with the given ID.
func (ns Nodes) ByID(id string) (Node, bool) { return ns.Find(func(n Node) bool { return n.ID == id }) }

// ReplicasOf returns the nodes that follow the primary with the given ID.
func (ns Nodes) ReplicasOf(id string) Nodes {
	return slices.DeleteFunc(slices.Clone(ns), func(n Node) bool { return n.PrimaryID != id })
}

// Myself returns the server whose view this is.
func (ns Nodes) Myself() Node {
	me, _ := ns.Find(func(n Node) bool { return n.Is("myself") })
	return me
}

// Nodes reads the server's view of the cluster.
func (c *Conn) Nodes(ctx context.Context) (Nodes, error) {
	text, err := c.Text(ctx, "CLUSTER", "NODES")
	if err != nil {
		return nil, err
	}
	return ParseNodes(text)
}

// ParseNodes reads a CLUSTER NODES reply or a nodes.conf file. It leaves out nodes that are still
// shaking hands, whose IDs are made up.
func ParseNodes(text string) (Nodes, error) {
	var nodes Nodes
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0] == "vars" {
			continue
		}
		node, err := parseNode(fields)
		if err != nil {
			return nil, fmt.Errorf("read cluster node %q: %w", strings.TrimSpace(line), err)
		}
		if !node.Is("handshake") {
			nodes = append(nodes, node)
		}
	}
	return nodes, nil
}

func parseNode(fields []string) (Node, error) {
	if len(fields) < 8 {
		return Node{}, fmt.Errorf("%d fields, expected at least 8", len(fields))
	}
	node := Node{ID: fields[0], Flags: strings.Split(fields[2], ","), Migrating: map[int]string{}, Importing: map[int]string{}}
	endpoint, _, _ := strings.Cut(fields[1], ",")
	node.Addr, node.BusPort, _ = strings.Cut(endpoint, "@")
	if i := strings.LastIndexByte(node.Addr, ':'); i >= 0 { // servers print IPv6 addresses without brackets
		node.Addr = net.JoinHostPort(node.Addr[:i], node.Addr[i+1:])
	}
	if fields[3] != "-" {
		node.PrimaryID = fields[3]
	}
	var err error
	if node.Epoch, err = strconv.ParseUint(fields[6], 10, 64); err != nil {
		return Node{}, err
	}
	for _, field := range fields[8:] {
		if err := node.addSlots(strings.Trim(field, "[]")); err != nil {
			return Node{}, err
		}
	}
	return node, nil
}

func (n *Node) addSlots(field string) error {
	for arrow, open := range map[string]map[int]string{"->-": n.Migrating, "-<-": n.Importing} {
		if text, peer, ok := strings.Cut(field, arrow); ok {
			slot, err := parseSlot(text)
			open[slot] = peer
			return err
		}
	}
	firstText, lastText, isRange := strings.Cut(field, "-")
	if !isRange {
		lastText = firstText
	}
	first, err := parseSlot(firstText)
	if err != nil {
		return err
	}
	last, err := parseSlot(lastText)
	n.Slots = append(n.Slots, Range{first, last})
	return err
}

func parseSlot(text string) (int, error) {
	slot, err := strconv.ParseUint(text, 10, 14)
	return int(slot), err
}

// SavedView returns a server's view of the cluster from its directory, or nil if it has none yet.
func SavedView(dir string) (Nodes, error) {
	text, err := os.ReadFile(filepath.Join(dir, NodesFile))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return ParseNodes(string(text))
}
