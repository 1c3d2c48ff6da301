package view_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/view"
	"github.com/sidingdb/siding/internal/view/viewtest"
)

var (
	shared    stacktest.Shared
	viewCount atomic.Int64
)

func TestMain(m *testing.M) { shared.Main(m) }

// A fixture is a complete, empty view of its own, with a reader on a separate connection.
type fixture struct {
	*viewtest.Writer
	t      *testing.T
	reader *view.Reader
}

func newFixture(t *testing.T, servers *stack.Grid) *fixture {
	t.Helper()
	f := &fixture{t: t}
	var clients [2]*grid.Client
	for i := range clients {
		var err error
		clients[i], err = grid.Connect(t.Context(), grid.Options{Addrs: servers.Addrs()})
		f.must(err)
		t.Cleanup(clients[i].Close)
	}
	f.Writer = &viewtest.Writer{Descriptor: viewtest.Describe(fmt.Sprint("view", viewCount.Add(1))), Client: clients[0]}
	f.reader = view.NewReader(clients[1])
	var running sync.WaitGroup
	running.Go(func() { f.reader.Run(t.Context()) })
	t.Cleanup(running.Wait)
	f.write(f.MarkAll().Publish())
	return f
}

func onBothShapes(t *testing.T, test func(*fixture)) {
	t.Parallel()
	for name, groups := range map[string]int{"single": 0, "cluster": 3} {
		t.Run(name, func(t *testing.T) { test(newFixture(t, shared.Grid(t, groups, 0))) })
	}
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) write(w *viewtest.Writer) {
	f.t.Helper()
	f.must(w.Flush(f.t.Context()))
}

// An answer is what a read gave.
type answer struct {
	t    *testing.T
	json []byte
	err  error
}

func (a answer) String() string { return fmt.Sprintf("%.300s, %v", a.json, a.err) }

func key(values ...string) (k view.Key) {
	for _, value := range values {
		k = append(k, []byte(value))
	}
	return k
}

func (f *fixture) byKey(values ...string) answer {
	json, err := f.reader.AppendByKey(f.t.Context(), nil, f.Name, key(values...))
	return answer{f.t, json, err}
}

func (f *fixture) byKeys(keys ...view.Key) answer {
	json, err := f.reader.AppendByKeys(f.t.Context(), nil, f.Name, keys)
	return answer{f.t, json, err}
}

func (f *fixture) where(column, value string) answer {
	json, err := f.reader.AppendWhere(f.t.Context(), nil, f.Name, []view.Condition{{Column: column, Value: []byte(value)}})
	return answer{f.t, json, err}
}

func (a answer) is(want string) {
	a.t.Helper()
	if a.err != nil || string(a.json) != want {
		a.t.Fatalf("got %v; want %.300s", a, want)
	}
}

func (a answer) fails(kind error, words string) {
	a.t.Helper()
	if !errors.Is(a.err, kind) || !strings.Contains(a.err.Error(), words) || len(a.json) > 0 {
		a.t.Fatalf("got %v; want %q with %q", a, kind, words)
	}
}

func TestRowsComeInPrimaryKeyOrder(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		for _, owner := range []string{"alice", "", "a/b%{c}:\r\n\x00\xff"} {
			for _, id := range []string{"10", "-3", "9.5", "9", "-20"} {
				f.Put(owner, id, id)
			}
			f.write(f.Writer)
			f.byKey(owner).is("[-20,-3,9,9.5,10]")
		}
		f.byKey("nobody").is("[]")
		f.byKey("a", "b").fails(view.ErrQuery, "(owner)")
		f.where("owner", "alice").is("[-20,-3,9,9.5,10]")
		f.where("age", "3").fails(view.ErrQuery, "(card)")
	})
}

func TestManyKeys(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		f.write(f.Put("a", "2", "2").Put("a", "1", "1").Put("b", "3", "3").Put("wide", "4", strings.Repeat("4", view.MaxBytes/900)))
		f.byKeys(key("b"), key("none"), key("a"), key("b")).is("[[3],[],[1,2],[3]]")
		f.byKeys().is("[]")
		for id := range view.MaxRows/view.MaxKeys + 1 {
			f.Put("long", strconv.Itoa(id), "0")
		}
		f.write(f.Writer)
		for owner, words := range map[string]string{"long": "rows, more than", "wide": "MiB"} {
			keys := make([]view.Key, view.MaxKeys)
			for i := range keys {
				keys[i] = key(owner)
			}
			f.byKeys(keys...).fails(view.ErrTooLarge, words)
			f.byKeys(append(keys, key("a"))...).fails(view.ErrTooLarge, "keys are more than")
		}
	})
}

