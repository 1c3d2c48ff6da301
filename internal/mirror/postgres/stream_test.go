package postgres

import (
	"testing"

	"github.com/sidingdb/siding/internal/view"
)

const contacts = `CREATE TABLE contacts (id int PRIMARY KEY, username text, id_no text)`

func contactsView() view.Definition {
	return view.Definition{Table: "contacts", Key: []string{"username"}, Lookups: []string{"id_no"}}
}

func TestChangesNameTheEntryThatTheyLeave(t *testing.T) {
	f := newFixture(t, contacts, contactsView()).start()
	f.expect(`INSERT INTO contacts VALUES (1, 'ann', 'A')`, `v0 +ann/1/A {"id":1,"username":"ann","id_no":"A"}`)
	f.expect(`UPDATE contacts SET id = 2`, `v0 -ann/1/A +ann/2/A {"id":2,"username":"ann","id_no":"A"}`)
	f.expect(`UPDATE contacts SET username = '', id_no = NULL`, `v0 -ann/2/A +/2/NULL {"id":2,"username":"","id_no":null}`)
	f.expect(`UPDATE contacts SET username = NULL, id_no = ''`, `v0 -/2/NULL +NULL/2/ {"id":2,"username":null,"id_no":""}`)
	f.expect(`DELETE FROM contacts`, `v0 -NULL/2/`)
	f.expect(`BEGIN; INSERT INTO contacts VALUES (1); ROLLBACK`)
	f.follow(`INSERT INTO contacts SELECT i, 'u' || i % 7, i FROM generate_series(1, 100) i`)
	f.expectToJSONB(0)
	if got := f.read(0, "u1", "u2", "U3", "nobody"); len(got) != 30 {
		t.Errorf("two keys have %d rows, want 30", len(got))
	}
}
