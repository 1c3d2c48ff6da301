package mirror

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sidingdb/siding/internal/view"
)

// The simulation runs whole Mirrors, on a virtual clock, between a model of a database and a model
// of a grid. A seed fixes the faults and the traffic, though not how goroutines interleave.

var seeds = flag.Int("seeds", 20, "seeds for each mix of faults in the simulation")

// faults is a set of things that go wrong in a run.
type faults uint

const (
	// Processes are killed, or paused until another has taken over, and their streams are cut.
	crashes faults = 1 << iota
	// Calls fail and arrive late, and the stream stalls.
	delays
	// Users reload, refresh and verify.
	requests
	// A group falls back to its replica, which lacks the latest writes.
	failovers
	// A group is flushed or restored from a backup, and the source's bookmark is lost.
	losses
	// The table is truncated, altered, or loses rows with no event.
	alterations
	// Someone else writes to the grid.
	tampering
	// The view has a second source, which never runs.
	sharing
)

// A sabotage takes one of the mirror's safeguards away.
type sabotage string

const (
	noCompareAndSet     sabotage = "writes do not compare the slot's state"
	replayFromDelivered sabotage = "recovery does not replay from the acknowledged position"
	skipNothing         sabotage = "recovery does not skip what a slot has"
	noWait              sabotage = "checkpoints do not wait for replicas"
	waitAcrossFailover  sabotage = "a new primary vouches for writes to the old one"
	marksOutliveData    sabotage = "marks are not kept with the data"
	noMarker            sabotage = "a refresh does not wait for its marker"
	blindSnapshot       sabotage = "changes that a snapshot missed are not laid over it"
	keepStrays          sabotage = "a load does not remove strays"
	pointersLast        sabotage = "pointers are added after their rows"
)

// anchors is the number of rows that no write deletes or moves.
const anchors = 6

// A world is one run. Its mutex guards all of it, and is never held while time passes.
type world struct {
	faults   faults
	sabotage sabotage
	dir      string
	shards   []string
	keys     *keyspace
	window   Window
	running  sync.WaitGroup

	mu                     sync.Mutex
	random                 *rand.Rand
	source                 simSource
	streamStalledUntil     time.Time
	grid, replicas, backup simData
	promotions             int
	processes              [2]*process
	// versions holds the latest version seen in each field of each hash.
	versions  map[[2]string]int
	verifying bool
	failure   string
}

// A process is one run of Siding.
type process struct {
	*world
	mirror         *Mirror
	kill           context.CancelFunc
	pausedUntil    time.Time
	promotionsSeen int
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) fail(format string, args ...any) {
	if w.failure == "" {
		w.failure = fmt.Sprintf(format, args...)
	}
}

func (w *world) pick(choices ...string) string { return choices[w.random.IntN(len(choices))] }

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.random.Int64N(int64(d))) }

// later does something within the given time.
func (w *world) later(within time.Duration, f func()) {
	delay := w.upTo(within)
	w.running.Go(func() { time.Sleep(delay); w.locked(f) })
}

// step is one exchange with a server. A paused process makes it when it wakes, unaware of the time.
func (p *process) step(ctx context.Context, f func() error) (err error) {
	var delay time.Duration
	p.locked(func() { delay = max(p.upTo(4*time.Millisecond), time.Until(p.pausedUntil)) })
	if err := ctx.Err(); err != nil {
		return err
	}
	time.Sleep(delay)
	p.locked(func() { err = f() })
	return err
}

func (w *world) start(ctx context.Context, n int) {
	p := &process{world: w}
	ctx, p.kill = context.WithCancel(ctx)
	p.mirror = New(Config{
		Name: "main", Shards: w.shards, Source: p, Views: []view.Definition{{Name: "v"}}, SpillDir: w.dir, FullCheck: w.window,
		RollingShare: 0.5, RollingPeriod: 2 * time.Second, Log: slog.New(slog.DiscardHandler),
	})
	p.mirror.connect = func(context.Context) (gridStore, error) { return simGrid{p}, nil }
	p.mirror.pieceSize = 300 // So that hashes come in parts.
	w.processes[n] = p
	w.running.Go(func() {
		err := p.mirror.Run(ctx)
		w.locked(func() { w.judge(p, err) })
	})
}

