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

const (
	// A span is worth its own statements from so many rows on, and while it has at most so many rows of
	// the table for each of the chunk's.
	shortestSpan, thinnestSpan = 8, 4
)

// A span is the stretch of the primary key from a chunk's first row to its last. One pass over it costs
// a fraction of a look-up for each key. The list of keys still says which of its rows are meant.
//
// The pass also meets other rows, and must wait for none. So only Simple statements use it: at READ
// COMMITTED a query takes no lock, and an UPDATE judges a locked row by its committed version. MariaDB
// fails that UPDATE at once instead, and it is repeated with look-ups.
//
// It holds the arguments for the first key, the last but one and the last. The last stands apart because
// a pass goes one row too far, which would be a row of the next chunk, locked by another worker.
type span []any

func (c *cursor) inSpan(b *binder, s span) string {
	b.args = append(b.args, s...)
	return fmt.Sprintf("(%[1]s BETWEEN %[2]s AND %[2]s OR %[1]s = %[2]s)", c.keyColumns(""), c.key[0].mark)
}

// takenWithin returns the condition that a row is one of those taken, for a pass over their span.
func (c *cursor) takenWithin(b *binder) string {
	inSpan := c.inSpan(b, c.span)
	b.args = append(b.args, c.taken...)
	return "(" + inSpan + " AND " + c.key[0].unindexed + " IN (" + strings.Repeat("?,", len(c.taken)-1) + "?))"
}

func (t *table) hasSpans() bool {
	return t.index == "PRIMARY" && len(t.key) == 1 && t.key[0].unindexed != ""
}

// noteSpanning notes the form of a statement that makes a pass over a span, if it has one. The table's
// name must match in case too: another table may order its keys otherwise.
func (c *cursor) noteSpanning(text sqltext.Text) {
	name, hinted := text.Simple("FORCE INDEX (PRIMARY)")
	if at, ok := splitName(c.database, name); ok && at == c.place {
		c.spanning[text.Source] = hinted
	}
}

// metNeighbor reports whether MariaDB has failed a pass at a locked row, and undone that statement only.
// With innodb_rollback_on_timeout it ends the whole transaction.
func (c *cursor) metNeighbor(ctx context.Context, text sqltext.Text, err error) bool {
	const lockWait = 1205
	if _, ok := c.spanning[text.Source]; !ok || c.span == nil || number(err) != lockWait || text.Verb() != "UPDATE" {
		return false
	}
	var intact bool
	return dialect.One(ctx, c.session, "SELECT FALSE /*M! OR @@in_transaction */", nil, &intact) == nil && intact
}

// findSpan returns the span of rows, or nil if look-ups are the better way to them.
func (c *cursor) findSpan(ctx context.Context, rows []dialect.Row) (s span, err error) {
	if c.stumbled || !c.hasSpans() || len(rows) < shortestSpan {
		return nil, nil
	}
	for _, i := range []int{0, len(rows) - 2, len(rows) - 1} {
		if s, err = c.appendKey(s, rows[i].Key); err != nil {
			return nil, err
		}
	}
	var b binder
	query := fmt.Sprintf("SELECT 1 FROM %s FORCE INDEX (PRIMARY) WHERE %s LIMIT 1 OFFSET ?", c.name(), c.inSpan(&b, s))
	if err = dialect.One(ctx, c.session, query, append(b.args, thinnestSpan*len(rows)), new(int)); errors.Is(err, sql.ErrNoRows) {
		return s, nil
	}
	return nil, err
}

// takeSpan locks the eligible rows of the census's span, if it has one, and finds them Ready.
func (c *cursor) takeSpan(ctx context.Context, census *dialect.Census) (err error) {
	if c.span, err = c.findSpan(ctx, census.Rows); c.span == nil {
		return err
	}
	var b binder
	condition := c.inSpan(&b, c.span) + " AND (" + b.render(c.where, c.args, nil) + ") FOR UPDATE SKIP LOCKED"
	err = c.sight(ctx, c.session, "TRUE", condition, b.args, func(key []byte, _ bool) error {
		census.Saw(key, 0, dialect.Ready)
		return nil
	})
	c.stumbled = err != nil // The condition may fail on a row that is not the chunk's.
	return err
}
