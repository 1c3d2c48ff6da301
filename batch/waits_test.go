package batch_test

import (
	"context"
	"database/sql"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/stack"
)

// A meeting is a lock that a customer holds, and that a job needs once it has its cards.
type meeting struct {
	name, customer string
	// The job's work is either a statement or a function.
	sql  string
	work func(context.Context, *batch.Tx, []batch.Row) error
	// places are those for which MySQL's refusal asks.
	places string
	// done is a query for the number 4.
	done string
}

// branches makes four cards, and tables around them.
func (b *bank) branches() {
	b.cards(4)
	b.exec(`ALTER TABLE cards ADD code int; UPDATE cards SET code = id * 10; CREATE INDEX by_code ON cards (code);
		CREATE TABLE tariffs (id int PRIMARY KEY, used bigint); INSERT INTO tariffs VALUES (1, 0), (2, 0), (3, 0);
		CREATE TABLE owners (id bigint PRIMARY KEY, n int, town int); INSERT INTO owners SELECT id, 0, id FROM cards; CREATE INDEX by_town ON owners (town);
		CREATE TABLE letters (id bigint, tariff int, FOREIGN KEY (tariff) REFERENCES tariffs (id));
		CREATE TABLE ledger (id bigint PRIMARY KEY)`)
}

func (b *bank) isMySQL() bool { return b.Kind == string(stack.OracleMySQL) }

func (m meeting) job() batch.Job {
	job := batch.Job{Name: m.name, Table: "cards", Func: m.work}
	if m.work != nil {
		job.Columns = []string{"id"}
	} else {
		job.SQL = []batch.Statement{{SQL: m.sql}}
	}
	return job
}

// meet has a customer at REPEATABLE READ take a lock, and then every card, while the job tries to do it
// the other way round. It returns the error with which the job gave way, if it had to.
func (b *bank) meet(m meeting, o batch.Options) (why string) {
	b.Helper()
	customer, err := b.BeginTx(b.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	b.must(err)
	defer customer.Rollback() //nolint:errcheck // After a commit it has nothing to do.
	_, err = customer.Exec(m.customer)
	b.must(err)
	r := b.start(b.engine, m.job(), o)
	b.await("the job to meet the lock: "+m.name, func() bool {
		select {
		case <-r.ended:
			return true
		default:
			return b.QueryRow(b.spell("SELECT last_error FROM @chunks WHERE last_error IS NOT NULL AND job = '"+m.name+"'")).Scan(&why) == nil
		}
	})
	if why != "" {
		_, err = customer.Exec("UPDATE cards SET charges = charges + 1")
		b.must(err)
	}
	b.must(customer.Commit())
	r.wait(nil)
	b.expect(4, m.done)
	return why
}

func TestTheJobGivesWayWithoutWaitingAtRowsOfOtherTables(t *testing.T) {
	letters := func(ctx context.Context, tx *batch.Tx, rows []batch.Row) error {
		var values [][]any
		for _, row := range rows {
			values = append(values, []any{3, row.Key()[0]})
		}
		return tx.Insert(ctx, "letters", []string{"tariff", "id"}, values)
	}
	everywhere(t, func(b *bank) {
		b.branches()
		meetings := []meeting{{
			name: "a shared counter", customer: "UPDATE tariffs SET used = used WHERE id = 1",
			sql:  "UPDATE tariffs SET used = used + (SELECT count(*) FROM cards WHERE {{chunk}}) WHERE id = 1",
			done: "SELECT sum(used) FROM tariffs",
		}, {
			name: "rows of a subquery", customer: "SELECT * FROM owners WHERE id = 3 FOR UPDATE",
			sql:  "UPDATE owners SET n = n + 1 WHERE town IN (SELECT id FROM cards WHERE {{chunk}})",
			done: "SELECT count(*) FROM owners WHERE n = 1",
		}, {
			name: "a parent", customer: "SELECT * FROM tariffs WHERE id = 2 FOR UPDATE",
			sql:  "INSERT INTO letters SELECT id, 2 FROM cards WHERE {{chunk}}",
			done: "SELECT count(*) FROM letters WHERE tariff = 2",
		}, {
			name: "a parent in Go", customer: "SELECT * FROM tariffs WHERE id = 3 FOR UPDATE", work: letters,
			done: "SELECT count(*) FROM letters WHERE tariff = 3",
		}, {
			name: "an entry", customer: "SELECT id FROM owners WHERE town = 2 " + b.either("FOR SHARE", "LOCK IN SHARE MODE"),
			sql:  "DELETE FROM owners WHERE {{chunk}}",
			done: "SELECT 4 - count(*) FROM owners",
		}}
		for _, m := range meetings {
			if why := b.meet(m, steady(4)); why == "" || b.isMySQL() && !strings.Contains(why, "NOWAIT") {
				b.Errorf("%s: it gave way with %q", m.name, why)
			}
		}
	})
}

// PostgreSQL has no locks on gaps, MariaDB gives way at one, and MySQL could only wait.
func TestNoCustomerWhoHasLockedAGapIsADeadlockVictim(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.branches()
		for _, m := range []meeting{{
			name: "an entry", customer: "SELECT * FROM cards WHERE code = 45 FOR UPDATE", places: "cards.by_code",
			sql:  "UPDATE cards SET code = code + 100 WHERE {{chunk}}",
			done: "SELECT count(*) FROM cards WHERE code = id * 10 + 100",
		}, {
			name: "a row", customer: "SELECT * FROM ledger WHERE id = 2 FOR UPDATE", places: "ledger",
			sql:  "REPLACE INTO ledger SELECT id FROM cards WHERE {{chunk}}",
			done: "SELECT count(*) FROM ledger",
		}} {
			if !b.isMySQL() {
				m.sql = strings.Replace(m.sql, "REPLACE", "INSERT", 1)
				if why := b.meet(m, steady(4)); (why == "") != b.isPostgres() {
					b.Errorf("%s: it gave way with %q", m.name, why)
				}
				continue
			}
			b.refused(m.job(), batch.Options{}, "allow_waits_in: ["+m.places+"]")
			b.run(m.job(), allowing(steady(4), m.places), nil)
			b.expect(4, m.done)
		}
	})
}

