package postgres

import (
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/view"
)

func TestPrintedSQLIsAllThatAPlainRoleNeeds(t *testing.T) {
	f := newFixture(t, contacts+";"+trips+"; ALTER TABLE contacts ENABLE ROW LEVEL SECURITY", contactsView(), view.Definition{Table: "contacts"}, tripsView())
	f.exec("REVOKE EXECUTE ON FUNCTION " + (&server{version: f.version()}).emitFunction() + " FROM PUBLIC")
	role := "role_" + f.db.Config().Database
	f.exec("CREATE ROLE " + role + " LOGIN")
	f.Config.URL += "&user=" + role
	f.ExpectText(f.source().Prepare(f.Ctx).Error(), "permission denied", "have the owner run: CREATE PUBLICATION")
	// One fix can bring the next to light: a table's options are not judged before it can be read.
	for range 3 {
		for _, found := range f.Findings() {
			if found.Fix != "" {
				f.exec(found.Fix)
			}
		}
	}
	for _, found := range f.Findings() {
		if found.Level != database.OK {
			t.Errorf("still found %+v", found)
		}
	}
	f.Open()
	f.Stream()
	f.Follow("INSERT INTO contacts VALUES (1, 'a'); INSERT INTO trips VALUES (100, 'a'); UPDATE trips SET rider = 'b'")
	f.Must(f.Session.Acknowledge(f.Ctx, f.CatchUp()))
	_, err := f.Session.Log(f.Ctx)
	f.Must(err)
}

func TestCheckOfAnUnfitServer(t *testing.T) {
	_, f := ownServer(t, stack.PostgresConfig{Settings: map[string]string{"wal_level": "replica", "max_replication_slots": "0", "max_wal_senders": "0"}})
	for name, fix := range map[string]string{
		"wal_level": "wal_level = logical", "replication slot": "max_replication_slots = 10",
		"replication connection": "max_wal_senders = 10",
	} {
		f.ExpectText(f.Finding(name).Fix, "ALTER SYSTEM SET "+fix)
	}
	_, err := f.source().Open(f.Ctx)
	f.ExpectText(err.Error(), "wal_level is replica")
}

func TestRefusals(t *testing.T) {
	cases := []struct {
		view   view.Definition
		reason string
	}{
		{view.Definition{Table: "absent"}, "does not exist"},
		{view.Definition{Table: "a b; DROP TABLE contacts"}, "a b; DROP TABLE contacts"},
		{view.Definition{Table: "far.away.contacts"}, "cannot be looked up"},
		{view.Definition{Table: "pg_class"}, "system table"},
		{view.Definition{Table: "keyless"}, "no primary key"},
		{view.Definition{Table: "keyless_parts"}, "no primary key"},
		{view.Definition{Table: "deferred"}, "deferrable"},
		{view.Definition{Table: "a_view"}, "is a view"},
		{view.Definition{Table: "stored_view"}, "materialized view"},
		{view.Definition{Table: "contacts_pkey"}, "is no table"},
		{view.Definition{Table: "fleeting"}, "SET LOGGED"},
		{view.Definition{Table: "trips"}, "trips_3 is unlogged"},
		{view.Definition{Table: "far"}, "foreign table"},
		{view.Definition{Table: "parent"}, "inheritance"},
		{view.Definition{Table: "odd", Key: []string{"j"}}, "type jsonb"},
		{view.Definition{Table: "odd", Key: []string{"a"}}, "type integer[]"},
		{view.Definition{Table: "odd", Lookups: []string{"p"}}, "type point"},
		{view.Definition{Table: "odd", Lookups: []string{"r"}}, "type regclass"},
		{view.Definition{Table: "contacts", Key: []string{"usrname"}}, "did you mean username?"},
		{view.Definition{Table: "contacts", Key: []string{"id", "ID"}}, "twice"},
		{view.Definition{Table: "contacts", Lookups: []string{"id_no"}, Columns: []string{"id"}}, "add it to columns"},
	}
	var views []view.Definition
	for _, c := range cases {
		views = append(views, c.view)
	}
	f := newFixture(t, contacts+";"+trips+";"+strings.Replace(newPartition, "TABLE", "UNLOGGED TABLE", 1)+`
		CREATE TABLE keyless (a int UNIQUE, b int NOT NULL); CREATE UNIQUE INDEX ON keyless (b) WHERE b > 0; CREATE UNIQUE INDEX ON keyless ((b + 1));
		CREATE TABLE keyless_parts (a int NOT NULL UNIQUE) PARTITION BY LIST (a);
		CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
		CREATE VIEW a_view AS SELECT 1; CREATE MATERIALIZED VIEW stored_view AS SELECT 1;
		CREATE UNLOGGED TABLE fleeting (id int PRIMARY KEY);
		CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w; CREATE FOREIGN TABLE far (id int) SERVER s;
		CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent);
		CREATE TABLE odd (id int PRIMARY KEY, j jsonb, a int[], p point, r regclass)`, views...).start()
	findings, tables := f.Findings(), f.Describe()
	for i, c := range cases {
		found := findings[len(findings)-len(cases)+i]
		if found.Level != database.Failed || found.Preparable || found.View != views[i].Name || tables[i].Problem != found.Detail || !strings.Contains(found.Detail, c.reason) {
			t.Errorf("%+v gave %+v and %q, want %q", c.view, found, tables[i].Problem, c.reason)
		}
	}
	if touched := f.texts("SELECT relname::text FROM pg_class WHERE relreplident = 'f' UNION SELECT tablename FROM pg_publication_tables"); len(touched) > 0 {
		t.Errorf("Prepare changed %v", touched)
	}
}

