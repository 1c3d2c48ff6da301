package postgres

import (
	"testing"

	"github.com/sidingdb/siding/internal/mirror/database"
)

func TestAStalledCenterCannotFillTheDisk(t *testing.T) {
	_, east := ownServer(t, unlimited())
	west, stranger := fixtureAt(t, east.Config.URL, "", contactsView()), fixtureAt(t, east.Config.URL, "", contactsView())
	east.Config.Name, east.Config.Siblings, west.Config.Name = "main@east", []string{"main@west"}, "main@west"
	east.Config.UnlimitedLog, west.Config.UnlimitedLog, stranger.Config.UnlimitedLog = true, true, true
	west.start()
	stranger.start().Stop()
	east.ExpectText(east.Finding("max_slot_wal_keep_size").Detail, "10 GiB behind")
	east.start()
	opened := east.Session.(*session)
	east.Must(opened.dropIfFarBehind(east.Ctx, "main@west"))
	west.Expect("INSERT INTO contacts VALUES (0); DELETE FROM contacts", `v0 +NULL/0/NULL {"id":0,"username":null,"id_no":null}`, "v0 -NULL/0/NULL")

	opened.source.siblingLimit.Store(1 << 20)
	east.exec("INSERT INTO contacts SELECT i FROM generate_series(1, 30000) i")
	east.Must(database.Poll(east.Ctx, func() (bool, error) {
		east.exec("CHECKPOINT")
		east.Must(opened.Acknowledge(east.Ctx, east.CatchUp()))
		slot, err := west.source().Slot(east.Ctx)
		return slot.Name == "", err
	}))
	if slot, err := stranger.source().Slot(east.Ctx); err != nil || slot.Name == "" {
		t.Errorf("the slot of a follower that is no sibling is %+v, %v", slot, err)
	}
	west.ExpectText(west.Open().Gap, "did not exist")
}
