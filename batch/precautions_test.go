package batch_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/stack"
)

// The query that locks the parents would call the function a second time.
func TestLockingParentsOnMySQLCallsNoFunctionThatChangesRows(t *testing.T) {
	t.Parallel()
	b := newBank(t, servers.Database(t, string(stack.OracleMySQL)))
	b.branches()
	b.exec(`CREATE FUNCTION debit(card bigint) RETURNS int DETERMINISTIC MODIFIES SQL DATA
		BEGIN UPDATE owners SET n = n + 1 WHERE id = card; RETURN 1; END`)
	job := meeting{name: "fee", sql: "INSERT INTO letters SELECT id, debit(id) FROM cards WHERE {{chunk}}"}.job()
	b.refused(job, allowing(steady(4), "debit"), "allow_waits_in: [tariffs]")
	b.run(job, allowing(steady(4), "debit", "tariffs"), nil)
	b.expect(4, "SELECT count(*) FROM owners WHERE n = 1")
}

// When summer time ends, two moments have one text, and a change by that key would miss one of them.
func TestRowsAreNotChangedOnMySQLByAKeyWhoseTextIsAmbiguous(t *testing.T) {
	t.Parallel()
	b := newBank(t, servers.Database(t, string(stack.OracleMySQL)))
	b.cards(4)
	b.exec(`INSERT IGNORE INTO mysql.time_zone VALUES (9000, 'N'); INSERT IGNORE INTO mysql.time_zone_name VALUES ('Seasons', 9000);
		INSERT IGNORE INTO mysql.time_zone_transition_type VALUES (9000, 0, 3600, 0, 'WIN'), (9000, 1, 7200, 1, 'SUM');
		INSERT IGNORE INTO mysql.time_zone_transition VALUES (9000, 1698541200, 0), (9000, 1711846800, 1), (9000, 1729990800, 0);
		CREATE TABLE postings (id bigint, at timestamp NOT NULL, n int, PRIMARY KEY (id, at));
		INSERT INTO postings SELECT id, FROM_UNIXTIME(1729990800 + 1800), 0 FROM cards`)
	job := meeting{name: "fee", sql: "UPDATE postings SET n = n + 1 WHERE {{chunk}}"}.job()
	b.run(job, with(steady(2), func(o *batch.Options) { o.MaxChunks = 1 }), batch.ErrStopped)
	b.expect(2, "SELECT count(*) FROM postings WHERE n = 1")

	b.exec("UPDATE @jobs SET time_zone = 'Seasons'") // The server's own zone is shared with other tests.
	if report := b.run(job, steady(2), batch.ErrFailed); !strings.Contains(report.Error, "allow_waits_in: [postings]") {
		b.Errorf("%+v", report)
	}
	b.run(job, allowing(steady(2), "postings"), nil)
	b.expect(4, "SELECT count(*) FROM postings WHERE n = 1")
}

func TestAJobThatGoesRowByRowPutsOffOnlyTheRowThatNeedsALock(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.branches()
		held := b.hold("UPDATE owners SET n = 0 WHERE id = 1")
		job := meeting{name: "fee", sql: "UPDATE owners SET n = n + 1 WHERE {{chunk}}"}.job()
		r := b.start(b.engine, job, with(steady(4), func(o *batch.Options) { o.ChunkTime = time.Microsecond }))
		b.await("the other rows", func() bool { return b.status().Rows.Processed == 3 })
		b.must(held.Commit())
		r.wait(nil)
		b.expect(4, "SELECT count(*) FROM owners WHERE n = 1")
	})
}
