package postgres

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/mirror/database/sourcetest"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/view"
)

var shared stacktest.Shared

func TestMain(m *testing.M) { shared.Main(m) }

type fixture struct {
	*sourcetest.Fixture
	db *pgx.Conn
}

func newFixture(t testing.TB, schema string, views ...view.Definition) *fixture {
	return fixtureAt(t, shared.Database(t), schema, views...)
}

func fixtureAt(t testing.TB, url, schema string, views ...view.Definition) *fixture {
	t.Helper()
	f := &fixture{Fixture: sourcetest.NewFixture(t, url, views...)}
	f.New = func(c database.Config) (database.Source, error) { return New(c) }
	f.Run = func(sql string) error {
		_, err := f.db.Exec(f.Ctx, sql)
		return err
	}
	f.db = f.connect()
	f.exec(schema)
	return f
}

func (f *fixture) connect() *pgx.Conn {
	f.T.Helper()
	conn, err := pgx.Connect(f.Ctx, f.Config.URL+"&timezone=UTC&client_encoding=UTF8&default_query_exec_mode=describe_exec")
	f.Must(err)
	f.T.Cleanup(func() { hangUp(conn.PgConn()) })
	return conn
}

func (f *fixture) exec(sql string, args ...any) {
	f.T.Helper()
	f.execOn(f.db, sql, args...)
}

func (f *fixture) execOn(conn *pgx.Conn, sql string, args ...any) {
	f.T.Helper()
	if _, err := conn.Exec(f.Ctx, sql, args...); err != nil {
		f.T.Fatalf("%.300s: %v", sql, err)
	}
}

func (f *fixture) texts(sql string, args ...any) []string {
	f.T.Helper()
	rows, _ := f.db.Query(f.Ctx, sql, args...)
	texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	f.Must(err)
	return texts
}

// await waits until an SQL condition holds.
func (f *fixture) await(condition string, args ...any) {
	f.T.Helper()
	f.Must(database.Poll(f.Ctx, func() (holds bool, err error) {
		err = f.db.QueryRow(f.Ctx, "SELECT coalesce(("+condition+"), false)", args...).Scan(&holds)
		return holds, err
	}))
}

func (f *fixture) version() (version int) {
	f.Must(f.db.QueryRow(f.Ctx, "SELECT current_setting('server_version_num')::int").Scan(&version))
	return version
}

func (f *fixture) source() *Source {
	f.T.Helper()
	source, err := New(f.Config)
	f.Must(err)
	return source
}

func (f *fixture) start() *fixture {
	f.T.Helper()
	f.Start()
	return f
}

// expectToJSONB checks a view of all columns against the server's own JSON of its table.
func (f *fixture) expectToJSONB(view int) {
	f.T.Helper()
	// Comparing jsonb as text tells 1.0 from 1.00.
	differences := f.texts(`
		WITH ours AS (SELECT j::jsonb::text AS j FROM unnest($1::text[]) j),
			theirs AS (SELECT to_jsonb(whole)::text AS j FROM `+f.Config.Views[view].Table+` whole)
		(SELECT 'ours   ' || j FROM (TABLE ours EXCEPT ALL TABLE theirs) d LIMIT 3) UNION ALL
		(SELECT 'theirs ' || j FROM (TABLE theirs EXCEPT ALL TABLE ours) d LIMIT 3)`, slices.Collect(maps.Values(f.Read(view))))
	if len(differences) > 0 {
		f.T.Fatalf("%s differs from to_jsonb:\n%s", f.Config.Views[view].Table, strings.Join(differences, "\n"))
	}
}
