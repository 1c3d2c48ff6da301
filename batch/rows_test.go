package batch_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func trial(rows, chunks int) batch.Options {
	return with(steady(rows), func(o *batch.Options) { o.MaxChunks = chunks })
}

func TestResumingWithAnotherChunkSizeSkipsNothingAndAFinishedJobDoesNothing(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(1000)
		report := b.run(fee(), with(trial(100, 2), func(o *batch.Options) { o.Workers = 3 }), batch.ErrStopped)
		b.expectRows(report, batch.RowCounts{Planned: 900, Processed: 200, Pending: 700})
		b.expect(200, "SELECT sum(charges) FROM cards")
		if report.State != batch.Stopped {
			b.Error("the job is", report.State)
		}
		b.run(fee(), trial(7, 3), batch.ErrStopped)
		for range 2 {
			b.expectRows(b.run(fee(), steady(500), nil), batch.RowCounts{Planned: 900, Processed: 900})
			b.chargedOnce("status = 0")
		}
		chunks, err := b.engine.Chunks(b.Context(), "fee")
		b.must(err)
		next := int64(1)
		for _, c := range chunks {
			if c.ID != next || c.State != batch.ChunkDone || c.Worker == "" || c.Attempts < 1 || c.Seconds <= 0 || c.Processed != c.Planned {
				b.Errorf("after row %d comes %+v", next-1, c)
			}
			next += int64(c.Planned)
		}
		if jobs, err := b.engine.Jobs(b.Context()); err != nil || len(jobs) != 1 || jobs[0].Rows.Processed != 900 || jobs[0].Ended.IsZero() {
			b.Errorf("the jobs are %+v (%v)", jobs, err)
		}
	})
}

func TestEveryPlannedRowIsAccountedForAndCatchingUpTakesOnlyTheLaterOnes(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(100)
		b.run(fee(), trial(10, 1), batch.ErrStopped)
		b.exec(`DELETE FROM cards WHERE id = 52; UPDATE cards SET id = 1053 WHERE id = 53; UPDATE cards SET status = 1 WHERE id = 55;
			UPDATE cards SET status = 0 WHERE id = 60; INSERT INTO cards VALUES (1000, 0, 5000, 0), (1001, 1, 5000, 0)`)
		if b.isPostgres() { // Every row moves.
			b.exec("UPDATE cards SET status = status WHERE id % 3 = 0")
			b.exec("VACUUM FULL cards")
		}
		report := b.run(fee(), steady(10), nil)
		b.expectRows(report, batch.RowCounts{Planned: 90, Processed: 87, Missing: 2, Ineligible: 1})
		if keys := fmt.Sprint(report.MissingKeys); keys != "[52 53]" && keys != "[53 52]" || *report.Later != 3 {
			b.Errorf("missing %s, later %d", keys, *report.Later)
		}
		b.chargedOnce("status = 0 AND id NOT IN (60, 1000, 1053)")

		catchUp := with(steady(10), func(o *batch.Options) { o.CatchUp = true })
		for range 2 {
			if report = b.run(fee(), catchUp, nil); report.Rows.Processed != 90 || *report.Later != 0 {
				b.Errorf("%+v", report)
			}
			b.chargedOnce("status = 0")
		}

		b.exec("UPDATE cards SET id = 2001 WHERE id = 1")
		b.refused(fee(), catchUp, "such as 1)")
		b.exec("DELETE FROM cards WHERE id = 2001; INSERT INTO cards VALUES (3000, 0, 5000, 0)")
		catchUp.TrustKeys = true
		b.run(fee(), catchUp, nil)
		b.chargedOnce("status = 0")
	})
}

func TestCatchingUpIsRefusedOnceThePlansKeysHaveBeenDeleted(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(30)
		b.run(fee(), steady(10), nil)
		for _, which := range []string{"chunk = 11", "TRUE"} {
			b.exec("DELETE FROM @chunk_keys WHERE " + which)
			b.refused(fee(), with(steady(10), func(o *batch.Options) { o.CatchUp, o.TrustKeys = true, true }), "have been deleted")
			b.run(fee(), steady(10), nil)
			b.chargedOnce("status = 0")
		}
	})
}

