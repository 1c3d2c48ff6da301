// Command scale times each feature of the mirror, through each interface, on unusual shapes of data
// at two sizes, to show whatever grows faster than the work.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"text/tabwriter"

	"github.com/sidingdb/siding/bench/internal/program"
	"github.com/sidingdb/siding/bench/internal/rig"
)

func main() {
	binary := flag.String("siding", "bin/siding", "the binary to measure")
	only := flag.String("shapes", "", "run only these of tiny, transaction, wide, key, views, sources, values and value, separated by commas")
	flag.Parse()
	todo := program.Choose(*only, shapes, func(s shape) string { return s.name })

	program.Run("scale", func(ctx context.Context) error {
		db, err := rig.StartDatabase(ctx, 1)
		if err != nil {
			return err
		}
		defer db.Close()
		for _, s := range todo {
			var results [2][]result
			for i, size := range s.sizes {
				fmt.Fprintf(os.Stderr, "measuring: %s, %d\n", s.name, size)
				if results[i], err = measure(ctx, *binary, db, s.at(size)); err != nil {
					return fmt.Errorf("%s at %d: %w", s.name, size, err)
				}
			}
			if err := write(os.Stdout, s, results[0], results[1]); err != nil {
				return err
			}
		}
		return nil
	})
}

// write prints a shape's results as a Markdown table, with both sizes in each cell.
func write(w io.Writer, s shape, small, large []result) error {
	table := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	fmt.Fprintf(table, "\n%d / %d %s\n\n", s.sizes[0], s.sizes[1], s.counts)
	fmt.Fprint(table, "| Feature\t| ms\t| Growth\t| Siding's CPU, ms\t| The grid's CPU, ms\t| Peak MB\t| Longest command, ms\t|\n")
	fmt.Fprint(table, "| ---\t| ---\t| ---\t| ---\t| ---\t| ---\t| ---\t|\n")
	for i, a := range small {
		b := large[i]
		fmt.Fprintf(table, "| %s\t| %.1f / %.1f\t| %.1fx\t| %d / %d\t| %d / %d\t| %.0f / %.0f\t| %d / %d\t|\n", a.feature,
			a.took.Seconds()*1000, b.took.Seconds()*1000, b.took.Seconds()/a.took.Seconds(),
			a.siding.CPU.Milliseconds(), b.siding.CPU.Milliseconds(), a.grid.Milliseconds(), b.grid.Milliseconds(),
			a.siding.PeakMB(), b.siding.PeakMB(), a.longest.Milliseconds(), b.longest.Milliseconds())
	}
	return table.Flush()
}
