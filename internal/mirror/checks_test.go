package mirror_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/view"
)

// unchecked returns a running mirror that mends nothing by itself.
func unchecked(t *testing.T) *fixture {
	t.Parallel()
	f := newFixture(t, "", stack.GridConfig{}, contactsTable, someContacts)
	f.config.RollingShare = 0
	f.start()
	f.awaitExact()
	return f
}

func TestVerifyNamesAndMendsEveryKindOfDifference(t *testing.T) {
	const pointers = "siding:by:contacts:id_no:"
	f := unchecked(t)
	f.command("HSET", "contacts:user1", "1", `{"id":1}`)
	f.command("HDEL", "contacts:user2", "2")
	f.command("DEL", "contacts:user3")
	f.command("HSET", "contacts:ghost", "9", "{}")
	f.command("HDEL", pointers+"no4", "5:user44")
	f.command("HSET", pointers+"none", "5:user55", "")
	f.command("SET", "contacts:user6", "not a hash")
	want := []mirror.Difference{
		{Key: "contacts:ghost", Stray: 1},
		{Key: "contacts:user1", Wrong: 1},
		{Key: "contacts:user2", Missing: 1},
		{Key: "contacts:user3", Missing: 7},
		{Key: "contacts:user6", Missing: 7, Stray: 1},
		{Key: pointers + "no4", Missing: 1},
		{Key: pointers + "none", Stray: 1},
	}
	for _, repair := range []bool{false, true} {
		got, err := f.Verify(f.Context(), "contacts", repair, mirror.Series{})
		f.must(err)
		slices.SortFunc(got.Differences, func(a, b mirror.Difference) int { return strings.Compare(a.Key, b.Key) })
		if !slices.Equal(got.Differences, want) || got.Repaired != repair || got.SourceRows != 2000 || got.GridRows != 2000-15+2 {
			t.Errorf("got %+v", got)
		}
	}
	f.must(f.compare())
	if n := f.count("rebuilds_total", "contacts"); n != 1 {
		t.Error("a few keys were mended by reading the whole table")
	}

	// These belong to no key, so their slots are rebuilt.
	f.command("HSET", pointers+"no7", "garbage", "")
	f.command("HSET", view.NullKey("contacts", 1), "7", "")
	if got, err := f.Verify(f.Context(), "contacts", true, mirror.Series{}); err != nil || got.Differing != 2 || !got.Repaired {
		t.Errorf("got %+v, %v", got, err)
	}
	f.must(f.compare())
	f.awaitStatus(`"null_keys":0,`)
}

func TestChecksAndRefreshesUnderWritesFindAndHarmNothing(t *testing.T) {
	f := mirrored(t)
	f.underWrites(func() {
		for f.count("keys_checked_total", "rolling") < 300 {
			f.awaitSettled()
			f.must(f.Refresh(f.Context(), "contacts", [][]byte{[]byte("user1"), []byte("user2"), []byte("nobody")}))
			reloaded := make(chan error, 1)
			go func() { reloaded <- f.Reload(f.Context(), "contacts") }()
			for len(reloaded) == 0 {
				if rows, err := f.read("contacts", "user77"); err != nil {
					t.Fatalf("a read during a reload gave %s, %v", rows, err)
				}
			}
			f.must(<-reloaded)
		}
	})
	f.expectNoDifferences()
}

func TestTheRollingCheckMendsKeysThatChange(t *testing.T) {
	f := mirrored(t)
	f.command("HSET", "contacts:user1", "301", "wrong", "9999", "stray")
	f.command("DEL", "siding:by:contacts:id_no:no601")
	f.exec("UPDATE contacts SET n = 1 WHERE id = 1")
	f.awaitStatus("repaired")
	// The pointers of the other keys in that hash are for the full check to find.
	if e, err := f.Explain(f.Context(), "contacts", []byte("user1")); err != nil || fmt.Sprint(e.Source) != fmt.Sprint(e.Grid) {
		t.Errorf("got %+v, %v", e, err)
	}
	if f.command("HEXISTS", "siding:by:contacts:id_no:no601", "5:user1601") != "1" {
		t.Error("the key's pointer was not put back")
	}
}

func TestExplainAndRefresh(t *testing.T) {
	f := unchecked(t)
	f.exec("INSERT INTO contacts VALUES (5000, 'ann', 'a')", "UPDATE contacts SET n = 1 WHERE id = 5000")
	f.awaitStream()
	f.command("HSET", "contacts:ann", "5000", "not JSON", "1", `{"id_no":"gone"}`)
	f.command("HSET", "siding:by:contacts:id_no:gone", "3:ann1", "")
	key := []byte("ann")
	e, err := f.Explain(f.Context(), "contacts", key)
	f.must(err)
	if got := fmt.Sprintf("%s %s", e.Source, e.Grid); got != `map[5000:{"id":5000,"username":"ann","id_no":"a","n":1}] map[1:{"id_no":"gone"} 5000:"not JSON"]` || !e.Complete {
		t.Errorf("got %s, complete: %v", got, e.Complete)
	}

	f.must(f.Refresh(f.Context(), "contacts", [][]byte{key}))
	f.must(f.compare())
	e, err = f.Explain(f.Context(), "contacts", key)
	f.must(err)
	var history []string
	for _, entry := range e.History {
		history = append(history, fmt.Sprint(entry.Operation, " ", entry.Field, " ", entry.Commit > 0 && entry.Transaction > 0))
	}
	if want := []string{"insert 5000 true", "update 5000 true", "refreshed  false"}; !slices.Equal(history, want) {
		t.Errorf("the history is %q", history)
	}
	if err := f.Refresh(f.Context(), "contacts", nil); err == nil {
		t.Error("a refresh of no keys was accepted")
	}
}
