package plan

import (
	"fmt"
	"slices"
)

// A witness is an empty primary that a grid of two groups has while slots move key by key, since it
// takes a third to shut one. It is known by the name under which its agent runs it.
const witnessName = "witness"

func (g Group) isWitness() bool { return g.Primary.Name == witnessName && len(g.Slots) == 0 }

// CanShut reports whether a slot on its way between two other groups can be shut with this one. An
// empty group that is silent or importing may instead be the slot's former target.
func (g Group) CanShut() bool {
	return len(g.Slots) > 0 || g.isWitness() || g.Primary.Problem == "" && !g.Importing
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
	groups := len(s.Groups)
	if r.Kind == AddGroup {
		groups++
	}
	witness, found := s.placeWitness(steps[first])
	if groups > 2 || !facts.KeyByKey || !found {
		return steps, nil
	}
	joining := []Step{{Action: Start, Servers: []Ref{witness}}, {Action: JoinGroup, Servers: []Ref{witness}}}
	return slices.Concat(steps[:first], joining, steps[first:end], leaving(witness), steps[end:]), nil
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
	return Ref{Agent: best.Agent, Name: witnessName}, true
}
