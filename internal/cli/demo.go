package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/sidingdb/siding/internal/admin/ops"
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
	Fee      string `json:"fee"`
	// WestPID is that of the second center's grid server, if there is one.
	WestPID int `json:"west_pid,omitempty"`
}

func (a *app) demoCommand() *cobra.Command {
	var o demo.Options
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Try Siding on throwaway servers with generated contacts",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.Rows < 1 || o.Rows > maxDemoRows {
				return usagef("--rows must be from 1 to %d", maxDemoRows)
			}
			if o.Centers != 1 && o.Centers != 2 {
				return usagef("--centers must be 1 or 2")
			}
			if cmd.Flags().Changed("config") || a.dataDir != "" || a.center != "" {
				return usagef("the demo makes its own configuration and data directory; leave out -c, --data-dir and --center")
			}
			if err := a.demo(cmd.Context(), o); cmd.Context().Err() == nil {
				return err
			}
			return nil // Being stopped is how the demo ends.
		},
	}
	cmd.Flags().IntVar(&o.Rows, "rows", 1_000_000, "generate `N` contacts")
	cmd.Flags().IntVar(&o.Centers, "centers", 1, "run `N` centers, 1 or 2")
	return cmd
}

func (a *app) demo(ctx context.Context, o demo.Options) error {
	d := a.newDisplay(config.Log{})
	defer d.close()
	stage, err := demo.Start(ctx, o, d.log)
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
	return a.up(ctx, c, nil, true, d, func(ctx context.Context, s ops.Status) {
		traffic.Go(func() { stage.Traffic(ctx, d.log) })
		traffic.Go(func() { stage.Feed(ctx, d.log) })
		r := demoReport{Config: stage.ConfigFile, Database: stage.DatabaseURL, API: apiURL(s), Proxy: addrOf(s, node.ProxyRole).Addr, Rows: o.Rows, Fee: stage.FeeFile()}
		if o.Centers > 1 {
			r.WestPID = stage.WestPID()
			splitDemo(ctx, c, d.log)
			traffic.Go(func() { stage.Reads(ctx, r.API) })
		}
		reportLive(a, d, r, func(w io.Writer) { a.writeTour(w, r) })
	})
}

func (a *app) writeTour(w io.Writer, r demoReport) {
	psql, _ := programs.Postgres("psql") // Without it, the line shows what to install.
	read := "curl " + r.API + "/v1/contacts/" + demo.ShownUser
	fmt.Fprintf(w, "\nSiding mirrors %s from PostgreSQL, under %d writes a second. In another terminal, try:\n",
		count(int64(r.Rows), "contact", "contacts"), demo.WritesPerSecond)
	steps := [][]string{
		{"Read one user's contacts, and find a contact by ID number", read, "curl " + shellWord(r.API+"/v1/contacts?id_no="+demo.ShownIDNo)},
		{"Change a row, and see the change at once", shellWord(cmp.Or(psql, "psql")) + " " + shellWord(r.Database) + ` -c "UPDATE contacts SET name = 'Ada Lovelace' WHERE id = 1"`, read},
		{"Read the same rows as a Redis client", redisLine(r.Proxy) + " HGETALL contacts:" + demo.ShownUser},
		{"Look inside", a.commandLine("status"), a.commandLine("mirror explain contacts " + demo.ShownUser), a.commandLine("verify")},
		feeTour(r.Database, r.Fee),
		{"See where every call record went", a.commandLine("cdr audit")},
	}
	if r.WestPID != 0 {
		steps = append(steps, a.centersTour(r)...)
	}
	for _, step := range steps {
		fmt.Fprintf(w, "\n  # %s\n", strings.Join(step, "\n  "))
	}
	fmt.Fprintln(w, "\nCtrl-C stops the demo and removes everything.")
}
