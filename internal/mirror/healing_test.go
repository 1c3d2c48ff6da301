package mirror_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/view"
)

// awaitCheckpoint waits until the source has been told to forget all that is committed now.
func (f *fixture) awaitCheckpoint() {
	f.Helper()
	var position string
	f.must(f.db.QueryRow(f.Context(), "SELECT pg_current_wal_lsn()::text").Scan(&position))
	f.eventually(func() error {
		var done bool
		err := f.db.QueryRow(f.Context(), "SELECT confirmed_flush_lsn >= $1::pg_lsn FROM pg_replication_slots WHERE database = current_database()", position).Scan(&done)
		if err == nil && !done {
			err = errors.New("the slot has not reached " + position)
		}
		return err
	})
}

// awaitSettled waits until no load or reload is due.
func (f *fixture) awaitSettled() {
	f.Helper()
	_, err := f.Verify(f.Context(), "contacts", false, mirror.Series{})
	f.must(err)
}

func TestOnlyAnEmptiedGroupIsRebuilt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "", stack.GridConfig{Groups: 2}, contactsTable, someContacts)
	f.config.LoadRate = 1000
	f.start()
	f.awaitExact()

	f.must(f.servers.Servers()[0].Run(f.Context(), "FLUSHALL"))
	f.awaitStatus(fmt.Sprintf("filling %d of %d slots", grid.Slots/2, grid.Slots))
	for i := range 20 {
		key := fmt.Sprint("user", i)
		rows, err := f.read("contacts", key)
		if flushed := grid.Slot("contacts:"+key) < grid.Slots/2; rows == "[]" || err != nil && (!flushed || !errors.Is(err, view.ErrIncomplete)) {
			t.Errorf("%s (flushed: %v) reads as %s, %v", key, flushed, rows, err)
		}
	}
	f.awaitExact()

	f.underWrites(func() {
		f.must(f.servers.Servers()[1].RestartEmpty(f.Context()))
		f.eventually(func() error {
			if f.count("rebuilds_total", "grid_emptied") < 2 {
				return errors.New("the restart has gone unnoticed")
			}
			return nil
		})
		f.awaitSettled()
	})
	f.expectNoDifferences()
}

func TestAnOldSnapshotIsRebuilt(t *testing.T) {
	f := mirrored(t)
	server := f.servers.Servers()[0]
	f.must(server.Run(f.Context(), "SAVE"))
	f.exec("DELETE FROM contacts WHERE id % 3 = 0", "UPDATE contacts SET id_no = id_no || 'x' WHERE id % 3 = 1")
	f.awaitCheckpoint()
	f.underWrites(func() {
		f.must(server.Restart(f.Context()))
		f.awaitRebuild("grid_behind")
		f.awaitSettled()
	})
	f.expectNoDifferences()
}

func TestFailoverAndMigrationNeedNoRebuild(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "", stack.GridConfig{Groups: 2, Replicas: 1}, contactsTable, someContacts)
	f.start()
	f.awaitExact()
	ctx := f.Context()
	f.underWrites(func() {
		// All one way: Redis can lose track of a slot when two servers trade faster than they gossip.
		primary, err := f.servers.Owner(ctx, grid.Slots-1)
		f.must(err)
		for i := range 20 {
			f.must(f.servers.MoveSlot(ctx, grid.Slot(fmt.Sprint("contacts:user", i)), primary))
		}
		f.must(f.servers.Settle(ctx))
		f.awaitCheckpoint()

		// The replica misses the latest writes, and then takes over.
		replicas, err := f.servers.ReplicasOf(ctx, primary)
		f.must(err)
		replicas[0].Freeze()
		f.must(primary.Run(ctx, "CLIENT", "KILL", "TYPE", "replica"))
		f.exec("UPDATE contacts SET n = -1 WHERE id % 5 = 0")
		f.awaitStream()
		primary.Kill()
		replicas[0].Thaw()
		f.must(f.servers.Failover(ctx, replicas[0]))
		f.awaitCheckpoint()
	})
	if n := f.count("rebuilds_total", "contacts"); n != 1 {
		t.Errorf("the view was filled %d times: %+v", n, f.Status().Events)
	}
	f.expectNoDifferences()
}

