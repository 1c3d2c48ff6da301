package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/yamlfile"
)

func (a *app) dropCommand() *cobra.Command {
	var yes bool
	var source string
	cmd := &cobra.Command{
		Use:   "drop",
		Short: "Remove Siding's place in the source's log, and its keys",
		Long: "Remove Siding's replication slot and publication, or its bookmark, from the source, and its views from the grid.\n" +
			"Tables keep their rows and their replica identity. It is refused while up runs.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			c, err := a.load()
			if err == nil {
				err = checkViews(c)
			}
			if err != nil {
				return err
			}
			if _, known := c.Sources[source]; source != "" && !known {
				return usagef("there is no source %q; %s", source, yamlfile.Suggest(source, c.SourceNames()))
			}
			what := "every view of " + c.Product
			if len(c.Sources) == 1 {
				source = "" // No other source's mirror would remove its rows.
			} else if source != "" {
				what = "the queues of the source " + source
			}
			if a.center != "" {
				what += " in " + a.center
			}
			kept, note := keptInSources(c, source), ""
			if c.Queued() && len(c.OwnCenters()) < len(c.Centers) {
				note = fmt.Sprintf("The capture serves all centers, so it keeps %s. To stop using Siding, run this without --center.\n", kept)
				if kept = "the queues"; source != "" {
					kept, what = what, "nothing else"
				}
			}
			confirm := func() error {
				if yes {
					return nil
				}
				return a.confirm(ctx, fmt.Sprintf("Remove %s and %s?", kept, what))
			}
			keys, err := node.DropMirror(ctx, c, source, confirm, a.logger(a.stderr, c.Log))
			if err != nil {
				return err
			}
			result := struct {
				Keys int64 `json:"keys"`
			}{keys}
			return report(a, result, func(w io.Writer) {
				fmt.Fprintf(w, "Removed %s and %s.\n%s", kept, count(keys, "key", "keys"), note)
			})
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	cmd.Flags().StringVar(&source, "source", "", "let go of the source with this `NAME` alone, before it leaves the configuration")
	return cmd
}

// keptInSources names what Siding keeps in one source, or else in all.
func keptInSources(c *config.Config, only string) string {
	var kept []string
	for _, source := range c.SourceNames() {
		text := "the replication slot, the publication"
		if isMySQL(c, source) {
			text = "the bookmark"
		}
		if (only == "" || only == source) && !slices.Contains(kept, text) {
			kept = append(kept, text)
		}
	}
	return strings.Join(kept, ", ")
}

// confirm asks a question, and returns nil only if the answer is yes.
func (a *app) confirm(ctx context.Context, question string) error {
	fmt.Fprint(a.stderr, question+" [y/N] ")
	answer := make(chan string, 1)
	// A read cannot be interrupted; it ends with the process.
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answer <- line
	}()
	select {
	case <-ctx.Done():
		fmt.Fprintln(a.stderr)
		return ctx.Err()
	case line := <-answer:
		switch strings.ToLower(strings.TrimSpace(line)) {
		case "y", "yes":
			return nil
		}
		if line == "" {
			fmt.Fprintln(a.stderr)
			return usagef("there was no answer, so nothing was changed; pass --yes to go ahead without one")
		}
		return errors.New("nothing was changed")
	}
}