func TestIncompleteSlotGivesNoPartOfAnAnswer(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		f.write(f.Put("a", "1", "1").Put("b", "2", "2"))
		f.byKey("a").is("[1]")
		f.State, f.Reason = view.Loading, "a group lost its data"
		f.write(f.Mark(grid.Slot(f.RowKey("a")), "").Publish())
		f.byKey("a").fails(view.ErrIncomplete, f.Reason)
		f.byKeys(key("b"), key("a")).fails(view.ErrIncomplete, f.Reason)
		f.byKey("b").is("[2]")
	})
}

func TestChangeOfLayoutReplacesTheDescriptor(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		f.write(f.Put("a", "9", "9").Put("a", "10", "10"))
		f.byKey("a").is("[9,10]")
		f.Layout, f.PrimaryKey[0].Kind = "firstborn", view.Text
		f.write(f.Mark(grid.Slot(f.RowKey("a")), f.Layout))
		f.byKey("a").fails(view.ErrIncomplete, "")
		f.write(f.Publish())
		f.byKey("a").is("[10,9]")
		f.byKey("b").fails(view.ErrIncomplete, "")

		f.Layout, f.Key = "third", []view.Column{{Name: "n", Kind: view.Number}, {Name: "code", Kind: view.Padded}}
		f.write(f.MarkAll().Publish().Put(`7:x\:y`, "1", "1"))
		f.byKey("007", "x:y  ").is("[1]")
	})
}

func TestEverySourceMustBeComplete(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		// As the mirror does, clear the only source's mark first: the reader may have its descriptor.
		f.write(f.Mark(grid.Slot(f.RowKey("k")), ""))
		f.Layout, f.Sources = "two", []string{f.Name + "a", f.Name + "b"}
		f.write(f.MarkAll().Publish().Put("k", f.Name+"a:10", "10").Put("k", f.Name+"b:9", "9").Put("k", f.Name+"b:10", "10"))
		f.byKey("k").is("[9,10,10]")
		f.write(f.Send("DEL", view.SlotKey(grid.Tag(grid.Slot(f.RowKey("k"))), f.Sources[1])))
		f.byKey("k").fails(view.ErrIncomplete, "")
		answer{t: f.t, err: f.reader.Wait(f.t.Context(), f.Name, "0/1")}.fails(view.ErrQuery, f.Sources[1])
		f.write(f.Send("SET", view.AppliedKey(f.Sources[1]), "1"))
		f.must(f.reader.Wait(f.t.Context(), f.Name, f.Sources[1]+":0/1"))
	})
}

func TestFlushAndUnknownFormat(t *testing.T) {
	t.Parallel()
	servers := stacktest.Grid(t, stack.GridConfig{})
	f := newFixture(t, servers)
	f.write(f.Put("a", "1", "1"))
	f.byKey("a").is("[1]")
	f.must(servers.Flush(t.Context()))
	f.byKey("a").fails(view.ErrUnknown, f.Name)
	answer{t: t, err: f.reader.Ready(t.Context(), nil)}.fails(view.ErrIncomplete, "no views")
	f.write(f.MarkAll().Send("HSET", view.Directory, f.Name, `{"key": "of another type", "format": 2}`))
	f.byKey("a").fails(view.ErrFormat, "2, not 1")
}

func TestCountNullKeys(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		for id := range 100 {
			f.Send("HSET", view.NullKey(f.Name, id%view.NullBuckets), strconv.Itoa(id), "")
		}
		f.write(f.Writer)
		if n, err := view.CountNullKeys(f.t.Context(), f.Client, f.Name); n != 100 {
			f.t.Errorf("got %d, %v", n, err)
		}
	})
}

