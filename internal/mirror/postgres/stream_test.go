package postgres

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/view"
)

const contacts = `CREATE TABLE contacts (id int PRIMARY KEY, username text, id_no text)`

func contactsView() view.Definition {
	return view.Definition{Table: "contacts", Key: []string{"username"}, Lookups: []string{"id_no"}}
}

func TestChangesNameTheEntryThatTheyLeave(t *testing.T) {
	f := newFixture(t, contacts, contactsView()).start()
	f.expect(`INSERT INTO contacts VALUES (1, 'ann', 'A')`, `v0 +ann/1/A {"id":1,"username":"ann","id_no":"A"}`)
	f.expect(`UPDATE contacts SET id = 2`, `v0 -ann/1/A +ann/2/A {"id":2,"username":"ann","id_no":"A"}`)
	f.expect(`UPDATE contacts SET username = '', id_no = NULL`, `v0 -ann/2/A +/2/NULL {"id":2,"username":"","id_no":null}`)
	f.expect(`UPDATE contacts SET username = NULL, id_no = ''`, `v0 -/2/NULL +NULL/2/ {"id":2,"username":null,"id_no":""}`)
	f.expect(`DELETE FROM contacts`, `v0 -NULL/2/`)
	f.expect(`BEGIN; INSERT INTO contacts VALUES (1); ROLLBACK`)
	f.follow(`INSERT INTO contacts SELECT i, 'u' || i % 7, i FROM generate_series(1, 100) i`)
	f.expectToJSONB(0)
	if got := f.read(0, "u1", "u2", "U3", "nobody"); len(got) != 30 {
		t.Errorf("two keys have %d rows, want 30", len(got))
	}
}

func TestUpdateBesideALargeValueKeepsIt(t *testing.T) {
	f := newFixture(t, `CREATE TABLE docs (id text PRIMARY KEY, n int, body text, tags text[]);
		ALTER TABLE docs ALTER id SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL`, view.Definition{Table: "docs"}).start()
	f.follow(`INSERT INTO docs SELECT repeat('k', 2500), 1, repeat('b', 3000000), array_agg(md5(i::text)) FROM generate_series(1, 2000) i`)
	f.follow(`UPDATE docs SET n = 2`)
	f.expectToJSONB(0)
	f.follow(`DELETE FROM docs`)
}

func TestRowsOlderThanAColumnHaveItsDefault(t *testing.T) {
	f := newFixture(t, `CREATE TABLE t (id int PRIMARY KEY, gone int, n int); INSERT INTO t VALUES (1, 1, 1), (2, 2, 2);
		ALTER TABLE t DROP gone, ADD region text DEFAULT 'north'`, view.Definition{Table: "t", Key: []string{"region"}}).start()
	f.expect(`UPDATE t SET n = 5 WHERE id = 1`, `v0 -north/1 +north/1 {"id":1,"n":5,"region":"north"}`)
	f.expect(`DELETE FROM t WHERE id = 2`, `v0 -north/2`)
}

func TestPositionsSurviveARestartWithinACopy(t *testing.T) {
	f := newFixture(t, contacts+`; CREATE TABLE other (id int PRIMARY KEY)`, contactsView(), view.Definition{Table: "other"}).start()
	f.exec(`BEGIN; INSERT INTO other VALUES (1)`)
	_, err := f.db.PgConn().CopyFrom(f.ctx, strings.NewReader("1\ta\tA\n2\tb\tB\n3\tc\tC\n"), "COPY contacts FROM STDIN")
	f.must(err)
	first := f.changes("COMMIT")
	for i, c := range first {
		if want := (mirror.Position{Commit: first[0].Position.Commit, Ordinal: uint64(i + 1)}); c.Position != want || len(first) != 4 {
			t.Fatalf("change %d of %d is at %v, want %v", i, len(first), c.Position, want)
		}
	}
	f.must(f.session.Acknowledge(f.ctx, first[0].Position.Commit))

	// The replay has other views: one table has none, and one has two.
	f.config.Views[1] = view.Definition{Name: "v1", Table: "contacts", Columns: []string{"id"}}
	if start := f.open(); start.Gap != "" || start.End <= first[0].Position.Commit {
		t.Fatalf("resumed at %+v", start)
	}
	f.stream()
	again := f.changes("")
	if len(again) != 6 {
		t.Fatalf("the replay has %d changes, want 6", len(again))
	}
	for i, c := range again {
		if want := first[1+i/2]; c.View != i%2 || c.Position != want.Position || c.Transaction != want.Transaction {
			t.Errorf("change %d came again as %+v, want the position of %+v", i, c, want)
		}
	}
}

