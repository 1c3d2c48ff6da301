package mysql

import (
	"context"
	"database/sql"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/mirror/database/sourcetest"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/view"
)

// The tests on a shared server run one at a time, since some events concern all of its followers.
var shared stacktest.Shared

func TestMain(m *testing.M) { shared.Main(m) }

const contacts = sourcetest.Contacts

type fixture struct {
	*sourcetest.Fixture
	db      *sql.Conn
	mariaDB bool
}

func onBoth(t *testing.T, test func(*testing.T, stack.Flavor)) {
	for _, flavor := range stack.Flavors() {
		t.Run(string(flavor), func(t *testing.T) { test(t, flavor) })
	}
}

func newFixture(t testing.TB, flavor stack.Flavor, schema string, views ...view.Definition) *fixture {
	return fixtureAt(t, stacktest.Database(t, shared.MySQL(t, flavor)), schema, views...)
}

// ownServer is for a test that changes or disturbs the whole server.
func ownServer(t *testing.T, config stack.MySQLConfig) (*stack.MySQL, *fixture) {
	server := stacktest.MySQL(t, config)
	name, err := server.CreateDatabase(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return server, fixtureAt(t, server.DatabaseURL(name), contacts, sourcetest.ContactsView())
}

func fixtureAt(t testing.TB, url, schema string, views ...view.Definition) *fixture {
	t.Helper()
	f := &fixture{Fixture: sourcetest.NewFixture(t, url, views...), mariaDB: strings.HasPrefix(url, "mariadb")}
	f.New = func(c database.Config) (database.Source, error) { return New(c) }
	f.Run = func(sql string) error {
		_, err := f.db.ExecContext(f.Ctx, sql)
		return err
	}
	f.db = f.connect()
	f.Exec(schema)
	return f
}

func (f *fixture) connect() *sql.Conn {
	f.T.Helper()
	conn, err := stacktest.OpenMySQL(f.T, f.Config.URL).Conn(f.Ctx)
	f.Must(err)
	f.T.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (f *fixture) start() *fixture {
	f.T.Helper()
	f.Start()
	return f
}

func (f *fixture) choose(forMySQL, forMariaDB string) string {
	return (&conn{mariaDB: f.mariaDB}).choose(forMySQL, forMariaDB)
}

// since returns the first text for MySQL of at least a version.
func (f *fixture) since(recent, otherwise string, version ...int) string {
	if s := (server{variables: map[string]string{"version": f.value("SELECT VERSION()")}}); !f.mariaDB && s.atLeast(version...) {
		return recent
	}
	return otherwise
}

func (f *fixture) value(query string) (value string) {
	f.T.Helper()
	f.Must(f.db.QueryRowContext(f.Ctx, query).Scan(&value))
	return value
}

// setGlobal changes a setting of the server until the test ends.
func (f *fixture) setGlobal(name, value string) {
	f.T.Helper()
	f.Exec("SET @" + name + " = @@global." + name + "; SET GLOBAL " + name + " = " + value)
	db := f.db
	f.T.Cleanup(func() {
		_, err := db.ExecContext(context.Background(), "SET GLOBAL "+name+" = @"+name)
		f.Must(err)
	})
}

// restart opens another session and streams from it.
func (f *fixture) restart() (gap string) {
	f.T.Helper()
	start := f.Open()
	f.Stream()
	return start.Gap
}

func TestConformance(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor stack.Flavor) {
		sourcetest.Suite{
			NewDatabase: func(t testing.TB) string { return stacktest.Database(t, shared.MySQL(t, flavor)) },
			NewFixture: func(t testing.TB, url string, views ...view.Definition) *sourcetest.Fixture {
				return fixtureAt(t, url, "", views...).Fixture
			},
			BulkInsert: func(f *sourcetest.Fixture) { f.Exec(sourcetest.InsertContacts(1, 3)) },
		}.Run(t)
	})
}