func TestChangesOfTheTableAreFollowed(t *testing.T) {
	f := mirrored(t)
	for _, sql := range []string{
		"ALTER TABLE contacts ADD COLUMN level int DEFAULT 7",
		"ALTER TABLE contacts RENAME COLUMN level TO rank",
		"ALTER TABLE contacts ALTER COLUMN rank TYPE text",
		"ALTER TABLE contacts ALTER COLUMN n TYPE int USING n + 1",
		"ALTER TABLE contacts RENAME rank TO r; UPDATE contacts SET n = 5 WHERE id < 50; ALTER TABLE contacts RENAME r TO rank",
		"ALTER TABLE contacts DROP COLUMN rank",
		"TRUNCATE contacts; INSERT INTO contacts VALUES (1, 'only', 'one')",
	} {
		t.Log(sql)
		f.underWrites(func() { f.exec(sql); f.awaitStream(); f.awaitSettled() })
	}
	f.expectNoDifferences()
	if f.count("rebuilds_total", "schema_change") == 0 || f.count("rebuilds_total", "unlogged_change") == 0 {
		t.Error("the causes are not in the metrics")
	}
}

func TestPartitionsAreFollowed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "", stack.GridConfig{}, contactsTable+" PARTITION BY RANGE (id)",
		"CREATE TABLE low PARTITION OF contacts FOR VALUES FROM (0) TO (1000)",
		"CREATE TABLE high PARTITION OF contacts FOR VALUES FROM (1000) TO (3000)", someContacts,
		"CREATE TABLE extra (n int NOT NULL, id_no text, username text, id int NOT NULL)",
		"INSERT INTO extra SELECT 0, 'no1', 'user1', i FROM generate_series(3000, 3100) i")
	f.start()
	f.awaitExact()

	f.exec("CREATE TABLE future PARTITION OF contacts FOR VALUES FROM (5000) TO (6000); ALTER TABLE future REPLICA IDENTITY FULL",
		"INSERT INTO contacts VALUES (5001, 'user1', 'no1')")
	f.awaitExact()
	f.awaitSettled()
	if n := f.count("rebuilds_total", "contacts"); n != 1 {
		t.Errorf("an empty partition caused a reload: %+v", f.Status().Events)
	}
	for _, sql := range []string{
		"ALTER TABLE contacts ATTACH PARTITION extra FOR VALUES FROM (3000) TO (4000)",
		"UPDATE contacts SET username = 'moved' WHERE id >= 3000",
		"TRUNCATE low",
		"ALTER TABLE contacts DETACH PARTITION high",
		"DROP TABLE future",
	} {
		t.Log(sql)
		f.underWrites(func() { f.exec(sql); f.awaitStream(); f.awaitSettled() })
	}
	f.expectNoDifferences()
}

func TestALostReplicationSlotIsReplaced(t *testing.T) {
	const drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()"
	f := mirrored(t)
	f.must(f.stop())
	f.eventually(func() error { _, err := f.db.Exec(f.Context(), drop); return err })
	f.exec("DELETE FROM contacts WHERE id % 2 = 0")
	f.underWrites(func() { f.start(); f.awaitRebuild("log_gap") })

	// Someone else moves the slot on, which Siding is not told.
	f.must(f.stop())
	f.exec("UPDATE contacts SET n = 99")
	f.eventually(func() error {
		_, err := f.db.Exec(f.Context(), "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots WHERE database = current_database()")
		return err
	})
	f.underWrites(func() { f.start(); f.awaitRebuild("grid_behind") })
	f.expectNoDifferences()
}

func TestDatabaseCrashInvalidationAndFailover(t *testing.T) {
	t.Parallel()
	primary := stacktest.Postgres(t, stack.PostgresConfig{Settings: map[string]string{"max_slot_wal_keep_size": "32MB"}})
	standby := stacktest.Standby(t, primary)
	url := strings.Replace(primary.URL(), primary.Addr(), primary.Addr()+","+standby.Addr(), 1) + "&target_session_attrs=read-write"
	f := newFixture(t, url, stack.GridConfig{}, contactsTable, someContacts)
	f.start()
	f.awaitExact()

	f.underWrites(func() {
		f.awaitCheckpoint()
		primary.Kill()
		f.awaitStatus(string(mirror.HeldBack))
		f.must(primary.Restart(f.Context()))
		f.db.Reset()
	})
	if n := f.count("rebuilds_total", "contacts"); n != 1 {
		t.Errorf("a crash caused a reload: %+v", f.Status().Events)
	}

	f.must(f.stop())
	for range 5 {
		f.exec("UPDATE contacts SET n = n + 1 WHERE id < 100", "SELECT pg_switch_wal()")
		f.eventually(func() error { return standby.Exec(f.Context(), "SELECT FROM contacts") })
	}
	f.eventually(func() error {
		return primary.Exec(f.Context(), "SELECT 1 / count(*) FROM pg_stat_replication WHERE flush_lsn = pg_current_wal_lsn()")
	})
	f.exec("CHECKPOINT")
	f.underWrites(func() { f.start(); f.awaitRebuild("log_gap") })

	// The standby misses a transaction that the grid has, and then takes over.
	standby.Stop()
	f.exec("UPDATE contacts SET n = -5")
	f.awaitExact()
	primary.Kill()
	f.must(standby.Restart(f.Context()))
	f.must(standby.Promote(f.Context()))
	f.db.Reset()
	f.underWrites(func() { f.awaitStatus(string(mirror.Streaming)) })
	f.expectNoDifferences()
}

