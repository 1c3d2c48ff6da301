//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sidingdb/siding/bench/internal/site"
	"github.com/sidingdb/siding/internal/grid/control"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
)

type gridStatus = control.Status

// operate runs the grid command that next gives, until it gives none. As an operator would, it looks again
// after a command that has lost its controller, and resumes an operation that a fault has stopped.
func (r *rig) operate(c *center, next func(gridStatus) []string) error {
	return r.AwaitFor(r.duration+2*site.Patience, func() error {
		status, err := c.shell().Grid()
		if err != nil || status.Controller == nil {
			return errors.Join(err, fmt.Errorf("the %s has no controller: %q", c.name, status.Problems))
		}
		command := []string{"resume"}
		if status.Operation == nil {
			if command = next(status); command == nil {
				return nil
			}
		}
		r.journal.Printf("%s: grid %s", c.name, command)
		if _, err = c.shell().Run(append([]string{"grid"}, command...)...); err != nil {
			r.journal.Printf("%s: %.400s", c.name, err)
			r.Wait(time.Second)
		}
		return errors.Join(err, fmt.Errorf("the %s's grid is not as %q should leave it", c.name, command))
	})
}

// regroup adds a group early in the soak and gives it slots, and removes it after the middle.
func (r *rig) regroup(c *center) error {
	began := time.Now()
	before, err := c.shell().AwaitHealthy()
	if err != nil {
		return err
	}
	slots := min(plan.Slots/(groups+1), int(r.duration/(2*time.Second)))
	if strings.HasPrefix(before.Groups[0].Primary.Version, "Redis") {
		slots /= 4 // It moves key by key, which takes up to two seconds a slot among faults.
	}
	added := func(g gridStatus) int {
		return slices.IndexFunc(g.Groups, func(group plan.Group) bool {
			_, at := before.Find(group.Primary.Ref)
			return at < 0
		})
	}
	r.Wait(r.duration / 10)
	if err := r.operate(c, func(g gridStatus) []string {
		switch i := added(g); {
		case len(g.Groups) < groups:
			return []string{"status"}
		case i < 0:
			return []string{"add-group", "--empty"}
		case server.Count(g.Groups[i].Slots) < slots*server.SlotWidth:
			return []string{"move", fmt.Sprint("0-", slots-1), g.Groups[i].Primary.Addr}
		}
		return nil
	}); err != nil {
		return fmt.Errorf("add a group: %w", err)
	}
	r.journal.Printf("%s: a group has been added, with %d slots", c.name, slots)
	r.Wait(r.duration*11/20 - time.Since(began))
	if err := r.operate(c, func(g gridStatus) []string {
		switch i := added(g); {
		case len(g.Groups) < groups:
			return []string{"status"}
		case i >= 0:
			return []string{"remove-group", g.Groups[i].Primary.Addr}
		}
		return nil
	}); err != nil {
		return fmt.Errorf("remove a group: %w", err)
	}
	r.journal.Printf("%s: the group has been removed", c.name)
	return nil
}
