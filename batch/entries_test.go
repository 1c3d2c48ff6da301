package batch_test

import (
	"context"
	"database/sql"
	"sync"
	"testing"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/stack"
)

// holdEntry makes 20 cards with an index, and reads card 19 through it with a lock. The index answers
// the query, so InnoDB locks the entry and not the row, like a customer who is halfway to the row.
func (b *bank) holdEntry(index, condition string) *sql.Tx {
	b.Helper()
	b.cards(20)
	b.exec(`ALTER TABLE cards ADD code int, ADD note varchar(20), ADD twice int GENERATED ALWAYS AS (code * 2) STORED;
		UPDATE cards SET code = id * 10 WHERE id > 5; UPDATE cards SET note = 'a long note' WHERE id > 10`)
	b.exec("CREATE INDEX by_note ON cards (" + b.either("note", "note(3)") + ", charges DESC)")
	b.exec(index)
	return b.hold("SELECT id FROM cards " + b.either("WHERE code = 190 FOR SHARE",
		"FORCE INDEX (entries) WHERE "+condition+" LOCK IN SHARE MODE"))
}

const (
	plainIndex     = "CREATE INDEX entries ON cards (code, balance)"
	uniqueIndex    = "CREATE UNIQUE INDEX entries ON cards (code)"
	generatedIndex = "CREATE INDEX entries ON cards (twice)"
	recode         = "UPDATE cards SET code = code + 1 WHERE {{chunk}}"
)

func TestACustomerWhoComesThroughAnIndexIsNoDeadlockVictim(t *testing.T) {
	for name, change := range map[string]func(context.Context, *batch.Tx, []batch.Row) error{
		"helper": func(ctx context.Context, tx *batch.Tx, rows []batch.Row) error {
			var changes []batch.Change
			for _, row := range rows {
				changes = append(changes, batch.Change{Row: row, Values: []any{nil}})
			}
			return tx.Update(ctx, []string{"code"}, changes)
		},
		"update": func(ctx context.Context, tx *batch.Tx, _ []batch.Row) error {
			_, err := tx.Exec(ctx, recode)
			return err
		},
		"delete": func(ctx context.Context, tx *batch.Tx, _ []batch.Row) error {
			_, err := tx.Exec(ctx, "DELETE FROM cards WHERE {{chunk}}")
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(b *bank) {
				customer, locked := b.holdEntry(uniqueIndex, "code = 190"), make(chan struct{})
				announce := sync.OnceFunc(func() { close(locked) })
				r := b.start(b.engine, withFunc(func(ctx context.Context, tx *batch.Tx, rows []batch.Row) error {
					if _, err := tx.Exec(ctx, "INSERT INTO receipts SELECT id, 10 FROM cards WHERE {{chunk}}"); err != nil {
						return err
					}
					announce()
					return change(ctx, tx, rows)
				}), allowing(steady(20), "cards.entries"))
				select {
				case <-locked:
				case <-r.ended:
				}
				_, err := customer.Exec("UPDATE cards SET balance = 1 WHERE id = 19")
				b.must(err)
				b.must(customer.Commit())
				b.expectRows(r.wait(nil), batch.RowCounts{Planned: 18, Processed: 18})
				b.expect(18, "SELECT count(*) FROM receipts")
			})
		})
	}
}

func TestARowWhoseIndexEntryIsHeldIsPutOffAlone(t *testing.T) {
	for condition, index := range map[string]string{"code = 190": plainIndex, "twice = 380": generatedIndex} {
		t.Run(condition, func(t *testing.T) {
			everywhere(t, func(b *bank) {
				customer, job := b.holdEntry(index, condition), fee()
				job.SQL = append(job.SQL, batch.Statement{SQL: recode})
				r := b.start(b.engine, job, allowing(steady(20), "cards.entries", "cards.by_note"))
				b.await("a chunk that is put off", func() bool {
					return b.status().Runners != nil && b.number("SELECT count(*) FROM @chunks WHERE last_error IS NOT NULL") > 0
				})
				if b.Kind != string(stack.MariaDB) { // It gives way with the whole chunk.
					b.expect(17, "SELECT count(*) FROM receipts")
					b.expect(0, "SELECT count(*) FROM @chunks WHERE last_error LIKE '%timeout%'")
				}
				b.must(customer.Commit())
				r.wait(nil)
				b.chargedOnce("status = 0")
			})
		})
	}
}

func TestAHeldEntryOfAnIndexThatTheJobLeavesAloneDelaysNothing(t *testing.T) {
	t.Parallel()
	b := newBank(t, servers.Database(t, string(stack.OracleMySQL)))
	b.holdEntry(uniqueIndex, "code = 190")
	b.run(fee(), allowing(steady(20), "cards.by_note"), nil)
	b.chargedOnce("status = 0")
}
