package mysql

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/mirror/database/sourcetest"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/view"
)

func TestADamagedBinlogIsLeftBehind(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor stack.Flavor) {
		f := newFixture(t, flavor, contacts, idsView("contacts")).start()
		source := f.Source()
		f.New = func(database.Config) (database.Source, error) { return source, nil }
		for id, damage := range []func(file *os.File, end int64) error{
			func(file *os.File, end int64) error { return file.Truncate(end - 10) },
			func(file *os.File, end int64) error { _, err := file.WriteAt([]byte("torn"), end-10); return err },
		} {
			f.Stop()
			f.Exec(sourcetest.InsertContacts(id, id))
			status := f.status()
			f.Exec("FLUSH BINARY LOGS")
			file, err := os.OpenFile(filepath.Join(f.value("SELECT @@datadir"), status.file), os.O_WRONLY, 0)
			f.Must(err)
			f.Must(damage(file, int64(offsetOf(status.end))))
			f.Must(file.Close())
			for range 2 {
				if gap := f.restart(); gap != "" || f.AwaitEnd() == nil {
					t.Fatalf("the stream got past the damage, with the gap %q", gap)
				}
			}
			f.expectOneGap("cannot be read past")
			f.Expect(sourcetest.InsertContacts(10+id, 10+id), inserted(10+id))
		}
	})
}

func TestAServerThatLeavesChangesOutOfItsBinlogIsRefused(t *testing.T) {
	t.Parallel()
	_, f := ownServer(t, stack.MySQLConfig{Settings: map[string]string{"binlog_ignore_db": "mysql", "log_slave_updates": "OFF"}})
	for _, name := range []string{"binlog filters", "log_slave_updates"} {
		if found := f.Finding(name); found.Level != database.Failed {
			t.Errorf("%+v is no failure", found)
		}
	}
	_, err := f.Source().Open(f.Ctx)
	f.ExpectText(fmt.Sprint(err), "log_slave_updates")
}

// A statement counts as one of the database in use, whichever table it names.
func TestAFilterWouldHideATruncate(t *testing.T) {
	t.Parallel()
	_, f := ownServer(t, stack.MySQLConfig{Flavor: stack.MariaDB, Settings: map[string]string{"binlog_do_db": "db1"}})
	f.start().Expect("USE mysql; TRUNCATE db1.contacts; USE db1")
	f.ExpectText(f.Describe()[0].Problem, "binlog_do_db")
}

func TestAnEncryptedBinlog(t *testing.T) {
	t.Parallel()
	keys := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(keys, []byte("1;"+strings.Repeat("a7", 32)), 0o600); err != nil {
		t.Fatal(err)
	}
	_, f := ownServer(t, stack.MySQLConfig{Flavor: stack.MariaDB, Settings: map[string]string{
		"plugin_load_add": "file_key_management", "file_key_management_filename": keys, "encrypt_binlog": "ON",
	}})
	f.Config.Views[0] = view.Definition{Name: "v0", Table: "contacts", Columns: []string{"id"}}
	f.start()
	for id, between := range []string{"DO 0", "FLUSH BINARY LOGS", "DO 0"} {
		f.Expect(between+";"+sourcetest.InsertContacts(id, id), inserted(id))
		f.AcknowledgeAll()
		if gap := f.restart(); gap != "" {
			t.Fatal(gap)
		}
	}
}

func TestTheDefaultsOfSessionsDoNotMatter(t *testing.T) {
	f := newFixture(t, stack.MariaDB, contacts+";"+sourcetest.InsertContacts(1, 1), idsView("contacts"))
	f.setGlobal("tx_read_only", "ON")
	f.setGlobal("idle_readonly_transaction_timeout", "1")
	f.start()
	// The server has sent all the rows long before a slow reader has taken them.
	f.Must(f.Session.Read(f.Ctx, mirror.Query{Build: f.Describe()[0].Build}, func(*mirror.Row) error {
		time.Sleep(1500 * time.Millisecond)
		return nil
	}))
}

func TestAGeneratedPrimaryKeyThatTheServerHides(t *testing.T) {
	f := newFixture(t, stack.OracleMySQL, "/*!80030 SET sql_generate_invisible_primary_key = ON */; CREATE TABLE t (id int NOT NULL UNIQUE)", view.Definition{Table: "t"})
	if f.since("has them", "", 8, 0, 30) != "" {
		f.setGlobal("show_gipk_in_create_table_and_information_schema", "OFF")
	}
	f.start().Follow("INSERT INTO t VALUES (7)")
}

func TestAServerWithoutTLSSaysWhatToDo(t *testing.T) {
	f := newFixture(t, stack.MariaDB, "")
	f.Config.URL = strings.Replace(f.Config.URL, "ssl-mode=disabled", "ssl-mode=verify_identity", 1)
	_, err := f.Source().Check(f.Ctx)
	f.ExpectText(fmt.Sprint(err), "ssl-mode=disabled")
}
