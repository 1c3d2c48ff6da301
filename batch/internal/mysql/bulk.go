package mysql

import (
	"context"
	"database/sql/driver"
	"fmt"
	"math/bits"
	"strings"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

func (c *cursor) Read(ctx context.Context, columns string) ([]string, []dialect.Record, error) {
	query := fmt.Sprintf("SELECT %s, %s FROM %s FORCE INDEX (%s) WHERE %s", c.keyTexts(), columns, c.name(), quote(c.index), c.listed("", c.taken))
	return dialect.Records(ctx, c.session, len(c.key), query, c.taken)
}

// inPieces passes rows to do in pieces whose sizes are powers of two, so that few statements are prepared.
func inPieces[Row any](rows []Row, most int, do func([]Row) error) error {
	for len(rows) > 0 {
		n := 1 << (bits.Len(uint(min(len(rows), max(most, 1)))) - 1)
		if err := do(rows[:n]); err != nil {
			return err
		}
		rows = rows[n:]
	}
	return nil
}

// examineLike examines a statement that stands for those of a helper.
func (c *cursor) examineLike(ctx context.Context, sql string) (precautions, error) {
	text, err := sqltext.Parse(sql, sqltext.MySQL)
	if err != nil {
		return precautions{}, err
	}
	return c.examine(ctx, text)
}

func (c *cursor) Insert(ctx context.Context, table string, columns []string, rows [][]driver.Value) error {
	head := fmt.Sprintf("INSERT INTO %s (%s) ", quoteAll(strings.Split(table, "."), "."), quoteAll(columns, ", "))
	p, err := c.examineLike(ctx, head+"SELECT NULL")
	if err != nil {
		return err
	}
	all := make([]int, len(columns))
	for i := range all {
		all[i] = i
	}
	return inPieces(rows, min(512, mostPlaceholders/len(columns)), func(rows [][]driver.Value) error {
		for _, parent := range p.parents {
			if err := parent.lockFor(ctx, c.session, rows); err != nil {
				return err
			}
		}
		var b binder
		tuples := b.tuples(rows, all)
		_, err := c.session.ExecContext(ctx, head+"VALUES "+tuples, b.args...)
		return err
	})
}

// Update keeps its pieces small, since each row tries the branches of a CASE in turn.
func (c *cursor) Update(ctx context.Context, columns []string, records []dialect.Record) (found int64, err error) {
	p, err := c.examineLike(ctx, fmt.Sprintf("UPDATE %s SET %s = NULL WHERE {{chunk}}", c.name(), quoteAll(columns, " = NULL, ")))
	if err == nil {
		err = c.guard(ctx, p.entries)
	}
	if err != nil {
		return 0, err
	}
	when := " WHEN (" + c.keyColumns("") + ") = " + c.keyMarks() + " THEN "
	err = inPieces(records, min(64, mostPlaceholders/((len(columns)+1)*(len(c.key)+1))), func(records []dialect.Record) (err error) {
		var keys []any
		for _, record := range records {
			if keys, err = c.appendKey(keys, record.Key); err != nil {
				return err
			}
		}
		var b binder
		var assignments []string
		for j, name := range columns {
			var branches strings.Builder
			for i, record := range records {
				b.args = append(b.args, keys[i*len(c.key):(i+1)*len(c.key)]...)
				branches.WriteString(when + b.add(record.Values[j]))
			}
			assignments = append(assignments, quote(name)+" = CASE"+branches.String()+" END")
		}
		query := fmt.Sprintf("UPDATE %s FORCE INDEX (%s) SET %s WHERE %s", c.name(), quote(c.index), strings.Join(assignments, ", "), c.hasKey("", len(records)))
		n, err := dialect.Exec(ctx, c.session, query, append(b.args, keys...)...)
		found += n
		return err
	})
	return found, err
}
