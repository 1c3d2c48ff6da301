package view_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/view"
)

func TestLargeReadsTakeTurnsAndSmallOnesPass(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		want := map[string]string{}
		for owner, n := range map[string]int{"small": view.SmallRows, "large": view.SmallRows + 1} {
			rows := make([]string, n)
			for id := range rows {
				rows[id] = card(id, owner)
				f.Put(owner, strconv.Itoa(id), rows[id]).Point(owner, owner, strconv.Itoa(id))
			}
			want[owner] = "[" + strings.Join(rows, ",") + "]"
		}
		f.write(f.Writer)
		read := func(owner string) {
			f.byKey(owner).is(want[owner])
			f.where("card", owner).is(want[owner])
			f.byKeys(key(owner)).is("[" + want[owner] + "]")
		}
		read("large")

		free, err := f.reader.Occupy(f.t.Context())
		f.must(err)
		read("small")
		for _, large := range []func(context.Context) ([]byte, error){
			func(ctx context.Context) ([]byte, error) { return f.reader.AppendByKey(ctx, nil, f.Name, key("large")) },
			func(ctx context.Context) ([]byte, error) {
				return f.reader.AppendByKeys(ctx, nil, f.Name, []view.Key{key("large")})
			},
			func(ctx context.Context) ([]byte, error) {
				return f.reader.AppendWhere(ctx, nil, f.Name, []view.Condition{{Column: "card", Value: []byte("large")}})
			},
		} {
			// On a slow machine the time can run out before the read has asked for room.
			a := answer{t: f.t, err: context.DeadlineExceeded}
			for patience := 20 * time.Millisecond; errors.Is(a.err, context.DeadlineExceeded); patience *= 2 {
				ctx, cancel := context.WithTimeout(f.t.Context(), patience)
				a.json, a.err = large(ctx)
				cancel()
			}
			a.fails(view.ErrBusy, "1001 rows")
		}
		free()
		read("large")
	})
}

func TestAHugeKeyIsReadInPagesOfOneInstant(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		rows := make([]string, view.PagedRows)
		for id := range rows {
			rows[id] = "0"
			f.Put("huge", strconv.Itoa(id), "0")
		}
		f.write(f.Writer)
		if !f.reader.ReadsInPages(f.t.Context(), f.Name, "huge", len(rows)) {
			f.t.Fatal("a key that nobody changes was not read in pages")
		}
		if f.reader.ReadsInPages(f.t.Context(), f.Name, "huge", len(rows)-1) {
			f.t.Fatal("a key was read in pages that has grown since it was counted")
		}
		f.byKey("huge").is("[" + strings.Join(rows, ",") + "]")

		// Each write gives twenty rows, which lie on different pages, one new value.
		ctx, stop := context.WithCancel(f.t.Context())
		var writing sync.WaitGroup
		defer writing.Wait()
		defer stop()
		writing.Go(func() {
			for n := 1; ctx.Err() == nil; n++ {
				command := []string{"HSET", f.RowKey("huge")}
				for id := range 20 {
					command = append(command, strconv.Itoa(id), strconv.Itoa(n))
				}
				_ = f.Send(command...).Flush(ctx)
			}
		})
		for changed := 0; changed < 5; {
			a := f.byKey("huge")
			f.must(a.err)
			got := strings.Split(string(a.json[1:]), ",")
			if len(got) != len(rows) || len(slices.Compact(got[:20])) != 1 {
				f.t.Fatalf("%d rows, of several instants: %v", len(got), a)
			}
			if got[0] != "0" {
				changed++
			}
		}
	})
}
