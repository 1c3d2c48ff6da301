package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/tidwall/gjson"
	"go.uber.org/goleak"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/postgres"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/view"
)

// patience is far more than anything should take, even on a busy machine.
const patience = 3 * time.Minute

var (
	shared stacktest.Shared
	// All the tests share one broker. Those that disturb it are not parallel.
	startedBroker *stack.RabbitMQ
	startBroker   = sync.OnceFunc(func() {
		var err error
		config := stack.RabbitMQConfig{TLS: true, Settings: map[string]string{"max_message_size": "2000000"}}
		if startedBroker, err = stack.StartRabbitMQ(context.Background(), config); err != nil {
			panic(err)
		}
	})
)

func broker() *stack.RabbitMQ {
	startBroker()
	return startedBroker
}

func TestMain(m *testing.M) {
	code := m.Run()
	shared.Close()
	if startedBroker != nil {
		startedBroker.Close()
	}
	if err := goleak.Find(goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1")); err != nil && code == 0 {
		fmt.Println(err)
		code = 1
	}
	os.Exit(code)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// background runs work until the returned function is called, or the test ends.
func background(t *testing.T, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func newQueue(center string) Queue {
	return Queue{Product: fmt.Sprintf("p%x", newID()), Source: "main", Center: center, URLs: []string{broker().URL()}, MaxBytes: 1 << 30, Hold: time.Hour}
}

// connect returns a link that lasts until the test ends.
func connect(t *testing.T, q Queue) (l *link) {
	stacktest.Eventually(t, func() (err error) { l, err = q.dial(t.Context(), "test"); return err })
	t.Cleanup(l.close)
	return l
}

// inspect waits until Inspect finds something, or fails, in the way that is wanted.
func inspect(t *testing.T, q Queue, wanted func(Inspection, error) bool) {
	t.Helper()
	stacktest.Eventually(t, func() error {
		if found, err := q.Inspect(t.Context()); !wanted(found, err) {
			return errors.Join(fmt.Errorf("found %+v", found), err)
		}
		return nil
	})
}

var contacts = view.Definition{Name: "contacts", Table: "contacts", Key: []string{"username"}, Lookups: []string{"n"}}

// A rig is a database of contacts, and the queue from which those of its centers differ by name.
type rig struct {
	*testing.T
	url   string
	db    *pgxpool.Pool
	queue Queue
	views []view.Definition
	log   *slog.Logger
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, url: shared.Database(t), queue: newQueue(""), views: []view.Definition{contacts}, log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	var err error
	r.db, err = pgxpool.New(context.Background(), r.url)
	must(t, err)
	t.Cleanup(r.db.Close)
	r.exec(`CREATE TABLE contacts (id int PRIMARY KEY, username text NOT NULL, n int, note text) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF contacts FOR VALUES FROM (0) TO (1000000);
		INSERT INTO contacts SELECT i, 'user' || i % 50, i FROM generate_series(1, 500) i`)
	return r
}

func (r *rig) exec(sql string) {
	r.Helper()
	_, err := r.db.Exec(r.Context(), sql)
	must(r, err)
}

// write changes contacts until it is stopped.
func (r *rig) write() (stop func()) {
	return background(r.T, func(ctx context.Context) {
		statements := []string{
			"INSERT INTO contacts VALUES ($1, 'user' || $2::int, $2) ON CONFLICT DO NOTHING",
			"UPDATE contacts SET n = $2 WHERE id = $1",
			"UPDATE contacts SET username = 'user' || $2::int WHERE id = $1",
			"DELETE FROM contacts WHERE id = $1 AND $2::int < 30",
		}
		for random := rand.New(rand.NewPCG(1, 2)); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			if _, err := r.db.Exec(context.Background(), statements[random.IntN(len(statements))], random.IntN(600), random.IntN(60)); err != nil {
				r.Error(err)
			}
		}
	})
}

// scramble gives every contact a note that does not compress, 100 at a time.
func (r *rig) scramble() {
	for part := range 6 {
		r.exec(fmt.Sprintf("UPDATE contacts SET note = md5(random()::text) || md5(random()::text) WHERE id / 100 = %d", part))
	}
}

func (r *rig) logEnd() (end uint64) {
	must(r, r.db.QueryRow(r.Context(), "SELECT pg_current_wal_lsn() - '0/0'").Scan(&end))
	return end
}

func (r *rig) slotPosition() (at uint64) {
	must(r, r.db.QueryRow(r.Context(), `SELECT coalesce(max(confirmed_flush_lsn - '0/0'), 0) FROM pg_replication_slots
		WHERE database = current_database() AND NOT temporary`).Scan(&at))
	return at
}

// awaitForgotten waits until the source keeps none of the log written so far.
func (r *rig) awaitForgotten() {
	r.Helper()
	end := r.logEnd()
	stacktest.Eventually(r.T, func() error {
		if at := r.slotPosition(); at < end {
			return fmt.Errorf("the slot is at %d, before %d", at, end)
		}
		return nil
	})
}

func (r *rig) queueOf(center string) Queue {
	q := r.queue
	q.Center = center
	return q
}

func (r *rig) source() mirror.Source {
	source, err := postgres.New(postgres.Config{Product: r.queue.Product, Name: "main", URL: r.url, Views: r.views, Prepare: true, Log: r.log})
	must(r, err)
	return source
}

// A runningCapture is a capture in a test.
type runningCapture struct {
	*Capture
	t    *testing.T
	stop func()
}

// newCapture returns a capture that is yet to be started.
func (r *rig) newCapture(queues ...Queue) *runningCapture {
	return &runningCapture{t: r.T, Capture: NewCapture(CaptureConfig{Name: "main", Source: r.source(), Views: r.views, Queues: queues, Log: r.log})}
}

func (c *runningCapture) start() *runningCapture {
	c.stop = background(c.t, c.Run)
	return c
}

func (c *runningCapture) await(met func(Status) bool) *runningCapture {
	c.t.Helper()
	stacktest.Eventually(c.t, func() error {
		if s := c.Status(); !met(s) {
			return fmt.Errorf("the capture's status is %+v", s)
		}
		return nil
	})
	return c
}

func inPhase(phase mirror.Phase) func(Status) bool {
	return func(s Status) bool { return s.Phase == phase }
}

func queueIs(i int, state QueueState) func(Status) bool {
	return func(s Status) bool { return len(s.Queues) > i && s.Queues[i].State == state }
}

// A site is a center's grid, and the mirror that feeds it from a queue.
type site struct {
	*rig
	*mirror.Mirror
	queue   Queue
	options grid.Options
	client  *grid.Client
	metrics *prometheus.Registry
	stop    func()
}

func (r *rig) newSite(q Queue) *site {
	s := &site{rig: r, queue: q, options: grid.Options{Addrs: stacktest.Grid(r, stack.GridConfig{}).Addrs()}}
	var err error
	s.client, err = grid.Connect(r.Context(), s.options)
	must(r, err)
	r.Cleanup(s.client.Close)
	return s.start()
}

func (s *site) start() *site {
	s.metrics = prometheus.NewRegistry()
	m := mirror.New(mirror.Config{
		Product: s.queue.Product, Center: s.queue.Center, Name: "main", Source: NewSource(s.queue, s.views, s.log), Views: s.views,
		Grid: s.options, SpillDir: s.TempDir(), Log: s.log, Metrics: s.metrics,
	})
	s.Mirror, s.stop = m, background(s.T, func(ctx context.Context) {
		if err := m.Run(ctx); err != nil {
			s.Error(err)
		}
	})
	return s
}

func (s *site) await(met func(mirror.Status) bool) {
	s.Helper()
	stacktest.Eventually(s.T, func() error {
		if status := s.Status(); !met(status) {
			return fmt.Errorf("the status of %s is %+v", s.queue.Center, status)
		}
		return nil
	})
}

// awaitStream waits until the view is served, and the grid has all that is committed.
func (s *site) awaitStream() {
	s.Helper()
	end := s.logEnd()
	s.await(func(m mirror.Status) bool {
		return m.Phase == mirror.Streaming && m.Applied >= end && m.Views[0].State == view.Ready && m.Views[0].Work == nil
	})
}

// awaitExact also waits until the grid's contacts are the database's, judged without the mirror's help.
func (s *site) awaitExact() {
	s.Helper()
	s.awaitStream()
	stacktest.Eventually(s.T, s.compare)
}

func (s *site) compare() error {
	want, got := map[string]string{}, map[string]string{}
	var entry, value string
	rows, _ := s.db.Query(s.Context(), "SELECT 'contacts:' || username || ' ' || id, concat(n, ' ', note) FROM contacts")
	if _, err := pgx.ForEachRow(rows, []any{&entry, &value}, func() error { want[entry] = value; return nil }); err != nil {
		return err
	}
	keys, err := s.client.Command(s.Context(), 0, "KEYS", "contacts:*")
	if err != nil {
		return err
	}
	for element := range keys.Elements() {
		key := string(element.Bytes())
		hash, err := s.client.Command(s.Context(), 0, "HGETALL", key)
		if err != nil {
			return err
		}
		for i := 0; i < hash.Len(); i += 2 {
			row := gjson.ParseBytes(hash.Index(i + 1).Bytes())
			got[key+" "+string(hash.Index(i).Bytes())] = row.Get("n").String() + " " + row.Get("note").String()
		}
	}
	if !maps.Equal(want, got) {
		return fmt.Errorf("the %d rows of %s are not the database's %d", len(got), s.queue.Center, len(want))
	}
	return nil
}

// rebuilds lists the causes for which the running mirror has filled slots, but for a first load.
func (s *site) rebuilds() (causes []string) {
	families, err := s.metrics.Gather()
	must(s, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			for _, label := range m.GetLabel() {
				if family.GetName() == "siding_mirror_rebuilds_total" && label.GetName() == "cause" && !slices.Contains([]string{"first_load", "unfinished"}, label.GetValue()) {
					causes = append(causes, label.GetValue())
				}
			}
		}
	}
	return causes
}

