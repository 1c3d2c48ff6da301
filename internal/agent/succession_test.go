package agent

import (
	"strings"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/grid/server"
)

func TestSuccession(t *testing.T) {
	current := heir{addr: "current", streamed: true, offset: 100}
	behind := heir{addr: "behind", streamed: true, offset: 50}
	restarted := heir{addr: "restarted"}
	silent := heir{addr: "silent", silent: true}
	stopped := heir{addr: "stopped", silent: true, stopped: true}
	reading := heir{addr: "reading", streamed: true, linked: true, offset: 100}
	for name, c := range map[string]struct {
		vacancy
		want string
	}{
		"no replica":                       {vacancy{}, "restart"},
		"the furthest replica wins":        {vacancy{hasFiles: true, replicas: []heir{behind, current, silent}}, "promote current"},
		"the cluster has voted already":    {vacancy{replicas: []heir{current, {promoted: true}}}, "restart"},
		"the files are ahead":              {vacancy{hasFiles: true, logged: 60, replicas: []heir{behind}}, "restart"},
		"a replica of unknown age":         {vacancy{hasFiles: true, replicas: []heir{restarted}}, "restart"},
		"everything was stopped":           {vacancy{hasFiles: true, replicas: []heir{stopped}}, "restart"},
		"a slot is moving":                 {vacancy{hasFiles: true, migrating: true, replicas: []heir{current}}, "restart"},
		"and its host has gone down":       {vacancy{hasFiles: true, migrating: true, rebooted: true, replicas: []heir{current}}, "wait"},
		"and so has the replica's":         {vacancy{hasFiles: true, migrating: true, rebooted: true, replicas: []heir{restarted}}, "restart"},
		"a replica is still reading":       {vacancy{hasFiles: true, replicas: []heir{reading}}, "wait"},
		"but not for ever":                 {vacancy{hasFiles: true, waited: time.Second, replicas: []heir{reading}}, "promote reading"},
		"a silent replica gets a moment":   {vacancy{hasFiles: true, replicas: []heir{silent}}, "wait"},
		"and then the files are used":      {vacancy{hasFiles: true, waited: time.Minute, replicas: []heir{silent}}, "restart"},
		"without files any replica wins":   {vacancy{logged: 60, replicas: []heir{restarted}}, "promote restarted"},
		"without files it never goes back": {vacancy{waited: time.Hour, replicas: []heir{stopped}}, "wait"},
	} {
		got := "restart"
		if v := c.decide(); v.wait != "" {
			got = "wait"
		} else if v.promote != "" {
			got = "promote " + v.promote
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestMovesThatReplicasMayNotKnowOf(t *testing.T) {
	primary := func(last int) server.Node {
		return server.Node{Flags: []string{"master"}, Slots: []server.Range{{First: 0, Last: last}}}
	}
	open := primary(31)
	open.Migrating = map[int]string{7: "target"}
	for name, c := range map[string]struct {
		probed, last server.Node
		want         bool
	}{
		"nothing has moved":                    {primary(31), primary(31), false},
		"a slot has left since the probe":      {primary(31), primary(15), false},
		"a slot has arrived since the probe":   {primary(15), primary(31), true},
		"a slot is open":                       {primary(31), open, true},
		"it died before this agent could look": {server.Node{}, primary(31), false},
	} {
		if got := migrating(c.probed, c.last); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestBusyProcessIsNotTakenForHung(t *testing.T) {
	var working, frozen silence
	for i := range idleProbes {
		if working.add(float64(i), false).hung(true) {
			t.Fatalf("a process that uses the processor is hung after %d probes", i+1)
		}
		frozen.add(1, false)
		if got, want := frozen.hung(true), i+1 >= frozenProbes; got != want {
			t.Fatalf("after %d probes, a frozen primary with a replica: hung = %v", i+1, got)
		}
		if got, want := frozen.hung(false), i+1 >= idleProbes; got != want {
			t.Fatalf("after %d probes, a frozen server on its own: hung = %v", i+1, got)
		}
	}
}

func TestServerNameIsOneDirectory(t *testing.T) {
	for _, name := range []string{"", "..", "a/b", "-x", "a\n", strings.Repeat("a", 41)} {
		if err := new(Host).assign(name); err == nil {
			t.Errorf("the name %q was accepted", name)
		}
	}
}
