package view_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/view"
)

func card(id int, value string) string { return fmt.Sprintf(`{"id":%d,"card":%q}`, id, value) }

func TestLookupKeepsOnlyRowsThatHaveTheValue(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		f.Put("a", "10", card(10, "c")).Point("c", "a", "10")
		f.Put("b", "9", card(9, "c")).Point("c", "b", "9")
		f.Put("copy", "9", card(9, "c")).Point("c", "copy", "9")
		f.Point("c", "left", "10")
		f.Put("a", "3", card(3, "changed")).Point("c", "a", "3")
		f.Put("a", "4", `{"nested":{"card":"c"},"card":null}`).Point("c", "a", "4").Point("null", "a", "4")
		f.write(f.Point("c", "deleted", "5"))
		f.where("card", "c").is("[" + card(9, "c") + "," + card(10, "c") + "]")
		f.where("card", "null").is("[]")
		f.where("card", "none").is("[]")
	})
}

func TestLookupByOddColumnsAndValues(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		for i, c := range []struct {
			column             view.Column
			row, stored, given string
		}{
			{view.Column{Name: `a.b*"#@:`}, `{"a":{"b":1}, "a.b*\"#@:": "\u00e9\n\"\ud83d\ude86"}`, "é\n\"🚆", "é\n\"🚆"},
			{view.Column{Name: "0"}, `{"0":""}`, "", ""},
			{view.Column{Name: "[é] |"}, `{"[é] |":true}`, "true", "true"},
			{view.Column{Name: "n", Kind: view.Number, Scale: 2}, `{"n":12345678901234567890.50}`, "12345678901234567890.50", "+012345678901234567890.5"},
			{view.Column{Name: "n", Kind: view.Number}, `{"n":1.500}`, "1.5", "1.50"},
			{view.Column{Name: "p", Kind: view.Padded}, `{"p":"ab   "}`, "ab", "ab "},
		} {
			f.Layout, f.Lookups = strconv.Itoa(i), []view.Column{c.column}
			f.Put("k", "1", c.row).Point(c.stored, "k", "1")
			f.write(f.Mark(grid.Slot(f.RowKey("k")), f.Layout).Mark(grid.Slot(f.PointerKey(c.stored)), f.Layout).Publish())
			f.where(c.column.Name, c.given).is("[" + c.row + "]")
		}
	})
}

func TestLookupNeedsTheSlotsOfPointersAndRows(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		f.write(f.Put("a", "1", card(1, "c")).Point("c", "a", "1"))
		for _, slot := range []int{grid.Slot(f.PointerKey("c")), grid.Slot(f.RowKey("a"))} {
			f.write(f.Mark(slot, ""))
			f.where("card", "c").fails(view.ErrIncomplete, "")
			f.write(f.Mark(slot, f.Layout))
			f.where("card", "c").is("[" + card(1, "c") + "]")
		}
	})
}

func TestLookupOfManyRows(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		rows := make([]string, 20_000)
		for id := range rows {
			rows[id] = card(id, "c")
			f.Put(fmt.Sprint("owner", id), strconv.Itoa(id), rows[id]).Point("c", fmt.Sprint("owner", id), strconv.Itoa(id))
		}
		f.write(f.Point("c", "deleted", "-1"))
		f.where("card", "c").is("[" + strings.Join(rows, ",") + "]")
	})
}

func TestRowStuckBetweenTwoKeysIsNotReportedAbsent(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared.Grid(t, 0, 0))
	f.write(f.Point("c", "from", "1").Point("c", "to", "1"))
	f.where("card", "c").fails(view.ErrIncomplete, "moving")
}

func TestRowIsFoundOnceWhileItsKeysChange(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		row := card(1, "c")
		same, another := func(string) string { return "1" }, func(n string) string { return n }
		for i, move := range []struct{ key, field func(string) string }{{another, same}, {same, another}, {another, another}} {
			key, field := move.key, move.field
			if f.Layout = strconv.Itoa(i); i == 2 {
				f.Key = f.PrimaryKey
			}
			from, to := "1", "2"
			f.write(f.MarkAll().Publish().Put(key(from), field(from), row).Point("c", key(from), field(from)))
			f.during(func() {
				for i := range 600 {
					steps := []func(){
						func() {
							if field(from) != field(to) {
								f.Leave("c", key(from), field(from))
							}
							f.Point("c", key(to), field(to))
						},
						func() { f.Delete(key(from), field(from)) },
						func() { f.Put(key(to), field(to), row) },
						func() { f.Unpoint("c", key(from), field(from)) },
					}
					if i%3 == 0 {
						steps[1], steps[2] = steps[2], steps[1]
					}
					for _, step := range steps {
						step()
						f.write(f.Writer)
					}
					from, to = to, from
				}
			}, func() error {
				// A refusal is right too if this machine stalls the writer in mid-move.
				a := f.where("card", "c")
				if string(a.json) == "["+row+"]" || a.err != nil && strings.Contains(a.err.Error(), "moving") {
					return nil
				}
				return fmt.Errorf("got %v", a)
			})
		}
	})
}
