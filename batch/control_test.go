package batch_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// stalling returns the fee as a job whose third chunk stays in flight until release is closed.
func stalling() (job batch.Job, reached, release chan struct{}) {
	var calls atomic.Int64
	reached, release = make(chan struct{}), make(chan struct{})
	return withFunc(func(ctx context.Context, tx *batch.Tx, _ []batch.Row) error {
		err := charge(ctx, tx)
		if calls.Add(1) == 3 {
			close(reached)
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return err
	}), reached, release
}

func (r *runner) awaitSignal(signal <-chan struct{}) {
	r.Helper()
	select {
	case <-signal:
	case <-r.ended:
		r.Fatal("the run ended with", r.err)
	}
}

func TestPauseReturnsOnlyWhenNoChunkIsInFlight(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(100)
		job, reached, release := stalling()
		r := b.start(b.engine, job, steady(10))
		r.awaitSignal(reached)
		paused := make(chan error, 1)
		go func() { paused <- b.open(b.URL).Pause(b.Context(), "fee") }()
		r.awaitWaiting("paused")
		if len(paused) > 0 {
			b.Fatal("Pause returned with a chunk in flight:", <-paused)
		}
		close(release)
		b.must(<-paused)
		b.expect(30, "SELECT sum(charges) FROM cards")
		seen := r.progress.Load()
		b.await("the next look", func() bool { return r.progress.Load() != seen })
		b.expect(30, "SELECT sum(charges) FROM cards")

		b.must(b.engine.Resume(b.Context(), "fee"))
		r.wait(nil)
		b.chargedOnce("status = 0")
		if _, invalid := errors.AsType[*batch.InvalidError](b.engine.Pause(b.Context(), "fee")); !invalid {
			b.Error("a job that is done was paused")
		}
	})
}

func TestCancelEndsTheRunnersAndRestoresTheIndexes(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(100)
		b.exec("CREATE INDEX by_fee ON receipts (fee, id); CREATE UNIQUE INDEX once ON receipts (id)")
		job, reached, release := stalling()
		job.RebuildIndexes = []string{"receipts"}
		r := b.start(b.engine, job, steady(10))
		r.awaitSignal(reached)
		if report, err := b.engine.Report(b.Context(), "fee"); err != nil || len(report.DroppedIndexes) != 1 || b.receiptIndexes() != 1 {
			b.Errorf("%+v (%v)", report, err)
		}
		cancelled := make(chan error, 1)
		go func() { cancelled <- b.engine.Cancel(b.Context(), "fee") }()
		b.await("the cancellation", func() bool { return b.status().State == batch.Cancelled })
		close(release)
		b.must(<-cancelled)
		if b.receiptIndexes() != 2 {
			b.Error("the index is not back")
		}
		r.wait(batch.ErrCancelled)
		b.expectRows(b.run(job, steady(10), batch.ErrCancelled), batch.RowCounts{Planned: 90, Processed: 30, Pending: 60})
		b.expect(30, "SELECT sum(charges) FROM cards")
	})
}

func TestAnIndexThatCannotBeRebuiltFailsTheJobAndIsRemembered(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(20)
		b.exec(`DROP TABLE receipts; CREATE TABLE receipts (n serial PRIMARY KEY, id bigint, fee bigint);
			CREATE UNIQUE INDEX once ON receipts (id); INSERT INTO receipts (id, fee) VALUES (1, 0)`)
		job := fee()
		job.SQL[0].SQL, job.RebuildIndexes = strings.Replace(job.SQL[0].SQL, "receipts", "receipts (id, fee)", 1), []string{"receipts"}
		before := b.receiptIndexes()
		if report := b.run(job, steady(10), batch.ErrFailed); len(report.DroppedIndexes) != 1 || !strings.Contains(report.Error, "once") {
			b.Errorf("%+v", report)
		}
		b.exec("DELETE FROM receipts WHERE fee = 0")
		if report := b.run(job, steady(10), nil); len(report.DroppedIndexes) != 0 || b.receiptIndexes() != before {
			b.Errorf("%+v", report)
		}
	})
}

func TestAnAmendmentEndsTheRunnersOfTheOldDefinition(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(100)
		job, reached, release := stalling()
		old := b.start(b.engine, job, steady(10))
		old.awaitSignal(reached)
		amended := b.start(b.engine, fee(), with(steady(10), func(o *batch.Options) { o.Amend = true }))
		b.await("the amendment", func() bool { return b.status().Version == 2 })
		close(release)
		if report := amended.wait(nil); report.ProcessedByVersion[1] != 30 {
			b.Errorf("%+v", report)
		}
		if <-old.ended; old.err == nil || !strings.Contains(old.err.Error(), "amended") {
			b.Error(old.err)
		}
		b.chargedOnce("status = 0")
	})
}

