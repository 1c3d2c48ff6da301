// Command cdr measures the processing of call records by the siding binary, beside DuckDB.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/bench/internal/program"
	example "github.com/sidingdb/siding/examples/cdr"
	"github.com/sidingdb/siding/internal/demo"
	"github.com/sidingdb/siding/internal/stack"
)

const prefixes = 450_000

// A bench is a directory with the reference job's files, and the settings of the run.
type bench struct {
	binary, dir                    string
	files, records, rounds, hashes int
}

type part struct {
	name, title string
	measure     func(*bench, context.Context) ([]figures.Figure, error)
}

var parts = []part{
	{"reference", "The reference job", (*bench).reference},
	{"inputs", "Other inputs", (*bench).inputs},
	{"watch", "Watching an inbox", (*bench).watch},
	{"shapes", "Tiny files, and a huge one", (*bench).shapes},
	{"unusual", "Wide records, long values, many routes and a large table", (*bench).unusual},
	{"hashes", "A full store of hashes", (*bench).fullStore},
}

func main() {
	var b bench
	flag.StringVar(&b.binary, "siding", "bin/siding", "the binary to measure")
	flag.IntVar(&b.files, "files", 20, "files in the reference job")
	flag.IntVar(&b.records, "records", 150_000, "records in a file")
	flag.IntVar(&b.rounds, "rounds", 3, "repeats of each run; the median is reported")
	flag.IntVar(&b.hashes, "hashes", 100_000_000, "hashes in the full store")
	only := flag.String("parts", "", "run only these of reference, inputs, watch, shapes, unusual and hashes, separated by commas")
	flag.Parse()
	todo := program.Choose(*only, parts, func(p part) string { return p.name })
	program.Require(min(b.files, b.records, b.rounds, b.hashes) >= 1)
	program.Run("cdr", func(ctx context.Context) error { return b.run(ctx, todo) })
}

func (b *bench) run(ctx context.Context, todo []part) error {
	dir, remove, err := stack.NewScratch("cdr")
	if err != nil {
		return err
	}
	defer remove()
	b.dir = dir
	if err := b.generate(); err != nil {
		return err
	}
	for _, p := range todo {
		fmt.Fprintln(os.Stderr, "measuring:", p.name)
		table, err := p.measure(b, ctx)
		if err == nil {
			err = figures.Print(os.Stdout, p.title, table)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	return nil
}

func (b *bench) path(names ...string) string {
	return filepath.Join(append([]string{b.dir}, names...)...)
}

func (b *bench) write(name string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(b.path(name)), 0o700); err != nil {
		return err
	}
	return os.WriteFile(b.path(name), content, 0o600)
}

func fileName(dir string, file int) string { return fmt.Sprintf("%s/data_%03d.csv", dir, file) }

// generate writes the rules, their table, all files in "all" and the first in "one".
func (b *bench) generate() error {
	err := errors.Join(b.write("data.yaml", []byte(example.Data)), b.write("prefixes.csv", demo.Prefixes(prefixes)),
		b.write(fileName("one", 1), demo.Records(1, b.records, prefixes)))
	for file := 1; file <= b.files && err == nil; file++ {
		err = b.write(fileName("all", file), demo.Records(file, b.records, prefixes))
	}
	return err
}
