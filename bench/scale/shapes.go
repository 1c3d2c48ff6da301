package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/bench/internal/rig"
)

// A shape is data that is large in one way.
type shape struct {
	name string
	// counts says what the sizes count.
	counts string
	sizes  [2]int
	at     func(size int) data
}

// data describes sources that each have the same tables, with a view of each.
type data struct {
	sources, tables int
	// Each table of each source has rows, dealt out to keys.
	rows, keys int
	// A row has columns more than the usual ones, and a text of textSize bytes.
	columns, textSize int
}

var shapes = []shape{
	{"tiny", "rows", [2]int{10, 100}, func(n int) data { return data{1, 1, n, n, 0, 96} }},
	{"transaction", "rows, changed in one transaction", [2]int{30_000, 300_000}, func(n int) data { return data{1, 1, n, n / 8, 0, 96} }},
	{"wide", "columns in 5,000 rows", [2]int{50, 500}, func(n int) data { return data{1, 1, 5000, 1000, n, 96} }},
	{"key", "rows under one key", [2]int{30_000, 300_000}, func(n int) data { return data{1, 1, n, 1, 0, 96} }},
	{"views", "views of 200 rows", [2]int{20, 200}, func(n int) data { return data{1, n, 200, 25, 0, 96} }},
	{"sources", "sources of 5,000 rows", [2]int{2, 16}, func(n int) data { return data{n, 1, 5000, 625, 0, 96} }},
	{"values", "bytes in each of 200 rows", [2]int{100_000, 1_000_000}, func(n int) data { return data{1, 1, 200, 50, 0, n} }},
	{"value", "bytes in one row", [2]int{6_000_000, 60_000_000}, func(n int) data { return data{1, 1, 1, 1, 0, n} }},
}

func tableName(i int) string  { return fmt.Sprint("t", i) }
func sourceName(i int) string { return fmt.Sprint("s", i) }

// The key and the lookup value that are read, in the first table.
const (
	readKey    = "k0"
	readLookup = "c0"
)

// rowsOfKey is how many rows readKey has.
func (d data) rowsOfKey() int { return d.sources * ((d.rows + d.keys - 1) / d.keys) }

// create returns the SQL that makes a source's tables.
func (d data) create(source int) string {
	var columns, sql strings.Builder
	for c := range d.columns {
		if c%2 == 0 {
			fmt.Fprintf(&columns, ", i * %d AS column%[1]d", c)
		} else {
			fmt.Fprintf(&columns, ", left(md5(i::text), 6) AS column%d", c)
		}
	}
	for t := range d.tables {
		fmt.Fprintf(&sql, `CREATE TABLE %s AS SELECT i + %d AS id, 'k' || i %% %d AS k, 'c' || i + %[2]d AS code, 0 AS changes,
			repeat(md5(i::text), %[4]d) AS body %s FROM generate_series(0, %d) i;
			ALTER TABLE %[1]s ADD PRIMARY KEY (id); CREATE INDEX ON %[1]s (k);`,
			tableName(t), source*d.rows, d.keys, d.textSize/32, &columns, d.rows-1)
	}
	return sql.String() + "ANALYZE"
}

// A source is one database with the data.
type source struct {
	name, database, url string
	conn                *pgx.Conn
}

// newSource makes and fills a database. Its connection must be closed.
func (d data) newSource(ctx context.Context, db *rig.Database, i int) (s source, err error) {
	if s.database, err = db.CreateDatabase(ctx); err != nil {
		return s, err
	}
	s.name, s.url = sourceName(i), db.DatabaseURL(s.database)
	if s.conn, err = pgx.Connect(ctx, s.url); err != nil {
		return s, err
	}
	if _, err = s.conn.Exec(ctx, d.create(i)); err != nil {
		_ = s.conn.Close(ctx)
	}
	return s, err
}

// configuration returns the rig's shape for the sources.
func (d data) configuration(sources []source) rig.Shape {
	var urls, views []string
	for _, s := range sources {
		urls = append(urls, fmt.Sprintf("%s: %q", s.name, s.url))
	}
	for t := range d.tables {
		views = append(views, tableName(t)+": {key: k, lookups: [code]}")
	}
	return rig.Shape{Name: "scale", Proxy: true, Sources: "{" + strings.Join(urls, ", ") + "}", Views: "{" + strings.Join(views, ", ") + "}"}
}
