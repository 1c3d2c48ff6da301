package mirror_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/postgres"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/view"
)

var shared stacktest.Shared

func TestMain(m *testing.M) { shared.Main(m) }

// patience is far more than anything should take, even on a busy machine.
const patience = 90 * time.Second

const contactsTable = `CREATE TABLE contacts (id int PRIMARY KEY, username text, id_no text, n int NOT NULL DEFAULT 0)`

const someContacts = `CREATE INDEX ON contacts (username);
	INSERT INTO contacts SELECT i, 'user' || i % 300, 'no' || i % 700 FROM generate_series(1, 2000) i`

var contacts = view.Definition{Name: "contacts", Table: "contacts", Key: []string{"username"}, Lookups: []string{"id_no"}}

// A fixture is a mirror between a real database and a real grid.
type fixture struct {
	*testing.T
	*mirror.Mirror
	url     string
	db      *pgxpool.Pool
	servers *stack.Grid
	client  *grid.Client
	reader  *view.Reader
	config  mirror.Config
	metrics *prometheus.Registry
	// rowLimit replaces the mirror's own, unless it is zero.
	rowLimit int
	// shards lists the fixtures of all the grid's sources, if there are several. halt ends underWrites' writes.
	shards []*fixture
	halt   func()
	// ended gives Run's error, and stop brings that about and returns it.
	ended chan error
	stop  func() error
}

// newFixture makes a database with the given schema, and does not start the mirror. A zero url
// means the shared server.
func newFixture(t *testing.T, url string, shape stack.GridConfig, schema ...string) *fixture {
	if url == "" {
		url = shared.Database(t)
	}
	f := &fixture{T: t, servers: stacktest.Grid(t, shape)}
	f.connect(url)
	f.exec(schema...)
	f.config = mirror.Config{
		Product: "test", Name: "main", Views: []view.Definition{contacts}, Grid: grid.Options{Addrs: f.servers.Addrs()},
		SpillDir: t.TempDir(), RollingShare: 1, RollingPeriod: 500 * time.Millisecond, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	var err error
	f.client, err = grid.Connect(t.Context(), f.config.Grid)
	f.must(err)
	f.reader = view.NewReader(f.client)
	var reading sync.WaitGroup
	reading.Go(func() { f.reader.Run(t.Context()) })
	t.Cleanup(func() { reading.Wait(); f.client.Close() })
	return f
}

// mirrored returns a running mirror of some contacts in a single server.
func mirrored(t *testing.T) *fixture {
	t.Parallel()
	f := newFixture(t, "", stack.GridConfig{}, contactsTable, someContacts)
	f.start()
	f.awaitExact()
	return f
}

func (f *fixture) connect(url string) {
	db, err := pgxpool.New(context.Background(), url)
	f.must(err)
	f.Cleanup(db.Close)
	f.url, f.db = url, db
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) exec(statements ...string) {
	f.Helper()
	for _, sql := range statements {
		_, err := f.db.Exec(f.Context(), sql)
		f.must(err)
	}
}

// command runs a grid command whose first argument is its key.
func (f *fixture) command(args ...string) string {
	f.Helper()
	reply, err := f.client.Command(f.Context(), grid.Slot(args[1]), args...)
	f.must(err)
	return string(reply.Bytes())
}

// start runs a new mirror with the fixture's configuration.
func (f *fixture) start() {
	f.Helper()
	source, err := postgres.New(postgres.Config{Product: f.config.Product, Name: f.config.Name, URL: f.url, Views: f.config.Views, Prepare: true, Log: f.config.Log})
	f.must(err)
	f.must(source.Prepare(f.Context()))
	f.metrics = prometheus.NewRegistry()
	f.config.Source, f.config.Metrics = source, f.metrics
	m := mirror.New(f.config)
	if f.rowLimit > 0 {
		m.LimitRows(f.rowLimit)
	}
	ctx, cancel := context.WithCancel(f.Context())
	ended := make(chan error, 1)
	go func() { ended <- m.Run(ctx); close(ended) }()
	stop := func() error { cancel(); return <-ended }
	f.Mirror, f.ended, f.stop = m, ended, stop
	f.Cleanup(func() { _ = stop() })
}

func (f *fixture) restart() {
	f.Helper()
	f.must(f.stop())
	f.start()
}

// eventually waits until check has nothing to say.
func (f *fixture) eventually(check func() error) {
	f.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			f.Fatalf("%v\nstatus: %+v", err, f.Status())
		}
	}
}

// awaitStatus waits until the status, as JSON, has some text.
func (f *fixture) awaitStatus(text string) {
	f.Helper()
	f.eventually(func() error {
		if status, _ := json.Marshal(f.Status()); !bytes.Contains(status, []byte(text)) {
			return fmt.Errorf("the status does not have %q", text)
		}
		return nil
	})
}

// count sums a metric over the series that have a label with the given value.
func (f *fixture) count(name, labelValue string) (sum int) {
	families, err := f.metrics.Gather()
	f.must(err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			for _, label := range m.GetLabel() {
				if family.GetName() == "siding_mirror_"+name && label.GetValue() == labelValue {
					sum += int(m.GetCounter().GetValue() + m.GetGauge().GetValue())
				}
			}
		}
	}
	return sum
}