func TestAFullOrAbsentGridHoldsTheMirrorBack(t *testing.T) {
	f := mirrored(t)
	server := f.servers.Servers()[0]
	f.underWrites(func() {
		f.must(server.Run(f.Context(), "CONFIG", "SET", "maxmemory", "1"))
		f.awaitStatus("OOM")
		if e, err := f.Explain(f.Context(), "contacts", []byte("user1")); err != nil || !e.Complete {
			t.Errorf("while the grid is full, explain gives %+v, %v", e, err)
		}
		if err := f.Reload(f.Context(), "contacts"); err == nil || !strings.Contains(err.Error(), "OOM") {
			t.Errorf("while the grid is full, a reload gives %v", err)
		}
		f.must(server.Run(f.Context(), "CONFIG", "SET", "maxmemory", "0"))
		f.awaitStatus(`"phase":"streaming"`)

		server.Freeze()
		f.awaitStatus(`"phase":"held back"`)
		f.eventually(func() error {
			if s := f.Status(); s.LagBytes == 0 || s.LagSeconds < 1 || s.HeldBytes == 0 || !strings.Contains(s.Reason, server.Addr) {
				return errors.New("the status does not say how far behind the grid is, and why")
			}
			return nil
		})
		server.Thaw()
	})
	if f.count("held_back_total", "grid_full") == 0 || f.count("held_back_total", "grid_unreachable") == 0 {
		t.Error("the causes are not in the metrics")
	}
	if n := f.count("rebuilds_total", "contacts"); n != 1 {
		t.Errorf("the view was filled %d times: %+v", n, f.Status().Events)
	}
	f.expectNoDifferences()
}

func TestAGridThatMayEvictIsNotServed(t *testing.T) {
	f := mirrored(t)
	server := f.servers.Servers()[0]
	f.must(server.Run(f.Context(), "CONFIG", "SET", "maxmemory-policy", "allkeys-lru"))
	f.eventually(func() error {
		if _, err := f.read("contacts", "user1"); err == nil || !strings.Contains(err.Error(), "noeviction") {
			return fmt.Errorf("a read gives %w", err)
		}
		return nil
	})
	f.command("DEL", "contacts:user1")
	f.must(server.Run(f.Context(), "CONFIG", "SET", "maxmemory-policy", "noeviction"))
	f.awaitExact()
}

func TestALostTableStopsItsViewOnly(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "", stack.GridConfig{}, contactsTable, someContacts,
		"CREATE TABLE a (id int PRIMARY KEY, k text); INSERT INTO a VALUES (1, 'x')",
		"CREATE TABLE b (id int PRIMARY KEY, k text); INSERT INTO b VALUES (1, 'x')")
	f.config.Views = append(f.config.Views, view.Definition{Name: "a", Table: "a"}, view.Definition{Name: "b", Table: "b", Key: []string{"k"}})
	f.start()
	f.eventually(func() error { return f.reader.Ready(f.Context(), []string{"contacts", "a", "b"}) })
	f.underWrites(func() {
		f.exec("DROP TABLE a", "ALTER TABLE b DROP COLUMN k; INSERT INTO b VALUES (2)")
		f.eventually(func() error {
			if views := f.Status().Views; views[1].State != view.Stopped || views[2].State != view.Stopped {
				return errors.New("the views have not stopped")
			}
			return nil
		})
		f.awaitStream()
	})
	if n := f.count("rebuilds_total", "stopped"); n != 2 {
		t.Errorf("%d views are counted as stopped", n)
	}
	if _, err := f.read("a", "1"); !errors.Is(err, view.ErrIncomplete) {
		t.Errorf("a stopped view gives %v", err)
	}
	if f.command("HLEN", "a:1") != "1" || f.command("HLEN", "b:x") != "1" {
		t.Error("a stopped view lost its data")
	}

	f.exec("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (2)")
	f.eventually(func() error { _, err := f.read("a", "2"); return err })
	f.eventually(func() error { return f.reader.Ready(f.Context(), []string{"a"}) })
	if old, _ := f.read("a", "1"); old != "[]" {
		t.Errorf("the new table has the old one's rows: %s", old)
	}
}
