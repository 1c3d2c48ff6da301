package cdr

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sidingdb/siding/internal/cdr/hashes"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/rules"
	"github.com/sidingdb/siding/internal/cdr/spool"
	"github.com/sidingdb/siding/internal/pool"
)

// Small files share a unit, and with it the cost of a commit.
const (
	unitFiles = 64
	unitBytes = 2 << 20
)

var (
	// errConflict means that a commit has come in between, so the unit must be staged again.
	errConflict = errors.New("another commit came first")
	// errStale means that it concerned one of the unit's own files, so the unit must start again.
	errStale = errors.New("another commit has dealt with the file")
)

// An input is a file to work on.
type input struct {
	// name is what the ledger knows it by, and path where it is now.
	name, path string
	size       int64
	action     ledger.Action
	// claimed says that it was taken from an inbox, and goes to the archive with its commit.
	claimed bool
	// regrown says that it is a copy of an archived file that has grown.
	regrown bool
	// id names the file in the ledger, for Recycle and Reprocess.
	id string
	// reviews asks Recycle for the duplicates that a withdrawn fragment has freed, and for nothing if there are none.
	reviews bool
	// cut, if set, asks for the correction of the fragments from that offset on, and longer starts with the file.
	cut    *int64
	longer *io.SectionReader
}

// A task asks for one unit of work.
type task struct {
	rules  *rules.Set
	inputs []input
	// sweep asks for the sessions that have timed out to be written, and flush for all that are open.
	sweep, flush bool
	// after, if set, is closed when it is this unit's turn to commit.
	after <-chan struct{}
	// read counts the inputs' bytes that have been read.
	read atomic.Int64
	// worker, if set, is told of all progress.
	worker  *pool.Worker
	started time.Time
}

// fits reports whether another input may join a task.
func (t *task) fits(name string, size int64) bool {
	for _, in := range t.inputs {
		if size += in.size; in.name == name {
			return false
		}
	}
	return len(t.inputs) == 0 || len(t.inputs) < unitFiles && size <= unitBytes
}

func (t *task) work() Work {
	w := Work{File: t.inputs[0].name, Files: len(t.inputs), Started: t.started}
	for _, in := range t.inputs {
		w.Size += in.size
	}
	w.Read = min(t.read.Load(), w.Size)
	return w
}

// A result is what a unit did.
type result struct {
	jobs []*job
	// commit is nil if there was nothing to record.
	commit *ledger.Commit
	// refused says why some merged session stays held.
	refused error
}

// A unit is a task in hand.
type unit struct {
	*engine
	*task
	jobs []*job
	// lines has what became of each record. A record's ordinal is its place there, from 0.
	lines   *spool.Spool
	records uint64
	// identities has an item for each accepted record: see identityItem.
	identities *hashes.Sorter
	// parts has the partial records, each after its length and ordinal, and sessions their positions there.
	parts    *spool.Spool
	sessions *hashes.Sorter
	// dealt lists the files that the jobs' sinks have staged.
	dealt []string
	// withdrawn has the hashes of the fragments that the unit takes back from billing.
	withdrawn []hashes.Hash
	// began is the ledger as it was before the unit read anything.
	began ledger.Snapshot
	// leaveAlone is set once the unit stands alone.
	leaveAlone func()
}

// identityItem marks a record that is exempt from the search for duplicates, because any hash like its
// own in the store is its own.
func identityItem(h hashes.Hash, ordinal uint64, exempt bool) hashes.Item {
	item := hashes.Item{Hash: h, N: ordinal << 1}
	if exempt {
		item.N++
	}
	return item
}

// do carries out a task. After an error, some or all of it may still have been committed.
func (e *engine) do(ctx context.Context, t *task) (result, error) {
	for {
		u := &unit{
			engine: e, task: t,
			lines: spool.New(e.budget, linesMemory, e.session.Scratch), identities: hashes.NewSorter(e.session.Scratch),
			parts: spool.New(e.budget, spoolMemory, e.session.Scratch), sessions: hashes.NewSorter(e.session.Scratch),
		}
		r, err := u.run(ctx)
		if u.close(r.commit); !errors.Is(err, errStale) {
			return r, err
		}
		t.read.Store(0)
	}
}

// close frees what the unit has, but for the files that its commit has moved.
func (u *unit) close(c *ledger.Commit) {
	for _, j := range u.jobs {
		j.close()
	}
	moved := map[string]bool{}
	if c != nil {
		for _, m := range c.Moves {
			moved[u.session.Path(m.From)] = true
		}
	}
	u.discard(slices.DeleteFunc(u.dealt, func(path string) bool { return moved[path] }))
	u.lines.Close()
	u.identities.Close()
	u.parts.Close()
	u.sessions.Close()
	if u.leaveAlone != nil {
		u.leaveAlone()
	}
}

