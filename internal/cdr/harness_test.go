package cdr

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/rules"
	"github.com/sidingdb/siding/internal/pool"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("go.etcd.io/etcd/client/pkg/v3/fileutil.purgeFile.func1"))
}

// patience is generous, because the machine may be busy.
const patience = 2 * time.Minute

// calls reads lines of id,region,seconds. Those of no seconds are filtered.
const calls = `
formats:
  calls:
    type: voice
    delimited: {columns: [id, region, seconds]}
    identity: [id]
    drop: {field: duration, is: 0}
    fields:
      id: {from: id, required: true}
      region: {from: region}
      duration: {from: seconds, required: true, max: 1000}
      file_sequence: {name: '_(\d+)\.'}
routes:
  billing: {dir: "{region}", columns: [id, duration]}
`

// sessions reads lines of session,part,last,seconds.
const sessions = `
formats:
  parts:
    type: data
    delimited: {columns: [session, part, last, seconds]}
    identity: [session, part]
    fields:
      session: {from: session}
      part: {from: part, as: integer}
      last: {from: last, as: integer}
      duration: {from: seconds, required: true}
merge:
  data: {key: session, order: part, sum: duration, latest: last, close: {field: last, is: 1}, timeout: 1h}
routes:
  billing: {dir: all, columns: [session, duration, merge, parts]}
`

func edit(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }

// lenient takes the long calls that calls rejects.
var lenient = edit(calls, ", max: 1000", "")

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%.3000s", what, diff)
	}
}

func compile(t testing.TB, text string) *rules.Set {
	t.Helper()
	spec, err := rules.Parse("rules.yaml", []byte(text))
	check(t, err)
	set, err := spec.Compile(nil)
	check(t, err)
	return set
}

// A site is an inbox, a ledger, and a billing system that takes outputs away.
type site struct {
	t testing.TB
	Place
	in    string
	rules *rules.Set

	mu sync.Mutex
	// skew is added to the clock.
	skew time.Duration
	// billed has each line that billing has taken, after its directory, and numbers each file's sequence number.
	billed  []string
	numbers map[string][]int
}

// newVolatileSite is for tests of many small cases, whose time would otherwise go to syncs.
func newVolatileSite(t testing.TB, rules string) *site {
	dir, err := os.MkdirTemp("/dev/shm", "siding-test-")
	if err != nil { // only Linux has it
		return newSite(t, rules)
	}
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	return newSiteIn(t, dir, rules)
}

func newSite(t testing.TB, rules string) *site { return newSiteIn(t, t.TempDir(), rules) }

func newSiteIn(t testing.TB, dir, rules string) *site {
	s := &site{t: t, in: filepath.Join(dir, "in"), rules: compile(t, rules), numbers: map[string][]int{}}
	s.Place = Place{State: filepath.Join(dir, "state"), Out: filepath.Join(dir, "out"), Corrections: filepath.Join(dir, "corrections"), clock: func() time.Time {
		s.mu.Lock()
		defer s.mu.Unlock()
		return time.Now().Add(s.skew)
	}}
	check(t, os.Mkdir(s.in, 0o700))
	return s
}

func (s *site) wait(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.skew += d
}

// put drops a file as a careful uploader does.
func (s *site) put(name, content string) {
	s.t.Helper()
	path := filepath.Join(s.in, name)
	check(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(s.t, os.WriteFile(path+".tmp", []byte(content), 0o600))
	check(s.t, os.Rename(path+".tmp", path))
}

func (s *site) pass() *Pass { return &Pass{Place: s.Place, Rules: s.rules} }

func (s *site) faulty(fault func(step, path string) error) *Pass {
	p := s.pass()
	p.disk = disk.Disk{Fault: fault}
	return p
}

func (s *site) run() Report {
	s.t.Helper()
	r, err := s.pass().Run(context.Background(), s.in, DefaultIgnore(), false)
	check(s.t, err)
	return r
}

func (s *site) recycle(rules string) Report {
	s.t.Helper()
	s.rules = compile(s.t, rules)
	r, err := s.pass().Recycle(context.Background())
	check(s.t, err)
	return r
}

// collect takes all outputs away, as billing does. It may be called from any goroutine.
func (s *site) collect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := filepath.WalkDir(s.Out, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := readOutput(path)
		if err != nil || !strings.HasSuffix(text, "\n") {
			return fmt.Errorf("%s is not whole: %q, %w", path, text, err)
		}
		dir, _ := filepath.Rel(s.Out, filepath.Dir(path))
		for line := range strings.Lines(text) {
			s.billed = append(s.billed, dir+":"+strings.TrimSuffix(line, "\n"))
		}
		number, err := strconv.Atoi(entry.Name()[:10])
		s.numbers[dir] = append(s.numbers[dir], number)
		return errors.Join(err, os.Remove(path))
	})
	if err != nil && !disk.Gone(err) {
		s.t.Error(err)
	}
}

