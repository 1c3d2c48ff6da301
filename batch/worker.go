package batch

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/pool"
)

const (
	// hastyLimit is the longest chunk that may run without locking its rows first. Such a chunk can
	// wait for a row, and must be over long before PostgreSQL looks for a deadlock, after a second.
	hastyLimit = 200 * time.Millisecond
	// rewindEvery is how often a worker goes back for the chunks that were put off.
	rewindEvery = 500 * time.Millisecond
)

var (
	// errNoMore ends a worker that has nothing left to do.
	errNoMore = errors.New("no more chunks")
	// errExpired says that the server has closed an idle session. MySQL has one limit for sessions that
	// are idle in a transaction and for the rest.
	errExpired = errors.New("the session has expired")
)

// A worker does one chunk after another.
type worker struct {
	*run
	handle *pool.Worker
	name   string
	sizer  sizer
	// careful makes the next chunk lock its rows first.
	careful bool
	// from is the ID from which the next chunk is looked for. It was last 0 at rewound.
	from    int64
	rewound time.Time
	// misses counts the turns in a row that got nothing done.
	misses int
	// attempt is the chunk whose work is under way, or nil.
	attempt atomic.Pointer[attempt]
}

// An attempt is the work on the first rows of a claim.
type attempt struct {
	*claim
	tried int
	// taken is set once the rows have been found and, if need be, locked.
	taken bool
}

func newWorker(r *run, handle *pool.Worker) *worker {
	return &worker{
		run: r, handle: handle, name: fmt.Sprintf("%s/%d", r.runner, handle.ID),
		sizer: newSizer(r.options.ChunkTime, r.chunkRows), careful: true,
	}
}

// live works until ctx ends or nothing is left. A chunk in flight goes on until working ends.
func (w *worker) live(ctx, working context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(working, func() {
		if errors.Is(context.Cause(working), pool.ErrHung) {
			w.blame(isolate, fmt.Errorf("the chunk was cancelled after %s (hung_after)", w.options.HungAfter))
		}
		stop()
	})()
	err := errExpired
	for errors.Is(err, errExpired) || errors.Is(err, errOverran) {
		err = w.persist(ctx, func() error {
			w.handle.Begin("connect")
			defer w.handle.End()
			return w.withBench(working, func(working context.Context, b *bench) error { return w.turns(ctx, working, b) })
		})
	}
	if errors.Is(err, errNoMore) || ctx.Err() != nil {
		return nil
	}
	return err
}

// turns returns errNoMore, or an error that has made the session useless or ends the job.
func (w *worker) turns(ctx, working context.Context, b *bench) error {
	for used := time.Now(); ; {
		w.handle.End()
		pace, err := w.board.admit(ctx)
		if err != nil {
			return cmp.Or(w.board.verdict(), errNoMore)
		}
		w.handle.Begin("chunk")
		if time.Since(used) > idleSQL/2 && b.session.Conn.PingContext(working) != nil {
			return errExpired
		}
		if w.begun.Add(1) > int64(w.options.MaxChunks) && w.options.MaxChunks > 0 {
			w.begun.Add(-1)
			return errNoMore
		}
		began := time.Now()
		done, err := w.turn(working, b)
		if err != nil {
			err = w.rollBack(working, b, err)
		}
		w.handle.End()
		if done == 0 {
			w.begun.Add(-1)
		}
		if err != nil {
			return err
		}
		w.board.reached()
		used = time.Now()
		clock.Sleep(ctx, w.pause(pace, done, used.Sub(began)))
	}
}

// pause returns how long to wait after a turn that settled so many rows.
func (w *worker) pause(p pace, rows int, took time.Duration) time.Duration {
	pause := p.rest(took)
	if w.misses > 1 {
		pause += clock.Backoff(time.Millisecond, w.misses, 250*time.Millisecond)
	}
	if w.limiter == nil || rows == 0 {
		return pause
	}
	var runners int
	w.board.update(func() { runners = max(w.board.runners, 1) })
	w.limiter.SetLimit(rate.Limit(w.options.Rate) / rate.Limit(runners))
	delay := w.limiter.ReserveN(time.Now(), rows).Delay()
	if delay > 0 {
		w.board.waitingFor(fmt.Sprintf("the rate limit of %d rows a second", w.options.Rate))
	}
	return max(pause, delay)
}

