package mirror

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sidingdb/siding/internal/view"
)

func TestWindowOpensDaily(t *testing.T) {
	night, late := Window{2 * time.Hour, 5 * time.Hour}, Window{23 * time.Hour, time.Hour}
	for _, c := range []struct {
		window Window
		hour   int
		want   string
	}{
		{night, 1, "10 02:00 to 10 05:00"},
		{night, 4, "10 02:00 to 10 05:00"},
		{night, 5, "11 02:00 to 11 05:00"},
		{late, 0, "09 23:00 to 10 01:00"},
		{late, 12, "10 23:00 to 11 01:00"},
	} {
		opens, closes := c.window.next(time.Date(2027, 3, 10, c.hour, 0, 0, 0, time.UTC))
		if got := opens.Format("02 15:04") + " to " + closes.Format("02 15:04"); got != c.want {
			t.Errorf("%v at %d o'clock: got %s, want %s", c.window, c.hour, got, c.want)
		}
	}
}

func TestTheFullCheckRunsOnceInItsWindow(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(dir, 1, tampering, "")
		hour, minute, _ := time.Now().Clock()
		now := time.Duration(hour)*time.Hour + time.Duration(minute)*time.Minute
		w.window = Window{now + 3*time.Minute, now + 8*time.Minute}
		w.locked(func() { w.start(t.Context(), 0) })
		t.Cleanup(w.running.Wait)
		checks := func() int { return strings.Count(fmt.Sprint(w.processes[0].mirror.Status().Events), "full check") }

		time.Sleep(2 * time.Minute)
		w.locked(func() { w.grid[simSlotOf("v:ghost")].hashes.put("v:ghost", "1", "stray") })
		if n := checks(); n != 0 {
			t.Errorf("%d checks ran before the window", n)
		}
		time.Sleep(8 * time.Minute)
		if w.await(w.difference, w.backlog); w.failure != "" || checks() != 1 {
			t.Errorf("after %d checks: %s", checks(), w.failure)
		}
	})
}

func TestTheSampleTakesItsShareOfKeysHoweverOftenTheyChange(t *testing.T) {
	const keys = 20_000
	s := newSample(0.3, 1)
	for i := range keys * 5 {
		s.addKey(fmt.Append(nil, i%keys))
	}
	taken, _ := s.take()
	if share := float64(len(taken)) / keys; share < 0.27 || share > 0.33 {
		t.Errorf("the share is %v", share)
	}
	s = newSample(1, maxSample/10)
	for i := range keys {
		s.addKey(fmt.Append(nil, i))
		s.addPointer([]byte("0"), entry{key: fmt.Append(nil, i%2)})
	}
	if taken, dropped := s.take(); len(taken) != 10 || dropped != keys-10 || len(taken["0"]) != 2 {
		t.Errorf("a sample limited to 10 keys has %v, and dropped %d", taken, dropped)
	}
}

func TestTheJournalForgetsTheOldest(t *testing.T) {
	j := newJournal(3)
	for _, op := range []operation{inserted, updated, deleted, refreshed} {
		j.note([]byte("k"), op)
	}
	j.note([]byte("other"), differed)
	if h := j.history([]byte("k"), 10); len(h) != 2 || h[0].Operation != "delete" || h[1].Operation != "refreshed" {
		t.Errorf("got %+v", h)
	}
}

// These spellings are in users' grids. Changing one needs a new format and a migration.
func TestStoredFormats(t *testing.T) {
	const text = "1 a 2 16b374d848 3 ff 0"
	state := slotState{10, 2, Position{0x16B374D848, 3}, Position{255, 0}}
	if got, err := parseState(text); got != state || err != nil || string(state.appendTo(nil)) != text {
		t.Errorf("got %+v, %v and %s", got, err, state.appendTo(nil))
	}
	if _, err := parseState("2 a b"); err == nil {
		t.Error("a later format was accepted")
	}
	if got, err := parseState("1 rubbish"); got != (slotState{}) || err != nil {
		t.Errorf("a damaged state gave %+v, %v", got, err)
	}
	row := Row{Key: []byte("ann"), Field: []byte("7"), Lookups: [][]byte{[]byte("x")}}
	keys := newKeyspace("v", shard{}, []view.Column{{Name: "tag"}})
	pointer, _ := keys.pointer(&arena{}, &row, 0)
	hash, null := keys.row(&arena{}, &row), keys.row(&arena{}, &Row{Field: row.Field})
	if got := fmt.Sprintf("%s %s %s", hash, pointer, null); got != "{v:ann 7 } {siding:by:v:tag:x 3:ann7 } {siding:null:v:2 7 }" {
		t.Errorf("got %s", got)
	}
}