func TestAChunkIsTheSameRowsForAllItsStatements(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(100)
		b.exec("CREATE TABLE twins (id bigint PRIMARY KEY); INSERT INTO twins SELECT id FROM cards ORDER BY id DESC")
		b.run(batch.Job{Name: "fee", Table: "cards", Where: "status = 0 -- in use", SQL: []batch.Statement{
			{SQL: "UPDATE cards SET status = 2 WHERE {{chunk}} AND id % 2 = 0"},
			{SQL: "UPDATE cards SET status = status + 2, charges = charges + 1 WHERE {{chunk}};"},
			{SQL: "INSERT INTO receipts SELECT c.id, status FROM cards c JOIN twins t ON t.id = c.id WHERE {{chunk c}}"},
			{SQL: "DELETE FROM twins WHERE {{chunk}} AND id < 50"},
			{SQL: "DELETE FROM cards WHERE {{chunk}} AND id = 7"},
			{SQL: "UPDATE cards SET balance = 1 WHERE {{chunk}}"},
		}}, steady(16), nil)
		b.chargedOnce("id % 10 <> 0")
		b.expect(0, "SELECT count(*) FROM receipts WHERE fee <> 4 - id % 2 * 2")
		b.expect(0, "SELECT count(*) FROM twins WHERE id < 50 AND id % 10 <> 0")
		b.expect(55, "SELECT count(*) FROM twins")
		b.expect(89, "SELECT count(*) FROM cards WHERE balance = 1")
	})
}

func TestRowsThatATriggerOrAJoinMovesAreStillFound(t *testing.T) {
	t.Parallel()
	b := newBank(t, servers.Database(t, stacktest.PostgreSQL))
	b.cards(100)
	b.exec(`CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE cards SET status = 0 WHERE id = NEW.id; RETURN NULL; END';
		CREATE TRIGGER touch AFTER INSERT ON receipts FOR EACH ROW EXECUTE FUNCTION touch();
		CREATE TRIGGER touch AFTER UPDATE OF balance ON cards FOR EACH ROW WHEN (NEW.id % 2 = 0) EXECUTE FUNCTION touch()`)
	job := fee()
	job.SQL = slices.Insert(job.SQL, 2, batch.Statement{SQL: "UPDATE cards twin SET status = 0 FROM cards WHERE twin.id = cards.id AND {{chunk}}"})
	b.run(job, steady(16), nil)
	b.chargedOnce("status = 0")
	b.expect(90, "SELECT count(*) FROM cards WHERE balance = 4990")
}

// A keyCase is a table k with a column n, and some keys.
type keyCase struct {
	columns, after string
	keys           []string
}