func TestUniqueIndexStandsInForAPrimaryKey(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (a int, code text NOT NULL UNIQUE)", view.Definition{Table: "t"}).start()
	f.Expect("INSERT INTO t VALUES (1, 'x')", `v0 +x/x {"a":1,"code":"x"}`)
	f.Follow("UPDATE t SET code = 'y'")
}

func TestNoPasswordInAnError(t *testing.T) {
	address := shared.Postgres(t).Addr()
	_, port, _ := strings.Cut(address, ":")
	for _, url := range []string{
		"postgres://nobody:hush@" + address + "/none", "postgres://nobody:hush@" + address + "/none?sslmode=odd",
		"postgres://nobody:hush%zz@" + address, "postgres://" + address + "/none?password=hush&connect_timeout=x",
		"postgres://nobody:x@hush@" + address, "postgres://" + address + "/hush@" + address, "host=127.0.0.1 port=" + port + " password='hush",
	} {
		if _, err := Discover(t.Context(), url); err == nil || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s gave %v", url, err)
		}
	}
}

func TestDiscover(t *testing.T) {
	f := newFixture(t, trips+`; INSERT INTO trips VALUES (1), (100); CREATE INDEX ON trips (rider, fare); ANALYZE trips;
		CREATE SCHEMA other; CREATE TABLE other."Log" (line text, tags int[]); CREATE INDEX ON other."Log" (tags); CREATE VIEW v AS SELECT 1`)
	got, err := Discover(f.Ctx, f.Config.URL)
	f.Must(err)
	want := []database.TableInfo{
		{Name: `other."Log"`, Columns: []string{"line", "tags"}, Problem: `other."Log" has no primary key, nor a unique index on NOT NULL columns; add one`},
		{Name: "trips", Columns: []string{"id", "rider", "fare"}, PrimaryKey: []string{"id"}, Indexed: []string{"id", "rider"}, Rows: 2},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestEstimate(t *testing.T) {
	f := newFixture(t, contacts+`; INSERT INTO contacts SELECT i, 'u' || 1000 + i % 500, 'ab' FROM generate_series(100000, 199999) i;
		ANALYZE contacts; CREATE TABLE empty (id int PRIMARY KEY)`, contactsView(), view.Definition{Table: "empty"}, view.Definition{Table: "absent"})
	estimates, err := f.source().Estimate(f.Ctx)
	f.Must(err)
	got := estimates[0]
	if math.Abs(float64(got.Rows)-100000) > 10000 {
		t.Errorf("estimated %d rows", got.Rows)
	}
	got.Rows, got.Table = 0, mirror.Table{}
	want := database.Estimate{View: "v0", Keys: 500, KeyBytes: 5, FieldBytes: 6, JSONBytes: float64(len(`{"id":100000,"username":"u1000","id_no":"ab"}`)), LookupBytes: []float64{2}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if empty, absent := estimates[1], estimates[2]; empty.Rows+absent.Rows != 0 || len(empty.Table.Key) != 1 || absent.Table.Key != nil {
		t.Errorf("the other views gave %+v", estimates[1:])
	}
}
