package mysql

import (
	"context"
	"fmt"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
)

// A result of more rows than this is read for throughput.
const bulkRows = 20_000

// Read implements mirror.Session.
func (s *session) Read(ctx context.Context, q mirror.Query, emit func(*mirror.Row) error) error {
	err := s.use(ctx, func(ctx context.Context, c *conn) error { return s.read(ctx, c, q, emit) })
	if err != nil {
		return fmt.Errorf("read view %s: %w", s.source.config.Views[q.View].Name, err)
	}
	return nil
}

func (s *session) read(ctx context.Context, c *conn, q mirror.Query, emit func(*mirror.Row) error) error {
	if err := s.trail.awaitVisible(ctx, c); err != nil {
		return err
	}
	// This takes the lock that keeps the definition as it is, and that holds up no writer of rows. The
	// snapshot comes later, with the first row that is read.
	err := c.exec(ctx, "START TRANSACTION READ ONLY", "SELECT 1 FROM "+s.catalog.Load().views[q.View].name.sql()+" LIMIT 0")
	if isMissing(err) || isDenied(err) {
		return mirror.ErrSchemaChanged
	} else if err != nil {
		return err
	}
	p, err := s.source.readProjection(ctx, c, s.server, s.source.config.Views[q.View])
	switch {
	case err != nil:
	case p.refusal != nil || s.describe(p).Build != q.Build:
		err = mirror.ErrSchemaChanged
	case q.Keys == nil:
		err = p.scan(ctx, c, "", emit)
	default:
		err = p.scanKeys(ctx, c, q.Keys, emit)
	}
	if err != nil {
		return err
	}
	// The rows are whole even if the server has tired of waiting while the last of them were taken.
	c.broken = c.exec(ctx, "COMMIT") != nil
	return nil
}

// scan passes to emit the rows that a clause after FROM lets through.
func (p *projection) scan(ctx context.Context, c *conn, clause string, emit func(*mirror.Row) error) error {
	encoder, n := newRowEncoder(p.layout), 0
	defer c.wire.AllowDelay(0)
	return c.query(ctx, p.selectSQL()+clause, func(values [][]byte) error {
		if n++; n == bulkRows {
			c.wire.AllowDelay(database.GatherTime)
		}
		if len(values) != len(p.columns) {
			return errMalformed
		}
		row, err := encoder.encode(values)
		if err != nil {
			return err
		}
		return emit(row)
	})
}
