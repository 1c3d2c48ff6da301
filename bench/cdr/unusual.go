package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sidingdb/siding/bench/internal/figures"
	example "github.com/sidingdb/siding/examples/cdr"
	"github.com/sidingdb/siding/internal/demo"
)

// An oddity is the reference job on one file, with one thing stretched to some size.
type oddity struct {
	name string
	// size is the larger of two, and share how many times fewer records the file has.
	size, share int
	stretch     func(b *bench, size int, lines []byte) (rules string, file []byte, err error)
}

var oddities = []oddity{
	{"%d more columns", 300, 5, func(_ *bench, size int, lines []byte) (string, []byte, error) {
		rules := strings.Replace(example.Data, "delimited:\n", fmt.Sprintf("delimited:\n      width: %d\n", 14+size), 1)
		return rules, bytes.ReplaceAll(lines, []byte("\n"), []byte(strings.Repeat(",1234567", size)+"\n")), nil
	}},
	{"a third with a value of %d bytes", 30_000, 25, func(_ *bench, size int, lines []byte) (string, []byte, error) {
		return example.Data, bytes.ReplaceAll(lines, []byte("cmnet"), bytes.Repeat([]byte("x y"), size/3)), nil
	}},
	{"%d routes", 800, 1, func(_ *bench, size int, lines []byte) (string, []byte, error) {
		rules := []byte(example.Data + "    otherwise: true\n")
		for i := range size {
			rules = fmt.Appendf(rules, "  r%d: {when: {field: node, is: 10.0.%d.%d}, dir: d%[1]d, columns: [charging_id, served, start, volume]}\n", i, i/200, 1+i%200)
		}
		return string(rules), lines, nil
	}},
	{"%d prefixes", 4_500_000, 1, func(b *bench, size int, lines []byte) (string, []byte, error) {
		return strings.Replace(example.Data, "prefixes.csv", "large.csv", 1), lines, b.write("large.csv", demo.Prefixes(size))
	}},
}

func (b *bench) unusual(ctx context.Context) (table []figures.Figure, err error) {
	for _, o := range oddities {
		records := max(b.records/o.share, 1)
		for _, size := range []int{o.size / 10, o.size} {
			rules, file, err := o.stretch(b, size, demo.Records(1, records, prefixes))
			if err := errors.Join(err, b.write("odd.yaml", []byte(rules)), b.write(fileName("odd", 1), file)); err != nil {
				return nil, err
			}
			all, err := b.repeated(ctx, "odd.yaml", "odd", records)
			if err != nil {
				return nil, err
			}
			name := fmt.Sprintf("%d records, "+o.name, records, size)
			table = append(table, figures.Figure{Name: name, Unit: "s", Siding: all.seconds()}, memoryFigure(name, all))
		}
	}
	return table, nil
}
