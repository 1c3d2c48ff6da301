package cli

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror"
)

// A verification is the report of `siding verify`.
type verification struct {
	// OK says that every view was checked in every center, and that no difference remains.
	OK bool `json:"ok"`
	// Views has an entry for each view, center and source.
	Views []verifiedView `json:"views"`
}

type verifiedView struct {
	mirror.Comparison
	// Error says why the view could not be checked.
	Error string `json:"error,omitempty"`
}

func (v verifiedView) differs() bool { return v.Differing > 0 && !v.Repaired }

func (a *app) verifyCommand() *cobra.Command {
	var repair bool
	cmd := &cobra.Command{
		Use:               "verify [VIEW...]",
		Short:             "Compare the grids with the sources, row by row",
		Long:              "Compare the given views, or all, with their tables, under live traffic and in every center.\nThe exit status is 1 if a difference remains.",
		ValidArgsFunction: a.completeViews,
		RunE: func(cmd *cobra.Command, names []string) error {
			ctx := cmd.Context()
			c, centers, err := a.connectCenters(ctx, names...)
			if err != nil {
				return err
			}
			if len(names) == 0 {
				names = c.ViewNames()
			}
			result := verification{OK: true}
			series := rand.Text()
			for i, name := range names {
				for _, center := range centers {
					request := ops.VerifyRequest{Center: center.center, View: name, Repair: repair, Series: mirror.Series{ID: series, Next: names[i+1:]}}
					result.Views = append(result.Views, a.verify(ctx, c, center, request)...)
				}
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			for _, v := range result.Views {
				result.OK = result.OK && v.Error == "" && !v.differs()
			}
			return verdict(result.OK, report(a, result, func(w io.Writer) { result.write(w, c) }))
		},
	}
	cmd.Flags().BoolVar(&repair, "repair", false, "refresh the keys that differ")
	return cmd
}

// verify checks one view in one center. A failure is a result, so as not to hide the others.
func (a *app) verify(ctx context.Context, c *config.Config, at centerClient, request ops.VerifyRequest) (results []verifiedView) {
	err := a.withProgress(ctx, c, at, request.View, func() error {
		all, err := ops.Verify.Call(ctx, at.client, request)
		for _, comparison := range all {
			results = append(results, verifiedView{Comparison: comparison})
		}
		return err
	})
	if err != nil {
		return []verifiedView{{mirror.Comparison{View: request.View, Center: at.center}, err.Error()}}
	}
	return results
}

func (r verification) write(w io.Writer, c *config.Config) {
	remain := false
	for _, v := range r.Views {
		name := v.View + place(c, v.Source, v.Center)
		if v.Error != "" {
			fmt.Fprintf(w, "%s: not checked: %s\n", name, printable(v.Error))
			continue
		}
		outcome := "no differences"
		switch {
		case v.differs():
			outcome, remain = count(v.Differing, "key differs", "keys differ"), true
		case v.Differing > 0:
			outcome = count(v.Differing, "key", "keys") + " repaired"
		}
		fmt.Fprintf(w, "%s: %s in the source, %s in the grid, %s (%.1f s)\n",
			name, count(v.SourceRows, "row", "rows"), humanize.Comma(v.GridRows), outcome, v.Seconds)
		for _, d := range v.Differences {
			fmt.Fprintf(w, "  %s\t%d missing, %d wrong, %d stray\n", printable(d.Key), d.Missing, d.Wrong, d.Stray)
		}
		if more := v.Differing - int64(len(v.Differences)); more > 0 {
			fmt.Fprintf(w, "  and %s more\n", humanize.Comma(more))
		}
	}
	if remain {
		fmt.Fprintln(w, "Run `siding verify --repair` to mend them.")
	}
}
