// Package plan decides what a grid operation does. Its functions are pure: they turn what has been
// seen of a grid, and a request, into steps that package control carries out.
package plan

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/sidingdb/siding/internal/grid/server"
)

// Slots is the number of slots in which Siding places data. Each is server.SlotWidth hash slots.
const Slots = server.HashSlots / server.SlotWidth

// State is what has been seen of a grid.
type State struct {
	// Groups are in the order of their first slots; those without slots come last.
	Groups []Group `json:"groups"`
	Hosts  []Host  `json:"hosts,omitempty"`
	// Strays are agents' servers that are not in the cluster.
	Strays []Server `json:"strays,omitempty"`
	// Open lists the hash slots that are half moved.
	Open []OpenSlot `json:"open,omitempty"`
}

// A Group is a primary with its replicas.
type Group struct {
	Primary  Server         `json:"primary"`
	Replicas []Server       `json:"replicas"`
	Slots    []server.Range `json:"hash_slots"`
	// Importing is whether its primary says that it is getting a hash slot key by key.
	Importing bool `json:"-"`
	// Overclaims is whether its primary has yet to hear that some of its hash slots have gone to another.
	Overclaims bool `json:"-"`
}

// A Server is a Valkey or Redis process. The fields from Version on are set only if it answers.
type Server struct {
	Ref
	// Seed is whether processes were given its address when they started.
	Seed bool `json:"seed,omitempty"`
	// Problem is why it does not answer, or empty.
	Problem string `json:"problem,omitempty"`
	Version string `json:"version,omitempty"`
	Keys    int64  `json:"keys"`
	Bytes   int64  `json:"bytes"`
	// Linked is whether a replica is following its primary.
	Linked bool `json:"linked,omitempty"`
	// Replaced is whether a replica still takes itself for the primary.
	Replaced bool  `json:"replaced,omitempty"`
	Offset   int64 `json:"offset"`
}

// A Ref names a server. One that an agent has yet to start has only Agent and Name; one that no
// agent watches has neither.
type Ref struct {
	Addr  string `json:"addr,omitempty"`
	ID    string `json:"id,omitempty"`
	Agent string `json:"agent,omitempty"`
	Name  string `json:"name,omitempty"`
}

// A Host is an agent.
type Host struct {
	Agent string `json:"agent"`
	// Problem is why it does not answer, or empty.
	Problem string `json:"problem,omitempty"`
	// Roles maps the Siding roles that it runs to their states.
	Roles map[string]string `json:"roles,omitempty"`
}

// An OpenSlot is a hash slot on its way to the group of the server whose ID is To.
type OpenSlot struct {
	Slot int    `json:"hash_slot"`
	To   string `json:"to"`
	// Via is the server to which the source sends clients: another, while the slot is shut.
	Via string `json:"-"`
	// Confirmed says that To imports the slot. Otherwise To is only the source's word, as Via is.
	Confirmed bool `json:"-"`
}

func (r Ref) String() string {
	switch {
	case r.Addr != "":
		return r.Addr
	case r.isWitness():
		return "the witness on " + r.Agent
	}
	return fmt.Sprintf("server %s of %s", r.Name, r.Agent)
}

// Host identifies the machine of a server: its agent, or else its IP address.
func (r Ref) Host() string {
	if r.Agent != "" {
		return r.Agent
	}
	host, _, _ := net.SplitHostPort(r.Addr)
	return host
}

// Is reports whether two references mean the same server. A grid has one witness, whose name is not
// known while its agent is silent.
func (r Ref) Is(other Ref) bool {
	return r.ID != "" && r.ID == other.ID || r.Addr != "" && r.Addr == other.Addr ||
		r.Name != "" && r.Name == other.Name && r.Agent == other.Agent ||
		r.isWitness() && other.isWitness() && (r.ID == "" || other.ID == "")
}

// Members lists the primary and then the replicas.
func (g Group) Members() []Server { return append([]Server{g.Primary}, g.Replicas...) }

// Members lists the servers of all groups.
func (s State) Members() []Server {
	var members []Server
	for _, g := range s.Groups {
		members = append(members, g.Members()...)
	}
	return members
}

// Find returns a member of the cluster and the index of its group, which is -1 if there is none.
func (s State) Find(ref Ref) (Server, int) {
	for i, g := range s.Groups {
		for _, member := range g.Members() {
			if ref.Is(member.Ref) {
				return member, i
			}
		}
	}
	return Server{}, -1
}