func TestMySQLRefusesEveryWaitThatCannotBePrevented(t *testing.T) {
	t.Parallel()
	b := newBank(t, servers.Database(t, string(stack.OracleMySQL)))
	b.branches()
	b.exec(`CREATE TABLE notes (id bigint PRIMARY KEY, a int, b int, c int, d int, mail int UNIQUE, twice int AS (a * 2), KEY doubled (twice), KEY negated ((-b)));
		CREATE TRIGGER copy BEFORE UPDATE ON notes FOR EACH ROW SET NEW.d = NEW.id;
		CREATE TABLE stamps (id bigint PRIMARY KEY, n int, at timestamp NULL ON UPDATE now(), KEY (at));
		CREATE TABLE parts (id bigint PRIMARY KEY, stamp bigint, FOREIGN KEY (stamp) REFERENCES stamps (id) ON DELETE CASCADE);
		CREATE TABLE bits (part bigint, FOREIGN KEY (part) REFERENCES parts (id));
		CREATE TRIGGER audit AFTER INSERT ON ledger FOR EACH ROW UPDATE tariffs SET used = used + 1;
		CREATE FUNCTION tariff() RETURNS int READS SQL DATA RETURN (SELECT max(id) FROM tariffs);
		CREATE FUNCTION pure(n int) RETURNS int DETERMINISTIC RETURN n + 1;
		CREATE VIEW seen AS SELECT * FROM owners`)
	for sql, places := range map[string]string{
		"UPDATE cards SET balance = pure(code) WHERE {{chunk}}":                                           "",
		"INSERT INTO receipts (id, fee) SELECT id, 1 FROM cards WHERE {{chunk}}":                          "",
		"INSERT INTO cards (id, status, balance, charges) SELECT -id, 0, 0, 0 FROM cards WHERE {{chunk}}": "cards",
		"UPDATE notes SET c = a + b WHERE {{chunk}}":                                                      "",
		"DELETE FROM cards WHERE {{chunk}} AND id IN (SELECT id FROM owners)":                             "",
		"UPDATE cards SET id = -id WHERE {{chunk}}":                                                       "cards.PRIMARY, cards.by_code",
		"UPDATE cards SET balance = tariff() WHERE {{chunk}}":                                             "tariff",
		"UPDATE cards c JOIN owners o ON o.id = c.id SET c.balance = n WHERE {{chunk c}}":                 "owners",
		"UPDATE cards c, cards d SET c.balance = d.balance WHERE {{chunk c}} AND d.id = 1":                "cards",
		"UPDATE notes SET a = 1, b = 2 WHERE {{chunk}}":                                                   "notes.doubled, notes.negated",
		"DELETE FROM notes WHERE {{chunk}}":                                                               "notes.mail, notes.negated",
		"UPDATE stamps SET n = 1 WHERE {{chunk}}":                                                         "stamps.at",
		"DELETE FROM stamps WHERE {{chunk}}":                                                              "parts, bits",
		"UPDATE parts SET stamp = 1 WHERE {{chunk}}":                                                      "parts.stamp, stamps",
		"UPDATE receipts SET fee = 1 WHERE {{chunk}}":                                                     "receipts",
		"INSERT letters SELECT id, 1 FROM cards WHERE {{chunk}} ON DUPLICATE KEY UPDATE tariff = 2":       "letters, tariffs",
		"UPDATE seen SET n = 1 WHERE {{chunk}}":                                                           "seen",
		"INSERT INTO ledger SELECT id FROM cards WHERE {{chunk}}":                                         "audit",
		"INSERT INTO letters VALUES ((SELECT count(*) FROM cards WHERE {{chunk}}), 1)":                    "cards, tariffs",
	} {
		job, want := meeting{name: "fee", sql: sql}.job(), "allow_waits_in: ["+places+"]"
		if places != "" {
			b.refused(job, batch.Options{}, want)
		}
		if p, err := b.engine.Preview(b.Context(), job, with(steady(4), func(o *batch.Options) { o.AllowWaitsIn = strings.Split(places, ", ") })); err != nil || p.Sample.Error != "" {
			b.Errorf("%s: %+v (%v)", sql, p.Sample, err)
		}
	}
	b.refused(meeting{name: "fee", sql: "SELECT 1 FROM owners WHERE {{chunk}} FOR UPDATE"}.job(), batch.Options{}, "FOR UPDATE NOWAIT")

	report := b.run(withFunc(func(ctx context.Context, tx *batch.Tx, rows []batch.Row) error {
		return tx.Update(ctx, []string{"code"}, []batch.Change{{Row: rows[0], Values: []any{0}}})
	}), batch.Options{}, batch.ErrFailed)
	if !strings.Contains(report.Error, "[cards.by_code]") || report.Rows.Pending != 4 {
		b.Errorf("%+v", report)
	}
}

