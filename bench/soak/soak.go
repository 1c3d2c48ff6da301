//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/bench/internal/site"
	"github.com/sidingdb/siding/internal/clock"
)

// calmLimit is how long the processes have, once all is well again, to give back what faults made them take.
const calmLimit = time.Minute

// A run is one seed's soak.
type run struct {
	*rig
	out     io.Writer
	feed    *feed
	traffic *traffic
	gauges  []*gauge
	blows   map[blow]int
	// grown has the complaint about each process that is not flat.
	grown map[string]error
	// broken has an entry for each check that has failed.
	broken []error
}

// soak runs one seed, and writes its report.
func soak(parent context.Context, s settings, out io.Writer) (err error) {
	ctx, abort := context.WithCancelCause(parent)
	defer abort(nil)
	r := &run{rig: &rig{settings: s, ctx: ctx}, out: out, blows: map[blow]int{}, grown: map[string]error{}}
	if r.Site, err = site.Open(ctx, "soak", s.siding, s.logs); err != nil {
		return err
	}
	defer r.Close()
	journal, err := os.Create(r.Path("soak.log"))
	if err != nil {
		return err
	}
	defer journal.Close()
	r.journal = log.New(journal, "", log.Ltime|log.Lmicroseconds)
	if err := r.build(); err != nil {
		return err
	}

	var watching sync.WaitGroup
	defer watching.Wait()
	defer abort(nil)
	watching.Go(func() {
		for clock.Sleep(ctx, 200*time.Millisecond) {
			for _, p := range r.processes {
				if err := p.check(); err != nil {
					abort(err)
				}
			}
		}
	})
	err = r.perform(&watching, abort)
	err = cmp.Or(context.Cause(ctx), err)
	if parent.Err() == nil { // Otherwise checks have failed only because they were stopped.
		err = errors.Join(append(r.broken, err)...)
	}
	if err != nil {
		r.journal.Printf("the soak has failed: %v", err)
		text, _ := os.ReadFile(journal.Name()) // It has just been written.
		fmt.Fprintf(out, "\nWhat was done:\n%s", text)
	}
	return err
}

func (r *run) perform(watching *sync.WaitGroup, abort context.CancelCauseFunc) (err error) {
	r.journal.Print("the servers are up")
	if r.feed, err = r.openFeed(); err != nil {
		return err
	}
	if err := r.openBank(); err != nil {
		return err
	}
	if err := r.bringUp(); err != nil {
		return err
	}
	r.journal.Print("both centers serve")
	r.traffic = r.startTraffic(r.feed)
	defer r.traffic.stop()
	for _, c := range r.centers {
		c.grid.watch(r.ctx, c.hosts[0]+serverPort, watching)
	}
	for _, p := range r.processes {
		if p.center.index == r.spared() {
			g := newGauge(p, r.duration/4)
			r.gauges = append(r.gauges, g)
			watching.Go(func() { g.follow(r.ctx, p) })
		}
	}
	if err := r.traffic.flow(); err != nil {
		return err
	}
	if err := r.level(func(g *gauge, now footprint) { g.before = now }); err != nil {
		return err
	}
	if err := r.storm(abort); err != nil {
		return err
	}
	if err := r.calm(); err != nil {
		return err
	}
	return r.takeStock()
}

// level calls use with the present level of each gauge.
func (r *run) level(use func(*gauge, footprint)) error {
	for _, g := range r.gauges {
		if err := r.Await(func() error {
			now, err := g.level()
			if err == nil {
				use(g, now)
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// storm runs the faults and the changes of the grids. The first that cannot be made or mended ends the soak.
func (r *run) storm(abort context.CancelCauseFunc) error {
	r.journal.Print("the faults begin")
	end := time.Now().Add(r.duration)
	var storming errgroup.Group
	spawn := func(work func() error) {
		storming.Go(func() error {
			if err := work(); err != nil {
				abort(err)
			}
			return nil
		})
	}
	var counting sync.Mutex
	for _, faults := range r.schedule() {
		spawn(func() error {
			made, err := r.runLane(faults, end)
			counting.Lock()
			defer counting.Unlock()
			for _, b := range made {
				r.blows[b]++
			}
			return err
		})
	}
	for _, c := range r.centers {
		spawn(func() error { return r.regroup(c) })
	}
	spawn(func() error {
		r.Wait(r.duration / 4)
		defer func() { r.Wait(time.Until(end)) }()
		return r.level(func(g *gauge, now footprint) { g.before.mb = max(g.before.mb, now.mb) })
	})
	_ = storming.Wait() // Errors are the context's cause.
	r.journal.Print("the faults are over")
	return r.ctx.Err()
}

// calm waits until all is well again under traffic, and then stops that.
func (r *run) calm() error {
	if err := errors.Join(r.awaitWell(), r.traffic.flow()); err != nil {
		return err
	}
	r.journal.Print("all is well again")
	for _, g := range r.gauges {
		g.reset()
	}
	_ = r.AwaitFor(calmLimit, func() error { // What is still wrong is reported below.
		for _, g := range r.gauges {
			if complaint, judged := r.grown[g.name]; !judged || complaint != nil {
				r.grown[g.name] = g.flat()
			}
		}
		return errors.Join(slices.AppendSeq(r.traffic.enough(), maps.Values(r.grown))...)
	})
	r.traffic.stop()
	r.printFaults()
	r.printTraffic()
	r.printFootprints()
	fmt.Fprintln(r.out, "\n| Check | Of | Result |\n|---|---|---|")
	r.verdict("Enough traffic succeeded", fmt.Sprint(len(r.traffic.streams), " clients"), r.traffic.enough()...)
	r.verdict("Memory, goroutines and descriptors are flat", fmt.Sprint(len(r.gauges), " processes"), slices.Collect(maps.Values(r.grown))...)
	return r.ctx.Err()
}
