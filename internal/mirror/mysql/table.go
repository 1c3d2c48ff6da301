package mysql

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/yamlfile"
)

// A table is as SHOW CREATE TABLE has it. That is one moment's definition, and it names the foreign
// keys, which information_schema hides from a user who may only read.
type table struct {
	name    tableName
	engine  string
	columns []*column
	// indexes starts with the primary key, or with the one that InnoDB takes for it.
	indexes     []index
	foreignKeys []foreignKey
	// versioned and oldTimes are MariaDB's system versioning and its temporal format of before 10.1.
	versioned, oldTimes bool
}

type column struct {
	name string
	// declared is the name of the type, and arguments are its size, scale or labels.
	declared  string
	arguments []string
	charset   string
	// checkedJSON says that the column is what MariaDB makes of the type JSON.
	unsigned, notNull, checkedJSON bool
}

type index struct {
	unique bool
	// columns has "" for an expression.
	columns []string
}

type foreignKey struct {
	parent     tableName
	referenced []string
	// onDelete and onUpdate say whether that change of a parent changes its children.
	onDelete, onUpdate bool
}

// readTable's error is a *database.RefusalError if the table does not exist or may not be read.
func readTable(ctx context.Context, c *conn, name tableName) (*table, error) {
	rows, err := c.rows(ctx, "SHOW CREATE TABLE "+name.sql())
	switch {
	case isMissing(err):
		return nil, database.Refuse("table %s does not exist", name)
	case isDenied(err):
		account, err := readAccount(ctx, c)
		if err != nil {
			return nil, err
		}
		return nil, &database.RefusalError{
			Reason: fmt.Sprintf("%s may not read %s, or there is no such table", account, name), Fix: "GRANT SELECT ON " + name.sql() + " TO " + account + ";",
		}
	case hasCode(err, protocol.ER_WRONG_TABLE_NAME, protocol.ER_WRONG_DB_NAME, protocol.ER_TOO_LONG_IDENT):
		return nil, database.Refuse("%q is not the name of a table", name)
	case err != nil:
		return nil, fmt.Errorf("read the definition of %s: %w", name, err)
	case len(rows) != 1 || len(rows[0]) != 2:
		return nil, database.Refuse("%s is a view, and the binlog has only the changes of tables; mirror its tables", name)
	}
	return parseTable(name, rows[0][1]), nil
}

// readAccount returns the user as GRANT takes it.
func readAccount(ctx context.Context, c *conn) (string, error) {
	user, err := c.value(ctx, "SELECT CURRENT_USER()")
	at := max(strings.LastIndexByte(user, '@'), 0)
	return identifier(user[:at]) + "@" + identifier(strings.TrimPrefix(user[at:], "@")), err
}

func parseTable(name tableName, definition string) *table {
	options := lex(definition, true, math.MaxInt)
	items := options.group().split()
	t := &table{
		name: name, engine: options.valueOf("ENGINE"),
		versioned: options.has("WITH SYSTEM VERSIONING"), oldTimes: strings.Contains(definition, "/* mariadb-5.3 */"),
	}
	for _, item := range items {
		switch {
		case len(item) > 0 && item[0].kind == quotedToken:
			t.columns = append(t.columns, parseColumn(item, options.valueOf("CHARSET")))
		case item.has("FOREIGN KEY"):
			t.foreignKeys = append(t.foreignKeys, parseForeignKey(item, name.schema))
		case item.accept("PRIMARY KEY", "UNIQUE KEY"):
			t.indexes = append(t.indexes, index{true, columnList(item.group())})
		case item.accept("KEY"):
			t.indexes = append(t.indexes, index{false, columnList(item.group())})
		}
	}
	return t
}

func parseColumn(item tokens, tableCharset string) *column {
	c := &column{name: item.next().text, declared: strings.ToLower(item.next().text), charset: tableCharset}
	if len(item) > 0 && item[0].kind == groupToken {
		c.arguments = columnList(item.group())
	}
	if item.has("CHARACTER SET") {
		c.charset = item.valueOf("CHARACTER SET")
	}
	c.unsigned, c.notNull = item.has("unsigned"), item.has("NOT NULL")
	check, _ := item.after("CHECK")
	condition := check.group()
	c.checkedJSON = c.declared == "longtext" && len(condition) == 2 && condition.accept("json_valid") && condition.mentions(c.name)
	return c
}

func parseForeignKey(item tokens, schema string) foreignKey {
	item, _ = item.after("REFERENCES")
	key := foreignKey{parent: item.tableName(schema), referenced: columnList(item.group())}
	key.onDelete = item.has("ON DELETE CASCADE") || item.has("ON DELETE SET")
	key.onUpdate = item.has("ON UPDATE CASCADE") || item.has("ON UPDATE SET")
	return key
}

// columnList returns the first token of each item.
func columnList(list tokens) (names []string) {
	for _, item := range list.split() {
		names = append(names, item.next().text)
	}
	return names
}

// unfit says why the table's changes cannot be followed, or returns nil.
func (t *table) unfit() *database.RefusalError {
	switch {
	case !strings.EqualFold(t.engine, "InnoDB"):
		return &database.RefusalError{
			Reason: fmt.Sprintf("%s uses the engine %s, and only InnoDB gives snapshots", t.name, t.engine), Fix: "ALTER TABLE " + t.name.sql() + " ENGINE=InnoDB;",
		}
	case t.versioned:
		return database.Refuse("%s is system-versioned, so the binlog mixes its rows with their history; mirror a plain table", t.name)
	case t.oldTimes:
		return &database.RefusalError{
			Reason: fmt.Sprintf("%s has times in the format of MariaDB 5.3, which the binlog does not describe", t.name),
			Fix:    "SET GLOBAL mysql56_temporal_format = ON; ALTER TABLE " + t.name.sql() + " FORCE;",
		}
	}
	return nil
}

// primaryKey may be a unique index of columns that cannot be NULL.
func (t *table) primaryKey() ([]string, *database.RefusalError) {
	for _, i := range t.indexes {
		if i.unique && !slices.ContainsFunc(i.columns, func(name string) bool { c := t.column(name); return c == nil || !c.notNull }) {
			return i.columns, nil
		}
	}
	return nil, database.Refuse("%s has no primary key, and no unique index of NOT NULL columns; add one", t.name)
}

// column returns nil if there is none of that name, in any letter case.
func (t *table) column(name string) *column {
	if i := slices.IndexFunc(t.columns, func(c *column) bool { return strings.EqualFold(c.name, name) }); i >= 0 {
		return t.columns[i]
	}
	return nil
}

// findColumn forgives quotes.
func (t *table) findColumn(name string) (*column, *database.RefusalError) {
	bare := strings.Trim(name, "`\"")
	for _, spelling := range []string{name, bare} {
		if c := t.column(spelling); c != nil {
			return c, nil
		}
	}
	return nil, database.Refuse("%s has no column %s; %s", t.name, name, yamlfile.Suggest(bare, t.columnNames()))
}

func (t *table) columnNames() (names []string) {
	for _, c := range t.columns {
		names = append(names, c.name)
	}
	return names
}

// estimateRows asks the server's statistics.
func estimateRows(ctx context.Context, c *conn, name tableName) (int64, error) {
	text, err := c.value(ctx, "SELECT table_rows FROM information_schema.tables WHERE table_schema = "+literal(name.schema)+
		" AND table_name = "+literal(name.table))
	rows, _ := strconv.ParseInt(text, 10, 64) // It may be NULL.
	return rows, err
}
