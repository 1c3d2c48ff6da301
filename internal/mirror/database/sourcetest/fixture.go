// Package sourcetest has what the tests of every source share: a fixture, and a suite that each must pass.
package sourcetest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/view"
)

// A Fixture is a database, a source on it and, once started, a session that streams into a Recorder.
type Fixture struct {
	T      testing.TB
	Ctx    context.Context
	Config database.Config
	// New makes the source, and Run runs statements, always on one connection.
	New func(database.Config) (database.Source, error)
	Run func(sql string) error

	Session mirror.Session
	*Recorder
	// Tables is what Describe last returned.
	Tables []mirror.Table
	// Ended gets the result of Stream.
	Ended chan error
}

// NewFixture names the views v0, v1 and so on. The caller sets New and Run.
func NewFixture(t testing.TB, url string, views ...view.Definition) *Fixture {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	for i := range views {
		views[i].Name = fmt.Sprint("v", i)
	}
	return &Fixture{T: t, Ctx: ctx, Config: database.Config{Product: "rail", Name: "main", URL: url, Views: views}}
}

// Exec runs statements, if there are any.
func (f *Fixture) Exec(sql string) {
	f.T.Helper()
	if sql == "" {
		return
	}
	if err := f.Run(sql); err != nil {
		f.T.Fatalf("%.300s: %v", sql, err)
	}
}

// Source makes a source by the configuration as it is now.
func (f *Fixture) Source() database.Source {
	f.T.Helper()
	source, err := f.New(f.Config)
	f.Must(err)
	return source
}

// AcknowledgeAll acknowledges all that has been written, until the source has recorded that.
func (f *Fixture) AcknowledgeAll() uint64 {
	f.T.Helper()
	marker := f.CatchUp()
	f.Must(database.Poll(f.Ctx, func() (bool, error) {
		f.Must(f.Session.Acknowledge(f.Ctx, marker))
		slot, err := f.Source().Slot(f.Ctx)
		return slot.Acknowledged == marker, err
	}))
	return marker
}

func (f *Fixture) Must(err error) {
	f.T.Helper()
	if err != nil {
		f.T.Fatal(err)
	}
}

// Start prepares the source and follows it.
func (f *Fixture) Start() *Fixture {
	f.T.Helper()
	f.Must(f.Source().Prepare(f.Ctx))
	f.Open()
	f.Stream()
	return f
}

// Open closes any session, and opens another.
func (f *Fixture) Open() mirror.Start {
	f.T.Helper()
	f.Stop()
	f.Must(database.Poll(f.Ctx, func() (ok bool, err error) {
		// The server may be slow to notice that the last session has gone.
		if f.Session, err = f.Source().Open(f.Ctx); errors.Is(err, mirror.ErrLocked) {
			return false, nil
		}
		return true, err
	}))
	f.T.Cleanup(f.Session.Close)
	f.Recorder, f.Tables = new(Recorder), nil
	return f.Session.Start()
}

func (f *Fixture) Stream() {
	session, handler, ended := f.Session, f.Recorder, make(chan error, 1)
	f.Ended = ended
	go func() { ended <- session.Stream(f.Ctx, handler) }()
}

func (f *Fixture) Stop() {
	if f.Session != nil {
		f.Session.Close()
	}
}

func (f *Fixture) Describe() []mirror.Table {
	f.T.Helper()
	tables, err := f.Session.Describe(f.Ctx)
	f.Must(err)
	f.Tables = tables
	return tables
}

// AwaitStream waits until a condition on the recorder holds.
func (f *Fixture) AwaitStream(condition func() bool) {
	f.T.Helper()
	f.Must(database.Poll(f.Ctx, func() (bool, error) {
		select {
		case err := <-f.Ended:
			return false, fmt.Errorf("the stream ended: %w", err)
		default:
		}
		f.Lock()
		defer f.Unlock()
		return condition(), nil
	}))
}

// CatchUp waits for the stream to reach the present, and returns that position.
func (f *Fixture) CatchUp() uint64 {
	f.T.Helper()
	marker, err := f.Session.Marker(f.Ctx)
	f.Must(err)
	f.AwaitStream(func() bool { return f.Commit >= marker })
	return marker
}

// Changes runs SQL and returns the changes delivered since the last call.
func (f *Fixture) Changes(sql string) []mirror.Change {
	f.T.Helper()
	f.Exec(sql)
	f.CatchUp()
	f.Lock()
	defer f.Unlock()
	changes := f.Recorded
	f.Recorded = nil
	return changes
}

