package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/sidingdb/siding/batch/internal/dialect"
)

// stride leaves seven rows in eight of a page alone. The room that one chunk's old rows leave then
// takes the next one's new rows, so that most updates stay in their page and touch no index.
const stride = 8

// usualRows makes the commit and the round trips a small part of a chunk. With more, customers meet
// so many chunks that the rollbacks cost what is saved.
const usualRows = 2000

type table struct {
	oid  uint32
	name string
	key  []column
	// addressable says that ctid names a row of the table, and that the server counts its updates.
	addressable bool
}

type column struct {
	name string
	// sqlType has no length, since a cast to one would cut a value short in silence.
	sqlType string
	// hasArray says that there is an array type whose elements are the column's values.
	hasArray bool
}

const (
	tableQuery = `SELECT c.oid, format('%I.%I', nspname, relname), relkind::text,
	relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
	relkind = 'r' AND current_setting('track_counts')::bool AND relam = (SELECT oid FROM pg_am WHERE amname = 'heap')
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid = coalesce(to_regclass($1), to_regclass(quote_ident($1)))`

	columnFacts = `attname, format_type(CASE typtype WHEN 'd' THEN typbasetype ELSE atttypid END, -1), typarray <> 0 AND typcategory <> 'A'`

	keysQuery = `SELECT indexrelid, ` + columnFacts + `
FROM pg_index i, unnest(indkey::int2[]) WITH ORDINALITY k (number, place), pg_attribute a, pg_type t
WHERE indrelid = $1 AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
	AND place <= indnkeyatts AND attrelid = indrelid AND attnum = number AND t.oid = atttypid
	AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = indrelid AND NOT attnotnull AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]))
ORDER BY indisprimary DESC, indexrelid, place`

	columnQuery = `SELECT ` + columnFacts + ` FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
WHERE attrelid = $1 AND attname = $2 AND attnum > 0`
)

func find(ctx context.Context, q dialect.Querier, name string) (t *table, kind string, inherited bool, err error) {
	t = &table{}
	err = dialect.One(ctx, q, tableQuery, []any{name}, &t.oid, &t.name, &kind, &inherited, &t.addressable)
	if errors.Is(err, sql.ErrNoRows) || err != nil && classify(err) == dialect.BadStatement && strings.Contains(err.Error(), "name syntax") {
		err = dialect.Refusef("there is no table %s; write its name as SQL does, with double quotes around capitals and spaces", name)
	}
	return t, kind, inherited, err
}

func (*Dialect) Resolve(ctx context.Context, q dialect.Querier, name string) (string, error) {
	t, kind, _, err := find(ctx, q, name)
	if kind == "f" {
		err = dialect.Refusef("%s is a foreign table, whose changes do not commit with the chunk; write to a local table", t.name)
	}
	return t.name, err
}

// CheckWrites finds nothing: every table but a foreign one has transactions.
func (*Dialect) CheckWrites(context.Context, dialect.Querier, string) error { return nil }

func (*Dialect) Describe(ctx context.Context, q dialect.Querier, name string, wanted []string) (dialect.Table, error) {
	t, kind, inherited, err := find(ctx, q, name)
	switch {
	case err != nil:
		return nil, err
	case kind != "r" && kind != "p":
		return nil, dialect.Refusef("%s is not a table; name the table that holds the rows", t.name)
	case inherited:
		return nil, dialect.Refusef("other tables inherit from %s, and no key is unique across them; run a job for each child", t.name)
	}
	var keys [][]column
	var names [][]string
	var last uint32
	err = dialect.Each(ctx, q, keysQuery, []any{t.oid}, func(rows *sql.Rows) error {
		var index uint32
		var c column
		if err := rows.Scan(&index, &c.name, &c.sqlType, &c.hasArray); err != nil {
			return err
		}
		if index != last {
			last, keys, names = index, append(keys, nil), append(names, nil)
		}
		i := len(keys) - 1
		keys[i], names[i] = append(keys[i], c), append(names[i], c.name)
		return nil
	})
	if err != nil {
		return nil, err
	}
	i, err := dialect.ChooseKey(t.name, names, wanted)
	if err != nil {
		return nil, err
	}
	t.key = keys[i]
	return t, nil
}

func (t *table) Name() string   { return t.name }
func (*table) Stride() int      { return stride }
func (*table) UsualRows() int   { return usualRows }
func (*table) MostRows(int) int { return math.MaxInt }

func (t *table) Key() (names []string) {
	for _, c := range t.key {
		names = append(names, c.name)
	}
	return names
}

func (t *table) Open(s *dialect.Session, job dialect.Job) dialect.Cursor {
	return &cursor{
		table: t, session: s, where: job.Where, args: job.Args,
		byAddress: map[string]bool{}, reporting: map[string]bool{}, changing: map[string]bool{}, columns: map[string]column{},
	}
}

// keyList lists the key's columns, each between a prefix and a suffix.
func (t *table) keyList(prefix, suffix string) string {
	var names []string
	for _, c := range t.key {
		names = append(names, prefix+quote(c.name)+suffix)
	}
	return strings.Join(names, ", ")
}

// keyArrays returns an array value for each column of the key.
func (t *table) keyArrays(rows []dialect.Row) []string {
	arrays, texts := make([]array, len(t.key)), make([]string, len(t.key))
	var fields []string
	for _, row := range rows {
		fields = dialect.Fields(fields[:0], row.Key)
		for i, field := range fields {
			arrays[i].add(field)
		}
	}
	for i := range arrays {
		texts[i] = arrays[i].String()
	}
	return texts
}

// hasKey returns the condition that a row's key is one of those in arrays. For a partitioned table it
// is a join, which lets the server go to the one partition of each key.
func (t *table) hasKey(b *binder, alias string, arrays []string) string {
	if alias != "" {
		alias += "."
	}
	if c := t.key[0]; len(t.key) == 1 && c.hasArray && t.addressable {
		return fmt.Sprintf("(%s = ANY (%s::%s[]))", t.keyList(alias, ""), b.add(arrays[0]), c.sqlType)
	}
	source, values := unnest(b, t.key, arrays)
	return fmt.Sprintf("((%s) IN (SELECT %s FROM %s))", t.keyList(alias, ""), strings.Join(values, ", "), source)
}

// unnest returns a table of the arrays' elements, and an expression for each column's values in it.
func unnest(b *binder, columns []column, arrays []string) (source string, values []string) {
	var params, names []string
	for i, c := range columns {
		params, names = append(params, b.add(arrays[i])+"::text[]"), append(names, fmt.Sprint("c", i))
		values = append(values, fmt.Sprintf("siding_rows.c%d::%s", i, c.sqlType))
	}
	return fmt.Sprintf("unnest(%s) siding_rows (%s)", strings.Join(params, ", "), strings.Join(names, ", ")), values
}
