package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
)

// A result of more rows than this is read for throughput.
const bulkRows = 20_000

// Read implements mirror.Session.
func (s *session) Read(ctx context.Context, q mirror.Query, emit func(*mirror.Row) error) error {
	ctx, done := clock.Within(ctx, s.alive)
	defer done()
	if err := s.read(ctx, q, emit); err != nil {
		return fmt.Errorf("read view %s: %w", s.source.config.Views[q.View].Name, err)
	}
	return nil
}

func (s *session) read(ctx context.Context, q mirror.Query, emit func(*mirror.Row) error) error {
	if err := s.awaitVisible(ctx); err != nil {
		return err
	}
	c := s.catalogs.latest.Load()
	p := c.views[q.View]
	if p.refusal != nil || c.build(q.View) != q.Build {
		return mirror.ErrSchemaChanged
	}
	return s.pool.AcquireFunc(ctx, func(pooled *pgxpool.Conn) error {
		conn := pooled.Conn()
		if q.Keys == nil {
			return s.inSnapshot(ctx, conn, q.View, p, "statement_timeout = 0", func() error {
				return p.scan(ctx, conn.PgConn(), "", nil, emit)
			})
		}
		keys, err := p.validKeys(ctx, conn.PgConn(), q.Keys)
		if err != nil {
			return err
		}
		// For thousands of keys the planner would rather read the whole table.
		return s.inSnapshot(ctx, conn, q.View, p, "enable_seqscan = off", func() error {
			return p.scanKeys(ctx, conn.PgConn(), keys, emit)
		})
	})
}

// inSnapshot runs f in a snapshot in which the view's table is still as p has it.
func (s *session) inSnapshot(ctx context.Context, conn *pgx.Conn, view int, p *projection, setting string, f func() error) error {
	// The lock comes before the snapshot, to which a table truncated or rewritten later looks empty.
	begin := "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK TABLE " + p.table.Name + " IN ACCESS SHARE MODE"
	err := pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
		pub, err := s.source.readPublication(ctx, tx)
		if err != nil {
			return err
		}
		now, err := readProjection(ctx, tx, s.source.config.Views[view], pub)
		if err != nil {
			return err
		}
		if now.build() != p.build() || now.table.Name != p.table.Name {
			return mirror.ErrSchemaChanged
		}
		if _, err := tx.Exec(ctx, "SET LOCAL "+setting); err != nil {
			return err
		}
		return f()
	})
	if hasCode(err, undefinedTable, classBadSchemaName) || errors.Is(err, errValue) {
		return mirror.ErrSchemaChanged
	}
	return err
}

// scan passes to emit the rows that a clause after FROM lets through.
func (p *projection) scan(ctx context.Context, conn *pgconn.PgConn, clause string, params [][]byte, emit func(*mirror.Row) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	encoder, w := newRowEncoder(p.layout, holdsRawBytes(conn)), wireOf(conn)
	result := conn.ExecParams(ctx, p.selectSQL()+clause, params, nil, nil, nil)
	var err error
	for n := 0; err == nil && result.NextRow(); n++ {
		if n == bulkRows {
			w.AllowDelay(database.GatherTime)
		}
		var row *mirror.Row
		if row, err = encoder.encode(result.Values()); err == nil {
			err = emit(row)
		}
	}
	w.AllowDelay(0)
	if err != nil {
		cancel() // Or Close would read the rest of the table.
	}
	_, closed := result.Close()
	return cmp.Or(err, closed)
}
