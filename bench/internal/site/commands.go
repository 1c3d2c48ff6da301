package site

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/grid/control"
	"github.com/sidingdb/siding/internal/traffic"
)

// A Shell runs Siding's commands with the flags that pick one process's configuration.
type Shell struct {
	site  *Site
	flags []string
}

// Shell returns a shell that adds flags to each command.
func (s *Site) Shell(flags ...string) Shell { return Shell{s, flags} }

// Run is as for a Site.
func (sh Shell) Run(args ...string) ([]byte, error) {
	return sh.site.Run(slices.Concat(args, sh.flags)...)
}

// report runs a command whose exit status only sums up its report.
func report[Report any](sh Shell, args ...string) (r Report, err error) {
	out, err := sh.Run(args...)
	if json.Unmarshal(out, &r) != nil {
		return r, fmt.Errorf("no report from %s: %w", strings.Join(args, " "), err)
	}
	return r, nil
}

// Grid returns the grid's status.
func (sh Shell) Grid() (control.Status, error) { return report[control.Status](sh, "grid", "status") }

// AwaitHealthy waits until nothing is wrong with the grid and no operation runs.
func (sh Shell) AwaitHealthy() (status control.Status, err error) {
	err = sh.site.Await(func() error {
		if status, err = sh.Grid(); err == nil && (len(status.Problems) > 0 || status.Operation != nil) {
			return fmt.Errorf("the grid has not mended: %q, %+v", status.Problems, status.Operation)
		}
		return err
	})
	return status, err
}

// AwaitServing waits until the process finds every center serving.
func (sh Shell) AwaitServing() error {
	return sh.site.Await(func() error {
		status, err := report[traffic.Status](sh, "traffic", "status")
		if err == nil && len(status.Centers) == 0 {
			return fmt.Errorf("%q finds no center", sh.flags)
		}
		for _, c := range status.Centers {
			if c.State != traffic.Serving {
				return fmt.Errorf("%q finds the %s %s: %s", sh.flags, c.Name, c.State, c.Reason)
			}
		}
		return err
	})
}

// Split gives the east a percentage of the reads, and the west the rest. It waits for the coordinator.
func (sh Shell) Split(east int) error {
	return sh.site.Await(func() error {
		_, err := sh.Run("traffic", "set", fmt.Sprint("east=", east), fmt.Sprint("west=", 100-east))
		return err
	})
}

// Verify compares the grid with the database. It repeats only a comparison that could not be made.
func (sh Shell) Verify() (differs, err error) {
	err = sh.site.Await(func() error {
		var out []byte
		if out, differs = sh.Run("verify"); differs != nil && !strings.Contains(string(out), `"differences"`) {
			return differs
		}
		return nil
	})
	return differs, err
}
