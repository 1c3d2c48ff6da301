package batch_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

// patience is generous, because the machine may be busy.
const patience = 2 * time.Minute

var servers stacktest.SharedSQL

func TestMain(m *testing.M) {
	if url := os.Getenv(runnerVariable); url != "" {
		os.Exit(runAsProcess(url))
	}
	stacktest.RunSideBySide()
	defer servers.Close()
	m.Run()
}

// A bank is a database of any kind, with the engine opened on it.
type bank struct {
	*testing.T
	stacktest.SQLDatabase
	engine *batch.DB
}

func newBank(t *testing.T, db stacktest.SQLDatabase) *bank {
	b := &bank{T: t, SQLDatabase: db}
	b.engine = b.open(db.URL)
	return b
}

// everywhere runs a test on each kind of database.
func everywhere(t *testing.T, test func(*bank)) {
	t.Parallel()
	servers.Each(t, func(t *testing.T, db stacktest.SQLDatabase) { test(newBank(t, db)) })
}

func (b *bank) open(url string) *batch.DB {
	db, err := batch.Open(url)
	b.must(err)
	b.Cleanup(func() { _ = db.Close() })
	return db
}

func (b *bank) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bank) isPostgres() bool { return b.Kind == stacktest.PostgreSQL }

// either picks the spelling for this kind of database.
func (b *bank) either(postgres, mysql string) string {
	if b.isPostgres() {
		return postgres
	}
	return mysql
}

// spell names the control tables, which are marked with @.
func (b *bank) spell(sql string) string {
	return strings.ReplaceAll(sql, "@", b.either("siding_batch.", "siding_batch_"))
}

func (b *bank) exec(sql string) {
	b.Helper()
	_, err := b.Exec(b.spell(sql))
	b.must(err)
}

func (b *bank) number(sql string) (n int64) {
	b.Helper()
	b.must(b.QueryRow(b.spell(sql)).Scan(&n))
	return n
}

func (b *bank) expect(want int64, sql string) {
	b.Helper()
	if got := b.number(sql); got != want {
		b.Errorf("got %d, want %d: %s", got, want, sql)
	}
}

