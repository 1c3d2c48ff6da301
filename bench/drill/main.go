//go:build linux

// Command drill breaks a grid on purpose, under load through the proxy and the mirror, and counts
// the acknowledged writes that were lost or applied twice. It also times growing and restoring.
//
// It runs in a network namespace of its own, where four loopback addresses stand for four hosts.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"

	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/bench/internal/netns"
	"github.com/sidingdb/siding/bench/internal/program"
	"github.com/sidingdb/siding/bench/internal/site"
)

type settings struct {
	siding          string
	only            string
	keys, rows      int
	slots           int
	keep            string
	waitForReplicas bool
	peer            bool
}

func main() {
	var s settings
	flag.StringVar(&s.siding, "siding", "bin/siding", "the binary to drill")
	flag.StringVar(&s.only, "only", "", "run only the drills whose names match this pattern")
	flag.IntVar(&s.keys, "keys", 1_000_000, "keys in the grid while it grows")
	flag.IntVar(&s.rows, "rows", 100_000, "rows in the mirrored table")
	flag.IntVar(&s.slots, "slots", 64, "slots that move during a fault in mid-migration")
	flag.BoolVar(&s.peer, "peer", true, "also grow with the servers' own tool")
	flag.BoolVar(&s.waitForReplicas, "wait-for-replicas", true, "the proxy's setting; without it, some drills must lose writes")
	flag.StringVar(&s.keep, "logs", "", "copy the logs to this directory")
	flag.Parse()
	program.Run("drill", func(ctx context.Context) error { return netns.Isolated(ctx, func() error { return run(ctx, s) }) })
}

func run(ctx context.Context, s settings) error {
	only, err := regexp.Compile(s.only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	r := &rig{settings: s, ctx: ctx}
	if r.Site, err = site.Open(ctx, "drill", s.siding, s.keep); err != nil {
		return err
	}
	defer r.Close()
	if err := r.build(); err != nil {
		return err
	}
	fmt.Printf("%s, 3 groups with a replica each\n\n", r.version)
	fmt.Println("| Drill | Acknowledged | Lost | Twice | Errors | Longest pause, s | Mirror |\n|---|--:|--:|--:|--:|--:|---|")
	var failures []error
	for _, d := range drills {
		if !only.MatchString(d.name) {
			continue
		}
		if err := r.drill(d); errors.Is(err, errBroken) {
			failures = append(failures, fmt.Errorf("%s: %w", d.name, err))
		} else if err != nil {
			return fmt.Errorf("%s: %w", d.name, err)
		}
	}
	fmt.Println()
	return errors.Join(append(failures, figures.Print(os.Stdout, "Times", r.figures))...)
}

var errBroken = errors.New("a guarantee was broken")

// drill runs one fault under traffic, waits for the grid to mend, and takes stock.
func (r *rig) drill(d drill) error {
	if d.prepare != nil {
		if err := d.prepare(r); err != nil {
			return err
		}
	}
	grid, err := r.Shell().AwaitHealthy()
	if err != nil {
		return err
	}
	t := r.startTraffic()
	defer t.stop()
	r.Wait(warmUp)
	if err := d.run(r, grid); err != nil {
		return err
	}
	if _, err := r.Shell().AwaitHealthy(); err != nil {
		return err
	}
	r.Wait(warmUp)
	c, err := t.count()
	if err != nil {
		return err
	}
	mirror := "exact"
	differs, err := r.Shell().Verify()
	if err != nil {
		return err
	}
	if differs != nil {
		mirror = "DIFFERS"
	}
	fmt.Printf("| %s | %d | %d | %d | %d | %.2f | %s |\n", d.name, c.Acknowledged, len(c.Lost), c.Twice, c.Errors, c.pause.Seconds(), mirror)
	if d.resumeTarget > 0 {
		r.figures = append(r.figures, figures.Figure{
			Name: "writes resume: " + d.name, Unit: "s", Siding: c.pause.Seconds(), LowerIsBetter: true, Target: d.resumeTarget,
		})
	}
	switch {
	case c.Err() != nil || differs != nil:
		return errors.Join(errBroken, c.Err(), differs)
	case d.seamless && c.Errors > 0:
		return fmt.Errorf("%w: a client got %w", errBroken, c.FirstError)
	}
	return nil
}