// awaitRebuild waits for a rebuild with the given cause.
func (f *fixture) awaitRebuild(cause string) {
	f.Helper()
	f.eventually(func() error {
		if f.count("rebuilds_total", cause) == 0 {
			return errors.New("no rebuild for " + cause)
		}
		return nil
	})
}

// awaitStream waits until the grid has all that is committed.
func (f *fixture) awaitStream() {
	f.Helper()
	var position string
	f.must(f.db.QueryRow(f.Context(), "SELECT pg_current_wal_lsn()::text").Scan(&position))
	f.eventually(func() error { return f.reader.Wait(f.Context(), f.config.Views[0].Name, position) })
}

// awaitExact waits until the view of contacts is served, and is what the database says.
func (f *fixture) awaitExact() {
	f.Helper()
	f.eventually(func() error {
		if s := f.Status(); s.Views[0].State != view.Ready || s.Views[0].Work != nil {
			return errors.New("the view is not ready")
		}
		return errors.Join(f.reader.Ready(f.Context(), []string{"contacts"}), f.compare())
	})
}

// compare checks every key of the view of contacts against the database's own JSON, with no help
// from the mirror.
func (f *fixture) compare() error {
	want, got := map[[2]string]map[string]json.RawMessage{}, map[[2]string]map[string]json.RawMessage{}
	parse := func(text []byte) (row map[string]json.RawMessage) { _ = json.Unmarshal(text, &row); return row }
	var key, field, value string
	databases := map[string]*pgxpool.Pool{"": f.db}
	if len(f.shards) > 1 {
		clear(databases)
		for _, shard := range f.shards {
			databases[shard.config.Name+":"] = shard.db
		}
	}
	for prefix, db := range databases {
		rows, _ := db.Query(f.Context(), `
			SELECT 'contacts:' || username, $1::text || id, to_jsonb(c)::text FROM contacts c WHERE username IS NOT NULL
			UNION ALL SELECT 'siding:by:contacts:id_no:' || id_no, octet_length(username) || ':' || username || $1 || id, ''
			FROM contacts WHERE username IS NOT NULL AND id_no IS NOT NULL`, prefix)
		if _, err := pgx.ForEachRow(rows, []any{&key, &field, &value}, func() error {
			want[[2]string{key, field}] = parse([]byte(value))
			return nil
		}); err != nil {
			return err
		}
	}
	topology, err := f.client.Refresh(f.Context())
	if err != nil {
		return err
	}
	for _, group := range topology.Groups {
		keys, err := f.client.CommandAt(f.Context(), group.Primary, "KEYS", "*contacts:*")
		if err != nil {
			return err
		}
		for element := range keys.Elements() {
			key := string(element.Bytes())
			hash, err := f.client.Command(f.Context(), grid.Slot(key), "HGETALL", key)
			if err != nil {
				return err
			}
			for i := 0; i < hash.Len() && !strings.HasPrefix(key, view.NullPrefix("contacts")); i += 2 {
				got[[2]string{key, string(hash.Index(i).Bytes())}] = parse(hash.Index(i + 1).Bytes())
			}
		}
	}
	for entry, row := range want {
		if other, found := got[entry]; !found || !reflect.DeepEqual(row, other) {
			return fmt.Errorf("%s is %s in the grid (found: %v) and %s in the database", entry, other, found, row)
		}
		delete(got, entry)
	}
	for entry := range got {
		return fmt.Errorf("the grid has %s and %d other strays", entry, len(got)-1)
	}
	return nil
}

// underWrites runs a scenario while contacts are inserted, changed, moved and deleted. Afterwards
// the grid must be exact, and no check may have found a difference.
func (f *fixture) underWrites(scenario func()) {
	f.Helper()
	ctx, cancel := context.WithCancel(f.Context())
	var writing sync.WaitGroup
	defer writing.Wait()
	defer cancel()
	db := f.db
	f.halt = cancel
	writing.Go(func() {
		statements := []string{
			"INSERT INTO contacts (id, username, id_no) VALUES ($1, 'user' || $2::int, 'no' || $2::int) ON CONFLICT DO NOTHING",
			"UPDATE contacts SET n = $2 WHERE id = $1",
			"UPDATE contacts SET username = nullif('user' || $2::int % 50, 'user0') WHERE id = $1",
			"UPDATE contacts SET id_no = 'no' || $2::int WHERE id = $1",
			"UPDATE contacts SET id = 2000 + $2 WHERE id = $1",
			"DELETE FROM contacts WHERE id = $1 AND $2::int < 200",
		}
		for random := rand.New(rand.NewPCG(1, 2)); ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
			// A scenario may break the database, and a key may be taken.
			_, _ = db.Exec(f.Context(), statements[random.IntN(len(statements))], random.IntN(2500), random.IntN(400))
		}
	})
	scenario()
	cancel()
	writing.Wait()
	f.awaitExact()
	result, err := f.Verify(f.Context(), "contacts", false, mirror.Series{})
	f.must(err)
	if result.Differing > 0 || result.SourceRows != result.GridRows {
		f.Errorf("the full check disagrees: %+v", result)
	}
}

func (f *fixture) expectNoDifferences() {
	f.Helper()
	if n := f.count("differences_total", "contacts"); n > 0 {
		f.Errorf("the checks reported %d differences: %+v", n, f.Status().Events)
	}
}

func (f *fixture) read(name, key string) (string, error) {
	rows, err := f.reader.AppendByKey(f.Context(), nil, name, view.Key{[]byte(key)})
	return string(rows), err
}
