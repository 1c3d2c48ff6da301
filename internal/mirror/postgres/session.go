package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
)

const (
	// heartbeat is the interval of reports to the server and of looks at its state.
	heartbeat = time.Second
	// answerTimeout is how long the server may take over a trivial query before it counts as gone.
	answerTimeout = 15 * time.Second
	// maxConnections is far more than the mirror uses at once, so that no load holds up a marker.
	maxConnections = 32
)

var errClosed = errors.New("the session is closed")

// A session implements mirror.Session.
type session struct {
	source *Source
	// alive ends with the session, and so ends all its calls.
	alive context.Context
	end   context.CancelCauseFunc

	start          mirror.Start
	slot           string
	publicationOID uint32
	rawBytes       bool
	// charset is nil if the log needs no conversion. It belongs to Stream.
	charset *charset

	// replication holds the lock, so the lock cannot be lost while the stream goes on. Stream holds
	// replicationMu for as long as it runs.
	replication   *pgconn.PgConn
	replicationMu sync.Mutex
	// control serves look, and losing it ends the session.
	control   *pgx.Conn
	controlMu sync.Mutex
	pool      *pgxpool.Pool

	catalogs   catalogs
	unrecorded unrecorded
	unseen     unseen
	// reached is the last position given to Handler.Reached.
	reached atomic.Uint64

	// reportMu guards the two fields below it, and writes to replication while it streams.
	reportMu     sync.Mutex
	streaming    bool
	acknowledged uint64
}

// Open implements mirror.Source.
func (s *Source) Open(ctx context.Context) (mirror.Session, error) {
	opened := &session{source: s, catalogs: catalogs{visited: map[visit]bool{}}}
	opened.catalogs.latest.Store(new(catalog))
	opened.alive, opened.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := opened.open(ctx); err != nil {
		opened.Close()
		return nil, fmt.Errorf("open source %s: %w", s.config.Name, err)
	}
	return opened, nil
}

func (s *session) open(ctx context.Context) error {
	server, err := s.connect(ctx)
	if err != nil {
		return err
	}
	slots, err := s.source.takeOver(ctx, s.replication, s.control)
	if err != nil {
		return err
	}
	pub, err := s.source.readPublication(ctx, s.control)
	if err == nil && pub.oid == 0 && s.source.config.Prepare {
		if err = s.source.Prepare(ctx); err == nil {
			pub, err = s.source.readPublication(ctx, s.control)
		}
	}
	if err != nil {
		return err
	}
	if pub.oid == 0 {
		return fmt.Errorf("publication %s does not exist; run `siding up --prepare`, or the SQL that `siding check` prints", pub.name)
	}
	s.publicationOID, s.slot = pub.oid, s.source.slotName(server.database, pub.oid)
	if err := s.resume(ctx, slots); err != nil {
		return err
	}
	system, err := pglogrepl.IdentifySystem(ctx, s.replication)
	if err != nil {
		return fmt.Errorf("identify the server: %w", err)
	}
	s.start.Generation = fmt.Sprintf("%s-%d-%d", system.SystemID, system.Timeline, server.database)
	s.start.End = max(uint64(system.XLogPos), s.start.Acknowledged)
	s.acknowledged = s.start.Acknowledged
	s.reached.Store(s.start.Acknowledged)
	c, err := s.refresh(ctx)
	if err != nil {
		return err
	}
	// The mirror records a description before it streams.
	s.unrecorded.described, s.unrecorded.recorded = c.edition, c.edition
	if s.source.config.Prepare {
		if err := s.source.limitLog(ctx, s.control); err != nil {
			s.source.log.Warn("cannot limit the log that the server keeps", "source", s.source.config.Name, "error", err)
		}
		if err := s.withdraw(ctx, c); err != nil {
			s.source.log.Warn("cannot take a table that has no view out of the publication", "source", s.source.config.Name, "error", err)
		}
	}
	return s.look()
}

// connect opens the session's connections, all to the same server and with the same settings.
func (s *session) connect(ctx context.Context) (*server, error) {
	var err error
	if s.control, err = pgx.ConnectConfig(ctx, s.source.pool.ConnConfig); err != nil {
		return nil, err
	}
	s.rawBytes = holdsRawBytes(s.control.PgConn())
	server, err := readServer(ctx, s.control)
	if err != nil {
		return nil, err
	}
	if err := database.Require(server.requirements()); err != nil {
		return nil, err
	}
	// These two have no value that suits every database, but they too change how values are spelled.
	shared := settings{"search_path": server.searchPath, "lc_monetary": server.monetary}
	pool := s.source.pool.Copy()
	pool.MaxConns, pool.MaxConnIdleTime = maxConnections, time.Minute
	pool.ConnConfig.AfterConnect = server.only(shared)
	if s.pool, err = pgxpool.NewWithConfig(s.alive, pool); err != nil {
		return nil, err
	}
	if s.replication, err = s.source.connectReplication(ctx, server, shared); err != nil {
		return nil, err
	}
	encoding := s.replication.ParameterStatus("server_encoding")
	s.charset = newCharset(encoding, s.pool)
	return server, s.replication.Exec(ctx, "SET client_encoding = "+literal(encoding)).Close()
}