// judge checks what a process had to say for itself.
func (w *world) judge(p *process, err error) {
	if err != nil {
		w.fail("the mirror gave up: %v", err)
	}
	for _, e := range p.mirror.Status().Events {
		if strings.Contains(e.Text, "keys differ") && w.faults&tampering == 0 {
			w.fail("a false difference: %s", e.Text)
		}
		if strings.Contains(e.Text, "slots are behind") && w.faults&losses == 0 {
			w.fail("a needless rebuild: %s", e.Text)
		}
	}
}

// observe checks what a reader could see at this moment.
func (w *world) observe() {
	if w.faults&(tampering|alterations) != 0 {
		return
	}
	has := func(e entry) bool {
		slot := &w.grid[simSlotOf(string(e.key))]
		_, found := slot.hashes[string(e.key)][string(e.field)]
		return found || slot.Marks["v"] == ""
	}
	for id := range anchors {
		if !has(w.keys.row(&arena{}, new(w.source.rows[id]).row())) {
			w.fail("a readable slot lacks row %d", id)
		}
	}
	if w.faults&(failovers|losses) != 0 {
		return
	}
	for _, slot := range &w.grid {
		for hash, fields := range slot.hashes {
			key, isRows := strings.CutPrefix(hash, "v:")
			if !isRows || slot.Marks["v"] == "" {
				continue
			}
			for field, value := range fields {
				text, _, _ := strings.Cut(strings.TrimPrefix(value, `{"version":`), ",")
				version, _ := strconv.Atoi(text)
				if seen := w.versions[[2]string{hash, field}]; version < seen {
					w.fail("row %s of %s went back from version %d to %d", field, hash, seen, version)
				}
				w.versions[[2]string{hash, field}] = version
				row := Row{Key: []byte(key), Field: bytes.TrimPrefix([]byte(field), w.keys.shard.prefix), Lookups: [][]byte{[]byte(value[len(value)-3 : len(value)-2])}}
				if e, _ := w.keys.pointer(&arena{}, &row, 0); !strings.HasSuffix(value, `""}`) && !has(e) {
					w.fail("row %s of %s has no pointer: %s", field, hash, value)
				}
			}
		}
	}
}

func newWorld(dir string, seed int, f faults, s sabotage) *world {
	w := &world{faults: f, sabotage: s, dir: dir, random: rand.New(rand.NewPCG(uint64(seed), uint64(f))), versions: map[[2]string]int{}}
	if w.shards = []string{"main"}; f&sharing != 0 {
		w.shards = append(w.shards, "other")
	}
	w.keys = newKeyspace("v", newShard("main", w.shards), []view.Column{{Name: "tag"}})
	w.source = simSource{rows: map[int]simRow{}, acknowledged: 1}
	for id := range anchors {
		w.source.rows[id] = simRow{id: id, key: w.pick("ann", "big", "rock"), lookup: w.pick("x", "a", "b", "c")}
	}
	for group := range simGroups {
		w.restore(&simData{}, group)
	}
	return w
}

// simulate runs one world, and returns the first thing that it found wrong.
func simulate(t *testing.T, seed int, f faults, s sabotage) (failure string) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		w := newWorld(dir, seed, f, s)
		w.locked(func() { w.start(ctx, 0); w.start(ctx, 1) })
		for range episodes {
			w.episode(ctx)
		}
		w.await(w.mending(ctx), w.backlog)
		stop()
		w.running.Wait()
		failure = w.failure
	})
	return failure
}

// episodes is how often in a run the grid must become exact. A run that was judged only at its end
// would hide most faults, since a later rebuild mends them by chance.
const episodes = 8

// episode runs a burst of writes and misfortunes, and waits for the mirror to get over it.
func (w *world) episode(ctx context.Context) {
	for range 60 {
		var pause time.Duration
		w.locked(func() {
			if w.write(); w.random.IntN(15) == 0 {
				w.misfortune(ctx)
			}
			pause = w.upTo(80 * time.Millisecond)
		})
		time.Sleep(pause)
	}
	w.await(w.mending(ctx))
	w.locked(func() { w.backup.copyGroup(&w.grid, w.random.IntN(simGroups)) })
}

