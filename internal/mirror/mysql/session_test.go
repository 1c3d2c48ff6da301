package mysql

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/mirror/database/sourcetest"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/view"
)

func (f *fixture) status() logStatus {
	f.T.Helper()
	source, err := New(f.Config)
	f.Must(err)
	status, err := withConn(f.Ctx, source.target, func(c *conn) (logStatus, error) {
		server, err := readServer(f.Ctx, c)
		f.Must(err)
		return server.readLogStatus(f.Ctx, c)
	})
	f.Must(err)
	return status
}

// purge removes every binlog but a new one. The server keeps a file for a moment after its last use.
func (f *fixture) purge() {
	f.T.Helper()
	f.Exec("FLUSH BINARY LOGS")
	current := f.status().file
	f.Must(database.Poll(f.Ctx, func() (bool, error) {
		f.Exec("PURGE BINARY LOGS TO '" + current + "'")
		rows, err := f.db.QueryContext(f.Ctx, "SHOW BINARY LOGS")
		f.Must(err)
		defer rows.Close()
		return rows.Next() && !rows.Next(), rows.Err()
	}))
}

func TestAnIdleSourceWritesNoBookmarks(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor stack.Flavor) {
		f := newFixture(t, flavor, contacts+"; CREATE TABLE other (id int)", idsView("contacts")).start()
		f.Exec(sourcetest.InsertContacts(1, 1))
		f.AcknowledgeAll()
		f.Exec("INSERT INTO other VALUES (1)")
		end := f.CatchUp()
		for range 3 {
			f.Must(f.Session.Acknowledge(f.Ctx, f.CatchUp()))
			f.Describe()
			f.Read(0)
		}
		if now := f.CatchUp(); now != end {
			t.Errorf("the binlog grew by %d bytes", now-end)
		}
	})
}

func TestLosingTheLockEndsTheSession(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor stack.Flavor) {
		f := newFixture(t, flavor, contacts, idsView("contacts")).start()
		f.Exec("KILL " + f.value("SELECT IS_USED_LOCK('"+f.Session.(*session).source.lock+"')"))
		if err := f.Session.Acknowledge(f.Ctx, 0); err == nil || f.AwaitEnd() == nil {
			t.Error("the session goes on")
		}
		f.Exec("UPDATE siding_bookmarks SET version = 2")
		f.ExpectText(f.Finding("bookmark").Detail, "format 2", "upgrade Siding")
	})
}

func TestTheServersLife(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, flavor stack.Flavor) {
		t.Parallel()
		server, f := ownServer(t, stack.MySQLConfig{Flavor: flavor, TLS: true})
		f.Config.Views[0] = view.Definition{Name: "v0", Table: "contacts", Columns: []string{"id"}}
		id := 0
		insert := func() string { id++; return sourcetest.InsertContacts(id, id) }
		reboot := func(stop func()) {
			t.Helper()
			f.AcknowledgeAll()
			f.Exec(insert())
			stop()
			f.ExpectText(fmt.Sprint(f.AwaitEnd() != nil), "true")
			f.Must(server.Restart(f.Ctx))
			f.db = f.connect()
		}
		resume := func() {
			t.Helper()
			if gap := f.restart(); gap != "" {
				t.Fatal(gap)
			}
		}
		untrusting, _, _ := strings.Cut(f.Config.URL, "?")
		_, err := Discover(f.Ctx, untrusting+"?ssl-mode=verify_identity")
		f.ExpectText(fmt.Sprint(err), "ssl-ca=FILE")
		f.start().Expect(insert(), inserted(id))

		reboot(server.Stop)
		resume()
		f.Expect("", inserted(id))
		reboot(server.Kill)
		resume()
		f.Expect("", inserted(id), "v0 lost")
		reboot(server.Kill)
		f.Exec("SET GLOBAL sync_binlog = 1, GLOBAL innodb_flush_log_at_trx_commit = 1")
		resume()
		f.Expect("", inserted(id))

		// Files that have been read may go, even without a change since, and without checksums.
		f.AcknowledgeAll()
		f.Exec("SET GLOBAL binlog_checksum = NONE")
		f.purge()
		f.AcknowledgeAll()
		resume()
		if rows := f.Read(0); len(rows) != id {
			t.Errorf("read %v", rows)
		}
		f.Expect(insert(), inserted(id))

		for gap, lose := range map[string]func(){
			"purged": f.purge,
			"reset": func() {
				f.Exec(f.since("RESET BINARY LOGS AND GTIDS", "RESET MASTER", 8, 2) + fmt.Sprint(" TO ", fileOf(f.status().end)))
			},
		} {
			before := f.Session.Start()
			f.AcknowledgeAll()
			f.Stop()
			lose()
			f.ExpectText(f.Finding("bookmark").Detail, gap)
			if f.ExpectText(f.restart(), gap); f.Session.Start().Generation == before.Generation {
				t.Errorf("after the binlog was %s, the generation is the same", gap)
			}
			f.Expect(insert(), inserted(id))
		}
	})
}

