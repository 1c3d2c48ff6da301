package postgres

import (
	"testing"

	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/stack"
)

func unlimited() stack.PostgresConfig {
	return stack.PostgresConfig{Settings: map[string]string{limitSetting: "-1"}}
}

func TestTheLogGetsALimitUnlessThatIsAnothersToDecide(t *testing.T) {
	_, f := ownServer(t, unlimited())
	is := func(level database.Level, preparable bool, detail string) {
		t.Helper()
		found := f.Finding(limitSetting)
		if f.ExpectText(found.Detail, detail); found.Level != level || found.Preparable != preparable || level == database.Failed && !found.Precaution {
			t.Errorf("found %+v", found)
		}
	}
	preparingLeavesIt := func() {
		t.Helper()
		f.Must(f.source().Prepare(f.Ctx))
		if set := f.texts("SELECT setting FROM pg_file_settings WHERE sourcefile LIKE '%.auto.conf'"); len(set) > 0 {
			t.Fatalf("it was set to %v", set)
		}
	}
	is(database.Failed, true, "mirror.unlimited_log")

	url := f.Config.URL
	f.exec("CREATE ROLE plain LOGIN REPLICATION")
	f.Config.URL += "&user=plain"
	is(database.Failed, false, "set a size")
	f.Config.URL = url

	f.exec("SELECT pg_create_physical_replication_slot('standby')")
	is(database.Failed, false, "binds slot standby too")
	preparingLeavesIt()
	f.exec("SELECT pg_drop_replication_slot('standby')")

	f.Config.UnlimitedLog = true
	is(database.Warning, false, "allows")
	preparingLeavesIt()
	f.start().Stop()

	// A restart is not refused, and prepares as a first start does.
	f.Config.UnlimitedLog = false
	is(database.Warning, true, "nothing limits")
	f.Config.Prepare = true
	f.Open()
	f.await("SELECT current_setting($1) = '10GB'", limitSetting)
	is(database.OK, false, "10GB")
}
