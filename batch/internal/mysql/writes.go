package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// indirectQuery gives SQL that names what else a write may change: a view's tables, as if it joined
// them, and the bodies of a table's triggers. An INSERT or a REPLACE may also update or delete.
const indirectQuery = `SELECT CONCAT('UPDATE ', view_definition) FROM information_schema.views WHERE table_schema = ? AND table_name = ?
UNION ALL SELECT action_statement FROM information_schema.triggers
WHERE event_object_schema = ? AND event_object_table = ? AND (event_manipulation = ? OR ? IN ('INSERT', 'REPLACE'))`

// CheckWrites follows joins, views and triggers, as far as the user may see them.
func (d *Dialect) CheckWrites(ctx context.Context, q dialect.Querier, text string) error {
	return checkWrites(ctx, q, d.database, text, map[sqltext.Write]bool{})
}

func checkWrites(ctx context.Context, q dialect.Querier, within, text string, seen map[sqltext.Write]bool) error {
	for _, write := range sqltext.Writes(text, sqltext.MySQL) {
		at, _, err := find(ctx, q, within, write.Table)
		if errors.Is(err, errNoTable) {
			continue
		}
		if err != nil {
			return err
		}
		if write.Table = at.name(); seen[write] {
			continue
		}
		seen[write] = true
		var texts []string
		err = dialect.Each(ctx, q, indirectQuery, []any{at.database, at.own, at.database, at.own, write.Verb, write.Verb}, func(rows *sql.Rows) error {
			var text sql.NullString
			err := rows.Scan(&text)
			texts = append(texts, text.String)
			return err
		})
		if err != nil {
			return err
		}
		if err := checkWrites(ctx, q, at.database, strings.Join(texts, "\n;"), seen); err != nil {
			return fmt.Errorf("through %s: %w", at.own, err)
		}
	}
	return nil
}
