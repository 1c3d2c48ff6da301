package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
)

// answerTimeout is how long a server or an agent may take to describe itself.
const answerTimeout = 4 * time.Second

// A sighting is what one server said.
type sighting struct {
	view server.Nodes
	info server.Fields
	err  error
}

// A survey is what the servers and agents said, by address.
type survey struct {
	sightings map[string]sighting
	managed   map[string]plan.Ref
	problems  map[string]string // of servers, according to their agents
	seeds     []string          // IDs
	joined    []string          // the servers that belong to a cluster, according to their agents
}

// observe asks every agent and every server that can be found. A server is believed about itself,
// and others only about one that does not answer, since gossip lags.
func (c *cluster) observe(ctx context.Context) (plan.State, error) {
	s := survey{sightings: map[string]sighting{}, managed: map[string]plan.Ref{}, problems: map[string]string{}}
	hosts := c.askAgents(ctx, &s)
	c.askServers(ctx, &s, slices.Concat(c.Options.Addrs, slices.Collect(maps.Keys(s.managed))))
	var known []string
	for _, seen := range s.sightings {
		for _, node := range seen.view {
			if !node.Is("noaddr") && !node.Is("myself") {
				known = append(known, node.Addr)
			}
		}
	}
	c.askServers(ctx, &s, known)
	if ctx.Err() != nil {
		return plan.State{}, context.Cause(ctx)
	}

	var unreached []error
	for _, addr := range c.Options.Addrs {
		seen := s.sightings[addr]
		if server.NotClustered(seen.err) {
			return plan.State{}, refuse("%s is a single server; grid operations need a cluster (cluster-enabled yes)", addr)
		}
		unreached, s.seeds = append(unreached, seen.err), append(s.seeds, seen.view.Myself().ID)
	}
	nodes, err := s.members()
	if err != nil {
		return plan.State{}, err
	}
	// Before a grid is created on agents, nothing listens at grid.addrs.
	if len(nodes) == 0 && len(hosts) == 0 && !slices.Contains(unreached, nil) {
		return plan.State{}, fmt.Errorf("no server of the grid answers: %w", errors.Join(unreached...))
	}
	// A grid that is all down or loading must not be taken for none, and its servers for strays.
	if len(nodes) == 0 && len(s.joined) > 0 {
		addr := s.joined[0]
		return plan.State{}, fmt.Errorf("no server of the grid answers; %s: %s", addr, cmp.Or(s.problems[addr], fmt.Sprint(s.sightings[addr].err)))
	}
	state := s.arrange(nodes)
	state.Hosts = hosts
	return state, nil
}

func (c *cluster) askAgents(ctx context.Context, s *survey) []plan.Host {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	hosts := make([]plan.Host, len(c.Agents))
	reports := make([]agent.Report, len(c.Agents))
	var asking sync.WaitGroup
	for i, a := range c.Agents {
		asking.Go(func() {
			var err error
			hosts[i] = plan.Host{Agent: a.Name, Roles: map[string]string{}}
			if reports[i], err = a.Obey(ctx, agent.Order{Verb: agent.Describe}); err != nil {
				hosts[i].Problem = err.Error()
			}
		})
	}
	asking.Wait()
	for i, report := range reports {
		for _, managed := range report.Servers {
			s.managed[managed.Addr] = plan.Ref{Addr: managed.Addr, Agent: hosts[i].Agent, Name: managed.Name}
			s.problems[managed.Addr] = managed.Problem
			if managed.Member {
				s.joined = append(s.joined, managed.Addr)
			}
		}
		for role, health := range report.Roles {
			hosts[i].Roles[role] = string(health.State)
		}
	}
	return hosts
}

func (c *cluster) askServers(ctx context.Context, s *survey, addrs []string) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	addrs = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(addrs))), func(addr string) bool {
		_, asked := s.sightings[addr]
		return asked
	})
	sightings := make([]sighting, len(addrs))
	var asking sync.WaitGroup
	for i, addr := range addrs {
		asking.Go(func() {
			seen := &sightings[i]
			if seen.view, seen.err = c.conn(addr).Nodes(ctx); seen.err == nil {
				seen.info, seen.err = c.conn(addr).Fields(ctx, "INFO", "server", "memory", "persistence", "replication", "keyspace")
			}
			if seen.info["loading"] == "1" {
				seen.err = errors.New("it is loading its data")
			}
		})
	}
	asking.Wait()
	for i, addr := range addrs {
		s.sightings[addr] = sightings[i]
	}
}

