package cdr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/rules"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/pool"
)

const (
	// scanEvery and choreEvery are the least pauses between two scans of the inbox and two of any other chore.
	scanEvery  = 100 * time.Millisecond
	choreEvery = time.Second
	// restFactor times as long as a chore took passes before the next, so that it cannot crowd out the workers.
	restFactor = 10
	// leasesDir has a key in the coordinator for each live session.
	leasesDir = "cdr/sessions"
	// claimsDir, in the archive, has a directory of claimed files for each session, and returnedDir.
	claimsDir   = ".claimed"
	returnedDir = "returned"
)

// A Feed says what a Watcher does.
type Feed struct {
	Place
	// Archive may be empty, for a directory in State or, on another file system, a hidden one in Inbox.
	Inbox, Archive string
	// Types, if set, limits this host to the files of some business types.
	Types  []string
	Ignore []string
	// Settle is how long a file must stay unchanged before it is taken.
	Settle    time.Duration
	Silence   time.Duration
	Workers   pool.Policy
	HungAfter time.Duration
	// Rules returns the last whole version, if any, and why it may not be the latest. It is called every second.
	Rules func(context.Context) (*rules.Set, error)
	// Coordinator, if set, holds the lease by which this host has its files. Otherwise a lock in State does.
	Coordinator coord.Dialer
	Log         *slog.Logger
}

// A Watcher works on the files that come into an inbox, beside any number of others.
type Watcher struct {
	Feed
	inbox *inbox
	set   atomic.Pointer[rules.Set]
	// ledger and pool are those of the present session, or of the last.
	ledger atomic.Pointer[ledger.Ledger]
	pool   atomic.Pointer[pool.Pool]

	mu       sync.Mutex
	tasks    map[*task]bool
	problems map[string]problem
}

// NewWatcher checks a feed's directories, and makes those that are missing.
func NewWatcher(f Feed) (*Watcher, error) {
	if err := absolute(&f.State, &f.Out, &f.Inbox, &f.Archive, &f.Corrections); err != nil {
		return nil, err
	}
	if err := errors.Join(f.disk.MkdirAll(f.Inbox), f.disk.MkdirAll(f.State)); err != nil {
		return nil, err
	}
	if err := cmp.Or(f.checkInbox(f.Inbox), f.findArchive()); err != nil {
		return nil, err
	}
	if _, err := f.stagingFor(""); err != nil {
		return nil, err
	}
	return &Watcher{Feed: f, inbox: newInbox(), tasks: map[*task]bool{}, problems: map[string]problem{}}, nil
}

// findArchive settles on an archive that inputs can be renamed into.
func (f *Feed) findArchive() error {
	if f.Archive == "" {
		adjacent, err := disk.Adjacent(f.Inbox, f.State)
		if f.Archive = filepath.Join(f.Inbox, ".archive"); adjacent {
			f.Archive = filepath.Join(f.State, "archive")
		}
		return err
	}
	if within(f.Inbox, f.Archive) || within(f.Archive, f.Out) {
		return UsageError("cdr.archive must neither hold the inbox nor lie among the outputs")
	}
	if err := f.disk.MkdirAll(f.Archive); err != nil {
		return err
	}
	adjacent, err := disk.Adjacent(f.Inbox, f.Archive)
	if err == nil && !adjacent {
		return UsageError("cdr.archive must be on the file system of the inbox, so that a file is never in both")
	}
	return err
}

// Run works until ctx ends. It outlasts every failure, and shows it in the Status.
func (w *Watcher) Run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { w.repeat(ctx, rulesTopic, choreEvery, 0, func() error { return w.loadRules(ctx) }) })
	if w.Coordinator == nil {
		w.repeat(ctx, sessionTopic, choreEvery, 0, func() error { return w.serve(ctx, ledger.NewInfo(), nil) })
		return
	}
	coord.Keep(ctx, w.Coordinator, w.serveLeased, func(err error) { w.note(sessionTopic, err) })
}

