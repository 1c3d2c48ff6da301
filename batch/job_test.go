package batch_test

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sidingdb/siding/batch"
	examples "github.com/sidingdb/siding/examples/batch"
	"github.com/sidingdb/siding/internal/config"
)

func TestAFaultyJobIsRefusedBeforeAnythingIsStored(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(10)
		b.exec("CREATE TABLE loose (id int UNIQUE); CREATE VIEW seen AS SELECT * FROM cards")
		cases := map[string]func(*batch.Job){
			"statement 3: it has no {{chunk}}": func(j *batch.Job) { j.SQL[2].SQL = "UPDATE cards SET charges = 1" },
			"statement 2: an OR":               func(j *batch.Job) { j.SQL[1].SQL += " AND status = 0 OR status = 1" },
			"no_column":                        func(j *batch.Job) { j.SQL[2].SQL += " AND no_column = 1" },
			"no_table":                         func(j *batch.Job) { j.Table = "no_table" },
			"where: ":                          func(j *batch.Job) { j.Where = "no_column = 1" },
			"check 1: ":                        func(j *batch.Job) { j.Checks = []string{"SELECT no_column FROM cards"} },
			"{{day}} has no value":             func(j *batch.Job) { j.Name = "fee-{{day}}" },
			"nothing uses {{fe}}":              func(j *batch.Job) { j.Params["fe"] = "5" },
			"within quotes":                    func(j *batch.Job) { j.Where = "status = '{{fee}}'" },
			"(status) is not the primary key":  func(j *batch.Job) { j.Key = []string{"status"} },
			"has no primary key":               func(j *batch.Job) { j.Table = "loose" },
			"seen":                             func(j *batch.Job) { j.Table = "seen" },
			"the job's own table":              func(j *batch.Job) { j.RebuildIndexes = []string{"cards"} },
		}
		if b.isPostgres() {
			b.exec("CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent)")
			cases["inherit"] = func(j *batch.Job) { j.Table = "parent" }
			cases["ten"] = func(j *batch.Job) { j.Params["fee"] = "ten" }
		} else {
			b.exec("CREATE TABLE plain (id bigint) ENGINE = MyISAM")
			cases["cannot be rolled back"] = func(j *batch.Job) { j.SQL[0].SQL = "INSERT INTO plain SELECT id FROM cards WHERE {{chunk}}" }
			cases["is not in the URL's database"] = func(j *batch.Job) { j.Table = "mysql.innodb_table_stats" }
			b.exec(`CREATE VIEW over_plain AS SELECT id FROM plain; CREATE TABLE audited (id bigint); CREATE TABLE relay (id bigint);
				CREATE TRIGGER audit AFTER INSERT ON audited FOR EACH ROW INSERT INTO relay VALUES (NEW.id);
				CREATE TRIGGER relay AFTER INSERT ON relay FOR EACH ROW BEGIN DELETE FROM loose; INSERT INTO plain VALUES (NEW.id); END`)
			for message, sql := range map[string]string{
				"statement 1: plain is a MyISAM":                  "UPDATE cards c JOIN plain p ON p.id = c.id SET p.id = -p.id WHERE {{chunk c}}",
				"through over_plain: ":                            "INSERT INTO over_plain SELECT id FROM cards WHERE {{chunk}}",
				"through audited: through relay: plain is a MyIS": "INSERT INTO audited SELECT id FROM cards WHERE {{chunk}}",
			} {
				cases[message] = func(j *batch.Job) { j.SQL[0].SQL = sql }
			}
		}
		for message, spoil := range cases {
			job := fee()
			spoil(&job)
			b.refused(job, batch.Options{}, message)
		}
		b.refused(fee(), batch.Options{WaitWhile: "SELECT no_column"}, "wait_while")
		if jobs, err := b.engine.Jobs(b.Context()); err != nil || len(jobs) != 0 {
			b.Errorf("the jobs are %v (%v)", jobs, err)
		}
		if err := b.engine.Pause(b.Context(), "fee"); !errors.Is(err, batch.ErrNoJob) {
			b.Error(err)
		}
		b.chargedOnce("1 = 0")
	})
}

func TestAStatementThatEscapesItsChunkIsRolledBack(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(100)
		job := fee()
		job.SQL[1].SQL = "UPDATE cards SET balance = balance - {{fee}} WHERE CASE WHEN {{chunk}} THEN TRUE ELSE status = 1 END"
		if report := b.run(job, steady(10), batch.ErrFailed); !strings.Contains(report.Error, "20 rows for a chunk of 10") {
			b.Error(report.Error)
		}
		b.expect(100*5000, "SELECT sum(balance) FROM cards")
	})
}

