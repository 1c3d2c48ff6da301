package plan

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/grid/server"
)

var update = flag.Bool("update", false, "rewrite the transcripts with what the planner says")

// TestTranscripts replays testdata/*.txt. Lines that are indented are the planner's answers. The others are:
//
//	agents NAME...         start again with these agents, and no cluster
//	group SLOTS SERVER...  add a group; a server's agent is its host, if that is one
//	silent|seed|keys ADDR  mark an agent or a server
//	file SLOTS             add a file to the backup
//	key-by-key             the servers lack atomic migration
//	plan JSON              plan a request
//	undo N                 roll the last plan back after it has begun N steps
func TestTranscripts(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("found no transcript")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			want, err := os.ReadFile(file)
			must(t, err)
			var got strings.Builder
			w := world{T: t}
			for line := range strings.Lines(string(want)) {
				if !strings.HasPrefix(line, " ") {
					got.WriteString(line + w.do(strings.TrimSpace(line)))
				}
			}
			if *update {
				must(t, os.WriteFile(file, []byte(got.String()), 0o644))
			} else if got.String() != string(want) {
				t.Errorf("the planner now says:\n%s", got.String())
			}
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type world struct {
	*testing.T
	state State
	facts Facts
	last  []Step
}

func (w *world) do(line string) string {
	verb, rest, _ := strings.Cut(line, " ")
	words := strings.Fields(rest)
	var err error
	switch verb {
	case "", "#":
	case "agents":
		w.state, w.facts = State{}, Facts{}
		for _, name := range words {
			w.state.Hosts = append(w.state.Hosts, Host{Agent: name})
		}
	case "group":
		w.addGroup(words[0], words[1:])
	case "silent", "seed", "keys":
		w.mark(verb, rest)
	case "file":
		slots, err := ParseSlots(rest)
		must(w.T, err)
		w.facts.Files = append(w.facts.Files, File{Name: fmt.Sprintf("%d.rdb", len(w.facts.Files)+1), Slots: slots})
	case "key-by-key":
		w.facts.KeyByKey = true
	case "plan":
		var request Request
		must(w.T, json.Unmarshal([]byte(rest), &request))
		w.last, err = Steps(w.state, request, w.facts)
		return answer(w.last, err)
	case "undo":
		return answer(Undo(w.last[:rest[0]-'0']))
	default:
		w.Fatalf("unknown line %q", line)
	}
	return ""
}

func (w *world) addGroup(slots string, addrs []string) {
	var members []Server
	for _, addr := range addrs {
		member := Server{Ref: Ref{Addr: addr}, Linked: true}
		host, port, _ := strings.Cut(addr, ":")
		if slices.ContainsFunc(w.state.Hosts, func(h Host) bool { return h.Agent == host }) {
			member.Agent, member.Name = host, port
		}
		members = append(members, member)
	}
	group := Group{Primary: members[0], Replicas: members[1:]}
	if slots != "-" {
		var err error
		group.Slots, err = ParseSlots(slots)
		must(w.T, err)
	}
	w.state.Groups = append(w.state.Groups, group)
}

func (w *world) mark(how, addr string) {
	for i := range w.state.Hosts {
		if w.state.Hosts[i].Agent == addr {
			w.state.Hosts[i].Problem = "timed out"
		}
	}
	mark := func(s *Server) {
		switch {
		case s.Addr != addr:
		case how == "silent":
			s.Problem = "timed out"
		case how == "seed":
			s.Seed = true
		default:
			s.Keys = 1
		}
	}
	for i := range w.state.Groups {
		mark(&w.state.Groups[i].Primary)
		for j := range w.state.Groups[i].Replicas {
			mark(&w.state.Groups[i].Replicas[j])
		}
	}
}

func answer(steps []Step, err error) string {
	if err != nil {
		return "  refused: " + err.Error() + "\n"
	}
	if len(steps) == 0 {
		return "  nothing to do\n"
	}
	var text strings.Builder
	for i, step := range steps {
		fmt.Fprintf(&text, "  %d. %s\n", i+1, step)
	}
	return text.String()
}

func TestRemovingAGroupTakesBackAHalfMovedSlot(t *testing.T) {
	s := State{
		Groups: []Group{
			{Primary: Server{Ref: Ref{Addr: "a:1", ID: "a"}}, Slots: []server.Range{{Last: server.HashSlots - 1}}},
			{Primary: Server{Ref: Ref{Addr: "b:1", ID: "b"}}},
		},
		Open: []OpenSlot{{Slot: 7, To: "b"}},
	}
	steps, err := Steps(s, Request{Kind: RemoveGroup, Server: "b:1"}, Facts{})
	must(t, err)
	if first := steps[0]; first.Action != MoveSlots || first.To.ID != "a" || !slices.Equal(first.Slots, []server.Range{{First: 7, Last: 7}}) {
		t.Fatalf("the plan is %v", steps)
	}
}

func TestAFormerTargetIsNotTakenForAThird(t *testing.T) {
	silent := Server{Problem: "timed out"}
	for name, c := range map[string]struct {
		group Group
		want  int
	}{
		"silent, with slots": {Group{Primary: silent, Slots: []server.Range{{}}}, 1},
		"empty":              {Group{}, 1},
		"empty and silent":   {Group{Primary: silent}, 0},
		"empty, importing":   {Group{Importing: true}, 0},
	} {
		if got := (State{Groups: []Group{{}, {}, c.group}}).Thirds(0, 1); len(got) != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
