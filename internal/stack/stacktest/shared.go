package stacktest

import (
	"fmt"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/sidingdb/siding/internal/stack"
)

// Shared holds servers that the tests of a package share. Each starts on first use. Declare one
// at package level, and call Main from TestMain.
type Shared struct {
	// starts holds, by name, functions that start their server once.
	starts sync.Map

	mu      sync.Mutex
	servers []closer
}

// share returns the server with a name. Only those who want that one wait for its start.
func share[Server closer](tb testing.TB, s *Shared, name string, start start[Server]) Server {
	tb.Helper()
	once, _ := s.starts.LoadOrStore(name, sync.OnceValues(func() (Server, error) {
		server, err := start(tb.Context())
		if err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.servers = append(s.servers, server)
		}
		return server, err
	}))
	server, err := once.(func() (Server, error))()
	check(tb, err)
	return server
}

// Postgres returns the shared PostgreSQL server.
func (s *Shared) Postgres(tb testing.TB) *stack.Postgres {
	tb.Helper()
	return share(tb, s, PostgreSQL, with(stack.StartPostgres, stack.PostgresConfig{}))
}

// Database returns the URL of an empty database on the shared PostgreSQL server.
func (s *Shared) Database(tb testing.TB) string {
	tb.Helper()
	return Database(tb, s.Postgres(tb))
}

// MySQL returns the shared server of a flavor.
func (s *Shared) MySQL(tb testing.TB, flavor stack.Flavor) *stack.MySQL {
	tb.Helper()
	return share(tb, s, string(flavor), with(stack.StartMySQL, stack.MySQLConfig{Flavor: flavor}))
}

// Grid returns the shared grid of a shape; 0 groups is a standalone server. It is not flushed.
func (s *Shared) Grid(tb testing.TB, groups, replicas int) *stack.Grid {
	tb.Helper()
	return share(tb, s, fmt.Sprint("grid", groups, replicas), with(stack.StartGrid, stack.GridConfig{Groups: groups, Replicas: replicas}))
}

// Main runs a package's tests, removes the servers, and fails if a goroutine has been left running.
func (s *Shared) Main(m *testing.M, options ...goleak.Option) {
	goleak.VerifyTestMain(closing{m, s}, options...)
}

type closing struct {
	tests   *testing.M
	servers *Shared
}

func (c closing) Run() int {
	defer c.servers.Close()
	return c.tests.Run()
}

// Close removes the servers.
func (s *Shared) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, server := range s.servers {
		server.Close()
	}
}