// Expect runs SQL and compares the changes, as summary spells them.
func (f *Fixture) Expect(sql string, want ...string) []mirror.Change {
	f.T.Helper()
	changes := f.Changes(sql)
	var got []string
	for _, c := range changes {
		got = append(got, summary(c))
	}
	if !slices.Equal(got, want) {
		f.T.Fatalf("%s\ngave %.400q\nwant %.400q\n%.600s", sql, got, want, fmt.Sprint(changes))
	}
	return changes
}

// summary gives the view, the old row's keys and the new row.
func summary(c mirror.Change) string {
	text := fmt.Sprint("v", c.View)
	if c.Lost != "" {
		text += " lost"
	}
	if c.Old != nil {
		text += " -" + KeysOf(c.Old)
	}
	if c.New != nil {
		text += " +" + KeysOf(c.New) + " " + string(c.New.JSON)
	}
	return text
}

// KeysOf spells the key, the field and the lookups of a row.
func KeysOf(row *mirror.Row) string {
	var parts []string
	for _, part := range slices.Concat([][]byte{row.Key, row.Field}, row.Lookups) {
		if part == nil {
			part = []byte("NULL")
		}
		parts = append(parts, string(part))
	}
	return strings.Join(parts, "/")
}

// Rows maps the keys of rows to their JSON.
type Rows map[string]string

func (f *Fixture) Read(view int, keys ...string) Rows {
	f.T.Helper()
	if f.Tables == nil {
		f.Describe()
	}
	q := mirror.Query{View: view, Build: f.Tables[view].Build}
	for _, key := range keys {
		q.Keys = append(q.Keys, []byte(key))
	}
	found := Rows{}
	f.Must(f.Session.Read(f.Ctx, q, func(row *mirror.Row) error {
		if _, twice := found[KeysOf(row)]; twice {
			return fmt.Errorf("row %s came twice", KeysOf(row))
		}
		found[KeysOf(row)] = string(row.JSON)
		return nil
	}))
	return found
}

// Follow runs SQL, and checks that its changes turn each view as read before into the view as read
// after, byte for byte, and that they have the shape that Describe gives.
func (f *Fixture) Follow(sql string) {
	f.T.Helper()
	views := make([]Rows, len(f.Describe()))
	for i := range views {
		views[i] = f.Read(i)
	}
	changes, tables := f.Changes(sql), f.Describe()
	if len(changes) == 0 {
		f.T.Fatalf("%s gave no change", sql)
	}
	for _, c := range changes {
		if c.Lost != "" || c.Shape != tables[c.View].Shape {
			f.T.Fatalf("%s gave %+v for a table of shape %d", sql, c, tables[c.View].Shape)
		}
		if c.Old != nil {
			delete(views[c.View], KeysOf(c.Old))
		}
		if c.New != nil {
			views[c.View][KeysOf(c.New)] = string(c.New.JSON)
		}
	}
	for i, streamed := range views {
		if read := f.Read(i); !maps.Equal(streamed, read) {
			f.T.Fatalf("after %s, view %d\nstreamed %.2000s\n    read %.2000s", sql, i, fmt.Sprint(streamed), fmt.Sprint(read))
		}
	}
}

func (f *Fixture) AwaitEnd() error {
	f.T.Helper()
	err := <-f.Ended
	f.Must(f.Ctx.Err())
	return err
}

// Differences names the fingerprints that differ.
func Differences(a, b mirror.Table) (names string) {
	if a.Shape != b.Shape {
		names += "shape "
	}
	if a.Build != b.Build {
		names += "build "
	}
	if a.Identity != b.Identity {
		names += "identity "
	}
	return names
}

func (f *Fixture) ExpectDifferences(sql, want string) {
	f.T.Helper()
	before := f.Describe()[0]
	f.Changes(sql)
	after := f.Describe()[0]
	if got := Differences(before, after); got != want || after.Problem != "" {
		f.T.Errorf("%s changed %q, want %q; problem %q", sql, got, want, after.Problem)
	}
	if want != "" {
		err := f.Session.Read(f.Ctx, mirror.Query{Build: before.Build}, func(*mirror.Row) error { return nil })
		if !errors.Is(err, mirror.ErrSchemaChanged) {
			f.T.Errorf("after %s, a read of the old build gave %v", sql, err)
		}
	}
}

func (f *Fixture) Finding(name string) database.Finding {
	f.T.Helper()
	for _, found := range f.Findings() {
		if found.Name == name {
			return found
		}
	}
	f.T.Fatalf("no finding is named %s", name)
	return database.Finding{}
}

func (f *Fixture) ExpectText(got string, wanted ...string) {
	f.T.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			f.T.Fatalf("got %q, want it to hold %q", got, want)
		}
	}
}

func (f *Fixture) Findings() []database.Finding {
	f.T.Helper()
	findings, err := f.Source().Check(f.Ctx)
	f.Must(err)
	return findings
}
