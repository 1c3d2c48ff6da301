package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/grid/server"
)

// A Kind is an operation, named as its command is.
type Kind string

// The operations.
const (
	Create        Kind = "create"
	AddGroup      Kind = "add-group"
	RemoveGroup   Kind = "remove-group"
	AddReplica    Kind = "add-replica"
	RemoveReplica Kind = "remove-replica"
	Move          Kind = "move"
	Rebalance     Kind = "rebalance"
	Failover      Kind = "failover"
	AddRole       Kind = "add-role"
	RemoveRole    Kind = "remove-role"
	Backup        Kind = "backup"
	Restore       Kind = "restore"
)

const (
	maxGroups   = 256
	maxReplicas = 8
)

// A Request is an operation as the user asked for it.
type Request struct {
	Kind Kind `json:"kind"`
	// Server is the address of the server to act on, or of any member of the group to act on.
	Server string `json:"server,omitempty"`
	Groups int    `json:"groups,omitempty"`
	// Replicas of each new group. Nil means none in a new grid, and otherwise as many as others have.
	Replicas *int `json:"replicas,omitempty"`
	// On names agents, or servers that are empty.
	On []string `json:"on,omitempty"`
	// Empty leaves a new group without slots.
	Empty    bool   `json:"empty,omitempty"`
	Slots    string `json:"slots,omitempty"`
	ByMemory bool   `json:"by_memory,omitempty"`
	Force    bool   `json:"force,omitempty"`
	Role     string `json:"role,omitempty"`
	Dir      string `json:"dir,omitempty"`
	// Rate limits the keys moved in a second. Zero means no limit.
	Rate int `json:"rate,omitempty"`
	// MaxKeyBytes is the size of the largest key that may be moved by MIGRATE. Zero means the default.
	MaxKeyBytes int64 `json:"max_key_bytes,omitempty"`
}

// String is the operation and what it acts on.
func (r Request) String() string {
	words := []string{string(r.Kind), r.Role, r.Slots, r.Server, r.Dir}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}

// Facts are what only some operations need to know.
type Facts struct {
	// Weights is the memory of each slot, for a rebalance by memory.
	Weights []int64
	// Files are those of the backup to restore.
	Files []File
	// KeyByKey is whether some primary lacks atomic migration.
	KeyByKey bool
}

// A File is the snapshot of one group.
type File struct {
	Name  string         `json:"name"`
	Slots []server.Range `json:"hash_slots"`
}

// Steps returns what a request takes, which may be nothing, or the reason to refuse it.
func Steps(s State, r Request, facts Facts) ([]Step, error) {
	switch {
	case r.Replicas != nil && (*r.Replicas < 0 || *r.Replicas > maxReplicas):
		return nil, fmt.Errorf("a group takes from 0 to %d replicas", maxReplicas)
	case r.Rate < 0 || r.MaxKeyBytes < 0:
		return nil, errors.New("a limit cannot be negative")
	case r.Kind == Create:
		return s.create(r)
	case r.Kind == AddRole || r.Kind == RemoveRole:
		return s.changeRole(r)
	case r.Kind == Failover:
		return s.failover(r)
	case r.Kind == RemoveReplica:
		return s.removeReplica(r)
	}
	if err := s.Whole(); err != nil {
		return nil, err
	}
	return s.witnessed(r, facts)
}

// change plans what needs a grid that is whole.
func (s State) change(r Request, facts Facts) ([]Step, error) {
	switch r.Kind {
	case AddGroup:
		return s.addGroup(r)
	case RemoveGroup:
		return s.removeGroup(r)
	case AddReplica:
		return s.addReplica(r)
	case Move:
		return s.move(r)
	case Rebalance:
		if r.ByMemory {
			return moves(s, layoutOf(s).evenOutWeight(len(s.Groups), facts.Weights).owner), nil
		}
		return moves(s, layoutOf(s).evenOut(len(s.Groups)).owner), nil
	case Backup:
		return s.backup()
	case Restore:
		return s.restore(r, facts.Files)
	}
	return nil, fmt.Errorf("there is no operation %q", r.Kind)
}

