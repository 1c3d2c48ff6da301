// Package figures prints what a benchmark measured, beside its baselines and targets.
package figures

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"text/tabwriter"
)

// A Figure is one quantity, measured for Siding and perhaps for a baseline in the same run.
type Figure struct {
	Name, Unit string
	Siding     float64
	// Baseline is 0 if there is none. Peer names it.
	Baseline float64
	Peer     string
	// LowerIsBetter is for costs. The ratio is always above 1 when Siding is the better.
	LowerIsBetter bool
	// Target is the least ratio wanted or, with no baseline, the worst value allowed. 0 means none.
	Target float64
}

// Ratio says how many times better than the baseline Siding is.
func (f Figure) Ratio() float64 {
	if f.LowerIsBetter {
		return f.Baseline / f.Siding
	}
	return f.Siding / f.Baseline
}

// Met reports whether the figure reaches its target, or has none.
func (f Figure) Met() bool {
	switch {
	case f.Target == 0:
		return true
	case f.Baseline != 0:
		return f.Ratio() >= f.Target
	case f.LowerIsBetter:
		return f.Siding <= f.Target
	default:
		return f.Siding >= f.Target
	}
}

// Print writes the figures as a Markdown table under a title.
func Print(w io.Writer, title string, figures []Figure) error {
	table := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	fmt.Fprintf(table, "\n%s\n\n| Figure\t| Unit\t| Siding\t| Baseline\t| Ratio\t| Target\t|\n", title)
	fmt.Fprint(table, "| ---\t| ---\t| ---\t| ---\t| ---\t| ---\t|\n")
	for _, f := range figures {
		var baseline, ratio string
		if f.Baseline != 0 {
			// Rounding down keeps a near miss from looking like its target.
			baseline, ratio = number(f.Baseline)+" "+f.Peer, fmt.Sprintf("%.2fx", math.Floor(f.Ratio()*100)/100)
		}
		fmt.Fprintf(table, "| %s\t| %s\t| %s\t| %s\t| %s\t| %s\t|\n", f.Name, f.Unit, number(f.Siding), baseline, ratio, f.verdict())
	}
	return table.Flush()
}

func (f Figure) verdict() string {
	if f.Target == 0 {
		return ""
	}
	target := strconv.FormatFloat(f.Target, 'f', -1, 64)
	if f.Baseline != 0 {
		target += "x"
	}
	if f.Met() {
		return target + ", met"
	}
	return target + ", MISSED"
}

// number keeps three significant digits, and all those before the point.
func number(v float64) string {
	if v == 0 {
		return "0"
	}
	return strconv.FormatFloat(v, 'f', max(0, 2-int(math.Floor(math.Log10(math.Abs(v))))), 64)
}

// Median returns the middle one of repeated measurements, or the mean of the middle two.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