func TestParametersStayValuesAndTotalsKeepEveryDigit(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(30)
		b.exec("CREATE TABLE notes (id bigint, note varchar(99), code varchar(9))")
		note := `'); DROP TABLE cards; -- {{chunk}} \ ? $1`
		report := b.run(batch.Job{
			Name: "fee", Table: "cards", Params: map[string]string{"note": note, "code": "007", "rate": "12345678901234.0001"},
			SQL: []batch.Statement{
				{SQL: "INSERT INTO notes SELECT id, {{note}}, {{code}} FROM cards WHERE {{chunk}}"},
				{SQL: "SELECT sum(id * {{rate}}) AS amount, count(*) AS n, 'x' AS label FROM cards WHERE {{chunk}}"},
			},
			Assert: []string{"n = rows", b.either("TRUE", "@@sql_mode LIKE '%STRICT_ALL_TABLES%'")}, Checks: []string{"{{amount}} = 465 * {{rate}}"},
		}, allowing(steady(7), "notes"), nil)
		if diff := cmp.Diff(batch.Totals{"amount": "5740740689073810.0465", "n": "30"}, report.Totals); diff != "" {
			b.Error(diff)
		}
		var got, code string
		if b.must(b.QueryRow("SELECT note, code FROM notes WHERE id = 30").Scan(&got, &code)); got != note || code != "007" {
			b.Errorf("got %q and %q", got, code)
		}
	})
}

func TestAFalseAssertionRollsItsChunkBackAndAFalseCheckKeepsTheJobFromBeingDone(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(100)
		job := fee()
		job.SQL[2].SQL += " AND id <> 55"
		job.Checks = []string{"SELECT count(*) = {{charged}} FROM receipts"}
		report := b.run(job, steady(10), batch.ErrFailed)
		if !strings.Contains(report.Error, "charged = 9, receipts = 10, rows = 10") || report.Rows.Pending < 10 {
			b.Errorf("%+v", report)
		}
		b.chargedOnce("charges = 1")
		b.expect(1, "SELECT count(*) FROM @chunks WHERE state = 'pending' AND last_error LIKE '%assertion%'")

		job.SQL = fee().SQL
		b.exec("INSERT INTO receipts VALUES (-1, 0)")
		report = b.run(job, with(steady(10), func(o *batch.Options) { o.Amend = true }), batch.ErrFailed)
		if report.State != batch.Failed || !strings.Contains(report.Error, "check 1") || report.Rows.Pending != 0 {
			b.Errorf("%+v", report)
		}
		b.exec("DELETE FROM receipts WHERE id = -1")
		b.run(job, steady(10), nil)
		b.chargedOnce("status = 0")
	})
}

func TestAFunctionsValuesArriveWholeAndItsFaultsStayWithTheirRows(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(20)
		b.exec("CREATE TABLE sink (id bigint PRIMARY KEY, s varchar(20), raw " + b.either("bytea", "blob") + ", at timestamp(6) NULL, yes boolean, nil int)")
		text, raw, at := "a\tb\n\\N李", []byte{0, 0xff, '\\'}, time.Date(2027, 1, 2, 3, 4, 5, 6000, time.UTC)
		job := withFunc(func(ctx context.Context, tx *batch.Tx, rows []batch.Row) error {
			var values [][]any
			for _, row := range rows {
				switch id := row.Key()[0]; id {
				case "3":
					return context.DeadlineExceeded
				case "4":
					panic("bad card")
				case "5": // An error that the function overlooks must not let the chunk commit.
					_, _ = tx.Exec(ctx, "UPDATE cards SET balance = -1 WHERE id = 5")
				default:
					values = append(values, []any{id, text, raw, at, true, nil})
					tx.AddDecimal("amount", "0.10")
				}
			}
			_ = tx.Insert(ctx, "sink", []string{"id", "s", "raw", "at", "yes", "nil"}, values)
			_ = charge(ctx, tx)
			found, _ := tx.Query(ctx, "SELECT s, raw, yes, nil FROM sink WHERE {{chunk}} AND at = {{1}}", at)
			for _, row := range found {
				var s string
				var r []byte
				var yes bool
				var null sql.Null[int]
				if err := row.Scan(&s, &r, &yes, &null); err == nil && s == text && string(r) == string(raw) && yes && !null.Valid {
					tx.Add("whole", 1)
				}
			}
			return nil
		})
		job.Totals = []string{"amount", "whole"}
		report := b.run(job, allowing(steady(8), "sink"), batch.ErrFailed)
		b.chargedOnce("status = 0 AND id NOT IN (3, 4, 5)")
		if diff := cmp.Diff(batch.Totals{"amount": "1.5", "whole": "15"}, report.Totals); diff != "" || report.Rows.Failed != 3 {
			b.Error(diff, report.Failures)
		}
	})
}