func TestFailoverStartsANewGeneration(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, flavor stack.Flavor) {
		t.Parallel()
		primary, f := ownServer(t, stack.MySQLConfig{Flavor: flavor})
		before := f.start().Session.Start()
		f.Follow(sourcetest.InsertContacts(1, 5))
		f.AcknowledgeAll()
		f.commitThatWaitsForAReplica()
		replica := stacktest.MySQLReplica(t, primary)
		f.Exec("SET GLOBAL read_only = ON")
		f.ExpectText(f.AwaitEnd().Error(), "read-only")

		f.Config.URL = replica.DatabaseURL("db1")
		_, err := f.Source().Open(f.Ctx)
		f.ExpectText(fmt.Sprint(err), "point the URL at the primary")
		primary.Kill()
		f.Must(replica.Promote(f.Ctx))
		f.db = f.connect()
		if f.ExpectText(f.restart(), "failed over"); f.Session.Start().Generation == before.Generation {
			t.Error("the generation is the same")
		}
		f.Follow("UPDATE contacts SET username = 'z'")
	})
}

// commitThatWaitsForAReplica checks that no read misses a commit that is logged and not yet visible.
func (f *fixture) commitThatWaitsForAReplica() {
	setting := f.choose("rpl_semi_sync_source_", "rpl_semi_sync_master_")
	f.Exec(f.choose("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'", "SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC"))
	f.Exec("SET GLOBAL " + setting + "timeout = 600000, GLOBAL " + setting + "enabled = ON")
	writer := f.connect()
	var running sync.WaitGroup
	defer running.Wait()
	release := func() { f.Exec("SET GLOBAL " + setting + "enabled = OFF") }
	defer release()
	running.Go(func() {
		if _, err := writer.ExecContext(f.Ctx, sourcetest.InsertContacts(6, 6)); err != nil {
			f.T.Error(err)
		}
	})
	f.AwaitStream(func() bool { return len(f.Recorded) == 1 })
	limited, cancel := context.WithTimeout(f.Ctx, 500*time.Millisecond)
	defer cancel()
	if err := f.Session.Read(limited, mirror.Query{Build: f.Describe()[0].Build}, func(*mirror.Row) error { return nil }); !errors.Is(err, context.DeadlineExceeded) {
		f.T.Errorf("Read returned %v while a delivered commit was invisible", err)
	}
	release()
	if rows := f.Read(0); len(rows) != 6 {
		f.T.Errorf("read %v", rows)
	}
}

