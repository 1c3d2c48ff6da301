package plan

import (
	"fmt"
	"slices"

	"github.com/sidingdb/siding/internal/grid/server"
)

func (r Ref) isWitness() bool { return r.Name == server.WitnessName || server.IsWitness(r.ID) }

func (g Group) isWitness() bool { return g.Primary.isWitness() && len(g.Slots) == 0 }

// Thirds lists the groups with which a slot on its way between two can be shut, the best first. An
// ordinary empty group counts only while it is seen not to be a former target of the slot.
func (s State) Thirds(from, to int) []Group {
	var lasting, empty []Group
	for i, g := range s.Groups {
		switch {
		case i == from || i == to:
		case len(g.Slots) > 0 || g.isWitness():
			lasting = append(lasting, g)
		case g.Primary.Problem == "" && !g.Importing:
			empty = append(empty, g)
		}
	}
	return append(lasting, empty...)
}

// AwaitedAgent is the reason not to move slots key by key without a third group yet, or nil. With its
// agents, a grid has a witness or moves them atomically.
func (s State) AwaitedAgent() error {
	for _, h := range s.Hosts {
		if h.Problem != "" {
			return fmt.Errorf("the agent %s does not answer (%s), and two groups need it to move slots safely", h.Agent, h.Problem)
		}
	}
	return nil
}

// witnessed plans a request as if there were no witness, and has one for the time of its moves. That
// may be one which a dropped operation has left.
func (s State) witnessed(r Request, facts Facts) ([]Step, error) {
	left := slices.IndexFunc(s.Groups, Group.isWitness)
	if named, g := s.Find(Ref{Addr: r.Server, ID: r.Server}); g >= 0 && g == left {
		if r.Kind != RemoveGroup {
			return nil, fmt.Errorf("%s only stands by while slots move, and takes no slots or replicas", named)
		}
		return s.removeGroup(r)
	}
	bare := s
	bare.Groups = slices.DeleteFunc(slices.Clone(s.Groups), Group.isWitness)
	steps, err := bare.change(r, facts)
	first := slices.IndexFunc(steps, func(step Step) bool { return step.Action == MoveSlots })
	if err != nil || first < 0 {
		return steps, err
	}
	end := first
	for end < len(steps) && steps[end].Action == MoveSlots {
		end++
	}
	if left >= 0 {
		return slices.Insert(steps, end, leaving(s.Groups[left].Primary.Ref)...), nil
	}
	if !facts.KeyByKey || !slices.ContainsFunc(steps[first:end], s.lacksThird) {
		return steps, nil
	}
	witness, found := s.placeWitness(steps[first])
	if !found {
		return steps, s.AwaitedAgent()
	}
	joining := []Step{{Action: Start, Servers: []Ref{witness}}, {Action: JoinGroup, Servers: []Ref{witness}}}
	return slices.Concat(steps[:first], joining, steps[first:end], leaving(witness), steps[end:]), nil
}

// lacksThird reports whether only the ends of a move have slots.
func (s State) lacksThird(move Step) bool {
	return !slices.ContainsFunc(s.Groups, func(g Group) bool {
		return len(g.Slots) > 0 && !g.Primary.Is(move.From) && !g.Primary.Is(move.To)
	})
}

// placeWitness takes an agent that runs some of the grid, and so has its program, and if possible
// neither end of the move.
func (s State) placeWitness(move Step) (witness Ref, found bool) {
	beside := slices.DeleteFunc(append([]Ref{move.To}, refs(s.Members())...), func(ref Ref) bool {
		return !slices.ContainsFunc(s.Hosts, func(h Host) bool { return h.Agent == ref.Agent && h.Problem == "" })
	})
	if len(beside) == 0 {
		return Ref{}, false
	}
	ends := []Ref{move.From, move.To}
	best := slices.MinFunc(beside, func(a, b Ref) int { return countOn(a.Agent, ends) - countOn(b.Agent, ends) })
	return Ref{Agent: best.Agent, Name: server.WitnessName}, true
}