// mending returns a check like difference, which also asks for a repair if only that can help.
func (w *world) mending(ctx context.Context) func() string {
	return func() string {
		difference := w.difference()
		if difference != "" && w.faults&tampering != 0 && !w.verifying && w.source.holder != nil {
			w.verifying = true
			m := w.source.holder.mirror
			w.running.Go(func() {
				// The process may have been killed, and then never answers.
				limited, cancel := context.WithTimeout(ctx, 10*time.Second)
				defer cancel()
				_, _ = m.Verify(limited, "v", true, Series{})
				w.locked(func() { w.verifying = false })
			})
		}
		return difference
	}
}

// await fails the run unless a moment comes at which none of the checks complains.
func (w *world) await(checks ...func() string) {
	for deadline, waiting := time.Now().Add(time.Minute), true; waiting; {
		time.Sleep(200 * time.Millisecond)
		w.locked(func() {
			var complaints string
			for _, check := range checks {
				complaints += check()
			}
			if complaints != "" && time.Now().After(deadline) {
				w.fail("%s", complaints)
			}
			waiting = complaints != "" && w.failure == ""
		})
	}
}

// difference says how the grid differs from the source, if it does.
func (w *world) difference() string {
	want, got := simHashes{}, simHashes{}
	for _, r := range w.source.rows {
		e := w.keys.row(&arena{}, r.row())
		want.put(string(e.key), string(e.field), string(e.value))
		if e, ok := w.keys.pointer(&arena{}, r.row(), 0); ok {
			want.put(string(e.key), string(e.field), "")
		}
	}
	for n, slot := range &w.grid {
		if mark := slot.Marks["v"]; mark == "" || strings.HasSuffix(string(mark), "-") {
			return fmt.Sprintf("slot %d ends with the mark %q", n, mark)
		}
		for key, fields := range slot.hashes {
			// An interrupted refresh of keys may leave its stage, which the next load removes.
			if !strings.HasPrefix(key, view.StagePrefix("v")) {
				got[key] = fields
			}
		}
	}
	if !reflect.DeepEqual(got, want) {
		return fmt.Sprintf("the grid ends as\n%v\nand the source as\n%v", got, want)
	}
	return ""
}

// backlog says what the source still has to keep, if anything.
func (w *world) backlog() string {
	if w.source.acknowledged != w.source.end() {
		return fmt.Sprintf("the log is acknowledged up to %d of %d", w.source.acknowledged, w.source.end())
	}
	return ""
}

const everyday = crashes | delays | requests

func TestSimulationEndsExact(t *testing.T) {
	for name, f := range map[string]faults{
		"crashes":     everyday,
		"failovers":   everyday | failovers,
		"losses":      everyday | failovers | losses,
		"alterations": everyday | alterations,
		"everything":  everyday | failovers | losses | alterations | tampering,
		"sharing":     everyday | sharing,
		"sharing all": everyday | failovers | losses | alterations | tampering | sharing,
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range *seeds {
				if failure := simulate(t, seed, f, ""); failure != "" {
					t.Fatalf("seed %d: %s", seed, failure)
				}
			}
		})
	}
}

func TestSimulationFailsWithoutEachSafeguard(t *testing.T) {
	for s, f := range map[sabotage]faults{
		noCompareAndSet:     everyday,
		replayFromDelivered: everyday,
		skipNothing:         everyday,
		noWait:              failovers | delays,
		waitAcrossFailover:  failovers,
		marksOutliveData:    losses,
		noMarker:            everyday,
		blindSnapshot:       everyday,
		keepStrays:          alterations,
		pointersLast:        everyday,
	} {
		t.Run(string(s), func(t *testing.T) {
			for seed := range 1000 {
				if failure := simulate(t, seed, f, s); failure != "" {
					t.Logf("seed %d: %.120s", seed, failure)
					return
				}
			}
			t.Error("the simulation found nothing wrong")
		})
	}
}
