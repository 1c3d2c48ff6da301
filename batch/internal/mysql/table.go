package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// mostPlaceholders leaves room for a statement's own, of the 65,535 that it may have.
const mostPlaceholders = 60000

// usualRows is where a larger chunk saves little: nearly all of its time goes into the rows.
const usualRows = 1000

// A table is a relation with one of its keys.
type table struct {
	*relation
	index string
	key   []column
	// maria says that the server is MariaDB. It is set for the job's table, whose database is that of the sessions.
	maria bool
}

// isCalled reports whether a name in a statement is that of the job's table.
func (t *table) isCalled(name string) bool {
	at, _ := splitName(t.database, name)
	return strings.EqualFold(at.name(), t.name())
}

// A column is a part of a key, with the way of its values to text and back.
type column struct {
	name string
	// read is the expression for the column's text, and mark the placeholder that takes it.
	read, mark string
	// parse, if set, turns the text into a number. MySQL compares text with an integer as floats.
	parse func(string) (any, error)
	// unindexed, for the types that have spans, equals the placeholder's argument but leads to no index.
	unindexed string
}

func newColumn(name, dataType, fullType, charset, collation string) column {
	c := column{name: name, read: quote(name), mark: "?"}
	if charset != "utf8mb4" { // In a list of composite keys, MariaDB would compare the bytes unconverted.
		c.mark = fmt.Sprintf("CONVERT(? USING %s) COLLATE %s", charset, collation)
	}
	signed := func(text string) (any, error) { return strconv.ParseInt(text, 10, 64) }
	unsigned := func(text string) (any, error) { return strconv.ParseUint(text, 10, 64) }
	switch dataType {
	case "tinyint", "smallint", "mediumint", "int", "bigint", "year":
		c.read, c.parse = c.read+" + 0", signed // The sum has no ZEROFILL.
		c.unindexed = c.read
		if strings.Contains(fullType, "unsigned") {
			c.parse = unsigned
		}
	case "bit":
		c.read, c.parse = "CAST("+c.read+" AS UNSIGNED)", unsigned
	case "float", "double":
		c.read, c.parse = "CAST("+c.read+" AS DOUBLE)", func(text string) (any, error) { return strconv.ParseFloat(text, 64) }
	case "decimal":
		c.mark = "CAST(? AS " + strings.Fields(fullType)[0] + ")"
	case "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob":
		c.read, c.mark = "HEX("+c.read+")", "UNHEX(?)"
	}
	c.read = "CAST(" + c.read + " AS CHAR)"
	if slices.Contains([]string{"char", "varchar", "binary", "varbinary"}, dataType) {
		c.unindexed = "CAST(" + c.read + " AS BINARY)"
	}
	return c
}

func (d *Dialect) Describe(ctx context.Context, q dialect.Querier, name string, wanted []string) (dialect.Table, error) {
	at, _, err := find(ctx, q, d.database, name)
	if err != nil {
		return nil, err
	}
	if !strings.EqualFold(at.database, d.database) { // With other control tables, a finished job would run again.
		return nil, dialect.Refusef("%s is not in the URL's database, which keeps the record of its jobs; end the URL in /%s", at.name(), at.database)
	}
	r, err := readRelation(ctx, q, at)
	if err != nil {
		return nil, err
	}
	choices := r.keys()
	var names [][]string
	for _, t := range choices {
		names = append(names, t.Key())
	}
	i, err := dialect.ChooseKey(at.name(), names, wanted)
	if err != nil {
		return nil, err
	}
	switch ambiguous, err := choices[i].isAmbiguous(ctx, q); {
	case err != nil:
		return nil, err
	case ambiguous:
		return nil, dialect.Refusef("the key of %s has a TIMESTAMP, whose text is ambiguous when the server's time zone leaves summer time; choose another key", at.name())
	}
	choices[i].maria, err = isMariaDB(ctx, q)
	return choices[i], err
}

// isAmbiguous reports whether two keys can have the same text, as TIMESTAMPs can in a zone with summer time.
func (t *table) isAmbiguous(ctx context.Context, q dialect.Querier) (ambiguous bool, err error) {
	if !slices.ContainsFunc(t.key, func(c column) bool { return t.field(c.name).dataType == "timestamp" }) {
		return false, nil
	}
	const halfYear = 181 * 24 * 3600
	query := fmt.Sprintf("SELECT TIMESTAMPDIFF(SECOND, FROM_UNIXTIME(1704067200), FROM_UNIXTIME(1704067200 + %d)) <> %[1]d", halfYear)
	err = dialect.One(ctx, q, query, nil, &ambiguous)
	return ambiguous, err
}

