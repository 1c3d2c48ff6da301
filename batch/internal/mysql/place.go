package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"regexp"
	"strings"

	"github.com/sidingdb/siding/batch/internal/dialect"
)

// A place is the name of a table or a function with that of its database, both without quotes.
type place struct{ database, own string }

// name returns the name as SQL writes it.
func (p place) name() string { return quote(p.database) + "." + quote(p.own) }

func (p place) args() []any { return []any{p.database, p.own} }

const namePart = "(`(?:[^`]|``)+`|[^`.]+)"

var tableName = regexp.MustCompile(`^(?:` + namePart + `\.)?` + namePart + `$`)

// errNoTable is wrapped by the refusal of a name that is no table's.
var errNoTable = errors.New("there is no table")

// splitName reads the name of a table, which is within a database unless it names its own.
func splitName(within, name string) (_ place, ok bool) {
	parts := tableName.FindStringSubmatch(name)
	if parts == nil {
		return place{}, false
	}
	for i, part := range parts {
		if i > 0 && strings.HasPrefix(part, "`") {
			parts[i] = strings.ReplaceAll(part[1:len(part)-1], "``", "`")
		}
	}
	return place{cmp.Or(parts[1], within), parts[2]}, true
}

// find looks up a table or a view, and refuses a table whose changes cannot be rolled back.
func find(ctx context.Context, q dialect.Querier, within, name string) (at place, view bool, err error) {
	absent := dialect.Refusef("%w %s, or the user has no right to it", errNoTable, name)
	at, ok := splitName(within, name)
	if !ok {
		return place{}, false, absent
	}
	var engine sql.NullString
	err = dialect.One(ctx, q, "SELECT table_schema, table_name, engine FROM information_schema.tables WHERE table_schema = ? AND table_name = ?",
		at.args(), &at.database, &at.own, &engine)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		err = absent
	case engine.Valid && engine.String != "InnoDB":
		err = dialect.Refusef("%s is a %s table, whose changes cannot be rolled back; convert it with ALTER TABLE %[1]s ENGINE = InnoDB", name, engine.String)
	}
	return at, !engine.Valid, err
}

func (d *Dialect) Resolve(ctx context.Context, q dialect.Querier, name string) (string, error) {
	at, _, err := find(ctx, q, d.database, name)
	return at.name(), err
}
