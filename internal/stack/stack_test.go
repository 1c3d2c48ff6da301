package stack_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

const oddPassword = `p a"s'\s#é`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func wantValue(t *testing.T, s *stack.Server, key, want string) {
	t.Helper()
	got, err := s.Text(t.Context(), "GET", key)
	if err != nil || got != want {
		t.Fatalf("GET %s = %q, %v; want %q", key, got, err, want)
	}
}

func TestPostgresSurvivesACrashAndHandsOverToItsStandby(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	primary := stacktest.Postgres(t, stack.PostgresConfig{Password: "s3 cr@t", TLS: true})
	must(t, primary.Exec(ctx, "CREATE TABLE t AS SELECT 1 AS n"))
	_, err := pgx.Connect(ctx, "postgres://postgres:wrong@"+primary.Addr()+"/postgres?sslmode=require")
	wantError(t, err, "password authentication failed")

	primary.Kill()
	must(t, primary.Restart(ctx))
	if !strings.Contains(primary.Log(), "automatic recovery") {
		t.Errorf("no crash recovery in the log:\n%s", primary.Log())
	}

	standby := stacktest.Standby(t, primary)
	wantError(t, standby.Exec(ctx, "INSERT INTO t VALUES (2)"), "read-only")
	must(t, standby.Promote(ctx))
	must(t, standby.Exec(ctx, "INSERT INTO t VALUES (2)"))
}

func TestDatabaseGoesWithItsSlots(t *testing.T) {
	t.Parallel()
	p := stacktest.Postgres(t, stack.PostgresConfig{})
	for range 2 {
		t.Run("same slot name", func(t *testing.T) {
			conn, err := pgx.Connect(t.Context(), stacktest.Database(t, p))
			must(t, err)
			defer conn.Close(t.Context())
			_, err = conn.Exec(t.Context(), "SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
			must(t, err)
		})
	}
}

func TestBadSettingQuotesTheLog(t *testing.T) {
	t.Parallel()
	_, err := stack.StartGrid(t.Context(), stack.GridConfig{Settings: map[string]string{"no-such-setting": "1"}})
	wantError(t, err, "no-such-setting")
}

func TestServerRestartsWithOrWithoutItsData(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := stacktest.Grid(t, stack.GridConfig{Password: oddPassword, Replicas: 1}).Servers()[0]
	must(t, s.Run(ctx, "SET", "k", "v"))
	must(t, s.Run(ctx, "SAVE"))
	must(t, s.Restart(ctx))
	wantValue(t, s, "k", "v")
	must(t, s.RestartEmpty(ctx))
	wantValue(t, s, "k", "")
}

func TestClusterMovesSlotsAndFailsOver(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	g := stacktest.Grid(t, stack.GridConfig{Groups: 2, Replicas: 1, Password: oddPassword, TLS: true})
	slot, err := g.KeySlot(ctx, "{k}")
	must(t, err)
	from, err := g.Owner(ctx, slot)
	must(t, err)
	must(t, from.Run(ctx, "MSET", "{k}a", "1", "{k}b", "2"))

	to, err := g.AddGroup(ctx)
	must(t, err)
	move, err := g.BeginMove(ctx, slot, to)
	must(t, err)
	must(t, move.Keys(ctx, "{k}a"))
	wantError(t, from.Run(ctx, "GET", "{k}a"), "ASK")
	wantError(t, from.Run(ctx, "MGET", "{k}a", "{k}b"), "TRYAGAIN")
	must(t, move.Finish(ctx))
	wantError(t, from.Run(ctx, "GET", "{k}b"), "MOVED")
	must(t, g.Settle(ctx))

	replicas, err := g.ReplicasOf(ctx, to)
	must(t, err)
	must(t, g.Failover(ctx, replicas[0]))
	wantValue(t, replicas[0], "{k}b", "2")

	replicas[0].Freeze()
	must(t, g.Failover(ctx, to))
	wantValue(t, to, "{k}a", "1")
	replicas[0].Thaw()
	must(t, g.Settle(ctx))
	wantError(t, replicas[0].Run(ctx, "GET", "{k}a"), "MOVED")
}