// Owners returns the index of the group that owns each hash slot, or -1.
func (s State) Owners() []int {
	owners := slices.Repeat([]int{-1}, server.HashSlots)
	for i, g := range s.Groups {
		for slot := range server.Each(g.Slots) {
			owners[slot] = i
		}
	}
	return owners
}

// Problems says what is wrong with a grid, and what to do about it.
func (s State) Problems() []string {
	var problems []string
	add := func(format string, args ...any) { problems = append(problems, fmt.Sprintf(format, args...)) }
	if err := s.covered(); err != nil {
		add("%v", err)
	}
	for _, h := range s.Hosts {
		if h.Problem != "" {
			add("the agent %s does not answer: %s", h.Agent, h.Problem)
		}
		for _, role := range slices.Sorted(maps.Keys(h.Roles)) {
			if h.Roles[role] != "up" {
				add("the %s of %s is %s", role, h.Agent, h.Roles[role])
			}
		}
	}
	for _, g := range s.Groups {
		for i, member := range g.Members() {
			if member.Problem != "" {
				add("%s does not answer: %s", member, member.Problem)
			} else if i > 0 && !member.Linked {
				add("the replica %s is not in sync with %s", member, g.Primary)
			}
		}
	}
	for _, stray := range s.Strays {
		add("%s is not in the cluster; `siding grid remove-replica %s` removes it", stray, stray)
	}
	if len(s.Open) > 0 {
		add("%d hash slots are half moved; the next operation that moves slots finishes them", len(s.Open))
	}
	return problems
}

// Movable returns nil unless a former primary has yet to follow its successor. Redis has it do so only
// if that has exactly its slots; otherwise it stays a primary, with old keys and half-moved slots.
func (s State) Movable() error {
	for _, g := range s.Groups {
		for i, member := range g.Members() {
			if member.Replaced || i == 0 && member.Problem != "" && len(g.Slots) == 0 && !g.isWitness() {
				return fmt.Errorf("no slot can move until %s is back in touch with the cluster; if it is gone for good, "+
					"drop any unfinished operation with `siding grid cancel --force`, and remove it", member)
			}
		}
	}
	return nil
}

func (s State) covered() error {
	if len(s.Groups) == 0 {
		return errors.New("there is no cluster yet; make one with `siding grid create`")
	}
	if slot := slices.Index(s.Owners(), -1); slot >= 0 {
		return fmt.Errorf("no group owns hash slot %d; mend the cluster with `valkey-cli --cluster fix`", slot)
	}
	return nil
}

// Describe writes hash slots in terms of Siding's slots where they fall on their borders.
func Describe(ranges []server.Range) string {
	const shown = 6
	unit, width := "slot", server.SlotWidth
	if slices.ContainsFunc(ranges, func(r server.Range) bool { return r.First%width != 0 || (r.Last+1)%width != 0 }) {
		unit, width = "hash slot", 1
	}
	count := server.Count(ranges) / width
	if count == 0 {
		return "no slots"
	}
	var parts []string
	for _, r := range ranges[:min(len(ranges), shown)] {
		part := fmt.Sprint(r.First / width)
		if r.Last/width != r.First/width {
			part += fmt.Sprint("-", r.Last/width)
		}
		parts = append(parts, part)
	}
	if len(ranges) > shown {
		parts = append(parts, "...")
	}
	if count > 1 {
		unit += "s"
	}
	return fmt.Sprintf("%d %s (%s)", count, unit, strings.Join(parts, ","))
}

// ParseSlots reads slots such as "0-15,100" and returns their hash slots.
func ParseSlots(text string) ([]server.Range, error) {
	chosen := make([]bool, Slots)
	for part := range strings.SplitSeq(text, ",") {
		firstText, lastText, isRange := strings.Cut(part, "-")
		if !isRange {
			lastText = firstText
		}
		first, firstErr := strconv.ParseUint(firstText, 10, 10)
		last, lastErr := strconv.ParseUint(lastText, 10, 10)
		if firstErr != nil || lastErr != nil || first > last {
			return nil, fmt.Errorf("%q is no slot or range of slots; they go from 0 to %d, as in 0-15,100", part, Slots-1)
		}
		for slot := first; slot <= last; slot++ {
			chosen[slot] = true
		}
	}
	return server.Where(func(slot int) bool { return chosen[slot/server.SlotWidth] }), nil
}