// expect waits until the grid is exact, and checks whether that took a rebuild.
func (s *site) expect(rebuilt bool) {
	s.Helper()
	s.awaitExact()
	if causes := s.rebuilds(); len(causes) > 0 != rebuilt {
		s.Fatalf("%s was rebuilt for %q; want a rebuild: %v", s.queue.Center, causes, rebuilt)
	}
}

// awaitSettled waits until the mirror has acknowledged all that is committed, so that a restart
// repeats none of it.
func (s *site) awaitSettled() {
	s.Helper()
	s.awaitStream()
	end := s.logEnd()
	s.await(func(m mirror.Status) bool { return m.Acknowledged >= end })
}

// A wire leads to the broker. While it is cut it passes nothing, and closes nothing.
type wire struct {
	cut sync.RWMutex
	url string
}

func newWire(t *testing.T) *wire {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	w := &wire{url: strings.Replace(broker().URL(), broker().Addr(), listener.Addr().String(), 1) + "?heartbeat=2"}
	var running sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); running.Wait() })
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", broker().Addr())
			if err != nil {
				_ = near.Close()
				continue
			}
			running.Go(func() { w.carry(near, far) })
			running.Go(func() { w.carry(far, near) })
		}
	})
	return w
}

func (w *wire) carry(from, to net.Conn) {
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		w.cut.RLock()
		_, failed := to.Write(buffer[:n])
		w.cut.RUnlock()
		if errors.Join(err, failed) != nil {
			return
		}
	}
}

// sever cuts the wire until mend is called, or the test ends.
func (w *wire) sever(t *testing.T) (mend func()) {
	w.cut.Lock()
	mend = sync.OnceFunc(w.cut.Unlock)
	t.Cleanup(mend)
	return mend
}

// via returns the queue as it is reached through the wire.
func (w *wire) via(q Queue) Queue {
	q.URLs = []string{w.url}
	return q
}
