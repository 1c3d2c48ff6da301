// Package stacktest starts the servers of package stack for a test, and removes them when it ends.
// A server that is missing or does not start fails the test.
package stacktest

import (
	"context"
	"database/sql"
	"testing"

	"github.com/sidingdb/siding/internal/freeport"
	"github.com/sidingdb/siding/internal/programs"
	"github.com/sidingdb/siding/internal/stack"
)

// Postgres starts a PostgreSQL server for this test alone.
func Postgres(tb testing.TB, config stack.PostgresConfig) *stack.Postgres {
	tb.Helper()
	return own(tb, with(stack.StartPostgres, config))
}

// Standby starts a streaming standby of primary.
func Standby(tb testing.TB, primary *stack.Postgres) *stack.Postgres {
	tb.Helper()
	return own(tb, primary.StartStandby)
}

// MySQL starts a MySQL or MariaDB server for this test alone.
func MySQL(tb testing.TB, config stack.MySQLConfig) *stack.MySQL {
	tb.Helper()
	return own(tb, with(stack.StartMySQL, config))
}

// MySQLReplica starts a replica of primary.
func MySQLReplica(tb testing.TB, primary *stack.MySQL) *stack.MySQL {
	tb.Helper()
	return own(tb, primary.StartReplica)
}

// Grid starts a grid for this test alone.
func Grid(tb testing.TB, config stack.GridConfig) *stack.Grid {
	tb.Helper()
	return own(tb, with(stack.StartGrid, config))
}

// RabbitMQ starts a broker for this test alone. A start takes seconds of CPU time.
func RabbitMQ(tb testing.TB, config stack.RabbitMQConfig) *stack.RabbitMQ {
	tb.Helper()
	return own(tb, with(stack.StartRabbitMQ, config))
}

type closer interface{ Close() }

// A start makes a server.
type start[Server closer] = func(context.Context) (Server, error)

func with[Config any, Server closer](f func(context.Context, Config) (Server, error), config Config) start[Server] {
	return func(ctx context.Context) (Server, error) { return f(ctx, config) }
}

// own starts a server that is closed when the test ends.
func own[Server closer](tb testing.TB, start start[Server]) Server {
	tb.Helper()
	server, err := start(tb.Context())
	check(tb, err)
	tb.Cleanup(server.Close)
	return server
}

// A SQLServer is a PostgreSQL, MySQL or MariaDB server.
type SQLServer interface {
	Addr() string
	Kill()
	Restart(ctx context.Context) error
	CreateDatabase(ctx context.Context) (name string, err error)
	DropDatabase(ctx context.Context, name string) error
	DatabaseURL(name string) string
}

// Database creates an empty database and returns its URL. It is dropped, with any replication slots,
// when the test ends. Slot names must be unique across a server.
func Database(tb testing.TB, server SQLServer) string {
	tb.Helper()
	name, err := server.CreateDatabase(tb.Context())
	check(tb, err)
	tb.Cleanup(func() { check(tb, server.DropDatabase(context.Background(), name)) })
	return server.DatabaseURL(name)
}

// OpenMySQL returns a pool for a URL, until the test ends. A call may hold several statements.
func OpenMySQL(tb testing.TB, url string) *sql.DB {
	tb.Helper()
	db, err := stack.OpenMySQL(url)
	check(tb, err)
	tb.Cleanup(func() { _ = db.Close() })
	return db
}

// Dir is TempDir for agents and local grids, whose servers would outlive a test binary that is killed.
func Dir(tb testing.TB) string {
	tb.Helper()
	dir, remove, err := stack.NewScratch("test")
	check(tb, err)
	tb.Cleanup(remove)
	return dir
}

// Cert makes a self-signed certificate.
func Cert(tb testing.TB) *stack.Cert {
	tb.Helper()
	c, err := stack.NewCert(tb.TempDir())
	check(tb, err)
	return c
}

// Addr reserves a loopback address on which nothing listens, until the test ends.
func Addr(tb testing.TB) string {
	tb.Helper()
	port, err := freeport.Reserve()
	check(tb, err)
	tb.Cleanup(port.Release)
	return port.Addr()
}

// PostgresTool returns the path of a program such as "psql", "pgbench" or "pg_recvlogical".
func PostgresTool(tb testing.TB, name string) string {
	tb.Helper()
	path, err := programs.Postgres(name)
	check(tb, err)
	return path
}

// GridTool returns the path of the grid's "cli" or "benchmark" program.
func GridTool(tb testing.TB, suffix string) string {
	tb.Helper()
	path, err := programs.Grid(suffix)
	check(tb, err)
	return path
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
