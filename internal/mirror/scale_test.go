package mirror_test

import (
	"regexp"
	"strconv"
	"sync"
	"testing"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/view"
)

// calls returns how often the grid's one server has run a command since the last time of asking.
func (f *fixture) calls(command string) (n int) {
	server := f.servers.Servers()[0]
	stats, err := server.Text(f.Context(), "INFO", "commandstats")
	f.must(err)
	f.must(server.Run(f.Context(), "CONFIG", "RESETSTAT"))
	if found := regexp.MustCompile(`cmdstat_` + command + `:calls=(\d+)`).FindStringSubmatch(stats); found != nil {
		n, _ = strconv.Atoi(found[1])
	}
	return n
}

func TestViewsShareScansAndEachLosesItsOwnStrays(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "", stack.GridConfig{}, contactsTable, "INSERT INTO contacts VALUES (1, 'alice', 'x')")
	// Each name starts the next.
	names := []string{"v", "v1", "v11", "v111", "v1111", "v11111"}
	f.config.Views = nil
	for _, name := range names {
		f.config.Views = append(f.config.Views, view.Definition{Name: name, Table: "contacts", Lookups: []string{"id_no"}})
	}
	f.start()
	f.eventually(func() error { return f.reader.Ready(f.Context(), names) })
	strays := func(name string) []string {
		return []string{view.RowPrefix(name) + "7", view.PointerPrefix(name, "id_no") + "y"}
	}
	tamper := func() {
		for _, name := range names {
			for _, key := range strays(name) {
				f.command("HSET", key, "1:77", "")
			}
		}
	}

	tamper()
	f.calls("scan")
	_, err := f.Verify(f.Context(), names[0], false, mirror.Series{})
	f.must(err)
	oneScan := f.calls("scan")
	for i, name := range names {
		result, err := f.Verify(f.Context(), name, false, mirror.Series{ID: "first", Next: names[i+1:]})
		if f.must(err); result.Differing != 2 {
			t.Errorf("view %s: %+v", name, result)
		}
	}
	if n := f.calls("scan"); n > 2*oneScan {
		t.Errorf("the checks of %d views took %d pages, where one scan takes %d", len(names), n, oneScan)
	}

	// What an abandoned series has listed is of no use to the next.
	_, err = f.Verify(f.Context(), names[0], false, mirror.Series{ID: "abandoned", Next: names[1:]})
	f.must(err)
	f.command("HSET", view.RowPrefix(names[1])+"8", "8", "")
	result, err := f.Verify(f.Context(), names[1], false, mirror.Series{ID: "last"})
	if f.must(err); result.Differing != 3 {
		t.Errorf("a stray from before the series was missed: %+v", result)
	}

	var reloading sync.WaitGroup
	for _, name := range names {
		reloading.Go(func() {
			if err := f.Reload(f.Context(), name); err != nil {
				t.Error(err)
			}
		})
	}
	reloading.Wait()
	slotKey := view.SlotKey(grid.Tag(grid.Slots-1), "main")
	for _, name := range names {
		for _, key := range strays(name) {
			if f.command("EXISTS", key) != "0" {
				t.Errorf("%s is left after a reload", key)
			}
		}
		if mark := f.command("HGET", slotKey, view.MarkField(name)); mark == "" || mark[len(mark)-1] == '-' {
			t.Errorf("view %s has the mark %q in a slot without rows", name, mark)
		}
	}
}

func TestShardsShareScansAndEachFindsItsOwnStrays(t *testing.T) {
	t.Parallel()
	a := newFixture(t, "", stack.GridConfig{}, contactsTable, "INSERT INTO contacts VALUES (1, 'alice', 'x')")
	a.config.Census = mirror.NewCensus()
	b := a.shard("other", contactsTable, "INSERT INTO contacts VALUES (2, 'alice', 'x'), (3, 'bob', 'y')")
	feed(a, b)
	a.awaitExact()
	a.command("HSET", "contacts:bob", "main:3", "{}")
	a.command("HSET", "contacts:carol", "other:4", "{}")
	a.command("HSET", "contacts:dave", "other:5", "{}")
	a.command("HSET", "contacts:erin", "gone:6", "{}")

	for _, repair := range []bool{false, true} {
		var checking sync.WaitGroup
		for f, want := range map[*fixture]int64{a: 2, b: 3} {
			checking.Go(func() {
				if result, err := f.Verify(t.Context(), "contacts", repair, mirror.Series{}); err != nil || !repair && result.Differing != want {
					t.Errorf("source %s: %+v, %v", f.config.Name, result, err)
				}
			})
		}
		checking.Wait()
	}
	a.must(a.compare())
}
