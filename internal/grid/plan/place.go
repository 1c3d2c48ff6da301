package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
)

// A placer chooses where new servers go.
type placer struct {
	state State
	// on is what is left of the places that the user named: agents, or empty servers.
	on     []string
	named  bool
	agents []string // those that answer
	// taken holds existing and planned servers, and primaries counts them by host.
	taken     []Ref
	primaries map[string]int
	// spread is whether there are several hosts. With one, a replica may share its primary's.
	spread bool
}

func newPlacer(s State, on []string, needed int) (*placer, error) {
	p := &placer{state: s, on: on, named: len(on) > 0, primaries: map[string]int{}}
	if p.named && len(on) != needed {
		return nil, fmt.Errorf("--on needs a place for each of the %d new servers, a primary before its replicas, and has %d", needed, len(on))
	}
	hosts := map[string]bool{}
	for _, h := range s.Hosts {
		hosts[h.Agent] = true
		if h.Problem == "" {
			p.agents = append(p.agents, h.Agent)
		}
	}
	for _, member := range s.Members() {
		hosts[member.Host()] = true
	}
	for _, place := range on {
		if !hosts[place] {
			hosts[Ref{Addr: place}.Host()] = true
		}
	}
	for _, server := range append(s.Members(), s.Strays...) {
		p.taken = append(p.taken, server.Ref)
	}
	for _, g := range s.Groups {
		p.primaries[g.Primary.Host()]++
	}
	p.spread = len(hosts) > 1
	return p, nil
}

// groups places n groups of a size, and returns their servers group by group.
func (p *placer) groups(n, size int) ([]Ref, error) {
	groups := make([][]Ref, n)
	for turn := range n * size {
		i := turn % n // primaries first, so that they spread evenly
		if p.named {
			i = turn / size
		}
		ref, err := p.next(groups[i])
		if err != nil {
			return nil, err
		}
		groups[i] = append(groups[i], ref)
	}
	return slices.Concat(groups...), nil
}

// next places one more member of a group, whose primary comes first.
func (p *placer) next(group []Ref) (Ref, error) {
	var ref Ref
	var err error
	if p.named {
		ref, err = p.at(p.on[0])
		p.on = p.on[1:]
	} else {
		ref, err = p.choose(group)
	}
	if err != nil {
		return Ref{}, err
	}
	if len(group) == 0 {
		p.primaries[ref.Host()]++
	} else if p.spread && ref.Host() == group[0].Host() {
		return Ref{}, fmt.Errorf("a replica on %s would fail together with its primary; it needs another host", ref.Host())
	}
	p.taken = append(p.taken, ref)
	return ref, nil
}

func (p *placer) at(place string) (Ref, error) {
	if i := slices.IndexFunc(p.state.Hosts, func(h Host) bool { return h.Agent == place }); i >= 0 {
		if problem := p.state.Hosts[i].Problem; problem != "" {
			return Ref{}, fmt.Errorf("the agent %s does not answer: %s", place, problem)
		}
		return p.startOn(place), nil
	}
	if addr, err := netip.ParseAddrPort(place); err != nil || addr.String() != place {
		return Ref{}, fmt.Errorf("%q is neither one of agents.hosts nor a server's IP:port", place)
	}
	ref := Ref{Addr: place}
	if slices.ContainsFunc(p.taken, ref.Is) {
		return Ref{}, fmt.Errorf("%s is in use already", place)
	}
	return ref, nil
}

// choose prefers a host with none of the group, then one with few servers. Among equals it takes
// the next after the primary's, so that replicas go round the hosts.
func (p *placer) choose(group []Ref) (Ref, error) {
	if len(p.agents) == 0 {
		return Ref{}, errors.New("no agent is there to start a server; list some in agents.hosts and start them, or name empty servers with --on")
	}
	first := 0
	if len(group) > 0 {
		first = slices.Index(p.agents, group[0].Host()) + 1
	}
	cost := func(agent string) []int {
		if len(group) == 0 {
			return []int{p.primaries[agent], countOn(agent, p.taken)}
		}
		return []int{countOn(agent, group[:1]), countOn(agent, group), countOn(agent, p.taken)}
	}
	rotated := slices.Concat(p.agents[first:], p.agents[:first])
	return p.startOn(slices.MinFunc(rotated, func(a, b string) int { return slices.Compare(cost(a), cost(b)) })), nil
}

func countOn(host string, servers []Ref) int {
	n := 0
	for _, s := range servers {
		if s.Host() == host {
			n++
		}
	}
	return n
}

func (p *placer) startOn(agent string) Ref {
	for n := 1; ; n++ {
		if ref := (Ref{Agent: agent, Name: strconv.Itoa(n)}); !slices.ContainsFunc(p.taken, ref.Is) {
			return ref
		}
	}
}

// starting returns the step that starts those of the servers that do not exist yet, if any.
func starting(servers []Ref) []Step {
	missing := slices.DeleteFunc(slices.Clone(servers), func(r Ref) bool { return r.Addr != "" })
	if len(missing) == 0 {
		return nil
	}
	return []Step{{Action: Start, Servers: missing}}
}
