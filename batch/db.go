package batch

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/mysql"
	"github.com/sidingdb/siding/batch/internal/postgres"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mysqlurl"
)

// briefly bounds a small query whose failure can be lived with.
const briefly = 10 * time.Second

// A DB is a database in which jobs run. It is safe for concurrent use.
type DB struct {
	dialect dialect.Dialect
	// pool serves single statements. sessions keeps no idle connection, so that closing one releases its locks.
	pool, sessions *sql.DB
	// orphans holds, as keys, the tokens of sessions that were given up, and may live on in the server.
	orphans sync.Map
}

// Open returns the database at a postgres://, mysql:// or mariadb:// URL. It does not connect.
func Open(url string) (*DB, error) {
	db := &DB{}
	var err error
	switch {
	case mysqlurl.Is(url):
		db.dialect, err = mysql.New(url)
	case strings.HasPrefix(url, "postgres://") || strings.HasPrefix(url, "postgresql://"):
		db.dialect, err = postgres.New(url)
	default:
		err = errors.New("the database URL must start with postgres://, mysql:// or mariadb://")
	}
	if err != nil {
		return nil, &InvalidError{err}
	}
	db.pool, db.sessions = sql.OpenDB(db.dialect), sql.OpenDB(db.dialect)
	db.pool.SetConnMaxIdleTime(time.Minute)
	db.sessions.SetMaxIdleConns(0)
	return db, nil
}

// Close closes the connections.
func (db *DB) Close() error { return errors.Join(db.pool.Close(), db.sessions.Close()) }

// Schema returns the SQL that makes the control tables and lets a role use them. It does not connect.
// A role that may create them itself needs none of it.
func (db *DB) Schema(role string) string {
	return strings.Join(append(db.dialect.Schema(), db.dialect.Grants(role)...), ";\n") + ";\n"
}

// withSession runs f in a session of its own. If f fails or ctx ends, the session is also ended from
// outside: a server that has not noticed a lost client would keep its locks, and go on with its query.
func (db *DB) withSession(ctx context.Context, limits dialect.Limits, f func(*dialect.Session) error) (err error) {
	db.endOrphans(ctx)
	conn, err := db.sessions.Conn(ctx)
	if err != nil {
		return fmt.Errorf("connect to the database: %w", err)
	}
	s := &dialect.Session{Conn: conn, Token: rand.Text()}
	giveUp := sync.OnceFunc(func() {
		db.orphans.Store(s.Token, nil)
		db.endOrphans(context.WithoutCancel(ctx))
	})
	watching := context.AfterFunc(ctx, giveUp) // A job's function may never return.
	defer func() {
		_ = conn.Close() // The session's work has been committed, or is meant to be lost.
		if !watching() || err != nil {
			giveUp()
		}
	}()
	if err := db.dialect.Enter(ctx, s, limits); err != nil {
		return fmt.Errorf("set up a session: %w", err)
	}
	return f(s)
}

// endOrphans leaves those that it cannot reach for the next call.
func (db *DB) endOrphans(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, briefly)
	defer cancel()
	for token := range db.orphans.Range {
		if db.dialect.Terminate(ctx, db.pool, token.(string)) == nil {
			db.orphans.Delete(token)
		}
	}
}

// withLock is withSession with a named lock, which the server releases if this process dies. It calls
// waiting while another session has the lock.
func (db *DB) withLock(ctx context.Context, name string, limits dialect.Limits, waiting func(), f func(*dialect.Session) error) error {
	return db.withSession(ctx, limits, func(s *dialect.Session) error {
		// A session that blocked on the lock would hold a snapshot, for which the holder's index build waits.
		for tries := 0; ; tries++ {
			switch locked, err := db.dialect.TryLock(ctx, s, name); {
			case err != nil:
				return err
			case locked:
				return f(s)
			case tries > 5 && waiting != nil:
				waiting()
			}
			if !clock.Sleep(ctx, clock.Backoff(2*time.Millisecond, tries, 200*time.Millisecond)) {
				return context.Cause(ctx)
			}
		}
	})
}

// checkFormat reports whether the control tables exist, and refuses those of another version.
func (db *DB) checkFormat(ctx context.Context) (exists bool, err error) {
	var format int
	switch err := db.on(db.pool).one(ctx, "SELECT version FROM @format", nil, &format); {
	case errors.Is(err, sql.ErrNoRows) || err != nil && db.classify(err) == dialect.NoTable:
		return false, nil
	case err != nil && db.classify(err) == dialect.BadStatement:
		return false, fmt.Errorf("read the control tables: %w; `siding batch schema` prints the tables and grants for a DBA", err)
	case err != nil:
		return false, fmt.Errorf("read the control tables: %w", err)
	case format != dialect.Format:
		return false, fmt.Errorf("the control tables have format %d, and this version of Siding reads format %d; use the version that made them", format, dialect.Format)
	}
	return true, nil
}

// ensureTables makes the control tables unless they exist.
func (db *DB) ensureTables(ctx context.Context) error {
	if exists, err := db.checkFormat(ctx); exists || err != nil {
		return err
	}
	return db.withLock(ctx, "schema", dialect.Limits{}, nil, func(s *dialect.Session) error {
		if exists, err := db.checkFormat(ctx); exists || err != nil {
			return err
		}
		for _, statement := range db.dialect.Schema() {
			if _, err := s.ExecContext(ctx, statement); err != nil {
				return fmt.Errorf("make the control tables: %w; `siding batch schema` prints the tables and grants for a DBA", err)
			}
		}
		return nil
	})
}
