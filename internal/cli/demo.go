package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/demo"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/programs"
)

// maxDemoRows is about 12 GB of grid memory.
const maxDemoRows = 25_000_000

// A demoReport says where the demo's parts are.
type demoReport struct {
	Config   string `json:"config"`
	Database string `json:"database"`
	API      string `json:"api"`
	Proxy    string `json:"proxy"`
	Rows     int    `json:"rows"`
}

func (a *app) demoCommand() *cobra.Command {
	var rows int
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Try Siding on throwaway servers with generated contacts",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if rows < 1 || rows > maxDemoRows {
				return usagef("--rows must be from 1 to %d", maxDemoRows)
			}
			if cmd.Flags().Changed("config") || a.dataDir != "" {
				return usagef("the demo makes its own configuration and data directory; leave out -c and --data-dir")
			}
			if err := a.demo(cmd.Context(), rows); cmd.Context().Err() == nil {
				return err
			}
			return nil // Being stopped is how the demo ends.
		},
	}
	cmd.Flags().IntVar(&rows, "rows", 1_000_000, "generate `N` contacts")
	return cmd
}

func (a *app) demo(ctx context.Context, rows int) error {
	d := a.newDisplay(config.Log{})
	defer d.close()
	stage, err := demo.Start(ctx, rows, d.log)
	if err != nil {
		return err
	}
	defer stage.Close()
	a.configFile = stage.ConfigFile
	c, err := a.load()
	if err != nil {
		return err
	}
	var traffic sync.WaitGroup
	defer traffic.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	return a.up(ctx, c, nil, true, d, func(ctx context.Context, s admin.Status) {
		traffic.Go(func() { stage.Traffic(ctx, d.log) })
		r := demoReport{Config: stage.ConfigFile, Database: stage.DatabaseURL, API: apiURL(s), Proxy: addrOf(s, node.ProxyRole).Addr, Rows: rows}
		reportLive(a, d, r, func(w io.Writer) { a.writeTour(w, r) })
	})
}

func (a *app) writeTour(w io.Writer, r demoReport) {
	psql, _ := programs.Postgres("psql") // Without it, the line shows what to install.
	read := "curl " + r.API + "/v1/contacts/" + demo.ShownUser
	fmt.Fprintf(w, "\nSiding mirrors %s from PostgreSQL, under %d writes a second. In another terminal, try:\n",
		count(int64(r.Rows), "contact", "contacts"), demo.WritesPerSecond)
	for _, step := range [][]string{
		{"Read one user's contacts, and find a contact by ID number", read, "curl " + shellWord(r.API+"/v1/contacts?id_no="+demo.ShownIDNo)},
		{"Change a row, and see the change at once", shellWord(cmp.Or(psql, "psql")) + " " + shellWord(r.Database) + ` -c "UPDATE contacts SET name = 'Ada Lovelace' WHERE id = 1"`, read},
		{"Read the same rows as a Redis client", redisLine(r.Proxy) + " HGETALL contacts:" + demo.ShownUser},
		{"Look inside", a.commandLine("status"), a.commandLine("mirror explain contacts " + demo.ShownUser), a.commandLine("verify")},
	} {
		fmt.Fprintf(w, "\n  # %s\n", strings.Join(step, "\n  "))
	}
	fmt.Fprintln(w, "\nCtrl-C stops the demo and removes everything.")
}
