package mirror_test

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/view"
)

func TestViewsComeAndGoWhileOthersStream(t *testing.T) {
	f := mirrored(t)
	byID := view.Definition{Name: "by_id", Table: "contacts", Columns: []string{"id", "n"}}
	f.config.Views, f.config.LoadRate = append(f.config.Views, byID), 1
	f.restart()
	f.exec("UPDATE contacts SET n = 1 WHERE id = 1")
	f.awaitExact()
	if _, err := f.read("by_id", "1"); err == nil {
		t.Error("a view was served before it was loaded")
	}
	if n := f.count("rebuilds_total", "contacts"); n != 0 {
		t.Error("a finished load was repeated")
	}

	f.config.LoadRate = 0
	for _, want := range []string{`[{"id":1,"n":1}]`, `[{"id":1}]`} {
		f.restart()
		f.eventually(func() error {
			if rows, err := f.read("by_id", "1"); rows != want {
				return fmt.Errorf("got %s, %w", rows, err)
			}
			return nil
		})
		f.config.Views = []view.Definition{contacts, {Name: "by_id", Table: "contacts", Columns: []string{"id"}}}
	}

	f.config.Views = f.config.Views[:1]
	f.restart()
	f.eventually(func() error {
		if f.command("HEXISTS", view.Directory, "by_id") != "0" {
			return errors.New("the view is still in the directory")
		}
		return nil
	})
	if keys, err := f.servers.Servers()[0].Strings(f.Context(), "KEYS", "by_id:*"); err != nil || len(keys) > 0 {
		t.Errorf("%d keys are left; error %v", len(keys), err)
	}
	f.awaitExact()
}

func TestNullKeysAreCountedAndOddKeysServed(t *testing.T) {
	f := mirrored(t)
	f.exec(`UPDATE contacts SET username = NULL WHERE id <= 10`, `DELETE FROM contacts WHERE id = 1`,
		`UPDATE contacts SET username = (ARRAY['', '{a}b', E'\r\n*', 'x:y\z', '汉'])[id - 10], id_no = '{' || id || '}' WHERE id BETWEEN 11 AND 15`)
	f.awaitExact()
	f.awaitStatus(`"null_keys":9,`)
	f.must(f.Reload(f.Context(), "contacts"))
	f.must(f.compare())
	f.awaitStatus(`"null_keys":9,`)
}

func TestOtherPeoplesDataIsLeftAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "", stack.GridConfig{}, contactsTable, someContacts)
	f.command("SET", "contacts:mine", "precious")
	f.command("SET", "other", "precious")
	refused := func(reason string) {
		f.start()
		if err := <-f.ended; err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want a refusal with %q", err, reason)
		}
	}
	refused(`"contacts:mine"`)
	if f.command("GETDEL", "contacts:mine") != "precious" {
		t.Fatal("the key was overwritten")
	}
	f.start()
	f.awaitExact()

	// Another database with the same names must not take the grid over.
	rival := *f
	rival.connect(shared.Database(t))
	rival.exec(contactsTable)
	rival.start()
	rival.awaitStatus("another database")
	f.must(rival.stop())
	f.must(f.compare())

	f.must(f.stop())
	f.config.Product = "another"
	refused(`product "test"`)
	if _, err := mirror.Drop(f.Context(), f.config.Grid, "another"); err == nil {
		t.Error("one product dropped another's views")
	}
	_, err := mirror.Drop(f.Context(), f.config.Grid, "test")
	f.must(err)
	if keys, err := f.servers.Servers()[0].Strings(f.Context(), "KEYS", "*"); err != nil || len(keys) != 1 || keys[0] != "other" {
		t.Errorf("after a drop there are %d keys; error %v", len(keys), err)
	}
}

func TestAStandbyTakesOver(t *testing.T) {
	f := mirrored(t)
	stopFirst := f.stop
	f.start()
	f.awaitStatus(`"phase":"standby"`)
	f.underWrites(func() { f.must(stopFirst()); f.awaitStatus(`"phase":"streaming"`) })
	if n := f.count("rebuilds_total", "contacts"); n != 0 {
		t.Errorf("the standby loaded again: %+v", f.Status().Events)
	}
}

// Not parallel, since it watches the heap.
func TestAHugeKeyAndTransactionTakeLittleMemory(t *testing.T) {
	const rows, rowSize = 100_000, 4500
	f := newFixture(t, "", stack.GridConfig{}, contactsTable, "ALTER TABLE contacts ADD pad text")
	f.config.RollingShare = 0
	f.start()
	f.awaitExact()
	defer debug.SetGCPercent(debug.SetGCPercent(10)) // So that the heap follows what is live.
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)

	f.exec(fmt.Sprintf("INSERT INTO contacts SELECT i, 'huge', 'same', 0, repeat('x', %d) FROM generate_series(1, %d) i", rowSize, rows))
	f.awaitStream()
	f.command("HDEL", "contacts:huge", "5")
	f.command("HSET", "contacts:huge", "6", "wrong", "0", "stray")
	result, err := f.Verify(f.Context(), "contacts", false, mirror.Series{})
	f.must(err)
	if want := (mirror.Difference{Key: "contacts:huge", Missing: 1, Wrong: 1, Stray: 1}); result.Differing != 1 || result.Differences[0] != want {
		t.Errorf("got %+v", result)
	}
	f.must(f.Reload(f.Context(), "contacts"))
	if result, err = f.Verify(f.Context(), "contacts", false, mirror.Series{}); err != nil || result.Differing != 0 || result.GridRows != rows {
		t.Errorf("after a reload: %+v, %v", result, err)
	}
	if f.command("EXISTS", view.StagePrefix("contacts")+"{"+grid.Tag(grid.Slot("contacts:huge"))+"}") != "0" {
		t.Error("the stage is left")
	}
	runtime.ReadMemStats(&after)
	grown := int64(after.HeapSys) - int64(before.HeapSys)
	if t.Logf("the heap grew by %d MB", grown>>20); grown > rows*rowSize {
		t.Error("that is more than the rows' size")
	}
}

func TestLookupShowsARowOnceWhileItsPrimaryKeyChanges(t *testing.T) {
	f := mirrored(t)
	f.exec("INSERT INTO contacts VALUES (-1, 'ann', 'moving')")
	f.awaitExact()
	var readers sync.WaitGroup
	var done atomic.Bool
	for range 4 {
		readers.Go(func() {
			for !done.Load() {
				rows, err := f.reader.AppendWhere(f.Context(), nil, "contacts", []view.Condition{{Column: "id_no", Value: []byte("moving")}})
				// A refusal is right too if this machine stalls the mirror in mid-move.
				if strings.Count(string(rows), "moving") != 1 && !errors.Is(err, view.ErrIncomplete) {
					t.Errorf("got %s, %v", rows, err)
					return
				}
			}
		})
	}
	defer readers.Wait()
	defer done.Store(true)
	for range 300 {
		f.exec("UPDATE contacts SET id = id - 1, username = 'ann' || id / 2 WHERE id < 0")
	}
	f.awaitExact()
}
