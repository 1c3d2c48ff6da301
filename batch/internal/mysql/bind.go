package mysql

import (
	"database/sql/driver"
	"fmt"
	"strings"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// A binder collects the arguments of a statement.
type binder struct{ args []any }

// add returns the placeholder of a new argument. Sent as text, a number would become a float in
// arithmetic, and bytes would have to be valid in the connection's character set.
func (b *binder) add(value driver.Value) string {
	mark := "?"
	switch v := value.(type) {
	case dialect.Integer:
		value, mark = int64(v), "CAST(? AS SIGNED)"
	case dialect.Decimal:
		_, fraction, _ := strings.Cut(string(v), ".")
		value, mark = string(v), fmt.Sprintf("CAST(? AS DECIMAL(65, %d))", min(len(fraction), 30))
	case []byte:
		value, mark = fmt.Sprintf("%x", v), "UNHEX(?)"
	}
	b.args = append(b.args, value)
	return mark
}

// tuples spells the values at some places of each row, in parentheses.
func (b *binder) tuples(rows [][]driver.Value, places []int) string {
	tuples, marks := make([]string, len(rows)), make([]string, len(places))
	for i, row := range rows {
		for j, place := range places {
			marks[j] = b.add(row[place])
		}
		tuples[i] = "(" + strings.Join(marks, ",") + ")"
	}
	return strings.Join(tuples, ",")
}

func (b *binder) render(text sqltext.Text, args dialect.Args, forChunk func(alias string) string) string {
	return text.Render(forChunk, func(name string) string { return b.add(args[name]) })
}
