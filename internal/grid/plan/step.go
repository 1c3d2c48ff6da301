package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/grid/server"
)

// An Action is a kind of step.
type Action string

// The actions. The comments name the fields of Step that each uses.
const (
	Start      Action = "start"       // Servers
	Form       Action = "form"        // Servers, GroupSize
	JoinGroup  Action = "join-group"  // Servers, the primary first
	Follow     Action = "follow"      // Servers, To
	MoveSlots  Action = "move"        // Slots, From, To
	Forget     Action = "forget"      // Servers
	Retire     Action = "retire"      // Servers
	SwitchOver Action = "switch-over" // From, To
	Fence      Action = "fence"       // From
	Replace    Action = "replace"     // From, To
	StartRole  Action = "start-role"  // To.Agent, Role
	StopRole   Action = "stop-role"   // To.Agent, Role
	Save       Action = "save"        // From, Slots, File
	Seal       Action = "seal"
	Verify     Action = "verify"
	Load       Action = "load" // Parts, each with File, Slots and To
)

// A Step is a part of an operation. Every step can be repeated, from any point at which it was
// interrupted. From and To stand for their groups, whichever member is the primary by then.
type Step struct {
	Action    Action         `json:"action"`
	Servers   []Ref          `json:"servers,omitempty"`
	GroupSize int            `json:"group_size,omitempty"`
	From      Ref            `json:"from,omitzero"`
	To        Ref            `json:"to,omitzero"`
	Slots     []server.Range `json:"hash_slots,omitempty"`
	Role      string         `json:"role,omitempty"`
	File      string         `json:"file,omitempty"`
	Parts     []Step         `json:"parts,omitempty"`
}

func (s Step) String() string {
	switch s.Action {
	case Start:
		var hosts []string
		for _, ref := range s.Servers {
			if text := fmt.Sprintf("%d on %s", countOn(ref.Agent, s.Servers), ref.Agent); !slices.Contains(hosts, text) {
				hosts = append(hosts, text)
			}
		}
		return "start servers: " + strings.Join(hosts, ", ")
	case Form:
		var groups []string
		for group := range slices.Chunk(s.Servers, s.GroupSize) {
			groups = append(groups, describeGroup(group))
		}
		return "form a cluster of\n     " + strings.Join(groups, "\n     ")
	case JoinGroup:
		return "add the group of " + describeGroup(s.Servers)
	case Follow:
		return fmt.Sprintf("make %s a replica of %s", list(s.Servers), s.To)
	case MoveSlots:
		return fmt.Sprintf("move %s from %s to %s", Describe(s.Slots), s.From, s.To)
	case Forget:
		return "take " + list(s.Servers) + " out of the cluster"
	case Retire:
		if slices.ContainsFunc(s.Servers, func(r Ref) bool { return r.Agent == "" }) {
			return "empty and reset " + list(s.Servers)
		}
		return "stop and delete " + list(s.Servers)
	case SwitchOver:
		return fmt.Sprintf("switch over from %s to %s", s.From, s.To)
	case Fence:
		return fmt.Sprintf("have its agent kill %s, and replace or restart it", s.From)
	case Replace:
		return fmt.Sprintf("promote %s in place of %s", s.To, s.From)
	case StartRole:
		return fmt.Sprintf("start the %s of %s", s.Role, s.To.Agent)
	case StopRole:
		return fmt.Sprintf("drain and stop the %s of %s", s.Role, s.To.Agent)
	case Save:
		return fmt.Sprintf("save %s to %s", s.From, s.File)
	case Seal:
		return "write the backup's manifest"
	case Verify:
		return "check the backup's files"
	case Load:
		text := "replace the data of"
		for _, part := range s.Parts {
			text += fmt.Sprintf("\n     %s with %s", part.To, part.File)
		}
		return text
	}
	return string(s.Action)
}

func list(refs []Ref) string {
	names := make([]string, len(refs))
	for i, ref := range refs {
		names[i] = ref.String()
	}
	return strings.Join(names, ", ")
}

func describeGroup(members []Ref) string {
	if len(members) == 1 {
		return members[0].String()
	}
	return fmt.Sprintf("%s, followed by %s", members[0], list(members[1:]))
}

// Undo returns the steps that roll back an operation, given those that it has finished or begun.
func Undo(begun []Step) ([]Step, error) {
	var steps []Step
	var added []Ref
	for _, step := range slices.Backward(begun) {
		switch step.Action {
		case Forget, Retire, Load, StopRole:
			return nil, errors.New("it has come too far to be rolled back; resume it, or abandon it with `siding grid cancel --force`")
		case MoveSlots:
			steps = append(steps, Step{Action: MoveSlots, Slots: step.Slots, From: step.To, To: step.From})
		case StartRole:
			steps = append(steps, Step{Action: StopRole, To: step.To, Role: step.Role})
		case Start, Form, JoinGroup, Follow:
			for _, ref := range step.Servers {
				if !slices.ContainsFunc(added, ref.Is) {
					added = append(added, ref)
				}
			}
		}
	}
	joined := slices.ContainsFunc(begun, func(s Step) bool { return s.Action == JoinGroup || s.Action == Follow })
	if joined {
		steps = append(steps, Step{Action: Forget, Servers: added})
	}
	if len(added) > 0 {
		steps = append(steps, Step{Action: Retire, Servers: added})
	}
	return steps, nil
}
