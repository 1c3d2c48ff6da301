package view_test

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/view"
)

// A cue is something that happens just before a command with the given argument reaches the server.
type cue struct {
	argument string
	// change gathers writes in the fixture.
	change func()
	// hangUp closes the connection in place of passing the command on.
	hangUp bool
}

// A relay passes commands to a real server one at a time, and acts on its cues in order.
type relay struct {
	*fixture
	mu   sync.Mutex
	cues []cue
}

// interleave gives the fixture a reader whose commands go through a relay.
func (f *fixture) interleave(cues ...cue) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	r := &relay{fixture: f, cues: cues}
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			running.Go(func() { r.serve(conn) })
		}
	})
	f.t.Cleanup(func() {
		listener.Close()
		running.Wait()
		if len(r.cues) > 0 {
			f.t.Errorf("the reader never came to %q", r.cues[0].argument)
		}
	})
	client, err := grid.Connect(f.t.Context(), grid.Options{Addrs: []string{listener.Addr().String()}})
	f.must(err)
	f.t.Cleanup(client.Close)
	f.reader = view.NewReader(client)
}

func (r *relay) serve(conn net.Conn) {
	defer conn.Close()
	var pending []byte
	for buf := make([]byte, 4096); ; {
		command, rest := resp.Cut(pending)
		if command == nil {
			n, err := conn.Read(buf)
			if err != nil {
				return
			}
			pending = append(pending, buf[:n]...)
			continue
		}
		pending = rest
		calls := []grid.Call{{Request: command}}
		if hangUp := r.act(command); hangUp || r.Client.Do(r.t.Context(), calls) != nil {
			return
		}
		_, _ = conn.Write(calls[0].Reply)
	}
}

func (r *relay) act(command []byte) (hangUp bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.cues) == 0 || !bytes.Contains(command, resp.AppendBulk(nil, r.cues[0].argument)) {
		return false
	}
	next := r.cues[0]
	r.cues = r.cues[1:]
	if next.change != nil {
		next.change()
		if err := r.Flush(r.t.Context()); err != nil {
			r.t.Error(err)
		}
	}
	return next.hangUp
}

func TestMarksAreReadOnBothSidesOfTheData(t *testing.T) {
	t.Parallel()
	for _, scenario := range []string{"lost", "loaded", "lost and loaded across a reconnection"} {
		t.Run(scenario, func(t *testing.T) {
			f := newFixture(t, shared.Grid(t, 0, 0))
			rows, mark := f.RowKey("a"), view.MarkField(f.Name)
			lose := func() { f.Mark(grid.Slot(rows), "").Delete("a", "1") }
			load := func() { f.Put("a", "1", "1").Mark(grid.Slot(rows), f.Layout) }
			load()
			switch scenario {
			case "lost":
				f.interleave(cue{argument: rows, change: lose})
			case "loaded":
				lose()
				f.interleave(cue{argument: rows}, cue{argument: mark, change: load})
			default:
				// The second round is that of the reader's retry, one stage at a time.
				round := []cue{{argument: rows, change: lose, hangUp: true}, {argument: rows}, {argument: mark, change: load}}
				f.interleave(slices.Concat(round, round)...)
				f.write(f.Writer)
				f.byKey("a").is("[1]")
				return
			}
			f.write(f.Writer)
			f.byKey("a").fails(view.ErrIncomplete, "")
		})
	}
}

func TestLookupFindsARowThatDodgesItByMovingAwayAndBack(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared.Grid(t, 0, 0))
	row := card(1, "c")
	move := func(from, to string) func() {
		return func() { f.Point("c", to, "1").Delete(from, "1").Put(to, "1", row).Unpoint("c", from, "1") }
	}
	f.write(f.Put("home", "1", row).Point("c", "home", "1"))
	// Every reading of the pointers gives the same one, and the row is away whenever it is followed.
	f.interleave(slices.Repeat([]cue{
		{argument: f.RowKey("home"), change: move("home", "away")},
		{argument: f.PointerKey("c"), change: move("away", "home")},
	}, 4)...)
	f.where("card", "c").is("[" + row + "]")
}

func TestLookupTakesBackARowThatItMeetsAgainUnderAnotherPrimaryKey(t *testing.T) {
	t.Parallel()
	f := newFixture(t, shared.Grid(t, 0, 0))
	f.write(f.Put("a", "1", card(1, "c")).Point("c", "a", "1").Point("c", "deleted", "5"))
	f.interleave(cue{argument: f.RowKey("a")}, cue{argument: f.PointerKey("c"), change: func() {
		f.Point("c", "a", "2").Delete("a", "1").Put("a", "2", card(2, "c")).Unpoint("c", "a", "1").Unpoint("c", "deleted", "5")
	}})
	f.where("card", "c").is("[" + card(2, "c") + "]")
}