func readOutput(path string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil || !strings.HasSuffix(path, ".gz") {
		return string(text), err
	}
	r, err := gzip.NewReader(bytes.NewReader(text))
	if err == nil {
		text, err = io.ReadAll(r)
	}
	return string(text), err
}

// expect checks all that billing has ever got, that its files were numbered with no gap, and the ledger.
func (s *site) expect(counts ledger.Counts, lines ...string) {
	s.t.Helper()
	s.collect()
	s.mu.Lock()
	defer s.mu.Unlock()
	equal(s.t, "billed", slices.Sorted(slices.Values(s.billed)), slices.Sorted(slices.Values(lines)))
	for dir, numbers := range s.numbers {
		for i, number := range slices.Sorted(slices.Values(numbers)) {
			if number != i+1 {
				s.t.Fatalf("the files of %s have the numbers %v", dir, numbers)
			}
		}
	}
	audit := s.audit()
	equal(s.t, "the ledger", audit.Counts, counts)
	equal(s.t, "balanced", audit.Balanced, true)
}

func (s *site) audit() Audit {
	s.t.Helper()
	audit, err := ReadAudit(context.Background(), s.State, "*", time.Time{})
	check(s.t, err)
	return audit
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting for", what)
		}
	}
}

func (s *site) awaitRecords(n int64) {
	s.t.Helper()
	await(s.t, fmt.Sprint(n, " records"), func() bool { return s.audit().Records >= n })
}

// watch runs a watcher until stop is called, or the test ends. After stop, all its commits are carried out.
func (s *site) watch(change func(*Feed)) (w *Watcher, stop func()) {
	s.t.Helper()
	set := s.rules
	f := Feed{
		Place: s.Place, Inbox: s.in, Ignore: DefaultIgnore(), Workers: pool.Fixed(3),
		Rules: func(context.Context) (*rules.Set, error) { return set, nil }, Log: slog.New(slog.NewTextHandler(s.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	if change != nil {
		change(&f)
	}
	w, err := NewWatcher(f)
	check(s.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { w.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	s.t.Cleanup(stop)
	return w, stop
}

// numbered returns the calls with the ids from first up to end, and the lines that they give billing.
func numbered(first, end int) (content string, billed []string) {
	var file strings.Builder
	for id := first; id < end; id++ {
		region := []string{"north", "south", "east"}[id%3]
		fmt.Fprintf(&file, "%d,%s,%d\n", id, region, 1+id%900)
		billed = append(billed, fmt.Sprintf("%s:%d,%d", region, id, 1+id%900))
	}
	return file.String(), billed
}

func list(t testing.TB, dir string) (files []string) {
	t.Helper()
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, strings.TrimPrefix(path, dir+"/"))
		}
		return err
	})
	if !disk.Gone(err) {
		check(t, err)
	}
	return files
}

func read(t testing.TB, path ...string) string {
	t.Helper()
	text, err := readOutput(filepath.Join(path...))
	check(t, err)
	return text
}

func packed(text string) string {
	var file strings.Builder
	w := gzip.NewWriter(&file)
	_, _ = io.WriteString(w, text) // a builder takes all
	_ = w.Close()
	return file.String()
}