func TestTruncateIsALoss(t *testing.T) {
	f := newFixture(t, contacts+`; CREATE TABLE other (id int PRIMARY KEY)`, contactsView(), view.Definition{Table: "other"}).start()
	f.expect(`TRUNCATE contacts`, "v0 lost")
	f.expect(`TRUNCATE contacts, other; INSERT INTO other VALUES (1)`, "v0 lost", "v1 lost", `v1 +1/1 {"id":1}`)
}

func TestChangesWithoutTheWholeOldRow(t *testing.T) {
	f := newFixture(t, contacts+`; ALTER TABLE contacts ALTER id_no SET STORAGE EXTERNAL; INSERT INTO contacts VALUES (1, 'a', 'A')`,
		contactsView(), view.Definition{Table: "contacts"}, view.Definition{Table: "contacts", Columns: []string{"id"}}).start()
	f.exec(`ALTER TABLE contacts REPLICA IDENTITY DEFAULT`)
	f.expectText(f.describe()[0].Warning, "ALTER TABLE public.contacts REPLICA IDENTITY FULL")
	f.expect(`UPDATE contacts SET username = 'b'`, "v0 lost", `v1 -1/1 +1/1 {"id":1,"username":"b","id_no":"A"}`, `v2 -1/1 +1/1 {"id":1}`)
	f.changes(`UPDATE contacts SET id_no = repeat('x', 5000)`)
	f.expect(`UPDATE contacts SET id = 2`, "v0 lost", "v1 lost", `v2 -1/1 +2/2 {"id":2}`)
	f.expect(`DELETE FROM contacts`, "v0 lost", "v1 -2/2", "v2 -2/2")
}

func TestLosingAKeyColumnStopsOnlyItsView(t *testing.T) {
	f := newFixture(t, contacts, contactsView(), view.Definition{Table: "contacts"}).start()
	f.expect(`ALTER TABLE contacts DROP username; INSERT INTO contacts VALUES (1, 'A')`, "v0 lost", `v1 +1/1 {"id":1,"id_no":"A"}`)
	tables := f.describe()
	f.expectText(tables[0].Problem, "no column username")
	if tables[1].Problem != "" {
		t.Errorf("the other view has a problem: %s", tables[1].Problem)
	}
}

func TestReplayFromBeforeASchemaChange(t *testing.T) {
	f := newFixture(t, `CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, old text, n int, m mood)`,
		view.Definition{Table: "t", Columns: []string{"id", "n"}}, view.Definition{Table: "t"}, view.Definition{Table: "t", Key: []string{"fresh"}})
	f.exec("ALTER TABLE t ADD fresh int")
	f.start().stop()
	f.exec(`ALTER TABLE t DROP fresh; INSERT INTO t VALUES (1, 'x', 5, 'ok'); DROP TYPE mood CASCADE; INSERT INTO t VALUES (2, 'y', 6)`)
	f.exec(`ALTER TABLE t DROP old, ALTER n TYPE text, ADD fresh int; INSERT INTO t VALUES (3, 7, 8)`)
	f.open()
	f.stream()
	changes := f.expect("",
		`v0 +1/1 {"id":1,"n":5}`, "v1 lost", "v2 lost",
		`v0 +2/2 {"id":2,"n":6}`, `v1 +2/2 {"id":2,"n":6,"old":"y"}`, "v2 lost",
		`v0 +3/3 {"id":3,"n":"7"}`, `v1 +3/3 {"id":3,"n":"7","fresh":8}`, `v2 +8/3 {"id":3,"n":"7","fresh":8}`)
	tables := f.describe()
	for i, c := range changes {
		if current := c.Shape == tables[c.View].Shape; current != (i >= 6) {
			t.Errorf("change %d has the table's shape: %v", i, current)
		}
	}
}

