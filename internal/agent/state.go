package agent

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

const (
	stateFile   = "agent.json"
	stateFormat = 1
)

// state is what a host has been assigned. It is written before anything is started.
type state struct {
	Format  int          `json:"format"`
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

func readState(dir string) (state, error) {
	path := filepath.Join(dir, stateFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return state{}, err
	}
	var s state
	if err := json.Unmarshal(text, &s); err != nil {
		return state{}, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if s.Format != stateFormat {
		return state{}, fmt.Errorf("%s has format %d, and this version of Siding reads %d", path, s.Format, stateFormat)
	}
	return s, nil
}

func (s state) write(dir string) error {
	s.Format = stateFormat
	text, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(dir, stateFile), append(text, '\n'), 0o600)
}