func keyCases(b *bank) map[string]keyCase {
	odd := []string{"''", "'NULL'", `'a,"b"'`, "'{c}'", "'tab\tline\nend\r'", "' lead'", "'李'", "'x''y'", b.either(`'\N\'`, `'\\N\\'`)}
	numbers := []string{"-9223372036854775807", "0", "1", "9007199254740992", "9007199254740993", "9223372036854775807"}
	pairs := []string{"1, 'a'", "1, 'b'", "2, 'a'", "2, ''", "15, 'a\tb'", "25, 'z'"}
	cases := map[string]keyCase{
		"sparse":    {columns: "a bigint PRIMARY KEY", keys: numbers},
		"text":      {columns: "a varchar(20) PRIMARY KEY", keys: odd},
		"padded":    {columns: "a char(8) PRIMARY KEY", keys: []string{"'a'", "'ab'", "'abc'"}},
		"unique":    {columns: "a int NOT NULL UNIQUE", keys: []string{"3", "1", "2"}},
		"composite": {columns: "a int, b varchar(9), PRIMARY KEY (b, a)", keys: pairs},
		"decimal":   {columns: "a decimal(30, 10) PRIMARY KEY", keys: []string{"12345678901234567890.0000000001", "12345678901234567890.0000000002", "-0.5"}},
		"floats":    {columns: "a float4, b float8, PRIMARY KEY (a, b)", keys: []string{"0.1, 0.1", "0.1, 0.10000000000000002", "16777216, 1e300"}},
		"times": {columns: "a date, b timestamp(6), c time, PRIMARY KEY (a, b, c)", keys: []string{
			"'2027-01-02', '2027-01-02 03:04:05.000001', '01:02:03'", "'2027-01-02', '2027-01-02 03:04:05.000002', '01:02:03'", "'1999-12-31', '2001-01-01', '00:00'"}},
	}
	uuids := []string{"'6ccd780c-baba-1026-9564-5b8c656024db'", "'00000000-0000-0000-0000-000000000000'", "'f0000000-0000-4000-8000-000000000001'"}
	if b.Kind != "mysql" {
		cases["uuid"] = keyCase{columns: "a uuid PRIMARY KEY", keys: uuids}
	}
	if b.isPostgres() {
		b.exec("CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN code AS varchar(3)")
		cases["unusual"] = keyCase{columns: "a mood, b bytea, c bit(3), d bool, e inet, f code, g timestamptz, PRIMARY KEY (a, b, c, d, e, f, g)", keys: []string{
			`'ok', '\x00ff', '101', true, '::1', 'abc', now()`, `'sad', '', '000', false, '10.0.0.0/8', '', 'infinity'`, `'ok', '\x5c', '111', true, '::1', 'x', '2000-01-01'`}}
		cases["array"] = keyCase{columns: "a text[] PRIMARY KEY", keys: []string{"'{}'", `'{a,"b c"}'`, "'{NULL}'"}}
		cases["partitioned"] = keyCase{columns: "a int, b text, PRIMARY KEY (a, b)", keys: pairs, after: ` PARTITION BY RANGE (a);
			CREATE TABLE k1 PARTITION OF k FOR VALUES FROM (0) TO (2); CREATE TABLE k2 PARTITION OF k DEFAULT`}
		return cases
	}
	cases["unusual"] = keyCase{columns: "a enum('9', '1'), b binary(3), c bit(64), d year, e int(5) zerofill, f varchar(3) CHARSET latin1, PRIMARY KEY (a, b, c, d, e, f)",
		keys: []string{"'1', x'00ff', 18446744073709551615, 2027, 8, 'é'", "'9', x'', 0, 1999, 9, ''", "'9', x'5c0a09', 5, 2001, 10, 'ü'"}}
	cases["cased"] = keyCase{columns: "a int, b varchar(3) COLLATE utf8mb4_bin, PRIMARY KEY (a, b)", keys: []string{"1, 'a'", "1, 'A'", "1, 'á'", "1, 'b'", "1, 'B'"}}
	cases["unsigned"] = keyCase{columns: "a bigint unsigned PRIMARY KEY", keys: []string{"18446744073709551615", "18446744073709551614", "0"}}
	cases["partitioned"] = keyCase{columns: "a int, b varchar(9), PRIMARY KEY (a, b)", keys: pairs, after: " PARTITION BY HASH (a) PARTITIONS 3"}
	return cases
}