// turn is one transaction. It returns the number of rows that it has settled, or may have.
func (w *worker) turn(ctx context.Context, b *bench) (settled int, err error) {
	l, began := w.db.on(b.session), time.Now()
	if began.Sub(w.rewound) > rewindEvery || w.from == 0 {
		w.from, w.rewound = 0, began
	}
	if err := b.cursor.Begin(ctx, w.careful); err != nil {
		return 0, err
	}
	c, err := l.claimChunk(ctx, w.Name, w.from)
	switch {
	case err != nil:
		return 0, err
	case c == nil:
		return 0, w.idle(ctx, l)
	case w.verdict(c.job) != nil:
		return 0, w.verdict(c.job)
	case c.job.state == Paused:
		w.misses++
		return 0, l.exec(ctx, "ROLLBACK")
	}
	w.from = c.id
	trouble := w.troubles.of(c)
	if c.attempts += trouble.attempts; trouble.attempts > 0 {
		c.lastError = note(trouble.message)
	}
	switch {
	case trouble.remedy != retry:
		return 0, w.applyRemedy(ctx, l, c, trouble)
	case c.attempts > 0 && !w.careful:
		w.careful = true
		return 0, l.exec(ctx, "ROLLBACK")
	}
	return w.process(ctx, b, c, began)
}

// process does the job's work on as much of a claim as fits, and commits.
func (w *worker) process(ctx context.Context, b *bench, c *claim, began time.Time) (settled int, err error) {
	a := &attempt{claim: c, tried: w.sizer.take(len(c.rows))}
	w.attempt.Store(a)
	release := w.sentry.guard(b.session.Token, func() {
		w.blame(halveLater, w.overran())
		b.giveWay()
	})
	defer func() {
		if release(); errors.Is(context.Cause(ctx), errOverran) {
			w.sizer, w.careful, settled = w.sizer.cut(a.tried), true, 0
			w.board.waitingFor("a turn between online transactions: " + w.overran().Error())
		}
	}()
	rows := c.rows[:a.tried]
	fates, err := b.cursor.Take(ctx, rows)
	if err != nil {
		return 0, fmt.Errorf("find the chunk's rows: %w", err)
	}
	a.taken = true
	done := piece{
		state: ChunkDone, attempts: c.attempts + 1, lastError: c.lastError, rows: dialect.Having(rows, fates, dialect.Ready),
		ineligible: dialect.Having(rows, fates, dialect.Ineligible), missing: dialect.Having(rows, fates, dialect.Missing),
	}
	if len(done.rows) > 0 {
		e, err := b.apply(ctx, len(done.rows))
		if err != nil {
			return 0, err
		}
		done.totals = note(e.totals.encode())
	}
	done.took = time.Since(began)
	held := postponed(dialect.Having(rows, fates, dialect.Held), c.attempts+1, "another transaction holds the rows")
	l := w.db.on(b.session)
	if err := l.settle(ctx, w.Name, w.name, c, done, held, piece{state: ChunkPending, rows: c.rows[a.tried:]}); err != nil {
		return 0, fmt.Errorf("record the chunk: %w", err)
	}
	release()
	if err := l.exec(ctx, "COMMIT"); err != nil {
		if w.db.classify(err) == dialect.Lost { // It may have committed. The next claim will show.
			settled = done.size()
		}
		return settled, err
	}
	w.attempt.Store(nil)
	w.troubles.forget(c.id)
	if done.size() > 0 {
		w.misses = 0
	}
	if len(done.rows) > 0 {
		w.sizer = w.sizer.after(len(done.rows), done.took)
	}
	w.careful = done.took > hastyLimit
	return done.size(), nil
}

