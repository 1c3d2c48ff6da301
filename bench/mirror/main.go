// Command mirror measures loading, streaming and checking by the siding binary, beside baselines.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/internal/demo"
	"github.com/sidingdb/siding/internal/stack"
)

// A shape is one way to set up the view and the grid.
type shape struct {
	name   string
	lookup bool
	grid   stack.GridConfig
}

// The targets are for the first shape.
var shapes = []shape{
	{name: "plain"},
	{name: "lookup", lookup: true},
	{name: "replica", grid: stack.GridConfig{Replicas: 1}},
	{name: "cluster", grid: stack.GridConfig{Groups: 3}},
}

func (s shape) target(ratio float64) float64 {
	if s.name != shapes[0].name {
		return 0
	}
	return ratio
}

// A bench is one database with contacts, and the settings of the run.
type bench struct {
	binary                                 string
	rows, largeRows, changes, rounds, secs int
	shapes                                 []shape
	db                                     *stack.Postgres
}

type part struct {
	name, title string
	measure     func(*bench, context.Context) ([]figures.Figure, error)
}

var parts = []part{
	{"load", "Full load, check and reload", (*bench).load},
	{"drain", "Draining a backlog", (*bench).drain},
	{"latency", "Commit to visible at 2,000 transactions/s", (*bench).latency},
	{"rolling", "Cost of the rolling check", (*bench).rolling},
	{"large", "Full load of a large table", (*bench).large},
}

func main() {
	var b bench
	flag.StringVar(&b.binary, "siding", "bin/siding", "the binary to measure")
	flag.IntVar(&b.rows, "rows", 2_000_000, "rows in the table")
	flag.IntVar(&b.largeRows, "large-rows", 20_000_000, "rows in the large table")
	flag.IntVar(&b.changes, "changes", 1_000_000, "changes in a backlog")
	flag.IntVar(&b.rounds, "rounds", 3, "repeats of a load and of a run of the rolling check; the median is reported")
	flag.IntVar(&b.secs, "seconds", 8, "length of a run under live traffic")
	onlyParts := flag.String("parts", "", "run only these of load, drain, latency, rolling and large, separated by commas")
	onlyShapes := flag.String("shapes", "", "run only these of plain, lookup, replica and cluster")
	flag.Parse()
	b.shapes = slices.DeleteFunc(slices.Clone(shapes), func(s shape) bool { return !chosen(*onlyShapes, s.name) })
	todo := slices.DeleteFunc(slices.Clone(parts), func(p part) bool { return !chosen(*onlyParts, p.name) })
	if len(todo) == 0 || len(b.shapes) == 0 || min(b.rows, b.largeRows, b.changes, b.rounds, b.secs) < 1 {
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for _, p := range todo {
		if err := b.run(ctx, p); err != nil {
			fmt.Fprintf(os.Stderr, "bench/mirror: %s: %v\n", p.name, err)
			os.Exit(1)
		}
	}
}

func chosen(list, name string) bool {
	return list == "" || slices.Contains(strings.Split(list, ","), name)
}

// run measures one part on a database of its own.
func (b bench) run(ctx context.Context, p part) (err error) {
	if p.name == "large" {
		b.rows = b.largeRows
	}
	fmt.Fprintln(os.Stderr, "measuring:", p.name)
	// Vacuums and checkpoints would fall on one side of a comparison only.
	settings := map[string]string{"autovacuum": "off", "max_wal_size": "20GB", "checkpoint_timeout": "1h", "shared_buffers": "1GB"}
	if b.db, err = stack.StartPostgres(ctx, stack.PostgresConfig{Settings: settings}); err != nil {
		return err
	}
	defer b.db.Close()
	if err := demo.CreateContacts(ctx, b.db, b.rows); err != nil {
		return err
	}
	for _, sql := range []string{"VACUUM FREEZE contacts", "CHECKPOINT"} {
		if err := b.db.Exec(ctx, sql); err != nil {
			return err
		}
	}
	syscall.Sync()
	table, err := p.measure(&b, ctx)
	if err != nil {
		return err
	}
	return figures.Print(os.Stdout, fmt.Sprintf("%s: %d rows", p.title, b.rows), table)
}
