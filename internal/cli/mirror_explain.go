package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/mirror"
)

func (a *app) explainCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "explain VIEW KEY",
		Short:             "Show a key in the source and in the grid, and what last happened to it",
		Long:              "Show a key's rows in the source and in the grid, and what last happened to it.\n\n" + keyHelp,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: a.completeFirstView,
		RunE: func(cmd *cobra.Command, args []string) error {
			c, centers, err := a.connectCenters(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			// The home center comes first.
			if err := centers[0].err; err != nil {
				return err
			}
			e, err := ops.Explain.Call(cmd.Context(), centers[0].client, ops.ExplainRequest{Center: c.Home, View: args[0], Key: []byte(args[1])})
			if err != nil {
				return fmt.Errorf("explain a key of %s: %w", args[0], err)
			}
			return report(a, e, func(w io.Writer) { writeExplanation(w, e) })
		},
	}
}

func writeExplanation(w io.Writer, e mirror.Explanation) {
	state := "complete"
	if !e.Complete {
		state = "incomplete, so it is not served"
	}
	fmt.Fprintf(w, "%s is in hash slot %d, which is %s.\n", printable(e.Key), e.Slot, state)
	fmt.Fprintf(w, "%s in the source, %d in the grid:\n", count(int64(len(e.Source)), "row", "rows"), len(e.Grid))

	both := map[string]json.RawMessage{}
	maps.Copy(both, e.Source)
	maps.Copy(both, e.Grid)
	for _, field := range slices.Sorted(maps.Keys(both)) {
		line := func(where string, row json.RawMessage) {
			fmt.Fprintf(w, "  %s\t%s\t%s\n", printable(field), where, printable(string(row)))
		}
		switch source, grid := e.Source[field], e.Grid[field]; {
		case bytes.Equal(source, grid):
			line("same", source)
		case grid == nil:
			line("missing from the grid", source)
		case source == nil:
			line("stray in the grid", grid)
		default:
			line("differs, source", source)
			line("differs, grid", grid)
		}
	}

	if len(e.History) == 0 {
		fmt.Fprintln(w, "The journal holds nothing about this key.")
		return
	}
	fmt.Fprintln(w, "Recent history:")
	for _, entry := range e.History {
		fmt.Fprintf(w, "  %s\t%s", entry.Time.Local().Format(time.DateTime), entry.Operation)
		if entry.Commit != 0 {
			fmt.Fprintf(w, "\trow %s\tposition %s\ttransaction %d", printable(entry.Field), lsn(entry.Commit), entry.Transaction)
		}
		fmt.Fprintln(w)
	}
}
