package mirror_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/view"
)

func TestARowThatIsTooLargeStopsOnlyItsViewUntilItIsShortened(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "", stack.GridConfig{}, contactsTable, "ALTER TABLE contacts ADD note text", "INSERT INTO contacts VALUES (1, 'alice', 'x')")
	f.config.Views = append(f.config.Views, view.Definition{Name: "brief", Table: "contacts", Columns: []string{"id", "n"}})
	f.rowLimit = 1000
	f.start()
	f.awaitExact()

	f.exec("UPDATE contacts SET note = repeat('x', 1000)", "UPDATE contacts SET n = 7")
	f.awaitRebuild("row_too_large")
	f.awaitStatus("load the view: ")
	f.awaitStatus("shorten it")
	if rows, err := f.read("contacts", "alice"); !errors.Is(err, view.ErrIncomplete) {
		t.Errorf("the key reads as %s, %v", rows, err)
	}
	f.eventually(func() error {
		rows, err := f.read("brief", "1")
		if err == nil && !strings.Contains(rows, `"n":7`) {
			err = errors.New("the other view is behind: " + rows)
		}
		return err
	})

	f.exec("UPDATE contacts SET note = 'short'")
	f.awaitExact()
}
