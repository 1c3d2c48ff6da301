package batch_test

import (
	"testing"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func TestRowsBetweenAChunksKeysAreNeitherChangedNorWaitedFor(t *testing.T) {
	for name, keyType := range map[string]string{"numbers": "bigint", "text": "varchar(10)"} {
		t.Run(name, func(t *testing.T) {
			everywhere(t, func(b *bank) {
				b.cards(300)
				b.exec(b.either("ALTER TABLE cards ALTER id TYPE ", "ALTER TABLE cards MODIFY id ") + keyType)
				b.exec(b.either("ALTER TABLE receipts ALTER id TYPE ", "ALTER TABLE receipts MODIFY id ") + keyType)
				b.exec("DELETE FROM cards WHERE id IN ('155', '255')")
				b.run(fee(), trial(40, 1), batch.ErrStopped)

				b.exec("UPDATE cards SET status = 0 WHERE id = '220'; INSERT INTO cards VALUES ('255', 0, 5000, 0)")
				b.hold("UPDATE cards SET balance = 1 WHERE id IN ('80', '190', '280')")
				b.hold("INSERT INTO cards VALUES ('155', 0, 5000, 0)")
				b.expectRows(b.run(fee(), steady(40), nil), batch.RowCounts{Planned: 268, Processed: 268})
				b.chargedOnce("status = 0 AND id NOT IN ('220', '255')")
			})
		})
	}
}

func TestRowsAreStillFoundWhenATriggerFirstMovesThemInALateChunk(t *testing.T) {
	t.Parallel()
	b := newBank(t, servers.Database(t, stacktest.PostgreSQL))
	b.cards(300)
	b.exec(`CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE cards SET status = 0 WHERE id = NEW.id; RETURN NULL; END'`)
	b.exec(`CREATE SEQUENCE fired;
		CREATE TRIGGER touch AFTER INSERT ON receipts FOR EACH ROW WHEN (nextval('fired') > 200) EXECUTE FUNCTION touch()`)
	b.run(fee(), steady(16), nil)
	b.chargedOnce("status = 0")
	b.expect(270, "SELECT count(*) FROM cards WHERE balance = 4990")
}

func TestAChunkOfManySmallPartitionsReadsOnlyItsOwnRows(t *testing.T) {
	t.Parallel()
	b := newBank(t, servers.Database(t, stacktest.PostgreSQL))
	b.exec(`CREATE TABLE cards (id int PRIMARY KEY, status int) PARTITION BY HASH (id);
		DO $$ BEGIN FOR i IN 0..7 LOOP EXECUTE format('CREATE TABLE cards%s PARTITION OF cards FOR VALUES WITH (MODULUS 8, REMAINDER %1$s)', i); END LOOP; END $$;
		INSERT INTO cards SELECT i, 0 FROM generate_series(1, 800) i; ANALYZE cards`)
	report := b.run(batch.Job{Name: "fee", Table: "cards", SQL: []batch.Statement{
		{SQL: "UPDATE cards SET status = 1 WHERE {{chunk}}"},
		{SQL: "SELECT (SELECT sum(seq_tup_read) FROM pg_stat_xact_user_tables WHERE relname LIKE 'cards%') AS scanned FROM cards WHERE {{chunk}} LIMIT 1"},
	}}, steady(100), nil)
	if report.Totals["scanned"] != "0" {
		b.Error(report.Totals)
	}
}
