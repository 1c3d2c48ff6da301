package postgres

import (
	"context"
	"math"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// ownServer is for a test that changes or disturbs the whole server.
func ownServer(t *testing.T, config stack.PostgresConfig) (*stack.Postgres, *fixture) {
	t.Parallel()
	server := stacktest.Postgres(t, config)
	return server, fixtureAt(t, server.URL(), contacts, contactsView())
}

func (f *fixture) awaitAcknowledged(commit uint64) {
	f.T.Helper()
	f.await("SELECT confirmed_flush_lsn - '0/0' = $1 FROM pg_replication_slots WHERE database = current_database()", commit)
}

func TestSlotIsReplacedWhenItCannotBeUsed(t *testing.T) {
	_, f := ownServer(t, stack.PostgresConfig{Settings: map[string]string{"max_slot_wal_keep_size": "1MB", "checkpoint_timeout": "1h"}})
	f.start()
	reopen := func(gap string) {
		t.Helper()
		f.exec("INSERT INTO contacts VALUES (1); DELETE FROM contacts")
		f.Must(f.source().Prepare(f.Ctx))
		f.ExpectText(f.Open().Gap, gap)
		f.Stream()
		f.Follow("INSERT INTO contacts VALUES (2); DELETE FROM contacts")
		if slots := f.texts("SELECT slot_name::text FROM pg_replication_slots"); len(slots) != 1 {
			t.Errorf("the slots are %v", slots)
		}
		f.Stop()
		f.await("NOT EXISTS (SELECT FROM pg_replication_slots WHERE active)")
	}
	f.exec("DROP PUBLICATION " + f.source().publication)
	if _, err := f.Session.Describe(f.Ctx); err == nil || f.AwaitEnd() == nil {
		t.Error("the session outlived its publication")
	}
	reopen("was created anew")

	f.exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
	reopen("did not exist")

	for range 3 {
		f.exec("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()")
	}
	f.exec("CHECKPOINT")
	reopen("invalidated")

	if f.version() >= 180000 {
		f.exec("ALTER SYSTEM SET idle_replication_slot_timeout = '1s'")
		f.exec("SELECT pg_reload_conf()")
		f.Must(database.Poll(f.Ctx, func() (bool, error) {
			f.exec("CHECKPOINT")
			slot, err := f.source().Slot(f.Ctx)
			return slot.Lost, err
		}))
		reopen("idle_replication_slot_timeout")
	}
}

func TestIdleDatabaseBesideABusyOneHoldsNoLog(t *testing.T) {
	f, busy := newFixture(t, contacts, contactsView()).start(), newFixture(t, contacts)
	busy.exec("INSERT INTO contacts SELECT i FROM generate_series(1, 20000) i")
	before, err := f.Session.Log(f.Ctx)
	f.Must(err)
	if before.HeldBytes < 1<<20 {
		t.Fatalf("the slot holds only %d bytes", before.HeldBytes)
	}
	// The server lets go at its next records of running transactions, which checkpoints hasten.
	f.Must(database.Poll(f.Ctx, func() (bool, error) {
		f.exec("CHECKPOINT")
		f.Lock()
		reached := f.Commit
		f.Unlock()
		f.Must(f.Session.Acknowledge(f.Ctx, reached))
		after, err := f.Session.Log(f.Ctx)
		return after.HeldBytes < before.HeldBytes/4, err
	}))
}

func TestCommitThatWaitsForAStandby(t *testing.T) {
	_, f := ownServer(t, stack.PostgresConfig{Settings: map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"}})
	f.start()
	writer := f.connect()
	var running sync.WaitGroup
	defer running.Wait()
	release := func() { f.exec("SELECT pg_cancel_backend($1)", writer.PgConn().PID()) }
	defer release()
	running.Go(func() {
		if _, err := writer.Exec(f.Ctx, "SET synchronous_commit = on; INSERT INTO contacts VALUES (1)"); err != nil {
			t.Error(err)
		}
	})
	f.AwaitStream(func() bool { return len(f.Recorded) == 1 })
	f.await("SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = $1", writer.PgConn().PID())
	waiting := f.Changes("INSERT INTO contacts VALUES (2)")[0]

	marker := f.CatchUp()
	f.Must(f.Session.Acknowledge(f.Ctx, marker))
	f.awaitAcknowledged(waiting.Position.Commit)

	q, read, found := mirror.Query{Build: f.Describe()[0].Build}, make(chan error, 1), 0
	go func() { read <- f.Session.Read(f.Ctx, q, func(*mirror.Row) error { found++; return nil }) }()
	select {
	case err := <-read:
		t.Fatalf("Read returned %d rows and %v while a delivered commit was invisible", found, err)
	case <-time.After(300 * time.Millisecond):
	}
	release()
	if err := <-read; err != nil || found != 2 {
		t.Errorf("Read returned %d rows and %v", found, err)
	}
	f.Must(f.Session.Acknowledge(f.Ctx, marker))
	f.awaitAcknowledged(marker)
}

func TestSidingNeverStandsInForASynchronousStandby(t *testing.T) {
	_, f := ownServer(t, stack.PostgresConfig{})
	f.start()
	f.exec("ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (other, *)'")
	f.exec("SELECT pg_reload_conf()")
	f.ExpectText(f.AwaitEnd().Error(), "synchronous_standby_names")
	_, err := f.source().Open(f.Ctx)
	f.ExpectText(err.Error(), "synchronous_standby_names")
}

func TestUnseenTransactionsAcrossWraparound(t *testing.T) {
	var u unseen
	u.observe(snapshot{next: math.MaxUint32 - 1, running: []uint32{math.MaxUint32 - 2, math.MaxUint32 - 9}})
	for i, xid := range []uint32{math.MaxUint32 - 5, math.MaxUint32 - 9, math.MaxUint32, 3, 4} {
		u.add(xid, uint64(i+1))
	}
	for _, step := range []struct {
		snapshot    snapshot
		first, last uint64
	}{
		{u.latest, 2, 5},
		{snapshot{next: 4, running: []uint32{math.MaxUint32}}, 3, 5},
		{snapshot{next: 9, running: []uint32{4, 7}}, 5, 5},
		{snapshot{next: 9}, math.MaxUint64, 0},
	} {
		u.observe(step.snapshot)
		if first, last := u.span(); first != step.first || last != step.last {
			t.Errorf("after %v the list spans %d to %d, want %d to %d", step.snapshot, first, last, step.first, step.last)
		}
	}
}

func TestServerShutsDownAndRestartsUnderTheStream(t *testing.T) {
	server, f := ownServer(t, stack.PostgresConfig{TLS: true, Password: "s3cret"})
	before := f.start().Session.Start()
	f.Follow("INSERT INTO contacts SELECT i FROM generate_series(1, 30000) i")
	server.Stop()
	f.ExpectText(server.Log(), "database system is shut down")
	if f.AwaitEnd() == nil {
		t.Error("the stream ended without an error")
	}
	f.Must(server.Restart(f.Ctx))
	f.db = f.connect()
	if after := f.Open(); after.Gap != "" || after.Generation != before.Generation {
		t.Errorf("the start went from %+v to %+v", before, after)
	}
	f.Stream()
	if changes := f.Changes(""); len(changes) != 30000 {
		t.Errorf("%d unacknowledged changes came again, want 30000", len(changes))
	}
}

func TestFailoverStartsANewGeneration(t *testing.T) {
	primary, f := ownServer(t, stack.PostgresConfig{})
	before := f.start().Session.Start()
	standby := stacktest.Standby(t, primary)
	f.Stop()
	f.Config.URL = standby.URL()
	_, err := f.source().Open(f.Ctx)
	f.ExpectText(err.Error(), "the server is a standby")
	f.ExpectText(f.Finding("primary").Detail, "the server is a standby")

	f.Config.URL = strings.Replace(standby.URL(), standby.Addr(), standby.Addr()+","+primary.Addr(), 1)
	if among := f.Open(); among.Generation != before.Generation || among.Gap != "" {
		t.Errorf("with both hosts in the URL, the start went from %+v to %+v", before, among)
	}

	primary.Kill()
	f.Must(standby.Promote(f.Ctx))
	f.db = f.connect()
	if after := f.Open(); after.Gap == "" || after.Generation == before.Generation {
		t.Errorf("the start went from %+v to %+v", before, after)
	}
	f.Stream()
	f.Follow("INSERT INTO contacts VALUES (1)")
}

func TestSilentStreamIsNoticed(t *testing.T) {
	_, f := ownServer(t, stack.PostgresConfig{})
	f.Config.Prepare = true
	f.Open()
	opened := f.Session.(*session)
	opened.source.patience.Store(int64(8 * time.Second))
	f.Stream()
	f.CatchUp()
	sender := int(opened.replication.PID())
	f.Must(syscall.Kill(sender, syscall.SIGSTOP))
	defer func() { f.Must(syscall.Kill(sender, syscall.SIGCONT)) }()
	f.ExpectText(f.AwaitEnd().Error(), "silent")
}

func TestSlotIsNotKeptWhileACommitBeforeItIsInvisible(t *testing.T) {
	_, f := ownServer(t, stack.PostgresConfig{Settings: map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"}})
	f.Must(f.source().Prepare(f.Ctx))
	first, second, stalled := f.connect(), f.connect(), f.connect()
	const holdsUpTheSlot = "EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'walsender' AND $1 = ANY (pg_blocking_pids(pid)))"
	var running sync.WaitGroup
	defer running.Wait()
	defer f.exec("SELECT pg_cancel_backend($1)", stalled.PgConn().PID())
	opening, interrupt := context.WithCancel(f.Ctx)
	defer interrupt()

	// The server waits for two rounds of transactions, but not for one that begins during the second.
	f.execOn(first, "BEGIN; INSERT INTO contacts VALUES (1)")
	running.Go(func() {
		if session, err := f.source().Open(opening); err == nil {
			session.Close()
			t.Error("a session opened while a commit before its slot was invisible")
		}
	})
	f.await(holdsUpTheSlot, first.PgConn().PID())
	f.execOn(second, "BEGIN; INSERT INTO contacts VALUES (2)")
	f.execOn(first, "COMMIT")
	f.await(holdsUpTheSlot, second.PgConn().PID())
	running.Go(func() { _, _ = stalled.Exec(f.Ctx, "SET synchronous_commit = on; INSERT INTO contacts VALUES (3)") })
	f.await("SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = $1", stalled.PgConn().PID())
	f.execOn(second, "COMMIT")
	f.await("EXISTS (SELECT FROM pg_replication_slots WHERE confirmed_flush_lsn IS NOT NULL)")
	interrupt()
	f.await("NOT EXISTS (SELECT FROM pg_replication_slots)")
}