// Whole returns nil if every slot has a primary that answers.
func (s State) Whole() error {
	for _, g := range s.Groups {
		if g.Primary.Problem != "" && len(g.Slots) > 0 {
			return fmt.Errorf("the primary %s does not answer (%s); bring it back, or see `siding grid failover`", g.Primary, g.Primary.Problem)
		}
	}
	return s.covered()
}

func (s State) member(addr string) (Server, int, error) {
	member, g := s.Find(Ref{Addr: addr, ID: addr})
	if g < 0 {
		return member, g, fmt.Errorf("the cluster has no server %q; `siding grid status` lists their addresses", addr)
	}
	return member, g, nil
}

func (s State) create(r Request) ([]Step, error) {
	if len(s.Groups) > 0 {
		return nil, errors.New("the grid exists already; grow it with `siding grid add-group`")
	}
	for _, h := range s.Hosts {
		if h.Problem != "" {
			return nil, fmt.Errorf("the agent %s does not answer (%s), so it may have a grid already; start it, or take it out of agents.hosts", h.Agent, h.Problem)
		}
	}
	if r.Groups < 1 || r.Groups > maxGroups {
		return nil, fmt.Errorf("a grid takes from 1 to %d groups", maxGroups)
	}
	size := 1 + *cmp.Or(r.Replicas, new(int))
	servers, err := s.place(r, r.Groups, size)
	return append(starting(servers), Step{Action: Form, Servers: servers, GroupSize: size}), err
}

func (s State) place(r Request, groups, size int) ([]Ref, error) {
	p, err := newPlacer(s, r.On, groups*size)
	if err != nil {
		return nil, err
	}
	return p.groups(groups, size)
}

func (s State) addGroup(r Request) ([]Step, error) {
	if len(s.Groups) >= maxGroups {
		return nil, fmt.Errorf("a grid takes up to %d groups", maxGroups)
	}
	usual := len(slices.MaxFunc(s.Groups, func(a, b Group) int { return len(a.Replicas) - len(b.Replicas) }).Replicas)
	servers, err := s.place(r, 1, 1+*cmp.Or(r.Replicas, &usual))
	if err != nil {
		return nil, err
	}
	steps := append(starting(servers), Step{Action: JoinGroup, Servers: servers})
	if r.Empty {
		return steps, nil
	}
	s.Groups = append(slices.Clone(s.Groups), Group{Primary: Server{Ref: servers[0]}})
	return append(steps, moves(s, layoutOf(s).evenOut(len(s.Groups)).owner)...), nil
}

func (s State) removeGroup(r Request) ([]Step, error) {
	_, g, err := s.member(r.Server)
	if err != nil {
		return nil, err
	}
	if len(s.Groups) == 1 {
		return nil, errors.New("that is the only group, so its data has nowhere to go")
	}
	steps, err := s.leave(s.Groups[g].Members())
	if len(s.Groups[g].Slots) == 0 && !s.importing(g) {
		return steps, err
	}
	return append(moves(s, layoutOf(s).drain(len(s.Groups), g).owner), steps...), err
}

// importing reports whether a hash slot is on its way to a group.
func (s State) importing(g int) bool {
	return slices.ContainsFunc(s.Open, func(o OpenSlot) bool { return o.To == s.Groups[g].Primary.ID })
}

func (s State) leave(servers []Server) ([]Step, error) {
	members := refs(servers)
	isSeed := func(m Server) bool { return m.Seed }
	staying := slices.DeleteFunc(s.Members(), func(m Server) bool { return slices.ContainsFunc(members, m.Is) })
	if slices.ContainsFunc(servers, isSeed) && !slices.ContainsFunc(staying, isSeed) {
		return nil, fmt.Errorf("the running processes were started knowing only servers that would leave; "+
			"restart them first, with %s in grid.addrs unless the grid is local", staying[0])
	}
	return leaving(members...), nil
}

func leaving(servers ...Ref) []Step {
	return []Step{{Action: Forget, Servers: servers}, {Action: Retire, Servers: servers}}
}

func refs(servers []Server) []Ref {
	list := make([]Ref, len(servers))
	for i, s := range servers {
		list[i] = s.Ref
	}
	return list
}