// members returns the nodes that the owners of slots know. One that they have forgotten still
// knows them, so other servers' views count only if no owner answers.
func (s *survey) members() (server.Nodes, error) {
	var owners, others []server.Nodes
	own := map[string]server.Node{}
	for _, addr := range slices.Sorted(maps.Keys(s.sightings)) {
		view := s.sightings[addr].view
		me := view.Myself()
		if _, serves := view.Find(func(n server.Node) bool { return len(n.Slots) > 0 }); !serves {
			continue
		}
		if strings.HasPrefix(me.Addr, ":") { // it has not been told its IP address by another yet
			me.Addr = addr
		}
		if _, reached := s.sightings[me.Addr]; !reached {
			s.sightings[me.Addr] = s.sightings[addr]
		}
		if own[me.ID] = me; len(me.Slots) > 0 {
			owners = append(owners, view)
		} else {
			others = append(others, view)
		}
	}
	if len(owners) == 0 {
		owners = others
	}
	members := map[string]server.Node{}
	for _, view := range owners {
		if _, same := owners[0].ByID(view.Myself().ID); !same {
			return nil, fmt.Errorf("%s and %s are not in the same cluster; check grid.addrs", own[owners[0].Myself().ID].Addr, own[view.Myself().ID].Addr)
		}
		for _, node := range view {
			if self, answered := own[node.ID]; answered {
				members[node.ID] = self
			} else if node.Epoch >= members[node.ID].Epoch {
				members[node.ID] = node
			}
		}
	}
	return slices.SortedFunc(maps.Values(members), func(a, b server.Node) int {
		return cmp.Or(cmp.Compare(a.Addr, b.Addr), cmp.Compare(a.ID, b.ID))
	}), nil
}

func (s *survey) arrange(nodes server.Nodes) plan.State {
	// Where two claim a hash slot, the cluster will settle on the higher epoch.
	owners := make([]*server.Node, server.HashSlots)
	for i, node := range nodes {
		for slot := range server.Each(node.Slots) {
			if owners[slot] == nil || node.Epoch > owners[slot].Epoch {
				owners[slot] = &nodes[i]
			}
		}
	}
	// A primary that has been replaced and has not heard counts as its successor's replica.
	replaced := map[string]bool{}
	for i, node := range nodes {
		if node.Is("myself") && len(node.Slots) > 0 && !slices.Contains(owners, &nodes[i]) {
			nodes[i].PrimaryID, replaced[node.ID] = owners[node.Slots[0].First].ID, true
		}
	}
	var state plan.State
	open, importing := map[int]string{}, map[int]string{}
	for i, node := range nodes {
		if primary, known := nodes.ByID(node.PrimaryID); known && primary.PrimaryID == "" {
			continue
		}
		group := plan.Group{Primary: s.describe(node), Replicas: []plan.Server{}, Slots: server.Where(func(slot int) bool { return owners[slot] == &nodes[i] })}
		group.Importing = len(node.Importing) > 0
		group.Overclaims = server.Count(node.Slots) > server.Count(group.Slots)
		for _, replica := range nodes.ReplicasOf(node.ID) {
			if node.PrimaryID == "" {
				described := s.describe(replica)
				described.Replaced = replaced[replica.ID]
				group.Replicas = append(group.Replicas, described)
			}
		}
		state.Groups = append(state.Groups, group)
		maps.Copy(open, node.Migrating)
		for slot := range node.Importing {
			importing[slot] = node.ID
		}
	}
	via := maps.Clone(open)
	maps.Copy(open, importing) // a source may still name a target that has been replaced
	slices.SortStableFunc(state.Groups, func(a, b plan.Group) int { return firstSlot(a) - firstSlot(b) })
	for _, slot := range slices.Sorted(maps.Keys(open)) {
		state.Open = append(state.Open, plan.OpenSlot{Slot: slot, To: open[slot], Via: via[slot], Confirmed: importing[slot] != ""})
	}
	for _, addr := range slices.Sorted(maps.Keys(s.managed)) {
		if member, g := state.Find(s.managed[addr]); g < 0 || member.Agent == "" {
			state.Strays = append(state.Strays, plan.Server{Ref: s.managed[addr]})
		}
	}
	return state
}

func firstSlot(g plan.Group) int {
	if len(g.Slots) == 0 {
		return server.HashSlots
	}
	return g.Slots[0].First
}

func (s *survey) describe(node server.Node) plan.Server {
	described := plan.Server{Ref: s.managed[node.Addr], Seed: slices.Contains(s.seeds, node.ID)}
	described.Addr, described.ID = node.Addr, node.ID
	seen, asked := s.sightings[node.Addr]
	switch {
	case seen.err != nil:
		described.Problem = cmp.Or(s.problems[node.Addr], seen.err.Error())
	case !asked || seen.view.Myself().ID != node.ID:
		described.Agent, described.Name = "", ""
		described.Problem = "it is no longer at its address; its ID is " + node.ID
	default:
		described.Version = "Redis " + seen.info["redis_version"]
		if version := seen.info["valkey_version"]; version != "" {
			described.Version = "Valkey " + version
		}
		keys, _, _ := strings.Cut(strings.TrimPrefix(seen.info["db0"], "keys="), ",")
		described.Keys, _ = strconv.ParseInt(keys, 10, 64) // an empty server has no such line
		described.Bytes, described.Offset = seen.info.Int("used_memory"), seen.info.Int("master_repl_offset")
		described.Linked = seen.info["master_link_status"] == "up"
	}
	return described
}