func TestTheJobWaitsAndSaysWhatFor(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(100)
		b.exec("CREATE TABLE busy (n int); INSERT INTO busy VALUES (1)")
		soon := time.Duration(time.Now().Hour()+2) * time.Hour
		closed := batch.Window{From: soon % (24 * time.Hour), To: (soon + time.Hour) % (24 * time.Hour)}
		for reason, limit := range map[string]func(*batch.Options){
			"the window " + closed.String(): func(o *batch.Options) { o.Window = closed },
			"it is not replicating":         func(o *batch.Options) { o.Replicas = []string{b.URL} },
		} {
			r := b.start(b.engine, fee(), with(steady(10), limit))
			r.awaitWaiting(reason)
			r.stop()
			r.wait(batch.ErrStopped)
		}
		probed := with(steady(10), func(o *batch.Options) { o.WaitWhile = "SELECT count(*) > 0 FROM busy" })
		b.run(fee(), with(probed, func(o *batch.Options) { o.Until = time.Now().Add(300 * time.Millisecond) }), batch.ErrStopped)
		b.chargedOnce("1 = 0")

		slow := b.start(b.engine, fee(), with(steady(10), func(o *batch.Options) { o.Rate = 1 }))
		slow.awaitWaiting("the rate limit")
		slow.stop()
		slow.wait(batch.ErrStopped)

		r := b.start(b.engine, fee(), probed)
		r.awaitWaiting("wait_while")
		b.exec("DELETE FROM busy")
		r.wait(nil)
		b.chargedOnce("status = 0")
	})
}

func TestTheJobWaitsForALaggingSlotAndStandby(t *testing.T) {
	t.Parallel()
	var own stacktest.SharedSQL
	t.Cleanup(own.Close)
	b := newBank(t, own.Database(t, stacktest.PostgreSQL))
	standby := stacktest.Standby(t, own.Postgres(t))
	b.must(standby.Exec(t.Context(), "SELECT pg_wal_replay_pause()"))
	b.exec("SELECT pg_create_logical_replication_slot('mirror', 'pgoutput')")
	b.cards(10000)

	r := b.start(b.engine, fee(), batch.Options{MaxSlotLag: 500_000, MaxReplicaLag: batch.Off})
	r.awaitWaiting("the replication slot mirror")
	b.chargedOnce("1 = 0")
	r.stop()
	r.wait(batch.ErrStopped)

	r = b.start(b.engine, fee(), batch.Options{MaxReplicaLag: time.Millisecond, MaxSlotLag: batch.Off, Rate: 1})
	r.awaitWaiting("the replica standby")
	r.stop()
	r.wait(batch.ErrStopped)
	b.must(standby.Exec(t.Context(), "SELECT pg_wal_replay_resume()"))
	b.run(fee(), batch.Options{Replicas: []string{standby.URL()}}, nil)
	b.chargedOnce("status = 0")
}

func TestTheJobWaitsForALaggingMySQLReplica(t *testing.T) {
	t.Parallel()
	for _, flavor := range stack.Flavors() {
		t.Run(string(flavor), func(t *testing.T) {
			t.Parallel()
			var own stacktest.SharedSQL
			t.Cleanup(own.Close)
			b := newBank(t, own.Database(t, string(flavor)))
			replica := stacktest.MySQLReplica(t, own.MySQL(t, flavor))
			delay := func(seconds string) {
				change := map[stack.Flavor]string{stack.OracleMySQL: "REPLICATION SOURCE TO SOURCE_DELAY", stack.MariaDB: "MASTER TO MASTER_DELAY"}
				b.must(replica.Exec(t.Context(), "STOP REPLICA; CHANGE "+change[flavor]+" = "+seconds+"; START REPLICA"))
			}
			b.cards(300)
			delay("3600")
			options := with(steady(10), func(o *batch.Options) { o.Replicas, o.MaxReplicaLag = []string{replica.URL()}, time.Second })
			r := b.start(b.engine, fee(), with(options, func(o *batch.Options) { o.Rate = 1 }))
			r.awaitWaiting("behind (max_replica_lag")
			r.stop()
			r.wait(batch.ErrStopped)
			delay("0")
			options.MaxReplicaLag = time.Hour
			b.run(fee(), options, nil)
			b.chargedOnce("status = 0")
		})
	}
}
