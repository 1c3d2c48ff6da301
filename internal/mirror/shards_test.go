package mirror_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/view"
)

// shard returns the fixture of a further database for the same grid.
func (f *fixture) shard(name string, schema ...string) *fixture {
	other := &fixture{T: f.T, servers: f.servers, client: f.client, reader: f.reader, config: f.config}
	other.config.Name = name
	other.connect(shared.Database(f.T))
	other.exec(schema...)
	return other
}

// feed stops whichever of the mirrors run, and starts them as all the sources of their grid.
func feed(shards ...*fixture) {
	var names []string
	for _, f := range shards {
		if names = append(names, f.config.Name); f.stop != nil {
			f.must(f.stop())
		}
	}
	for _, f := range shards {
		f.config.Shards, f.shards = names, shards
		f.start()
	}
}

func TestShardsShareKeysAndEachMendsItsOwnRows(t *testing.T) {
	t.Parallel()
	const large = `INSERT INTO contacts SELECT i, 'large' || repeat('e', 100), repeat('x', 900) FROM generate_series(10001, 14000) i`
	a := newFixture(t, "", stack.GridConfig{}, contactsTable, someContacts, large)
	b := a.shard("other", contactsTable, someContacts, "DELETE FROM contacts WHERE id > 1500")
	feed(a, b)
	a.awaitExact()
	a.underWrites(func() {
		b.underWrites(func() {
			a.must(a.Reload(t.Context(), "contacts"))
			b.must(b.Reload(t.Context(), "contacts"))
			a.halt()
		})
	})
	a.expectNoDifferences()
	b.expectNoDifferences()

	largeKey := "contacts:large" + strings.Repeat("e", 100)
	a.command("HSET", "contacts:user77", "other:9999", "{}", "gone:1", "{}")
	a.command("HSET", largeKey, "main:1", "{}")
	a.command("HDEL", largeKey, "main:10007")
	for f, rows := range map[*fixture]int64{a: 4000, b: 1000} {
		result, err := f.Verify(t.Context(), "contacts", false, mirror.Series{})
		f.must(err)
		if result.Differing == 0 || result.SourceRows < rows || result.SourceRows > rows+2500 {
			t.Errorf("source %s: %+v", f.config.Name, result)
		}
		_, err = f.Verify(t.Context(), "contacts", true, mirror.Series{})
		f.must(err)
	}
	a.must(a.compare())

	b.exec("TRUNCATE contacts")
	b.awaitRebuild("unlogged_change")
	b.awaitExact()
}

func TestAUserWhoMovesToAnotherShardEndsUpRight(t *testing.T) {
	t.Parallel()
	a := newFixture(t, "", stack.GridConfig{}, contactsTable, "INSERT INTO contacts VALUES (1, 'alice', 'x'), (2, 'alice', 'y')")
	b := a.shard("other", contactsTable)
	feed(a, b)
	a.awaitExact()

	// The old shard's delete arrives last, and must not take the new shard's rows with it.
	a.must(a.stop())
	b.exec("INSERT INTO contacts VALUES (1, 'alice', 'x', 5), (2, 'alice', 'y', 5)")
	a.exec("DELETE FROM contacts")
	a.start()
	a.awaitExact()
	const want = `[{"id":1,"username":"alice","id_no":"x","n":5},{"id":2,"username":"alice","id_no":"y","n":5}]`
	if rows, err := a.read("contacts", "alice"); rows != want || err != nil {
		t.Errorf("got %s, %v", rows, err)
	}
}

func TestShardsComeAndGo(t *testing.T) {
	t.Parallel()
	a := newFixture(t, "", stack.GridConfig{}, contactsTable, someContacts)
	b, c := a.shard("other", contactsTable, someContacts), a.shard("third", contactsTable, someContacts)
	feed(a)
	a.awaitExact()

	// While a process with the old list runs, one with the new list waits.
	b.config.Shards = []string{"main", "other"}
	b.start()
	b.awaitStatus("still feeds the grid")
	a.must(a.compare())

	// A view is not served while it lacks a source.
	a.must(a.stop())
	b.awaitStatus(`"state":"ready"`)
	if rows, err := a.read("contacts", "user1"); !errors.Is(err, view.ErrIncomplete) {
		t.Errorf("got %s, %v", rows, err)
	}

	feed(a, b, c)
	a.awaitExact()
	c.must(c.stop())
	feed(a, b)
	a.awaitExact()
	if a.command("EXISTS", view.SlotKey(grid.Tag(0), "third")) != "0" {
		t.Error("the marks of a source that left are still there")
	}
	a.must(a.stop())
	b.must(b.stop())
	feed(c)
	c.awaitExact()
}

func TestShardsThatDifferInTheirKeyAreNotServed(t *testing.T) {
	t.Parallel()
	a := newFixture(t, "", stack.GridConfig{}, contactsTable, someContacts)
	feed(a, a.shard("other", strings.Replace(contactsTable, "id int", "id text", 1)))
	a.eventually(func() error {
		if rows, err := a.read("contacts", "user1"); err == nil {
			t.Fatalf("got %s", rows)
		} else if !strings.Contains(err.Error(), "main and other differ") {
			return err
		}
		return nil
	})
}

func TestAGridAgesOnceItsMirrorStops(t *testing.T) {
	f := mirrored(t)
	await := func(what string, holds func(time.Duration) bool) {
		f.eventually(func() error {
			age, err := f.reader.Staleness(t.Context(), nil)
			if err == nil && !holds(age) {
				return fmt.Errorf("the grid is %v old, not %s", age, what)
			}
			return err
		})
	}
	await("fresh", func(age time.Duration) bool { return age < 2*time.Second })
	f.must(f.stop())
	await("ageing", func(age time.Duration) bool { return age > 4*time.Second && age < time.Hour })
}
