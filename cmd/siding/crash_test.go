package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/view"
)

var seed = flag.Uint64("seed", 1, "seeds the writes and the moments of the kills")

const (
	crashRows = 20_000
	// Rolling checks are off, so that nothing mends a fault before the comparison sees it.
	crashConfig = `
sources: {main: %q}
views:
  contacts: {key: username, lookups: [id_no]}
mirror: {load_rate: %d, rolling_check: off, full_check: off}
api: {listen: 127.0.0.1:0}
console: {listen: 127.0.0.1:0}
`
	// At this rate a load cannot end within the test's patience.
	crawl = 20
)

// A crashSite is a directory in which siding up is started and killed again and again.
type crashSite struct {
	*testing.T
	dir, source string
	config      *config.Config
	runs        int
}

// newCrashSite returns a site with a table of contacts, and a connection to its database.
func newCrashSite(t *testing.T) (*crashSite, *pgx.Conn) {
	server, err := postgres()
	if err != nil {
		t.Fatal(err)
	}
	s := &crashSite{T: t, dir: stacktest.Dir(t), source: stacktest.Database(t, server)}
	t.Cleanup(func() { s.must(killLocalGrids(s.dir)) })
	db, err := pgx.Connect(t.Context(), s.source)
	s.must(err)
	t.Cleanup(func() { _ = db.Close(context.Background()) })
	_, err = db.Exec(t.Context(), fmt.Sprintf(`
		CREATE TABLE contacts (id int PRIMARY KEY, username text, id_no text, balance numeric, note text, at timestamptz);
		ALTER TABLE contacts ALTER note SET STORAGE EXTERNAL;
		INSERT INTO contacts SELECT i, 'user' || i %% 2500, 'N' || i %% 9000, i / 7.0, repeat('n', (i %% 100 = 0)::int * 3000), now()
		FROM generate_series(1, %d) i`, crashRows))
	s.must(err)
	return s, db
}

func TestKillsAtRandomMomentsLoseNothing(t *testing.T) {
	t.Parallel()
	s, db := newCrashSite(t)
	writing, stopWriting := context.WithCancel(t.Context())
	var writer errgroup.Group
	writer.Go(func() error { return writeAtRandom(writing, db, rand.New(rand.NewPCG(*seed, 1))) })
	defer func() { stopWriting(); _ = writer.Wait() }()
	random := rand.New(rand.NewPCG(*seed, 2))

	// The first kill is certain to fall inside the load; the next ones fall at random points of it.
	d := s.start(crawl)
	s.must(d.awaitLog("msg=loading"))
	d.signal(syscall.SIGKILL)
	for range 4 {
		d = s.start(3 * crashRows)
		s.awaitLoaded(random.Float64())
		d.signal(syscall.SIGKILL)
	}
	d = s.start(0)
	s.must(d.awaitLog("Siding is ready"))

	// From here on, a repeated load would never end.
	for range 10 {
		time.Sleep(time.Duration(random.Int64N(int64(700 * time.Millisecond))))
		d.signal(syscall.SIGKILL)
		d = s.start(crawl)
		if random.IntN(3) > 0 {
			s.must(d.awaitLog("Siding is ready"))
		}
	}
	s.must(d.awaitLog("Siding is ready"))
	stopWriting()
	s.must(writer.Wait())
	if strings.Contains(d.log(), "msg=loading") {
		t.Errorf("a finished load was repeated:\n%s", d.log())
	}
	rows, err := equalsDatabase(t.Context(), s.config)
	if err != nil || rows < crashRows/2 {
		t.Fatalf("with seed %d and %d rows: %v", *seed, rows, err)
	}
}

func (s *crashSite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatalf("with seed %d: %v", *seed, err)
	}
}

func (s *crashSite) configure(loadRate int) {
	file := filepath.Join(s.dir, "siding.yaml")
	s.must(os.WriteFile(file, fmt.Appendf(nil, crashConfig, s.source, loadRate), 0o600))
	var err error
	s.config, err = config.Load(file)
	s.must(err)
}

func (s *crashSite) start(loadRate int) *daemon {
	s.configure(loadRate)
	s.runs++
	d, err := startDaemon(s.dir, nil, filepath.Join(s.dir, fmt.Sprintf("%d.log", s.runs)), "up", "--prepare")
	s.must(err)
	s.Cleanup(func() {
		d.signal(syscall.SIGKILL)
		s.Logf("%s:\n%s", filepath.Base(d.file), d.log())
	})
	return d
}

// awaitLoaded waits until the given fraction of the load is done.
func (s *crashSite) awaitLoaded(fraction float64) {
	s.must(await(func() error {
		client, err := node.AdminClient(s.config)
		if err != nil {
			return err
		}
		status, err := ops.GetStatus.Call(s.Context(), client, admin.None{})
		if err != nil {
			return err
		}
		if v := status.Mirrors[0].Views[0]; v.State != view.Ready && (v.Work == nil || v.Work.Fraction < fraction) {
			return fmt.Errorf("the load is not %.2f done: %+v", fraction, status.Mirrors)
		}
		return nil
	}))
}

// writeAtRandom commits and rolls back transactions of all kinds until ctx ends.
func writeAtRandom(ctx context.Context, db *pgx.Conn, random *rand.Rand) error {
	for ctx.Err() == nil {
		sql := "BEGIN;"
		for range 1 + random.IntN(4) {
			id, other := 1+random.IntN(crashRows+2000), 1+random.IntN(crashRows+2000)
			user, number := fmt.Sprintf("'user%d'", random.IntN(3000)), fmt.Sprintf("'N%d'", random.IntN(10000))
			statements := []string{
				fmt.Sprintf("INSERT INTO contacts VALUES (%d, %s, %s, 0, '', now()) ON CONFLICT DO NOTHING", id, user, number),
				fmt.Sprintf("DELETE FROM contacts WHERE id = %d", id),
				fmt.Sprintf("UPDATE contacts SET balance = balance + 0.01, at = now() WHERE id BETWEEN %d AND %[1]d + 40", id),
				fmt.Sprintf("UPDATE contacts SET username = %s WHERE id = %d", user, id),
				fmt.Sprintf("UPDATE contacts SET id_no = %s WHERE id = %d", number, id),
				fmt.Sprintf("UPDATE contacts SET username = %s, id_no = %s WHERE id = %d", user, number, id%20),
				fmt.Sprintf("UPDATE contacts SET %s = NULL WHERE id = %d", []string{"username", "id_no"}[id%2], id),
				fmt.Sprintf("UPDATE contacts SET id = %d WHERE id = %d AND NOT EXISTS (SELECT FROM contacts WHERE id = %[1]d)", other, id),
			}
			sql += statements[random.IntN(len(statements))] + ";"
		}
		// Cancelling a statement would leave its outcome unknown.
		if _, err := db.Exec(context.WithoutCancel(ctx), sql+[]string{"ROLLBACK", "COMMIT"}[min(random.IntN(10), 1)]); err != nil {
			return err
		}
		time.Sleep(3 * time.Millisecond) // The machine has other tests to run.
	}
	return nil
}
