package batch

import (
	"context"
	"database/sql"
	"maps"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// zeroTotals returns args with a 0 for each other {{name}} in a text.
func zeroTotals(text sqltext.Text, args dialect.Args) dialect.Args {
	all := dialect.Args{}
	for _, name := range text.Params() {
		all[name] = dialect.Decimal("0")
	}
	maps.Copy(all, args)
	return all
}

// condition returns the query that evaluates a condition, or a query for one value.
func (db *DB) condition(text sqltext.Text, args dialect.Args) (string, []any) {
	query, values := db.dialect.Bind(text, args)
	return "SELECT (" + query + ") = TRUE", values
}

// holds reports whether a condition is true. NULL is not.
func (db *DB) holds(ctx context.Context, q dialect.Querier, text sqltext.Text, args dialect.Args) (bool, error) {
	for _, name := range text.Params() {
		if _, ok := args[name]; !ok {
			return false, dialect.Refusef("{{%s}} is neither a parameter nor a total", name)
		}
	}
	var result sql.NullBool
	query, values := db.condition(text, args)
	err := dialect.One(ctx, q, query, values, &result)
	return result.Bool, err
}