func (s *Source) connectReplication(ctx context.Context, server *server, shared settings) (*pgconn.PgConn, error) {
	own := settings{"statement_timeout": "0", "wal_sender_timeout": fmt.Sprint(s.senderTimeout.Milliseconds())}
	maps.Copy(own, shared)
	config := s.pool.ConnConfig.Config.Copy()
	config.RuntimeParams["replication"] = "database"
	config.AfterConnect = server.only(own)
	return pgconn.ConnectConfig(ctx, config)
}

// Start implements mirror.Session.
func (s *session) Start() mirror.Start { return s.start }

// look takes a snapshot to shorten the list of unseen transactions, and ends the session if the
// server is not fit to be followed. A server that is shutting down is one such: it would wait for
// ever for the stream to be acknowledged.
func (s *session) look() error {
	s.controlMu.Lock()
	defer s.controlMu.Unlock()
	// No caller's context bounds the query, since cancelling it would break the connection.
	ctx, cancel := context.WithTimeout(s.alive, answerTimeout)
	defer cancel()
	var seen snapshot
	var standbys, application string
	var connected bool
	err := s.control.QueryRow(ctx, `
		SELECT pg_snapshot_xmax(s)::xid::text::int8, ARRAY(SELECT pg_snapshot_xip(s)::xid::text::int8),
			current_setting('synchronous_standby_names'), current_setting('application_name'),
			EXISTS (SELECT FROM pg_stat_get_activity($1))
		FROM pg_current_snapshot() s`, s.replication.PID(),
	).Scan(&seen.next, &seen.running, &standbys, &application, &connected)
	switch {
	case err != nil:
		s.end(fmt.Errorf("lost the server: %w", err))
	case !connected:
		s.end(errors.New("the server has closed the replication connection"))
	case countsAsStandby(standbys, application):
		s.end(errors.New(standbyTrouble))
	default:
		s.unseen.observe(seen)
	}
	return context.Cause(s.alive)
}

// awaitVisible returns once new snapshots see every transaction that the stream has begun so far.
func (s *session) awaitVisible(ctx context.Context) error {
	_, last := s.unseen.span()
	if last == 0 {
		return nil
	}
	return database.Poll(ctx, func() (bool, error) {
		err := s.look()
		first, _ := s.unseen.span()
		return first > last, err
	})
}

// Acknowledge implements mirror.Session.
func (s *session) Acknowledge(_ context.Context, commit uint64) error {
	// Beyond what this session has reached, there may be unseen transactions that it has not listed.
	commit = min(commit, s.reached.Load())
	if err := s.look(); err != nil {
		return fmt.Errorf("acknowledge the log: %w", err)
	}
	first, _ := s.unseen.span()
	return s.report(min(commit, first, s.unrecorded.first()), false)
}

// report tells the server how far the log is acknowledged, having raised that to commit.
func (s *session) report(commit uint64, wantAnswer bool) error {
	s.reportMu.Lock()
	defer s.reportMu.Unlock()
	s.acknowledged = max(s.acknowledged, commit)
	if !s.streaming {
		return nil
	}
	// While the position "written" is behind, the server tells its own each time it catches up.
	err := pglogrepl.SendStandbyStatusUpdate(s.alive, s.replication, pglogrepl.StandbyStatusUpdate{
		WALWritePosition: pglogrepl.LSN(s.acknowledged),
		ReplyRequested:   wantAnswer,
	})
	if err != nil {
		return fmt.Errorf("report to the server: %w", err)
	}
	return nil
}

// Marker implements mirror.Session.
func (s *session) Marker(ctx context.Context) (position uint64, err error) {
	ctx, done := clock.Within(ctx, s.alive)
	defer done()
	// Scan returns only after the commit, which flushes all the log before it.
	err = s.pool.QueryRow(ctx, "SELECT pg_logical_emit_message(true, 'siding', '') - '0/0'").Scan(&position)
	if err != nil {
		return 0, fmt.Errorf("write a marker: %w", err)
	}
	return position, nil
}

// Log implements mirror.Session.
func (s *session) Log(ctx context.Context) (log mirror.Log, err error) {
	ctx, done := clock.Within(ctx, s.alive)
	defer done()
	err = s.pool.QueryRow(ctx, `
		SELECT pg_current_wal_flush_lsn() - '0/0',
			coalesce((SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots WHERE slot_name = $1), 0)`,
		s.slot).Scan(&log.End, &log.HeldBytes)
	if err != nil {
		return log, fmt.Errorf("read the state of the log: %w", err)
	}
	return log, nil
}

// Close implements mirror.Session. It waits for calls in progress, which it makes fail.
func (s *session) Close() {
	s.end(errClosed)
	s.replicationMu.Lock()
	if s.replication != nil {
		hangUp(s.replication)
	}
	s.replicationMu.Unlock()
	s.controlMu.Lock()
	if s.control != nil {
		hangUp(s.control.PgConn())
	}
	s.controlMu.Unlock()
	if s.pool != nil {
		s.pool.Close()
	}
}
