package agent

import (
	"path/filepath"

	"github.com/sidingdb/siding/internal/statefile"
)

func stateIn(dir string) statefile.File[state] {
	return statefile.File[state]{Path: filepath.Join(dir, "agent.json"), Format: 1, Remedy: "use that version, or restore the file: it lists the servers"}
}

// state is what a host has been assigned. It is written before anything is started.
type state struct {
	Servers []assignment `json:"servers"`
	Roles   []string     `json:"roles,omitempty"`
	Local   *localState  `json:"local,omitempty"`
}

type assignment struct {
	Name    string `json:"name"`
	Port    int    `json:"port"`
	BusPort int    `json:"bus_port"`
}

// localState is a local grid's password, and the configuration with which it was made.
type localState struct {
	Password string `json:"password"`
	Groups   int    `json:"groups"`
	Replicas int    `json:"replicas"`
	Port     int    `json:"port"`
	Formed   bool   `json:"formed"`
}
