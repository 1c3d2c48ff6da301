//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
)

const clockLayout = "15:04:05.000"

// summarize joins the first few errors. It is nil if all are.
func summarize(errs []error) error {
	const shown = 8
	if errs = slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return err == nil }); len(errs) > shown {
		errs = append(errs[:shown], fmt.Errorf("and %d more", len(errs)-shown))
	}
	return errors.Join(errs...)
}

// verdict prints a check's row, and has the soak fail if it is broken.
func (r *run) verdict(check, extent string, broken ...error) {
	result := "holds"
	if err := summarize(broken); err != nil {
		result, r.broken = "BROKEN", append(r.broken, fmt.Errorf("%q is broken:\n%w", check, err))
	}
	fmt.Fprintf(r.out, "| %s | %s | %s |\n", check, extent, result)
}

func (r *run) printFaults() {
	fmt.Fprintf(r.out, "\nSeed %d, for %v\n\n| Process | Killed | Frozen | Cut off |\n|---|--:|--:|--:|\n", r.seed, r.duration)
	for _, k := range kinds {
		fmt.Fprintf(r.out, "| %s | %d | %d | %d |\n", k, r.blows[blow{k, kill}], r.blows[blow{k, freeze}], r.blows[blow{k, cut}])
	}
}

func (r *run) printTraffic() {
	fmt.Fprintln(r.out, "\n| Client | Succeeded | Failed |\n|---|--:|--:|")
	for _, s := range r.traffic.streams {
		fmt.Fprintf(r.out, "| %s | %d | %d |\n", s.name, s.succeeded.Load(), s.failed.Load())
	}
}

func (r *run) printFootprints() {
	fmt.Fprintln(r.out, "\n| Process | Goroutines | Descriptors | Memory, MB |\n|---|--:|--:|--:|")
	for _, g := range r.gauges {
		now, _ := g.level() // A process that has none fails its check.
		fmt.Fprintf(r.out, "| %s | %.0f to %.0f | %.0f to %.0f | %.0f to %.0f |\n",
			g.name, g.before.goroutines, now.goroutines, g.before.descriptors, now.descriptors, g.before.mb, now.mb)
	}
}