func TestAPreviewShowsTheEffectAndChangesNothing(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(100)
		p, err := b.engine.Preview(b.Context(), fee(), steady(40))
		b.must(err)
		want := []batch.ColumnChange{{Column: "balance", Before: "5000", After: "4990"}, {Column: "charges", Before: "0", After: "1"}}
		if p.Rows != 90 || p.Chunks != 3 || !cmp.Equal(p.Sample.Counts, []int64{40, 40, 40}) || !cmp.Equal(p.Sample.Changes[0].Columns, want) {
			b.Errorf("%+v with %+v", p, p.Sample)
		}
		b.chargedOnce("1 = 0")
		b.expect(0, "SELECT count(*) FROM information_schema.tables WHERE "+b.either("table_schema = 'siding_batch'", "table_schema = DATABASE() AND table_name LIKE 'siding%'"))
	})
}

func TestAPreviewThatHangsLetsGoOfItsRows(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(10)
		job := fee()
		job.SQL[2].SQL += b.either(" AND pg_sleep(600) IS NULL", " AND SLEEP(600) = 1")
		_, err := b.engine.Preview(b.Context(), job, with(steady(10), func(o *batch.Options) { o.HungAfter = 500 * time.Millisecond }))
		if err == nil || !strings.Contains(err.Error(), "hung_after") {
			b.Errorf("got %v", err)
		}
		b.run(fee(), steady(10), nil)
		b.chargedOnce("status = 0")
	})
}

func TestThePrintedSchemaSufficesForAPlainRole(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(10)
		address, err := url.Parse(b.URL)
		b.must(err)
		role := "clerk_" + address.Path[1:]
		address.User = url.User(role)
		b.exec("CREATE USER " + role + "; GRANT SELECT, UPDATE ON cards TO " + role + "; GRANT SELECT, INSERT ON receipts TO " + role)
		plain := b.open(address.String())
		if _, err := plain.Run(b.Context(), fee(), steady(10)); err == nil || !strings.Contains(err.Error(), "siding batch schema") {
			b.Errorf("without the tables: %v", err)
		}
		b.exec(plain.Schema(role))
		b.start(plain, fee(), allowing(batch.Options{}, "receipts")).wait(nil)
		b.chargedOnce("status = 0")

		b.exec("UPDATE @format SET version = 2")
		if _, err := plain.Jobs(b.Context()); err == nil || !strings.Contains(err.Error(), "format 2") {
			b.Errorf("with a later format: %v", err)
		}
	})
}

func TestTheExamplesRun(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.exec(examples.Bank + examples.Cards + "CREATE TABLE was AS SELECT * FROM card_info")
		run := func(file string, params ...string) batch.Report {
			job, options, err := config.LoadJob("../examples/batch/" + file)
			b.must(err)
			if len(params) > 0 {
				job.Params[params[0]] = params[1]
			}
			return b.run(job, options, nil)
		}
		const wrong = "SELECT count(*) FROM was w JOIN card_info c ON c.card_no = w.card_no WHERE "
		const paid = "CASE WHEN w.status = 0 AND w.balance >= 1000 THEN 1 ELSE 0 END"
		run("annual-fee.yaml")
		b.expect(0, wrong+"c.balance <> w.balance - 1000 * "+paid+" OR c.overdue <> 1 - w.status - "+paid+" OR c.check_code <> c.balance * 31 % 999983 * "+paid)
		for _, count := range []string{"*", "DISTINCT card_no"} {
			b.expect(8500, "SELECT count("+count+") FROM (SELECT card_no FROM card_succ UNION ALL SELECT card_no FROM card_fail) r")
		}

		b.exec("DROP TABLE was; CREATE TABLE was AS SELECT * FROM card_info")
		if report := run("interest.yaml", "day", "2027-03-21"); report.Name != "interest-2027-03-21" || report.Totals["interest"] == "0" {
			b.Errorf("%+v", report)
		}
		b.expect(0, wrong+"c.balance <> w.balance + (1 - w.status) * floor(w.accumulated * 0.0035 / 360)")

		run("backfill.yaml")
		b.expect(10000, "SELECT count(*) FROM card_info WHERE issuer = '622202'")
	})
}