// hold runs a statement in a transaction that stays open.
func (b *bank) hold(statement string) *sql.Tx {
	b.Helper()
	tx, err := b.BeginTx(context.Background(), &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	b.must(err)
	b.Cleanup(func() { _ = tx.Rollback() })
	_, err = tx.Exec(statement)
	b.must(err)
	return tx
}

// cards makes n cards with a balance of 5,000, of which every tenth is not in use, and a table of receipts.
func (b *bank) cards(n int) {
	b.Helper()
	b.exec(`CREATE TABLE cards (id bigint PRIMARY KEY, status int NOT NULL, balance bigint NOT NULL CHECK (balance >= 0), charges int NOT NULL);
		CREATE TABLE receipts (id bigint NOT NULL, fee bigint NOT NULL)`)
	var rows []string
	for id := 1; id <= n; id++ {
		rows = append(rows, fmt.Sprintf("(%d, %d, 5000, 0)", id, 1-min(id%10, 1)))
	}
	b.exec("INSERT INTO cards VALUES " + strings.Join(rows, ","))
}

// fee changes the table twice, so that the last statement must find rows that have moved.
func fee() batch.Job {
	return batch.Job{
		Name: "fee", Table: "cards", Where: "status = 0", Params: map[string]string{"fee": "10"},
		SQL: []batch.Statement{
			{SQL: "INSERT INTO receipts SELECT id, {{fee}} FROM cards WHERE {{chunk}}", Count: "receipts"},
			{SQL: "UPDATE cards SET balance = balance - {{fee}} WHERE {{chunk}}"},
			{SQL: "UPDATE cards SET charges = charges + 1 WHERE {{chunk}}", Count: "charged"},
		},
		Assert: []string{"receipts = rows AND charged = rows"},
	}
}

// withFunc is a job on the cards whose work is a function.
func withFunc(f func(context.Context, *batch.Tx, []batch.Row) error) batch.Job {
	return batch.Job{Name: "fee", Table: "cards", Where: "status = 0", Columns: []string{"id"}, Func: f}
}

// charge does the fee's work within a function.
func charge(ctx context.Context, tx *batch.Tx) error {
	_, err := tx.Exec(ctx, "INSERT INTO receipts SELECT id, 10 FROM cards WHERE {{chunk}}")
	if err == nil {
		_, err = tx.Exec(ctx, "UPDATE cards SET balance = balance - {{1}}, charges = charges + 1 WHERE {{chunk}}", 10)
	}
	return err
}

// steady gives chunks of a fixed size, however busy the machine is.
func steady(rows int) batch.Options {
	return batch.Options{Workers: 1, ChunkRows: rows, ChunkTime: time.Hour, HungAfter: patience, MaxSlotLag: batch.Off}
}

// allowing lets the job wait in some places.
func allowing(o batch.Options, places ...string) batch.Options {
	o.AllowWaitsIn = append(o.AllowWaitsIn, places...)
	return o
}

func with(o batch.Options, change func(*batch.Options)) batch.Options {
	change(&o)
	return o
}

// chargedOnce checks each card by itself: those that meet a condition have one charge and one receipt,
// and the others none.
func (b *bank) chargedOnce(condition string) {
	b.Helper()
	b.expect(0, `SELECT count(*) FROM cards c LEFT JOIN (SELECT id AS card, count(*) AS n FROM receipts GROUP BY id) r ON card = id
		WHERE charges <> CASE WHEN `+condition+` THEN 1 ELSE 0 END OR charges <> COALESCE(n, 0)`)
}

// run expects a run to end with an error, or with none.
func (b *bank) run(job batch.Job, o batch.Options, want error) batch.Report {
	b.Helper()
	return b.start(b.engine, job, o).wait(want)
}

// refused expects a job to be refused with a message.
func (b *bank) refused(job batch.Job, o batch.Options, message string) {
	b.Helper()
	_, err := b.engine.Run(b.Context(), job, o)
	if _, invalid := errors.AsType[*batch.InvalidError](err); !invalid || !strings.Contains(err.Error(), message) {
		b.Errorf("got %v, want a refusal with %q", err, message)
	}
}

// A runner is a run in the background.
type runner struct {
	*bank
	stop     context.CancelFunc
	ended    chan struct{}
	report   batch.Report
	err      error
	progress atomic.Pointer[batch.Progress]
}

func (b *bank) start(db *batch.DB, job batch.Job, o batch.Options) *runner {
	ctx, stop := context.WithTimeout(b.Context(), 2*patience)
	r := &runner{bank: b, stop: stop, ended: make(chan struct{})}
	o.Progress = func(p batch.Progress) { r.progress.Store(&p) }
	go func() {
		defer close(r.ended)
		r.report, r.err = db.Run(ctx, job, o)
	}()
	b.Cleanup(func() { <-r.ended })
	return r
}

func (r *runner) wait(want error) batch.Report {
	r.Helper()
	if <-r.ended; !errors.Is(r.err, want) {
		r.Fatalf("the run ended with %v, want %v; %+v", r.err, want, r.report)
	}
	if n := r.report.Rows; n.Planned != n.Settled()+n.Failed+n.Pending {
		r.Errorf("the report does not add up: %+v", n)
	}
	return r.report
}

func (b *bank) await(what string, done func() bool) {
	b.Helper()
	stacktest.Await(b, what, done)
}

// status returns the zero Status while there is no job, or no database.
func (b *bank) status() batch.Status {
	s, _ := b.engine.Status(b.Context(), "fee")
	return s
}

// awaitWaiting waits until the control tables say that the runner waits for something.
func (r *runner) awaitWaiting(reason string) {
	r.Helper()
	r.await(reason, func() bool {
		select {
		case <-r.ended:
			r.Fatalf("the run ended with %v before it waited for %s", r.err, reason)
		default:
		}
		s := r.status()
		return len(s.Runners) > 0 && strings.Contains(s.Runners[0].Waiting, reason)
	})
}

func (b *bank) expectRows(r batch.Report, want batch.RowCounts) {
	b.Helper()
	if r.Rows != want {
		b.Errorf("got %+v, want %+v", r.Rows, want)
	}
}
