// Command centers drills two centers under reads and writes: it splits and switches their traffic,
// kills a grid, kills a whole center, and cuts the link between them. It fails if a read fails, if a
// target is missed, or if a grid ends up different from the database.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/bench/internal/program"
	"github.com/sidingdb/siding/bench/internal/site"
)

type settings struct {
	siding, only, logs string
	keys               int
	queue              bool
	cut                time.Duration
}

func main() {
	site.ServeIfMember()
	var s settings
	flag.StringVar(&s.siding, "siding", "bin/siding", "the binary to drill")
	flag.StringVar(&s.only, "only", "", "run only the drills whose names match this pattern")
	flag.StringVar(&s.logs, "logs", "", "copy the logs to this directory")
	flag.IntVar(&s.keys, "keys", 100_000, "keys in the view")
	flag.BoolVar(&s.queue, "queue", true, "give each center a broker; otherwise each follows the database by itself")
	flag.DurationVar(&s.cut, "cut", time.Minute, "how long the link stays cut")
	flag.Parse()
	program.Run("centers", func(ctx context.Context) error { return run(ctx, s) })
}

func run(ctx context.Context, s settings) error {
	only, err := regexp.Compile(s.only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	r := &rig{settings: s, ctx: ctx}
	if r.Site, err = site.Open(ctx, "centers", s.siding, s.logs); err != nil {
		return err
	}
	defer r.Close()
	if err := r.start(); err != nil {
		return err
	}
	fmt.Println("| Drill | Reads | Failed | Slowest read, s | Writes | Both grids |\n|---|--:|--:|--:|--:|---|")
	var failures []error
	for _, d := range drills {
		if !only.MatchString(d.name) {
			continue
		}
		broken, err := r.drill(d)
		if err != nil {
			return fmt.Errorf("%s: %w", d.name, err)
		}
		if broken != nil {
			failures = append(failures, fmt.Errorf("%s: %w", d.name, broken))
		}
	}
	for _, f := range r.figures {
		if !f.Met() {
			failures = append(failures, fmt.Errorf("%s: the target is missed", f.Name))
		}
	}
	return errors.Join(append(failures, figures.Print(os.Stdout, "Two centers", r.figures))...)
}

// drill runs one fault under load, waits for both centers to mend, and takes stock. broken says what
// guarantee did not hold.
func (r *rig) drill(d drill) (broken, err error) {
	if err := r.moveCapture(d.capture); err != nil {
		return nil, err
	}
	if err := r.split(50); err != nil {
		return nil, err
	}
	l := r.startLoad(d.served)
	defer l.stop()
	r.Wait(time.Second)
	if err := d.run(r); err != nil {
		return nil, err
	}
	if err := r.awaitServing(); err != nil {
		return nil, err
	}
	if l.stop(); l.writeError != nil {
		return nil, l.writeError
	}
	grids := "exact"
	for at := range r.centers {
		differs, err := r.shell(at).Verify()
		if err != nil {
			return nil, err
		}
		if differs != nil {
			grids, broken = "DIFFER", errors.Join(broken, differs)
		}
	}
	fmt.Printf("| %s | %d | %d | %.2f | %d | %s |\n", d.name, l.reads, l.failed, l.slowest.Seconds(), l.writes, grids)
	return errors.Join(broken, l.firstFailure), nil
}