// repeat does a chore until ctx ends, and rests for some multiple of its length in between.
func (w *Watcher) repeat(ctx context.Context, topic string, pause time.Duration, rest int, chore func() error) {
	for {
		began := time.Now()
		if err := chore(); ctx.Err() == nil {
			w.note(topic, err)
		}
		if !clock.Sleep(ctx, min(max(pause, time.Duration(rest)*time.Since(began)), 10*time.Second)) {
			return
		}
	}
}

func (w *Watcher) loadRules(ctx context.Context) error {
	set, err := w.Rules(ctx)
	if old := w.set.Swap(set); set != nil && (old == nil || old.Version != set.Version) {
		w.Log.Info("using new rules for call records", "version", set.Version)
	}
	return err
}

func (w *Watcher) serveLeased(ctx context.Context, s coord.Session) error {
	info := ledger.NewInfo()
	info.Leased = true
	value, err := coord.Encode(info)
	if err == nil {
		err = s.Lease(ctx, leasesDir+"/"+info.ID, value)
	}
	if err != nil {
		return fmt.Errorf("take a lease in the coordinator: %w", err)
	}
	return w.serve(ctx, info, func(id string) (bool, error) {
		lease, err := s.Get(ctx, leasesDir+"/"+id)
		return lease.Version != 0, err
	})
}

// serve is one session of the ledger. It lasts until ctx ends or another process has taken over its work.
func (w *Watcher) serve(ctx context.Context, info ledger.Info, leased func(string) (bool, error)) error {
	info.Claimed, info.Returned = filepath.Join(w.Archive, claimsDir, info.ID), filepath.Join(w.Archive, claimsDir, returnedDir)
	e, err := start(ctx, w.Place, info, leased)
	if err != nil {
		return err
	}
	e.archive = w.Archive
	workers := pool.New(pool.Config{Policy: w.Workers, Load: w.inbox.load, HungAfter: w.HungAfter, OnHung: func(_ int, file string) {
		w.Log.Warn("a worker has hung, and its files go to another", "file", file)
	}})
	w.ledger.Store(e.session.Ledger)
	w.pool.Store(workers)
	w.note(sessionTopic, nil)

	ctx, end := context.WithCancelCause(ctx)
	var chores sync.WaitGroup
	growth := regrowth{engine: e, files: map[string]*archived{}}
	for topic, chore := range map[string]func() error{
		"hosts":      func() error { return w.takeOver(ctx, e, leased, end) },
		"archive":    func() error { return growth.look(ctx) },
		"hashes":     func() error { return w.tidy(ctx, e) },
		"duplicates": func() error { return w.review(ctx, e) },
		"sessions":   func() error { return w.sweep(ctx, e) },
	} {
		chores.Go(func() { w.repeat(ctx, topic, choreEvery, restFactor, chore) })
	}
	chores.Go(func() { w.repeat(ctx, "inbox", scanEvery, restFactor, func() error { return w.scan(e, w.set.Load()) }) })
	err = workers.Run(ctx, func(ctx context.Context, worker *pool.Worker) error { return w.work(ctx, e, worker) })
	end(err)
	chores.Wait()
	return errors.Join(err, e.session.Close())
}

func (w *Watcher) takeOver(ctx context.Context, e *engine, leased func(string) (bool, error), end context.CancelCauseFunc) error {
	if e.session.Fenced() {
		end(ledger.ErrFenced)
		return nil
	}
	dead, err := e.session.TakeOver(ctx, leased)
	for _, info := range dead {
		w.Log.Warn("took over the call-record files of a process that is gone", "process", info.Host)
	}
	return err
}

func (w *Watcher) tidy(ctx context.Context, e *engine) error {
	if set := w.set.Load(); set != nil {
		return e.tidy(ctx, set.Window)
	}
	return nil
}

