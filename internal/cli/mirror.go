package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/admin/ops"
)

func (a *app) mirrorCommand() *cobra.Command {
	return group("mirror", "Mend, inspect or remove the mirror",
		a.reloadCommand(), a.refreshCommand(), a.explainCommand(), a.dropCommand())
}

const keyHelp = "A KEY is the value of the view's key column, without the view's name. The values of a composite\n" +
	"key are joined by ':', with a backslash before any ':' or '\\' inside them."

func (a *app) reloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "reload VIEW",
		Short:             "Rebuild a view in place while reads and streaming go on",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirstView,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, name, started := cmd.Context(), args[0], time.Now()
			c, centers, err := a.connectCenters(ctx, name)
			if err != nil {
				return err
			}
			err = inEachCenter(c, centers, func(at centerClient) error {
				return a.withProgress(ctx, c, at, name, func() error {
					_, err := ops.Reload.Call(ctx, at.client, ops.ReloadRequest{Center: at.center, View: name})
					return err
				})
			})
			if err != nil {
				return fmt.Errorf("reload %s: %w", name, err)
			}
			result := struct {
				View    string  `json:"view"`
				Seconds float64 `json:"seconds"`
			}{name, time.Since(started).Seconds()}
			return report(a, result, func(w io.Writer) { fmt.Fprintf(w, "%s: reloaded in %.1f s\n", name, result.Seconds) })
		},
	}
}

func (a *app) refreshCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "refresh VIEW KEY...",
		Short:             "Read keys again from the source",
		Long:              "Read keys again from the source, and replace what the grid holds for them.\n\n" + keyHelp,
		Args:              cobra.MinimumNArgs(2),
		ValidArgsFunction: a.completeFirstView,
		RunE: func(cmd *cobra.Command, args []string) error {
			request := ops.RefreshRequest{View: args[0]}
			for _, key := range args[1:] {
				request.Keys = append(request.Keys, []byte(key))
			}
			c, centers, err := a.connectCenters(cmd.Context(), request.View)
			if err != nil {
				return err
			}
			err = inEachCenter(c, centers, func(at centerClient) error {
				request.Center = at.center
				_, err := ops.Refresh.Call(cmd.Context(), at.client, request)
				return err
			})
			if err != nil {
				return fmt.Errorf("refresh keys of %s: %w", request.View, err)
			}
			result := struct {
				View string `json:"view"`
				Keys int64  `json:"keys"`
			}{request.View, int64(len(request.Keys))}
			return report(a, result, func(w io.Writer) {
				fmt.Fprintf(w, "%s: %s refreshed\n", result.View, count(result.Keys, "key", "keys"))
			})
		},
	}
}