func (s State) addReplica(r Request) ([]Step, error) {
	_, g, err := s.member(r.Server)
	if err != nil {
		return nil, err
	}
	if len(s.Groups[g].Replicas) >= maxReplicas {
		return nil, fmt.Errorf("a group takes up to %d replicas", maxReplicas)
	}
	p, err := newPlacer(s, r.On, 1)
	if err != nil {
		return nil, err
	}
	replica, err := p.next(refs(s.Groups[g].Members()))
	servers := []Ref{replica}
	return append(starting(servers), Step{Action: Follow, Servers: servers, To: s.Groups[g].Primary.Ref}), err
}

func (s State) removeReplica(r Request) ([]Step, error) {
	if i := slices.IndexFunc(s.Strays, func(stray Server) bool { return stray.Addr == r.Server }); i >= 0 {
		return []Step{{Action: Retire, Servers: []Ref{s.Strays[i].Ref}}}, nil
	}
	replica, g, err := s.member(r.Server)
	if err != nil {
		return nil, err
	}
	switch primary := s.Groups[g].Primary; {
	case replica.Is(primary.Ref):
		return nil, fmt.Errorf("%s is a primary; fail over first, or remove its group", replica)
	case primary.Problem != "":
		return nil, fmt.Errorf("its primary %s does not answer, so %s may have the only copy of their data", primary, replica)
	}
	return s.leave([]Server{replica})
}

func (s State) move(r Request) ([]Step, error) {
	_, g, err := s.member(r.Server)
	if err != nil {
		return nil, err
	}
	ranges, err := ParseSlots(r.Slots)
	if err != nil {
		return nil, err
	}
	owners := s.Owners()
	for slot := range server.Each(ranges) {
		owners[slot] = g
	}
	return moves(s, func(slot int) int { return owners[slot] }), nil
}

func (s State) failover(r Request) ([]Step, error) {
	named, g, err := s.member(r.Server)
	if err != nil {
		return nil, err
	}
	primary, heirs := s.Groups[g].Primary, []Server{named}
	if named.Is(primary.Ref) {
		heirs = slices.Clone(s.Groups[g].Replicas)
	}
	alive := primary.Problem == ""
	heirs = slices.DeleteFunc(heirs, func(h Server) bool { return h.Problem != "" || alive && !h.Linked })
	switch {
	case len(s.Groups[g].Slots) == 0 && (alive || !s.importing(g)):
		return nil, fmt.Errorf("the group of %s has no slots, so there is nothing to fail over", primary)
	case !alive && primary.Agent != "":
		return []Step{{Action: Fence, From: primary.Ref}}, nil
	case len(heirs) == 0:
		return nil, fmt.Errorf("%s has no such replica that answers and is in sync; see `siding grid status`", primary)
	}
	step := Step{Action: SwitchOver, From: primary.Ref, To: slices.MaxFunc(heirs, func(a, b Server) int { return cmp.Compare(a.Offset, b.Offset) }).Ref}
	if !alive {
		if !r.Force {
			return nil, fmt.Errorf("%s does not answer, and no agent can fence it; if it still runs, writes that it takes will be lost. "+
				"Make sure that it is off or cut off from all clients, then add --force", primary)
		}
		step.Action = Replace
	}
	return []Step{step}, nil
}

func (s State) changeRole(r Request) ([]Step, error) {
	if len(r.On) == 0 {
		return nil, errors.New("name the agents with --on")
	}
	var steps []Step
	for _, agent := range r.On {
		i := slices.IndexFunc(s.Hosts, func(h Host) bool { return h.Agent == agent })
		if i < 0 {
			return nil, fmt.Errorf("%q is not one of agents.hosts", agent)
		}
		if problem := s.Hosts[i].Problem; problem != "" {
			return nil, fmt.Errorf("the agent %s does not answer: %s", agent, problem)
		}
		switch _, has := s.Hosts[i].Roles[r.Role]; {
		case r.Kind == AddRole && !has:
			steps = append(steps, Step{Action: StartRole, To: Ref{Agent: agent}, Role: r.Role})
		case r.Kind == RemoveRole && has:
			steps = append(steps, Step{Action: StopRole, To: Ref{Agent: agent}, Role: r.Role})
		}
	}
	return steps, nil
}