func (t *table) Name() string { return t.name() }
func (*table) UsualRows() int { return usualRows }
func (*table) Stride() int    { return 1 }

func (t *table) MostRows(uses int) int { return mostPlaceholders / (len(t.key) * max(uses, 1)) }

func (t *table) Key() (names []string) {
	for _, c := range t.key {
		names = append(names, c.name)
	}
	return names
}

func (t *table) Open(s *dialect.Session, job dialect.Job) dialect.Cursor {
	return &cursor{
		table: t, session: s, where: job.Where, args: job.Args, size: job.Size, allowed: job.AllowWaitsIn,
		spanning: map[string]sqltext.Text{}, examined: map[string]precautions{},
	}
}

// list joins what spell gives for each column of the key.
func (t *table) list(spell func(column) string) string {
	var parts []string
	for _, c := range t.key {
		parts = append(parts, spell(c))
	}
	return strings.Join(parts, ", ")
}

func (t *table) keyTexts() string { return t.list(func(c column) string { return c.read }) }

func (t *table) keyColumns(alias string) string {
	if alias != "" {
		alias += "."
	}
	return t.list(func(c column) string { return alias + quote(c.name) })
}

func (t *table) keyMarks() string { return "(" + t.list(func(c column) string { return c.mark }) + ")" }

// hasKey returns the condition that a row has one of n keys.
func (t *table) hasKey(alias string, n int) string {
	marks := t.keyMarks()
	return "((" + t.keyColumns(alias) + ") IN (" + strings.Repeat(marks+",", n-1) + marks + "))"
}

// appendKey appends the arguments for a key's placeholders.
func (t *table) appendKey(args []any, key string) ([]any, error) {
	var buffer [4]string
	for i, field := range dialect.Fields(buffer[:0], key) {
		if t.key[i].parse == nil {
			args = append(args, field)
			continue
		}
		value, err := t.key[i].parse(field)
		if err != nil {
			return nil, dialect.Refusef("the type of the key column %s has changed since the plan: %v", t.key[i].name, err)
		}
		args = append(args, value)
	}
	return args, nil
}

// listed returns the condition that a row's key is in a list that keyList has made.
func (t *table) listed(alias string, list []any) string { return t.hasKey(alias, len(list)/len(t.key)) }

// keyList returns the arguments for a list of keys. With no rows, they are NULL.
//
// The list has most places, or a half, a quarter and so on of that, the last of them filled with
// repeats. So a statement is prepared for few sizes, and a chunk that was cut still costs less.
func (t *table) keyList(rows []dialect.Row, most int) (args []any, err error) {
	const shortest = 16
	places := most
	for places > shortest && (places+1)/2 >= len(rows) {
		places = (places + 1) / 2
	}
	places *= len(t.key)
	if len(rows) == 0 {
		return make([]any, places), nil
	}
	args = make([]any, 0, places)
	for _, row := range rows {
		if args, err = t.appendKey(args, row.Key); err != nil {
			return nil, err
		}
	}
	for len(args) < places {
		args = append(args, args[len(args)-len(t.key)])
	}
	return args, nil
}

// sight runs a query for the key of some rows, and a test's value.
func (t *table) sight(ctx context.Context, s *dialect.Session, test, rest string, args []any, visit func(key []byte, passed bool) error) error {
	query := fmt.Sprintf("SELECT %s, (%s) IS TRUE FROM %s FORCE INDEX (%s) WHERE %s", t.keyTexts(), test, t.name(), quote(t.index), rest)
	return t.visit(ctx, s, skipping(query), args, visit)
}

// visit runs a query for the texts of keys, each followed by a truth value.
func (t *table) visit(ctx context.Context, s *dialect.Session, query string, args []any, visit func(key []byte, passed bool) error) error {
	fields := make([][]byte, len(t.key))
	var dest []any
	for i := range fields {
		dest = append(dest, (*sql.RawBytes)(&fields[i]))
	}
	var passed int64
	dest = append(dest, &passed)
	var key []byte
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	return dialect.Each(ctx, s, query, args, func(rows *sql.Rows) error {
		err := rows.Scan(dest...)
		if err == nil {
			key = dialect.AppendKey(key[:0], fields)
			err = visit(key, passed == 1)
		}
		if err != nil {
			abort() // Closing the rows would read the rest of the table.
		}
		return err
	})
}
