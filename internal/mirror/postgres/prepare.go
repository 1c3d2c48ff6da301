package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/internal/clock"
)

const (
	// Attempts at a lock are spaced so that the application runs freely most of the time.
	lockPause    = 500 * time.Millisecond
	lockAttempts = 60
)

// Prepare limits the log that slots keep, creates the publication, adds the views' tables to it and sets
// their replica identity. It passes over tables that cannot be mirrored; Check names those.
func (s *Source) Prepare(ctx context.Context) error {
	_, err := withConn(ctx, s.pool, func(conn *pgx.Conn) (struct{}, error) {
		if err := s.limitLog(ctx, conn); err != nil {
			return struct{}{}, err
		}
		for attempt := 1; ; attempt++ {
			err := s.prepareOnce(ctx, conn)
			// The last two come from a race with another process that is preparing the same source.
			if !hasCode(err, lockNotAvailable, deadlockDetected, duplicateObject, uniqueViolation) {
				return struct{}{}, err
			}
			if attempt == lockAttempts {
				return struct{}{}, fmt.Errorf("%w; a long transaction holds the table, so try again when it has ended", err)
			}
			if !clock.Sleep(ctx, lockPause) {
				return struct{}{}, context.Cause(ctx)
			}
		}
	})
	if err != nil {
		return fmt.Errorf("prepare source %s: %w", s.config.Name, err)
	}
	return nil
}

// prepareOnce goes on past a table that fails, so that a busy one does not hold up the others.
func (s *Source) prepareOnce(ctx context.Context, conn *pgx.Conn) error {
	pub, err := s.readPublication(ctx, conn)
	if err != nil {
		return err
	}
	if fix := pub.fix(); fix != "" {
		if err := s.alter(ctx, conn, fix); err != nil {
			return err
		}
		return s.prepareOnce(ctx, conn)
	}
	var failures []error
	for _, def := range s.config.Views {
		p, err := readProjection(ctx, conn, def, pub)
		if err != nil {
			return err
		}
		n, err := p.assess(ctx, conn, pub.name)
		if err != nil {
			return err
		}
		if n != nil && len(n.statements) > 0 {
			failures = append(failures, s.alter(ctx, conn, n.statements...))
		}
	}
	return errors.Join(failures...)
}

// alter runs each SQL text in turn.
func (s *Source) alter(ctx context.Context, conn *pgx.Conn, texts ...string) error {
	for _, sql := range texts {
		if _, err := conn.Exec(ctx, sql); err != nil {
			if conn.PgConn().TxStatus() != 'I' {
				_, _ = conn.Exec(ctx, "ROLLBACK") // If this fails too, the connection is gone.
			}
			if hasCode(err, insufficientPrivilege) {
				return fmt.Errorf("%w; have the owner run: %s", err, sql)
			}
			return fmt.Errorf("%w, in: %s", err, sql)
		}
		s.log.Info("changed the source", "source", s.config.Name, "sql", sql)
	}
	return nil
}

// withdrawals returns the transactions that take the tables of no view out of the publication. It
// returns none while a view's table is missing, since that may be one of them under another name.
func withdrawals(ctx context.Context, db querier, pub publication, views []*projection) ([]string, error) {
	wanted := []uint32{}
	for _, p := range views {
		if p.table == nil {
			return nil, nil
		}
		wanted = append(wanted, p.table.OID)
	}
	rows, _ := db.Query(ctx, `
		SELECT relnamespace::regnamespace || '.' || quote_ident(relname) FROM pg_publication_rel JOIN pg_class c ON c.oid = prrelid
		WHERE prpubid = $1 AND prrelid <> ALL ($2) ORDER BY 1`, pub.oid, wanted)
	names, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, fmt.Errorf("list the tables of publication %s: %w", pub.name, err)
	}
	statements := make([]string, len(names))
	for i, name := range names {
		statements[i] = withdrawal(name, pub.name)
	}
	return statements, nil
}

func withdrawal(table, publication string) string {
	return alteration(table, "ALTER PUBLICATION "+publication+" DROP TABLE ONLY "+table)
}

// withdraw is for the holder of the source's lock alone: a process that stands by may have fewer
// views than the one that streams.
func (s *session) withdraw(ctx context.Context, c *catalog) error {
	statements, err := withdrawals(ctx, s.control, c.publication, c.views)
	if err != nil {
		return err
	}
	return s.source.alter(ctx, s.control, statements...)
}
