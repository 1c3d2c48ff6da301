package stack_test

import (
	"errors"
	"testing"

	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func TestMySQLSurvivesACrashAndFeedsAReplica(t *testing.T) {
	t.Parallel()
	for _, flavor := range stack.Flavors() {
		t.Run(string(flavor), func(t *testing.T) {
			ctx := t.Context()
			primary := stacktest.MySQL(t, stack.MySQLConfig{Flavor: flavor})
			db := stacktest.OpenMySQL(t, stacktest.Database(t, primary))
			if _, err := db.ExecContext(ctx, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)"); err != nil {
				t.Fatal(err)
			}
			primary.Kill()
			if err := primary.Restart(ctx); err != nil {
				t.Fatal(err)
			}
			replica := stacktest.MySQLReplica(t, primary)
			if err := errors.Join(
				primary.Exec(ctx, "INSERT INTO db1.t VALUES (2)"), replica.CatchUp(ctx, primary), replica.Promote(ctx),
				primary.Exec(ctx, "INSERT INTO db1.t VALUES (4)"), replica.Exec(ctx, "INSERT INTO db1.t VALUES (8)"),
			); err != nil {
				t.Fatal(err)
			}
			client, err := replica.Client(ctx, "db1", "--skip-column-names", "--execute=SELECT SUM(id) FROM t")
			if err != nil {
				t.Fatal(err)
			}
			if sum, err := client.Output(); err != nil || string(sum) != "11\n" {
				t.Errorf("the promoted replica's rows add up to %q, %v; want 11", sum, err)
			}
		})
	}
}