func TestReadyNeedsEveryViewAndItsSource(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		ready := func(names ...string) answer { return answer{t: f.t, err: f.reader.Ready(f.t.Context(), names)} }
		ready(f.Name).fails(view.ErrIncomplete, "not being followed")
		f.write(f.Send("SET", view.AppliedKey(f.Name), "0"))
		ready(f.Name).is("")
		ready(f.Name, "other").fails(view.ErrUnknown, "other")
		f.State, f.Reason = view.Stopped, "the table was dropped"
		f.write(f.Publish())
		ready(f.Name).fails(view.ErrIncomplete, f.Reason)
	})
}

func TestWaitersLeaveWhenTheirPositionsArrive(t *testing.T) {
	onBothShapes(t, func(f *fixture) {
		const base = 0x16<<32 + 0xB374D800
		var applied atomic.Uint64
		var waiters errgroup.Group
		for i := range uint64(100) {
			waiters.Go(func() error {
				err := f.reader.Wait(f.t.Context(), f.Name, fmt.Sprintf("16/B374D8%02x", i))
				if err == nil && applied.Load() < base+i {
					err = fmt.Errorf("waiter %d left early", i)
				}
				return err
			})
		}
		for lsn := uint64(base - 10); lsn < base+100; lsn++ {
			applied.Store(lsn)
			f.write(f.Send("SET", view.AppliedKey(f.Name), strconv.FormatUint(lsn, 10)))
		}
		f.must(waiters.Wait())

		// A position that was reached once counts for nothing after the grid has gone back.
		f.write(f.Send("SET", view.AppliedKey(f.Name), "5"))
		ctx, cancel := context.WithTimeout(f.t.Context(), 100*time.Millisecond)
		defer cancel()
		answer{t: f.t, err: f.reader.Wait(ctx, f.Name, "16/B374D800")}.fails(view.ErrBehind, "16/B374D800")
		f.write(f.Send("SET", view.AppliedKey(f.Name), strconv.FormatUint(math.MaxUint64, 10)))
		f.must(f.reader.Wait(f.t.Context(), f.Name, "FFFFFFFF/FFFFFFFF"))
		for _, bad := range []string{"", "16", "16/", "1/100000000", "-1/0", "x/y"} {
			answer{t: f.t, err: f.reader.Wait(f.t.Context(), f.Name, bad)}.fails(view.ErrQuery, "WAL position")
		}
	})
}

// during checks answers from several goroutines for as long as change runs.
func (f *fixture) during(change func(), check func() error) {
	f.t.Helper()
	var done atomic.Bool
	var readers errgroup.Group
	for range 4 {
		readers.Go(func() (err error) {
			for first := true; err == nil && (first || !done.Load()); first = false {
				err = check()
			}
			return err
		})
	}
	defer func() {
		done.Store(true)
		if err := readers.Wait(); err != nil {
			f.t.Error(err)
		}
	}()
	change()
}

func TestReadsGoOnThroughMigrationAndFailover(t *testing.T) {
	t.Parallel()
	ctx, servers := t.Context(), stacktest.Grid(t, stack.GridConfig{Groups: 2, Replicas: 1})
	f := newFixture(t, servers)
	const owner, row = "{b}", `{"card":"c"}`
	slot, markKey := grid.Slot(owner), view.SlotKey(grid.Tag(grid.Slot(owner)), f.Name)
	f.write(f.Put(owner, "1", row).Point("c", owner, "1"))
	check := func() error {
		if a, b := f.byKey(owner), f.where("card", "c"); string(a.json) != "["+row+"]" || string(b.json) != "["+row+"]" {
			return fmt.Errorf("got %v and %v", a, b)
		}
		return nil
	}
	f.during(func() {
		// The rows leave before the mark, and on the way back the mark leaves first.
		for i, first := range []string{f.RowKey(owner), markKey} {
			move, err := servers.BeginMove(ctx, slot, servers.Servers()[2-2*i])
			f.must(err)
			f.must(move.Keys(ctx, first))
			f.must(check())
			f.byKey("{b}nobody").is("[]")
			f.must(move.Finish(ctx))
		}
		f.must(servers.Failover(ctx, servers.Servers()[1]))
		f.must(check())
	}, check)

	// A replica takes over from a dead primary. It has all the data, since it was the primary before.
	f.during(func() {
		servers.Servers()[1].Kill()
		f.must(servers.Failover(ctx, servers.Servers()[0]))
	}, check)
}
