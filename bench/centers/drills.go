package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/bench/internal/site"
	"github.com/sidingdb/siding/internal/stack"
)

// A drill is done to two serving centers, with reads split evenly. It undoes its fault before it returns.
type drill struct {
	name string
	// capture is the center whose capture leads at first.
	capture int
	// served lists the centers whose API and proxy are read throughout.
	served []int
	run    func(*rig) error
}

var both = []int{east, west}

var drills = []drill{
	{"split", east, nil, (*rig).measureSplit},
	{"switch", east, both, (*rig).switchToAndFro},
	{"kill a grid", east, both, func(r *rig) error { return r.loseGrid((*stack.Server).Kill) }},
	{"freeze a grid", east, both, func(r *rig) error { return r.loseGrid((*stack.Server).Freeze) }},
	{"kill the east", east, []int{west}, func(r *rig) error { return r.loseCenter(east, west) }},
	{"kill the west", west, []int{east}, func(r *rig) error { return r.loseCenter(west, east) }},
	{"cut the link, capture in the east", east, both, func(r *rig) error { return r.cutLink("east") }},
	{"cut the link, capture in the west", west, both, func(r *rig) error { return r.cutLink("west") }},
}

// record notes a figure that is better the lower it is.
func (r *rig) record(name, unit string, value, target float64) {
	r.figures = append(r.figures, figures.Figure{Name: name, Unit: unit, Siding: value, LowerIsBetter: true, Target: target})
}

func (r *rig) measureSplit() error {
	const eastShare, readers = 70, 8
	if err := r.split(eastShare); err != nil {
		return err
	}
	for _, e := range entrances {
		before, err := r.centers[east].served(r.ctx)
		if err != nil {
			return err
		}
		reading, ctx := errgroup.WithContext(r.ctx)
		for first := range readers {
			reading.Go(func() (err error) {
				reader := r.centers[first%len(r.centers)].newReader()
				defer reader.Close()
				for key := first; key < r.keys && err == nil; key += readers {
					_, err = e.read(reader, ctx, key)
				}
				return err
			})
		}
		if err := reading.Wait(); err != nil {
			return err
		}
		after, err := r.centers[east].served(r.ctx)
		if err != nil {
			return err
		}
		r.record("distance from a split of 70 to 30, in "+e.name, "points", math.Abs(100*float64(after-before)/float64(r.keys)-eastShare), 1)
	}
	return nil
}

func (r *rig) switchToAndFro() error {
	const switches = 6
	var slowest time.Duration
	for i := range switches {
		from, to := i%2, (i+1)%2
		took, err := r.timeSwitch(from, to)
		if err != nil {
			return err
		}
		slowest = max(slowest, took)
	}
	r.record(fmt.Sprint("a switch is in force, slowest of ", switches), "s", slowest.Seconds(), 1)

	// Without the east's members there is no quorum, and the setting has only the grids to travel by.
	r.signalMembers(east, syscall.SIGSTOP)
	defer r.signalMembers(east, syscall.SIGCONT)
	if _, err := r.shell(west).Run("traffic", "switch", "west"); err == nil {
		return errors.New("a switch needed neither a quorum nor --force")
	}
	took, err := r.timeSwitch(east, west, "--force")
	r.record("a forced switch is in force, with no quorum", "s", took.Seconds(), 1)
	return err
}

// timeSwitch returns the time from starting the command until the last read in the grid that it leaves.
func (r *rig) timeSwitch(from, to int, flags ...string) (time.Duration, error) {
	// calm is how long a grid must go unread, under hundreds of reads a second, to count as left.
	const calm = 1500 * time.Millisecond
	began := time.Now()
	last := began
	switching, ctx := errgroup.WithContext(r.ctx)
	switching.Go(func() error {
		_, err := r.shell(to).Run(append([]string{"traffic", "switch", r.centers[to].name}, flags...)...)
		return err
	})
	switching.Go(func() error {
		ctx, cancel := context.WithTimeout(ctx, site.Patience)
		defer cancel()
		for seen := -1; time.Since(last) < calm; r.Wait(5 * time.Millisecond) {
			served, err := r.centers[from].served(ctx)
			if err != nil {
				return err
			}
			if served != seen {
				seen, last = served, time.Now()
			}
		}
		return nil
	})
	err := switching.Wait()
	return last.Sub(began), err
}

func (r *rig) signalMembers(at int, signal syscall.Signal) {
	for _, m := range r.centers[at].members {
		r.Process(m.Name).Signal(signal)
	}
}

// loseGrid has the grid come back empty, so that reads also meet it while it is rebuilt.
func (r *rig) loseGrid(lose func(*stack.Server)) error {
	server := r.centers[west].server()
	lose(server)
	r.Wait(5 * time.Second)
	return server.Restart(r.ctx)
}

func (r *rig) loseCenter(lost, left int) error {
	began := time.Now()
	r.kill(lost)
	if _, err := r.shell(left).Run("traffic", "switch", r.centers[left].name, "--force"); err != nil {
		return err
	}
	switched := time.Since(began)
	if err := r.awaitStream(left); err != nil {
		return err
	}
	r.record("the forced switch has returned, without the "+r.centers[lost].name, "s", switched.Seconds(), 0)
	r.record("changes flow again, without the "+r.centers[lost].name, "s", time.Since(began).Seconds(), 0)
	return r.revive(lost)
}

func (r *rig) cutLink(capture string) error {
	// The members' own traffic takes no relay, so the west's is frozen instead.
	r.signalMembers(west, syscall.SIGSTOP)
	restore, began := r.link.Cut(), time.Now()
	err := r.awaitStream(east)
	r.record("changes flow in the east after a cut, capture in the "+capture, "s", time.Since(began).Seconds(), 0)
	r.Wait(r.cut - time.Since(began))
	restore()
	r.signalMembers(west, syscall.SIGCONT)
	if began = time.Now(); err == nil {
		err = r.awaitStream(west)
	}
	r.record("the west catches up once the link is back, capture in the "+capture, "s", time.Since(began).Seconds(), 0)
	return err
}
