package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/preflight"
)

// A checkReport is the report of `siding check`, and of an `up` that cannot start.
type checkReport struct {
	OK       bool               `json:"ok"`
	Findings preflight.Findings `json:"findings"`
}

func (a *app) checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Check the sources, the grids, the queue and this host, and say how to mend what fails",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.load()
			if err != nil {
				return err
			}
			all, err := preflight.All(cmd.Context(), c)
			if err != nil {
				return err
			}
			return a.reportFindings(all)
		},
	}
}

func (a *app) reportFindings(all preflight.Findings) error {
	r := checkReport{OK: len(all.At(database.Failed)) == 0, Findings: all}
	return verdict(r.OK, report(a, r, r.write))
}

func (r checkReport) write(w io.Writer) {
	for _, f := range r.Findings {
		fmt.Fprintf(w, "%s\t%s\t%s\n", f.Level, printable(preflight.Title(f)), oneLine(f.Detail))
	}
	failures := r.Findings.At(database.Failed)
	var preparable, manual preflight.Findings
	for _, f := range failures {
		if f.Preparable {
			preparable = append(preparable, f)
		} else {
			manual = append(manual, f)
		}
	}
	writeFixes(w, "Advisable, in the source:", r.Findings.At(database.Warning))
	writeFixes(w, "Needed in the source, and left to you:", manual)
	writeFixes(w, "Needed in the source; `siding up --prepare` runs this for you:", preparable)
	if len(failures) == 0 {
		fmt.Fprintln(w, "\nNothing stands in the way of `siding up`.")
	}
}

func writeFixes(w io.Writer, heading string, fs preflight.Findings) {
	source := ""
	for _, f := range fs {
		if f.Fix == "" {
			continue
		}
		if heading != "" {
			fmt.Fprintf(w, "\n%s\n", heading)
			heading = ""
		}
		if f.Source != source {
			source = f.Source
			fmt.Fprintf(w, "  -- in %s\n", source)
		}
		fmt.Fprintf(w, "  %s\n", strings.ReplaceAll(printableLines(f.Fix), "\n", "\n  "))
	}
}