func TestTheFixesOfCheckMendAPlainServerAndUser(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, flavor stack.Flavor) {
		t.Parallel()
		settings := map[string]string{"binlog_format": "MIXED", "binlog_row_metadata": "MINIMAL", "lower_case_table_names": "1"}
		if flavor == stack.OracleMySQL {
			settings["gtid_mode"], settings["enforce_gtid_consistency"], settings["loose_innodb_native_foreign_keys"] = "OFF", "OFF", "ON"
		}
		_, f := ownServer(t, stack.MySQLConfig{Flavor: flavor, Settings: settings})
		f.Exec(`CREATE TABLE Parent (id int PRIMARY KEY); CREATE TABLE old (id int PRIMARY KEY) ENGINE=MyISAM;
			ALTER TABLE contacts ADD parent int, ADD FOREIGN KEY (parent) REFERENCES Parent (id) ON DELETE CASCADE;
			CREATE USER 'o''neil'@'%' IDENTIFIED BY 's3cr@t'; GRANT SELECT ON old TO 'o''neil'@'%'`)
		f.Config.Views[0].Table = "CONTACTS"
		f.Config.Views = append(f.Config.Views, view.Definition{Name: "v1", Table: "old"})
		u, err := url.Parse(f.Config.URL)
		f.Must(err)
		u.User, u.RawQuery = url.UserPassword("o'neil", "s3cr@t"), ""
		f.Config.URL = u.String()
		for range 3 { // A table's faults show once it can be read.
			for _, found := range f.Findings() {
				if !found.Preparable {
					f.Exec(found.Fix)
				}
			}
		}
		f.Exec("SET binlog_format = ROW")
		f.start()
		for _, found := range f.Findings() {
			if found.Level != database.OK && !strings.Contains(found.Detail, "foreign keys") {
				t.Errorf("%+v is left", found)
			}
		}
		f.Follow("INSERT INTO parent VALUES (1); INSERT INTO contacts VALUES (1, 'a', 'A', 1); INSERT INTO old VALUES (1)")
		f.Expect("DELETE FROM PARENT", "v0 lost")
		f.Expect("TRUNCATE OLD", "v1 lost")
		f.AcknowledgeAll()
		f.Stop()
		f.Must(database.Poll(f.Ctx, func() (bool, error) {
			err = f.Source().Drop(f.Ctx)
			return !errors.Is(err, mirror.ErrLocked), nil
		}))
		f.Must(err)

		u.User = url.UserPassword("o'neil", "wr0ng")
		f.Config.URL = u.String()
		if _, err := f.Source().Check(f.Ctx); err == nil || strings.Contains(err.Error(), "wr0ng") {
			t.Errorf("a wrong password gave %v", err)
		}
	})
}

func TestTablesThatCannotBeMirroredSayWhy(t *testing.T) {
	onBoth(t, func(t *testing.T, flavor stack.Flavor) {
		problems := map[string]view.Definition{
			"does not exist": {Table: "absent"}, "is a view": {Table: "v"}, "no primary key": {Table: "heap"}, "backticks": {Table: "a-b"},
			"not the name": {Table: "`a `"}, "did you mean": {Table: "t", Key: []string{"iid"}}, "holds JSON": {Table: "t", Key: []string{"j"}},
			"twice": {Table: "t", Columns: []string{"id", "ID"}}, "not among": {Table: "t", Columns: []string{"j"}, Lookups: []string{"id"}},
		}
		var texts []string
		var views []view.Definition
		for text, def := range problems {
			texts, views = append(texts, text), append(views, def)
		}
		f := newFixture(t, flavor, "CREATE TABLE t (id int PRIMARY KEY, j json, n int, INDEX (n)); CREATE VIEW v AS SELECT id FROM t;"+
			"CREATE TABLE heap (id int UNIQUE); CREATE TABLE `a-b` (id int NOT NULL UNIQUE)", views...).start()
		for i, table := range f.Describe() {
			f.ExpectText(table.Problem, texts[i])
		}
		tables, err := Discover(f.Ctx, f.Config.URL)
		f.Must(err)
		if len(tables) != 3 || tables[0].Name != "`a-b`" || tables[0].Problem != "" || tables[1].Problem == "" || !slices.Equal(tables[2].Indexed, []string{"id", "n"}) {
			t.Errorf("discovered %+v", tables)
		}
	})
}