func TestAnyUniqueKeyWorks(t *testing.T) {
	everywhere(t, func(b *bank) {
		for name, c := range keyCases(b) {
			b.exec(fmt.Sprintf("DROP TABLE IF EXISTS k; CREATE TABLE k (n int NOT NULL, %s)%s; INSERT INTO k VALUES (0, %s)", c.columns, c.after, strings.Join(c.keys, "), (0, ")))
			inSQL := batch.Job{Name: name, Table: "k", SQL: []batch.Statement{
				{SQL: "UPDATE k SET n = n + 1 WHERE {{chunk}}"}, {SQL: "UPDATE k x SET n = n + 10 WHERE {{chunk x}}"}, {SQL: "UPDATE k SET n = n + 100 WHERE {{chunk}}"},
			}}
			inGo := batch.Job{Name: name + " in Go", Table: "k", Columns: []string{"n"}, Func: func(ctx context.Context, tx *batch.Tx, rows []batch.Row) error {
				changes := make([]batch.Change, len(rows))
				for i, row := range rows {
					var n int
					if err := row.Scan(&n); err != nil {
						return err
					}
					changes[i] = batch.Change{Row: row, Values: []any{n + 1000}}
				}
				return tx.Update(ctx, []string{"n"}, changes)
			}}
			for _, job := range []batch.Job{inSQL, inGo} {
				report, err := b.engine.Run(b.Context(), job, steady(2))
				if n := int64(len(c.keys)); err != nil || report.Rows.Processed != n || *report.Later != 0 {
					b.Errorf("%s: %+v (%v)", job.Name, report, err)
				}
			}
			if least, most := b.number("SELECT min(n) FROM k"), b.number("SELECT max(n) FROM k"); least != 1111 || most != 1111 {
				b.Errorf("%s: n is from %d to %d", name, least, most)
			}
		}
	})
}

func TestAJobWithNoEligibleRowIsDone(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(10)
		job := fee()
		job.Where, job.Checks = "status = 7", []string{"{{charged}} = 0"}
		if report := b.run(job, steady(10), nil); report.State != batch.Done || report.Rows.Planned != 0 {
			b.Errorf("%+v", report)
		}
	})
}

func TestAHeldRowIsPutOffWhileTheRestGoesOn(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(300)
		// The job cannot tell a card's own lock from one on a row that it needs elsewhere.
		b.exec("CREATE TABLE owners (id bigint PRIMARY KEY, n int); INSERT INTO owners SELECT id, 0 FROM cards")
		job := fee()
		job.SQL = append(job.SQL, batch.Statement{SQL: "UPDATE owners SET n = n + 1 WHERE {{chunk}}"})
		held := b.hold("UPDATE cards SET balance = 777 WHERE id IN (5, 155)")
		elsewhere := b.hold("UPDATE owners SET n = 0 WHERE id = 77")
		r := b.start(b.engine, job, steady(4))
		b.await("the other rows", func() bool { return b.status().Rows.Processed == 267 })
		r.awaitWaiting("put off")
		b.chargedOnce("status = 0 AND id NOT IN (5, 155, 77)")
		// The transaction that the job gives way to can take any other card.
		_, err := held.Exec("UPDATE cards SET balance = balance + 1 WHERE id IN (4, 6, 156)")
		b.must(err)
		b.must(held.Commit())
		b.must(elsewhere.Commit())
		r.wait(nil)
		b.chargedOnce("status = 0")
		b.expect(2, "SELECT count(*) FROM cards WHERE balance = 767")
		b.expect(270, "SELECT sum(n) FROM owners")
	})
}

func TestAHeldRowOutsideThePlanIsNeverWaitedFor(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(1000)
		// The index on the balance looks like the shortest way to the few poor cards.
		b.exec("UPDATE cards SET balance = 1 WHERE id IN (10, 11, 501); CREATE INDEX by_balance ON cards (balance); " + b.either("ANALYZE cards", "ANALYZE TABLE cards"))
		b.hold("UPDATE cards SET charges = 0 WHERE id = 10")
		job := batch.Job{Name: "fee", Table: "cards", Where: "status = 0", SQL: []batch.Statement{
			{SQL: "UPDATE cards SET charges = charges + 1 WHERE {{chunk}} AND balance < 5"},
			{SQL: "UPDATE cards AS c SET charges = charges + 1 WHERE balance < 5 AND ({{chunk c}})"},
		}}
		if b.Kind != "mariadb" {
			job.SQL = append(job.SQL, batch.Statement{SQL: "DELETE FROM cards WHERE {{chunk}} AND balance < 5 AND id > charges * 100"})
		}
		b.run(job, steady(300), nil)
		b.expect(2, "SELECT charges FROM cards WHERE id = 11")
		b.expect(0, "SELECT count(*) FROM @chunks WHERE last_error LIKE '%Lock wait%'")
	})
}

