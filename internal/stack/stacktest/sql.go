package stacktest

import (
	"database/sql"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"

	"github.com/sidingdb/siding/internal/stack"
)

// PostgreSQL is the Kind of a database on that server. The others are the names of stack.Flavors.
const PostgreSQL = "postgres"

// A SQLDatabase is an empty database on any kind of server. A call of its Exec may hold several statements.
type SQLDatabase struct {
	*sql.DB
	Kind, URL string
	// Server is shared, so only a test that is not parallel may kill it.
	Server SQLServer
}

// SharedSQL is Shared for tests that run on each kind of server.
type SharedSQL struct{ Shared }

// Database returns an empty database of a kind.
func (s *SharedSQL) Database(tb testing.TB, kind string) SQLDatabase {
	tb.Helper()
	if kind != PostgreSQL {
		server := s.MySQL(tb, stack.Flavor(kind))
		url := Database(tb, server)
		return SQLDatabase{OpenMySQL(tb, url), kind, url, server}
	}
	url := s.Shared.Database(tb)
	db, err := sql.Open("pgx", url)
	check(tb, err)
	tb.Cleanup(func() { _ = db.Close() })
	return SQLDatabase{db, kind, url, s.Postgres(tb)}
}

// Each runs a test on a database of each kind, side by side.
func (s *SharedSQL) Each(t *testing.T, test func(*testing.T, SQLDatabase)) {
	for _, kind := range []string{PostgreSQL, string(stack.OracleMySQL), string(stack.MariaDB)} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, s.Database(t, kind))
		})
	}
}