func TestGeneratedColumns(t *testing.T) {
	f := newFixture(t, `CREATE TABLE t (
			id int, name text, body text, price numeric,
			folded text GENERATED ALWAYS AS (lower(name)) STORED,
			size int GENERATED ALWAYS AS (length(body)) STORED,
			gross numeric(8, 2) GENERATED ALWAYS AS (price * 1.195) STORED,
			code char(6) GENERATED ALWAYS AS (id::text) STORED PRIMARY KEY,
			one int GENERATED ALWAYS AS (1) STORED);
		ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
		CREATE TABLE plain (id int PRIMARY KEY)`,
		view.Definition{Table: "t", Key: []string{"folded"}, Lookups: []string{"size"}},
		view.Definition{Table: "t", Columns: []string{"one"}}, view.Definition{Table: "plain"}).start()
	f.follow(`INSERT INTO t SELECT i, 'N"\' || i % 9, nullif(i % 3, 0), i / 7.0 FROM generate_series(1, 3000) i; INSERT INTO plain VALUES (1)`)
	f.follow(`UPDATE t SET body = repeat('x', 9000) WHERE id < 5; UPDATE plain SET id = 2; UPDATE t SET name = 'Z', id = -id WHERE id < 9`)
	f.follow(`DELETE FROM t WHERE id % 2 = 0`)
	f.expectToJSONB(0)
}

func TestTypesWithACastToJSON(t *testing.T) {
	f := newFixture(t, `CREATE EXTENSION hstore; CREATE TYPE pair AS (n int, h hstore);
		CREATE TABLE t (id int PRIMARY KEY, h hstore, hs hstore[], p pair, g hstore GENERATED ALWAYS AS (h || 'z=>1') STORED)`,
		view.Definition{Table: "t"}).start()
	f.follow(`INSERT INTO t VALUES (1, 'a=>1, "b c"=>NULL', ARRAY['x=>"\""'::hstore, NULL], (1, 'k=>v')), (2, NULL, NULL, NULL)`)
	f.follow(`UPDATE t SET h = '' WHERE id = 2`)
	f.expectToJSONB(0)
}

func TestFailedEvaluationIsALoss(t *testing.T) {
	f := newFixture(t, `CREATE TYPE mood AS ENUM ('ok', 'bad'); CREATE TABLE t (id int PRIMARY KEY, m mood);
		CREATE FUNCTION j(m mood) RETURNS json LANGUAGE sql RETURN to_json(1 / (m = 'ok')::int);
		CREATE CAST (mood AS json) WITH FUNCTION j`, view.Definition{Table: "t"}).start()
	f.expect(`INSERT INTO t VALUES (1, 'bad')`, "v0 lost")
	f.expect(`INSERT INTO t VALUES (2, 'ok')`, `v0 +2/2 {"id":2,"m":1}`)
}

func TestLargeTransactionOutlastsTheServersTimeOut(t *testing.T) {
	t.Parallel()
	f := newFixture(t, contacts, contactsView())
	const timeout = 8 * time.Second
	source := f.source()
	source.senderTimeout = timeout
	f.must(source.Prepare(f.ctx))
	session, err := source.Open(f.ctx)
	f.must(err)
	defer session.Close()
	f.session, f.recorder = session, new(recorder)
	// The handler stalls with the socket full, in a transaction that the server has spilled to disk.
	f.before = func(c *mirror.Change) {
		if c.Position.Ordinal == 1 {
			time.Sleep(timeout + 2*heartbeat)
		}
	}
	f.stream()
	if got := f.changes(`INSERT INTO contacts SELECT i, i, repeat('x', 1000) FROM generate_series(1, 70000) i`); len(got) != 70000 {
		t.Errorf("got %d changes, want 70000", len(got))
	}
}

func TestHandlersErrorEndsTheSession(t *testing.T) {
	f := newFixture(t, contacts, contactsView())
	f.config.Prepare = true
	start := f.open()
	f.exec(`INSERT INTO contacts VALUES (1)`)
	if err := f.session.Stream(f.ctx, until(start.End+1)); !errors.Is(err, io.EOF) {
		t.Errorf("Stream returned %v", err)
	}
	if _, err := f.session.Marker(f.ctx); err == nil {
		t.Error("the session goes on")
	}
}

func TestStreamingAllocatesNothingForARow(t *testing.T) {
	f := newFixture(t, wideContacts, contactsView())
	f.config.Prepare = true
	f.open()
	const rows = 20000
	f.exec(fmt.Sprintf(insertContacts, fmt.Sprint("1, ", rows)))
	end, err := f.session.Marker(f.ctx)
	f.must(err)
	q := mirror.Query{Build: f.describe()[0].Build}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f.must(f.session.Read(f.ctx, q, func(*mirror.Row) error { return nil }))
	if err := f.session.Stream(f.ctx, until(end)); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	if runtime.ReadMemStats(&after); after.Mallocs-before.Mallocs > rows/2 {
		t.Errorf("%d rows took %d allocations", rows, after.Mallocs-before.Mallocs)
	}
}