func TestAStalledChunkGivesWayToACustomerAndASlowOneEnds(t *testing.T) {
	everywhere(t, func(b *bank) {
		b.cards(2)
		var stage atomic.Int64
		stalled, served := make(chan struct{}), make(chan struct{})
		job := withFunc(func(ctx context.Context, tx *batch.Tx, _ []batch.Row) error {
			err := charge(ctx, tx)
			if err != nil {
				return err
			}
			switch stage.Add(1) {
			case 1:
				stalled <- struct{}{}
				_, err = tx.Query(ctx, b.either("SELECT pg_sleep(1000)", "SELECT SLEEP(1000)"))
			case 2: // It ignores its context.
				stalled <- struct{}{}
				<-served
			case 3:
				time.Sleep(400 * time.Millisecond)
			}
			return err
		})
		r := b.start(b.engine, job, allowing(batch.Options{Workers: 1, HungAfter: time.Hour, MaxSlotLag: batch.Off}, "receipts"))
		for range 2 {
			r.awaitSignal(stalled)
			b.exec("UPDATE cards SET balance = balance + 1")
		}
		close(served)
		r.wait(nil)
		b.chargedOnce("status = 0")
		b.expect(2, "SELECT count(*) FROM cards WHERE balance = 5000 + 2 - 10")

		var customer sync.WaitGroup
		defer customer.Wait()
		_, err := b.engine.Preview(b.Context(), withFunc(func(ctx context.Context, _ *batch.Tx, _ []batch.Row) error {
			customer.Go(func() {
				if _, err := b.Exec("UPDATE cards SET balance = 0"); err != nil {
					b.Error(err)
				}
			})
			<-ctx.Done()
			return nil
		}), batch.Options{HungAfter: time.Hour})
		if err == nil || !strings.Contains(err.Error(), "raise chunk_time") {
			b.Errorf("the preview ended with %v", err)
		}
	})
}