// alive notes progress, and says whether to go on.
func (t *task) alive(ctx context.Context) error {
	if t.worker != nil {
		t.worker.Beat()
	}
	return context.Cause(ctx)
}

func (u *unit) run(ctx context.Context) (result, error) {
	now, err := u.session.CatchUp()
	if err != nil {
		return result{}, err
	}
	u.began = now
	if err := u.readAll(ctx); err != nil {
		return result{}, err
	}
	// All merging goes through one file, so two units that merge always conflict.
	for crowded := u.merges(); ; crowded = true {
		if crowded {
			if err := u.standAlone(ctx); err != nil {
				return result{}, err
			}
		}
		if r, err := u.attempt(ctx); !errors.Is(err, errConflict) {
			return r, err
		}
	}
}

func (u *unit) merges() bool { return u.sessions.Len() > 0 || u.sweep || u.flush || u.revised() != nil }

// revised returns the IDs of the files whose partial records are being read again.
func (u *unit) revised() (files []string) {
	for _, j := range u.jobs {
		if j.used() && j.action == ledger.Reprocess && j.entry.Before.Held > 0 {
			files = append(files, j.id)
		}
	}
	return files
}

func (u *unit) readAll(ctx context.Context) error {
	release, err := u.acquire(ctx, u.reading)
	if err != nil {
		return err
	}
	defer release()
	for _, in := range u.inputs {
		first := len(u.jobs)
		err := u.readWithCorrections(ctx, in)
		if _, own := errors.AsType[inputError](err); own {
			for _, j := range u.jobs[first:] {
				j.entry = nil
			}
			u.jobs[first].failure = err
		} else if err != nil {
			return fmt.Errorf("read %s: %w", u.jobs[first].name, err)
		}
	}
	return nil
}

// readWithCorrections reads an input, and then the earlier files that it shows to have been billed wrongly.
func (u *unit) readWithCorrections(ctx context.Context, in input) error {
	j := &job{input: in, unit: u, first: u.records, from: u.lines.End()}
	u.jobs = append(u.jobs, j)
	defer j.close()
	withdrawn := len(u.withdrawn)
	err := j.prepare(ctx)
	j.end, j.to = u.records, u.lines.End()
	var corrections []input
	if err == nil && j.entry != nil {
		corrections, err = j.carryOutCuts()
	}
	for i := 0; i < len(corrections) && err == nil; i++ {
		err = u.readWithCorrections(ctx, corrections[i])
	}
	if err != nil {
		u.withdrawn = u.withdrawn[:withdrawn]
	}
	return err
}

// standAlone waits until no other unit of this process that may conflict can commit before this one.
func (u *unit) standAlone(ctx context.Context) (err error) {
	if u.after != nil || u.leaveAlone != nil {
		return u.awaitTurn(ctx)
	}
	u.leaveAlone, err = u.acquire(ctx, u.alone)
	return err
}

// acquire waits its turn to put a token in a channel, which does not count as hanging. The token also
// comes out again when ctx ends, so that a hung worker holds up no other.
func (u *unit) acquire(ctx context.Context, tokens chan struct{}) (release func(), err error) {
	if u.worker != nil {
		u.worker.End()
		defer u.worker.Begin(u.inputs[0].name)
	}
	select {
	case tokens <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	takeOut := sync.OnceFunc(func() { <-tokens })
	stop := context.AfterFunc(ctx, takeOut)
	return func() {
		stop()
		takeOut()
	}, nil
}

func (u *unit) awaitTurn(ctx context.Context) error {
	if u.after != nil {
		select {
		case <-u.after:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (u *unit) attempt(ctx context.Context) (result, error) {
	before, err := u.session.CatchUp()
	if err != nil {
		return result{}, err
	}
	s := &stage{unit: u, before: before}
	if err = s.build(ctx); err == nil {
		err = u.awaitTurn(ctx)
	}
	r := result{jobs: u.jobs, refused: s.refused}
	if err == nil && len(s.entries) == 0 && s.held == nil {
		u.discard(s.files)
		return r, nil
	}
	if err == nil {
		err = u.session.Commit(ctx, func(state *ledger.State) (c *ledger.Commit, err error) {
			r.commit, err = s.commit(state)
			return r.commit, err
		})
		if err == nil {
			return r, nil
		}
	}
	u.discard(s.files)
	return result{}, u.judge(err, before)
}