func (w *Watcher) review(ctx context.Context, e *engine) error {
	if set := w.set.Load(); set != nil {
		return e.review(ctx, set, func(r result) { w.record(r) })
	}
	return nil
}

// sweep writes the sessions that have timed out.
func (w *Watcher) sweep(ctx context.Context, e *engine) error {
	now, err := e.session.CatchUp()
	set := w.set.Load()
	if err != nil || set == nil || now.Held.Due.IsZero() || e.now().Before(now.Held.Due) {
		return err
	}
	r, err := e.do(ctx, &task{rules: set, sweep: true})
	if err == nil {
		w.note(heldTopic, r.refused)
	}
	return err
}

func (w *Watcher) work(ctx context.Context, e *engine, worker *pool.Worker) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-worker.Retiring():
			return nil
		case <-w.inbox.bell:
		}
		inputs, err := e.claim(w.inbox.next())
		if err != nil {
			w.note(claimTopic, fmt.Errorf("take a file from the inbox: %w", err))
		}
		if len(inputs) > 0 {
			worker.Begin(inputs[0].name)
			w.do(ctx, e, &task{rules: w.set.Load(), inputs: inputs, worker: worker, started: time.Now()})
			worker.End()
		}
	}
}

// do carries out a task, and hands back the files that it does not finish.
func (w *Watcher) do(ctx context.Context, e *engine, t *task) {
	w.track(t, true)
	defer w.track(t, false)
	// A hung worker may never come back from the call that it is in.
	defer context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), pool.ErrHung) {
			_, err := e.handBack(t.inputs)
			w.note(claimTopic, err)
		}
	})()
	r, err := e.do(ctx, t)
	if ctx.Err() != nil && err != nil {
		return // the end of the session hands them back
	}
	unfinished := t.inputs
	if w.note(workTopic, err); err == nil {
		unfinished = w.record(r)
	}
	for ; len(unfinished) > 0 && t.alive(ctx) == nil; clock.Sleep(ctx, retryAfter) {
		some, err := e.handBack(unfinished)
		if err != nil || !some { // with none, the commit was made after all
			w.note(workTopic, err)
		}
		if err == nil {
			return
		}
	}
}

// record logs a result, and returns the inputs that failed.
func (w *Watcher) record(r result) (failed []input) {
	if r.refused != nil {
		w.note(heldTopic, r.refused)
	}
	for _, j := range r.jobs {
		switch {
		case errors.Is(j.failure, errMoving):
			failed = append(failed, j.input)
		case j.failure != nil:
			failed = append(failed, j.input)
			w.note(fileTopic, fmt.Errorf("%s: %w", j.name, j.failure))
		case j.entry == nil:
		case j.entry.Note != "":
			w.Log.Warn("a call-record file needs a look", "file", j.name, "status", j.entry.Status, "why", j.entry.Note)
		default:
			c := j.counts
			w.Log.Info("finished a call-record file", "file", j.name, "records", c.Records, "written", c.Written,
				"rejected", c.Rejected, "duplicates", c.Duplicates, "filtered", c.Filtered, "partial", c.Held)
		}
	}
	return failed
}

var errNoRules = errors.New("there are no rules yet; see `siding status`")

// Recycle is Pass.Recycle under the watcher's rules.
func (w *Watcher) Recycle(ctx context.Context) (Report, error) {
	p := Pass{Place: w.Place, Rules: w.set.Load()}
	if p.Rules == nil {
		return Report{}, errNoRules
	}
	return p.Recycle(ctx)
}

// Reprocess is Pass.Reprocess of a name, under the watcher's rules.
func (w *Watcher) Reprocess(ctx context.Context, name string) (Report, error) {
	p := Pass{Place: w.Place, Rules: w.set.Load()}
	if p.Rules == nil {
		return Report{}, errNoRules
	}
	return p.Reprocess(ctx, name, false)
}