func (w *worker) applyRemedy(ctx context.Context, l ledger, c *claim, t trouble) error {
	pieces := t.pieces(c)
	if err := l.settle(ctx, w.Name, w.name, c, pieces...); err != nil {
		return err
	}
	// Once the lock is released, another worker may note a new trouble.
	w.troubles.forget(c.id)
	if err := l.exec(ctx, "COMMIT"); err != nil || pieces[0].state != ChunkFailed {
		return err
	}
	w.options.Log.Warn("a row fails", "key", keyOf(c.rows[0].Key).String(), "error", t.message)
	var failed int
	if err := l.one(ctx, "SELECT count(*) FROM @chunks WHERE job = ? AND state = 'failed'", []any{w.Name}, &failed); err != nil {
		return err
	}
	if failed >= w.options.MaxFailures {
		return fmt.Errorf("it was stopped after failing on %d of its rows (max_failures), last with: %s", failed, t.message)
	}
	return nil
}

// idle ends a transaction that found no chunk, and finds out whether any is to come.
func (w *worker) idle(ctx context.Context, l ledger) error {
	if err := l.exec(ctx, "ROLLBACK"); err != nil {
		return err
	}
	if w.from != 0 {
		w.from = 0
		return nil
	}
	var rows, putOff int64
	var why string
	err := l.one(ctx, `SELECT COALESCE(sum(planned), 0), COALESCE(sum(CASE WHEN attempts > 0 THEN planned END), 0), COALESCE(max(last_error), '')
		FROM @chunks WHERE job = ? AND state = 'pending'`, []any{w.Name}, &rows, &putOff, &why)
	switch w.misses++; {
	case err != nil:
		return err
	case rows == 0:
		return errNoMore
	case putOff == rows:
		w.board.waitingFor(fmt.Sprintf("the last rows (%d), which were put off: %s", rows, why))
	case w.misses > 8:
		w.board.waitingFor("the last chunks, which other workers have")
	}
	return nil
}

// blame notes a trouble for the attempt under way, if there is one.
func (w *worker) blame(remedy remedy, err error) {
	if a := w.attempt.Swap(nil); a != nil {
		w.troubles.add(a.id, trouble{rows: len(a.rows), tried: a.tried, remedy: remedy, message: storable(err)})
	}
}

// rollBack rolls a failed turn back and decides on the remedy. It returns nil if the session can go on.
func (w *worker) rollBack(ctx context.Context, b *bench, cause error) error {
	if errors.Is(cause, errNoMore) || ctx.Err() != nil {
		return cause
	}
	l, a, fault, wasCareful := w.db.on(b.session), w.attempt.Load(), w.db.classify(cause), w.careful
	w.careful = true
	if err := l.exec(ctx, "ROLLBACK"); err != nil {
		w.blame(retry, cause)
		return fmt.Errorf("%w: %s", driver.ErrBadConn, cause.Error())
	}
	switch {
	case fault == dialect.Conflict:
		w.giveWay(a, wasCareful, cause)
	case a == nil:
		return cause
	case fault == dialect.BadData, fault == dialect.Lost: // The session lives, so it was the job's function that lost something.
		w.blame(isolate, cause)
	default:
		w.attempt.Store(nil)
		// The job's own row gets the error in any case.
		_ = l.exec(ctx, "UPDATE @chunks SET attempts = attempts + 1, worker = ?, last_error = ? WHERE job = ? AND chunk = ? AND state = 'pending'",
			w.name, storable(cause), w.Name, a.id)
		return fmt.Errorf("chunk %d was rolled back: %w", a.id, cause)
	}
	return nil
}

func (w *worker) giveWay(a *attempt, wasCareful bool, cause error) {
	if !wasCareful {
		w.blame(retry, cause)
		return
	}
	if w.misses++; w.misses > 2 {
		w.board.waitingFor("a lock that another transaction holds: " + storable(cause))
	}
	if a != nil && a.taken && a.attempts >= 2 {
		w.blame(halveLater, cause)
	} else {
		w.blame(putOff, cause)
	}
}
