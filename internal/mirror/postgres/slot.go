package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
)

// handoverTime is how long a follower's server process may take to let go of the lock and the slot
// after its client has hung up.
const handoverTime = time.Second

// Slot reads the state of the source's slot. It takes no lock.
func (s *Source) Slot(ctx context.Context) (database.Slot, error) {
	slots, err := withConn(ctx, s.pool, func(conn *pgx.Conn) ([]database.Slot, error) { return s.readSlots(ctx, conn) })
	if len(slots) == 0 {
		return database.Slot{}, err
	}
	return slots[0], nil
}

// slotName includes the database, since all of a server's slots share one namespace. It includes
// the publication because a slot cannot be decoded from before the publication was made.
func (s *Source) slotName(databaseOID, publication uint32) string {
	return fmt.Sprintf("%s_%x_%x", s.publication, databaseOID, publication)
}

func slotPattern(publication string) string { return "^" + publication + "_[0-9a-f]+_[0-9a-f]+$" }

func (s *Source) readSlots(ctx context.Context, db querier) ([]database.Slot, error) {
	rows, _ := db.Query(ctx, `
		SELECT slot_name::text, active,
			coalesce(wal_status = 'lost', false) OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
			coalesce(confirmed_flush_lsn - '0/0', 0), coalesce(pg_current_wal_lsn() - restart_lsn, 0)
		FROM pg_replication_slots s
		WHERE database = current_database() AND slot_name ~ $1`, slotPattern(s.publication))
	slots, err := pgx.CollectRows(rows, pgx.RowToStructByPos[database.Slot])
	if err != nil {
		return nil, fmt.Errorf("read replication slots: %w", err)
	}
	return slots, nil
}

// takeOver takes the source's lock on holder, and returns the source's slots once none is in use.
func (s *Source) takeOver(ctx context.Context, holder *pgconn.PgConn, db querier) (slots []database.Slot, err error) {
	deadline, locked := time.Now().Add(handoverTime), false
	err = database.Poll(ctx, func() (bool, error) {
		if !locked {
			row, err := queryText(ctx, holder, fmt.Sprintf("SELECT pg_catalog.pg_try_advisory_lock(%d)", s.lockKey))
			if err != nil {
				return false, fmt.Errorf("take the source's lock: %w", err)
			}
			locked = row[0] == "t"
		}
		if locked {
			if slots, err = s.readSlots(ctx, db); err != nil || !slices.ContainsFunc(slots, func(s database.Slot) bool { return s.Active }) {
				return true, err
			}
		}
		if time.Now().After(deadline) {
			return false, mirror.ErrLocked
		}
		return false, nil
	})
	return slots, err
}

// queryText returns the one row of a query by the simple protocol, which is all that a replication
// connection speaks.
func queryText(ctx context.Context, conn *pgconn.PgConn, sql string) ([]string, error) {
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(results) != 1 || len(results[0].Rows) != 1 {
		return nil, errors.New("the server did not answer with one row")
	}
	var row []string
	for _, value := range results[0].Rows[0] {
		row = append(row, string(value))
	}
	return row, nil
}

func (s *Source) dropSlot(ctx context.Context, conn *pgx.Conn, name string) error {
	if _, err := conn.Exec(ctx, "SELECT pg_drop_replication_slot($1)", name); err != nil {
		return fmt.Errorf("drop replication slot %s: %w", name, err)
	}
	s.log.Info("dropped a replication slot", "source", s.config.Name, "slot", name)
	return nil
}

// resume sets where the session starts: at its slot if that is usable, or else at a new one.
func (s *session) resume(ctx context.Context, slots []database.Slot) error {
	gap := "replication slot " + s.slot + " did not exist"
	for _, found := range slots {
		switch {
		case found.Name != s.slot:
			gap = "publication " + s.source.publication + " was created anew after replication slot " + found.Name
		case found.Lost:
			gap = "the server invalidated replication slot " + s.slot + ", as it does past max_slot_wal_keep_size or idle_replication_slot_timeout"
		default:
			s.start.Acknowledged = found.Acknowledged
			continue
		}
		if err := s.source.dropSlot(ctx, s.control, found.Name); err != nil {
			return err
		}
	}
	if s.start.Acknowledged != 0 {
		return nil
	}
	s.start.Gap = gap
	s.source.log.Info("creating a replication slot, which waits for the transactions now writing", "source", s.source.config.Name, "slot", s.slot)
	if err := s.createSlot(ctx); err != nil {
		return fmt.Errorf("create replication slot %s: %w", s.slot, err)
	}
	return nil
}

// createSlot makes a temporary slot, and a lasting copy only once snapshots see all that it leaves
// out. A slot that a later session finds thus needs no wait.
func (s *session) createSlot(ctx context.Context) error {
	draft := fmt.Sprintf("%s_new%d", s.source.publication, s.replication.PID())
	created, err := pglogrepl.CreateReplicationSlot(ctx, s.replication, draft, "pgoutput",
		pglogrepl.CreateReplicationSlotOptions{Temporary: true, Mode: pglogrepl.LogicalReplication, SnapshotAction: "NOEXPORT_SNAPSHOT"})
	if err != nil {
		return err
	}
	start, err := pglogrepl.ParseLSN(created.ConsistentPoint)
	if err != nil {
		return err
	}
	s.start.Acknowledged = uint64(start)
	// A transaction that committed just before that point is not streamed, and may not be visible
	// yet. Which ones did is not known, so wait for all that have begun.
	var newest string
	if err := s.control.QueryRow(ctx, "SELECT pg_current_xact_id()::text").Scan(&newest); err != nil {
		return err
	}
	err = database.Poll(ctx, func() (ended bool, err error) {
		err = s.control.QueryRow(ctx, "SELECT pg_snapshot_xmin(pg_current_snapshot()) > $1::text::xid8", newest).Scan(&ended)
		return ended, err
	})
	if err != nil {
		return err
	}
	if _, err := s.control.Exec(ctx, "SELECT pg_copy_logical_replication_slot($1, $2, false)", draft, s.slot); err != nil {
		return err
	}
	return pglogrepl.DropReplicationSlot(ctx, s.replication, draft, pglogrepl.DropReplicationSlotOptions{})
}

// Drop removes the source's replication slot and publication. It returns mirror.ErrLocked while a
// process follows the source. Replica identities stay as they are, since others may rely on them.
func (s *Source) Drop(ctx context.Context) error {
	_, err := withConn(ctx, s.pool, func(conn *pgx.Conn) (struct{}, error) { return struct{}{}, s.drop(ctx, conn) })
	if err != nil {
		return fmt.Errorf("drop the slot and publication of source %s: %w", s.config.Name, err)
	}
	return nil
}

func (s *Source) drop(ctx context.Context, conn *pgx.Conn) error {
	slots, err := s.takeOver(ctx, conn.PgConn(), conn)
	if err != nil {
		return err
	}
	for _, found := range slots {
		if err := s.dropSlot(ctx, conn, found.Name); err != nil {
			return err
		}
	}
	if err := s.alter(ctx, conn, "DROP PUBLICATION IF EXISTS "+s.publication+";"); err != nil {
		return fmt.Errorf("%w: publication %s: %w", database.ErrRemains, s.publication, err)
	}
	return nil
}
