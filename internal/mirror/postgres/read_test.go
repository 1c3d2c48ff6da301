package postgres

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/view"
)

func TestEveryKindOfKeyIsFoundByItsSpelling(t *testing.T) {
	keys := map[string][]string{
		"int8": {"-9223372036854775808", "0"}, "numeric": {"1.50", "100.0", "NaN"}, "numeric(5, 2)": {"1.5"}, "float8": {"1e-7", "1e20", "Infinity"},
		"float4": {"0.1", "3e38"}, "text": {"", "NULL", ` a"b\c:{d},`, "é\n"}, "varchar(5)": {"a", "a ", "A"},
		"char(4)": {"", "ab"}, "citext": {"a", "A"}, "uuid": {"A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"}, "bool": {"t", "f"},
		"timestamptz": {"2024-03-01 08:15:00.5+08", "0044-03-15 BC", "infinity"}, "timestamp": {"2024-03-01"},
		"date": {"2024-03-01", "0001-01-01 BC"}, "timetz": {"10:00+02"}, "interval": {"1 day", "24 hours"},
		"bytea": {`\x00ff`, ""}, "inet": {"::1", "10.0.0.1/8"}, "cidr": {"10.0.0.0/8"}, "bit(3)": {"101"}, "oid": {"7"},
		"money": {"1000.5"}, "mood": {"ok", "so so"}, "positive": {"5"}, "int4range": {"[1,5)", "empty"}, "name": {"n"},
	}
	types := slices.Sorted(maps.Keys(keys))
	schema := `CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('ok', 'so so'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);`
	var views []view.Definition
	for i, name := range types {
		table := fmt.Sprint("t", i)
		schema += fmt.Sprintf("CREATE TABLE %s (id serial PRIMARY KEY, k %s, c text DEFAULT 'x:y');", table, name)
		for _, value := range keys[name] {
			schema += fmt.Sprintf("INSERT INTO %s (k) VALUES (%s);", table, literal(value))
		}
		views = append(views, view.Definition{Table: table, Key: []string{"k"}}, view.Definition{Table: table, Key: []string{"c", "k"}})
	}
	f := newFixture(t, schema, views...).start()
	junk := [][]byte{[]byte("junk"), []byte("-1"), []byte("\xff"), []byte("a\x00"), []byte("1e999999"), []byte(`x\:y:junk`), []byte(`x\`), []byte(strings.Repeat("9", 200))}
	for i, table := range f.Describe() {
		read := func(keys [][]byte) (found []*mirror.Row) {
			f.Must(f.Session.Read(f.Ctx, mirror.Query{View: i, Build: table.Build, Keys: keys}, func(row *mirror.Row) error {
				found = append(found, row.Clone())
				return nil
			}))
			return found
		}
		all := read(nil)
		if len(all) != len(keys[types[i/2]]) || len(read([][]byte{})) != 0 {
			t.Fatalf("%s: the table has %d rows, or no keys find some", types[i/2], len(all))
		}
		for n, row := range all {
			asked := [][]byte{row.Key, row.Key}
			if n == 0 {
				asked = append(asked, junk...)
			}
			if found := read(asked); len(found) != 1 || string(found[0].JSON) != string(row.JSON) {
				t.Errorf("%s: key %q finds %d rows", types[i/2], row.Key, len(found))
			}
		}
	}
}

func TestManyKeysAreReadThroughTheIndex(t *testing.T) {
	f := newFixture(t, contacts+`; INSERT INTO contacts SELECT i, i, i FROM generate_series(1, 20000) i;
		CREATE INDEX ON contacts (username); ANALYZE contacts`,
		contactsView(), view.Definition{Table: "contacts", Key: []string{"username", "id"}}).start()
	scans := func() string {
		f.exec("SELECT pg_stat_force_next_flush()")
		return f.texts("SELECT seq_tup_read::text FROM pg_stat_user_tables")[0]
	}
	scans()
	before := scans()
	var single, composite []string
	for i := 1; i <= 10000; i++ {
		single, composite = append(single, fmt.Sprint(i)), append(composite, fmt.Sprint(i, ":", i))
	}
	if a, b := f.Read(0, single...), f.Read(1, composite...); len(a) != 10000 || len(b) != 10000 {
		t.Errorf("found %d and %d rows", len(a), len(b))
	}
	f.Stop()
	f.await("SELECT idx_tup_fetch + seq_tup_read - $1::text::int8 >= 20000 FROM pg_stat_user_tables", before)
	if after := scans(); after != before {
		t.Errorf("rows read in sequence went from %s to %s", before, after)
	}
}

func TestReadWaitsOutATruncateAndNeverSeesAnEmptyTable(t *testing.T) {
	f := newFixture(t, contacts+"; INSERT INTO contacts VALUES (1)", contactsView()).start()
	q, writer := mirror.Query{Build: f.Describe()[0].Build}, f.connect()
	f.execOn(writer, "BEGIN; TRUNCATE contacts; INSERT INTO contacts VALUES (2)")
	read := make(chan error, 1)
	go func() { read <- f.Session.Read(f.Ctx, q, func(*mirror.Row) error { return nil }) }()
	f.await("EXISTS (SELECT FROM pg_locks WHERE relation = 'contacts'::regclass AND NOT granted)")
	f.Describe() // It must not queue for the lock too.
	f.execOn(writer, "COMMIT")
	if err := <-read; !errors.Is(err, mirror.ErrSchemaChanged) {
		t.Errorf("Read gave %v", err)
	}
}

func TestReadOutlastsTheRolesTimeOutsAndStopsWhenAsked(t *testing.T) {
	t.Parallel()
	f := newFixture(t, contacts+"; INSERT INTO contacts SELECT i, repeat('x', 500) FROM generate_series(1, 50000) i", contactsView())
	database := f.db.Config().Database
	for _, name := range f.texts("SELECT name FROM pg_settings WHERE name IN ('statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout', 'idle_session_timeout')") {
		f.exec(fmt.Sprintf("ALTER DATABASE %s SET %s = '5s'", database, name))
	}
	q, found := mirror.Query{Build: f.start().Describe()[0].Build}, 0
	f.Must(f.Session.Read(f.Ctx, q, func(*mirror.Row) error {
		if found++; found == 1 {
			time.Sleep(5500 * time.Millisecond)
		}
		return nil
	}))
	if found != 50000 {
		t.Errorf("read %d rows", found)
	}
	if err := f.Session.Read(f.Ctx, q, func(*mirror.Row) error { return io.EOF }); !errors.Is(err, io.EOF) {
		t.Errorf("Read gave %v", err)
	}
	f.exec("ALTER TABLE contacts ADD unlocked int")
	f.CatchUp()
}
