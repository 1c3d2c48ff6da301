package grid

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/resp"
)

// A Group is a primary with its replicas, as host:port pairs.
type Group struct {
	Primary string
	// Replicas is sorted, and leaves out those that most primaries agree have failed.
	Replicas []string
}

// A Topology says which group owns each hash slot. It never changes once made.
type Topology struct {
	// Cluster is false for a single server, which is one group that owns all slots.
	Cluster bool
	// Groups are those that own slots, in the order of their first slots.
	Groups []Group
	owners [Slots]uint16
}

// Owner returns the index in Groups of the group that owns a slot.
func (t *Topology) Owner(slot int) int { return int(t.owners[slot]) }

func (t *Topology) primaryOf(slot int) string { return t.Groups[t.owners[slot]].Primary }

// Equal reports whether both have the same groups with the same slots.
func (t *Topology) Equal(other *Topology) bool {
	if t == nil || other == nil {
		return t == other
	}
	return t.Cluster == other.Cluster && t.owners == other.owners &&
		slices.EqualFunc(t.Groups, other.Groups, func(a, b Group) bool {
			return a.Primary == b.Primary && slices.Equal(a.Replicas, b.Replicas)
		})
}

// ResolveAddr turns an endpoint named by the server at origin, in a redirection for instance, into
// an address to dial. Servers put no brackets around IPv6 hosts, and no host means their own.
func ResolveAddr(endpoint, origin string) string {
	colon := strings.LastIndexByte(endpoint, ':')
	host, port := strings.Trim(endpoint[:max(colon, 0)], "[]"), endpoint[colon+1:]
	if host == "" || host == "?" {
		host, _, _ = net.SplitHostPort(origin)
	}
	return net.JoinHostPort(host, port)
}

func elements(v resp.Value) []resp.Value { return slices.Collect(v.Elements()) }

// parseRole reads a single server's reply to ROLE.
func parseRole(role resp.Value, origin string) (*Topology, error) {
	parts := elements(role)
	if len(parts) != 3 || string(parts[0].Bytes()) != "master" {
		return nil, errors.New("it is not a primary; give the primary's address")
	}
	group := Group{Primary: origin}
	for replica := range parts[2].Elements() {
		if fields := elements(replica); len(fields) >= 2 {
			group.Replicas = append(group.Replicas, net.JoinHostPort(string(fields[0].Bytes()), string(fields[1].Bytes())))
		}
	}
	slices.Sort(group.Replicas)
	return &Topology{Groups: []Group{group}}, nil
}

// parseCluster reads the replies to CLUSTER SLOTS and CLUSTER NODES. The first has the endpoints
// that clients should use, but hides a replica until it is known to have received a write. Replicas
// that the server says have failed are in their groups, and also in accused.
func parseCluster(slots resp.Value, members server.Nodes, origin string) (t *Topology, accused []suspect, err error) {
	var ownerIDs [Slots]string
	addrs := map[string]string{}
	for entry := range slots.Elements() {
		first, last, owner, err := parseRange(entry, origin, addrs)
		if err != nil {
			return nil, nil, err
		}
		for slot := first; slot <= last; slot++ {
			ownerIDs[slot] = owner
		}
	}
	t = &Topology{Cluster: true}
	groups := map[string]uint16{}
	var count uint16
	for slot, id := range &ownerIDs {
		if id == "" {
			return nil, nil, fmt.Errorf("no group owns hash slot %d; finish creating the cluster, or repair it", slot)
		}
		if _, known := groups[id]; !known {
			group, failed := newGroup(id, members.ReplicasOf(id), origin, addrs)
			groups[id], t.Groups, accused = count, append(t.Groups, group), append(accused, failed...)
			count++
		}
		t.owners[slot] = groups[id]
	}
	return t, accused, nil
}

// parseRange reads one entry of CLUSTER SLOTS, and adds its servers to addrs under their IDs.
func parseRange(entry resp.Value, origin string, addrs map[string]string) (first, last int64, owner string, err error) {
	malformed := errors.New("its reply to CLUSTER SLOTS is malformed")
	parts := elements(entry)
	if len(parts) < 3 {
		return 0, 0, "", malformed
	}
	first, last = parts[0].Int(), parts[1].Int()
	if first < 0 || last >= Slots {
		return 0, 0, "", malformed
	}
	// The primary is listed first, so it is seen last.
	for _, member := range slices.Backward(parts[2:]) {
		fields := elements(member)
		if len(fields) < 3 {
			return 0, 0, "", malformed
		}
		owner = string(fields[2].Bytes())
		addrs[owner] = ResolveAddr(hostOf(fields)+":"+strconv.FormatInt(fields[1].Int(), 10), origin)
	}
	return first, last, owner, nil
}

// hostOf reads a server's host in CLUSTER SLOTS. One that lacks the hostname which its cluster prefers
// has a question mark there, and its IP address among the pairs that follow.
func hostOf(fields []resp.Value) string {
	host := string(fields[0].Bytes())
	if host == "?" && len(fields) > 3 {
		for pair := range slices.Chunk(elements(fields[3]), 2) {
			if len(pair) == 2 && string(pair[0].Bytes()) == "ip" {
				return string(pair[1].Bytes())
			}
		}
	}
	return host
}

// newGroup returns the group of the primary with the given ID, as the server at origin sees it.
func newGroup(id string, replicas server.Nodes, origin string, addrs map[string]string) (g Group, accused []suspect) {
	g.Primary = addrs[id]
	for _, node := range replicas {
		if node.Is("noaddr") {
			continue
		}
		addr := cmp.Or(addrs[node.ID], ResolveAddr(node.Addr, origin))
		if g.Replicas = append(g.Replicas, addr); node.Is("fail") {
			accused = append(accused, suspect{id: node.ID, addr: addr, primary: g.Primary})
		}
	}
	slices.Sort(g.Replicas)
	return g, accused
}