func TestAHeldRowAtEitherEndOfAChunkIsNeverWaitedFor(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(66)
		held := b.hold("UPDATE cards SET charges = 0 WHERE id IN (22, 23, 65)")
		r := b.start(b.engine, fee(), steady(20))
		b.await("the other rows", func() bool { return b.status().Rows.Processed == 57 })
		b.expect(0, "SELECT count(*) FROM @chunks WHERE last_error LIKE '%Lock wait%'")
		b.must(held.Commit())
		r.wait(nil)
		b.chargedOnce("status = 0")
	})
}

func TestABadRowIsIsolatedAndTriedAgainByTheNextRun(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(200)
		b.exec("UPDATE cards SET balance = 3 WHERE id IN (17, 133)")
		report := b.run(fee(), with(steady(64), func(o *batch.Options) { o.Workers = 2 }), batch.ErrFailed)
		b.expectRows(report, batch.RowCounts{Planned: 180, Processed: 178, Failed: 2})
		b.chargedOnce("status = 0 AND balance > 3")
		if report.State != batch.Failed || len(report.Failures) != 2 || !strings.Contains(report.Failures[0].Error, "statement 2") {
			b.Fatalf("%+v", report)
		}
		if keys := report.Failures[0].Key.String() + " " + report.Failures[1].Key.String(); keys != "17 133" && keys != "133 17" {
			b.Error("the failures are", keys)
		}
		b.exec("UPDATE cards SET balance = 5000 WHERE id = 17")
		b.expectRows(b.run(fee(), steady(64), batch.ErrFailed), batch.RowCounts{Planned: 180, Processed: 179, Failed: 1})
		b.exec("UPDATE cards SET balance = 5000 WHERE id = 133")
		b.run(fee(), steady(64), nil)
		b.chargedOnce("status = 0")
	})
}

func TestManyBadRowsStopTheJobAndAnAmendmentMendsOnlyTheRest(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(200)
		b.run(fee(), trial(30, 1), batch.ErrStopped)
		b.exec("UPDATE cards SET balance = 3 WHERE charges = 0")
		report := b.run(fee(), with(steady(30), func(o *batch.Options) { o.MaxFailures = 3 }), batch.ErrFailed)
		b.expectRows(report, batch.RowCounts{Planned: 180, Processed: 30, Failed: 3, Pending: 147})

		cheaper := fee()
		cheaper.Params["fee"] = "2"
		b.refused(cheaper, steady(30), "other params")
		report = b.run(cheaper, with(steady(30), func(o *batch.Options) { o.Amend = true }), nil)
		if diff := cmp.Diff(map[int]int64{1: 30, 2: 150}, report.ProcessedByVersion); diff != "" {
			b.Error(diff)
		}
		b.chargedOnce("status = 0")
		b.expect(30*10+150*2, "SELECT sum(fee) FROM receipts")
		b.refused(fee(), steady(30), "--amend")
	})
}

func TestSlowChunksAreCutToFitTheirTime(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(100)
		var calls atomic.Int64
		b.run(withFunc(func(ctx context.Context, tx *batch.Tx, rows []batch.Row) error {
			switch call := calls.Add(1); {
			case call == 1:
				time.Sleep(100 * time.Millisecond)
			case call == 2 && len(rows) > 45/4:
				b.Errorf("the chunk after a slow one has %d rows", len(rows))
			}
			return charge(ctx, tx)
		}), with(steady(45), func(o *batch.Options) { o.ChunkTime = 20 * time.Millisecond }), nil)
		b.chargedOnce("status = 0")
	})
}
