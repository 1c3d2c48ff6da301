package batch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/pool"
)

// grace is how long the chunks in flight may take to commit once the run has been asked to stop.
const grace = 2 * time.Second

// errReopened says that a runner which has just started has taken the job over, and will close it.
var errReopened = fmt.Errorf("another runner has reopened the job: %w", ErrStopped)

// A run is one runner's part in a job.
type run struct {
	*task
	runner string
	// version is that of the job's stored definition which equals this runner's.
	version  int
	board    board
	troubles troubles
	pool     *pool.Pool
	limiter  *rate.Limiter
	// begun counts the chunks that are done or in flight, for Options.MaxChunks.
	begun atomic.Int64
}

// Run plans a job unless that has been done, and works on it until it ends. Any number of processes
// may run one job at once. Running a job that is done does nothing.
//
// The error is nil if the job is done. Otherwise it is or wraps an *InvalidError, ErrStopped,
// ErrCancelled, ErrFailed, or the database's own. The report is empty if the job could not be read.
func (db *DB) Run(ctx context.Context, job Job, options Options) (Report, error) {
	t, err := db.newTask(job, options)
	if err != nil {
		return Report{}, err
	}
	governor, err := newGovernor(t)
	if err != nil {
		return Report{}, err
	}
	defer governor.close()
	if !options.Until.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, options.Until)
		defer cancel()
	}
	r := newRun(t)
	if err = r.join(ctx); err == nil {
		err = r.watched(ctx, governor)
	}
	if err != nil && ctx.Err() != nil && !errors.Is(err, ErrFailed) {
		err = ErrStopped
	}
	if _, refused := errors.AsType[*InvalidError](err); r.version == 0 || refused && !errors.Is(err, ErrFailed) {
		return Report{}, err
	}
	return r.finalReport(context.WithoutCancel(ctx), err)
}

func newRun(t *task) *run {
	host, _ := os.Hostname() // Without it, the tag still tells runners apart.
	r := &run{task: t, runner: fmt.Sprintf("%.100s:%d:%.4s", host, os.Getpid(), rand.Text())}
	r.board.phase = phaseStarting
	r.pool = pool.New(pool.Config{Policy: pool.Fixed(t.options.Workers), HungAfter: t.options.HungAfter, OnHung: func(worker int, _ string) {
		t.options.Log.Warn("replaced a hung worker", "worker", worker, "after", t.options.HungAfter)
	}})
	return r
}

// join checks the job and finds it, or makes it, in the control tables.
func (r *run) join(ctx context.Context) error {
	// A database that cannot be reached at the start is more likely a wrong URL than a crash.
	if err := r.db.pool.PingContext(ctx); err != nil {
		return fmt.Errorf("connect to the database: %w", err)
	}
	return r.persist(ctx, func() error {
		if err := r.inspect(ctx); err != nil {
			return err
		}
		if err := r.db.ensureTables(ctx); err != nil {
			return err
		}
		j, err := r.register(ctx)
		if err == nil {
			r.version, r.zone = j.version, j.zone
		}
		return err
	})
}

// finalReport waits a little for the database, but does not change the run's result for want of it.
func (r *run) finalReport(ctx context.Context, result error) (report Report, _ error) {
	ctx, cancel := context.WithTimeout(ctx, min(r.options.Patience, time.Minute))
	defer cancel()
	err := r.persist(ctx, func() (err error) {
		l := r.db.on(r.db.pool)
		if err := l.signOff(ctx, r.Name, r.runner); err != nil {
			return err
		}
		if report, err = r.db.Report(ctx, r.Name); err != nil {
			return err
		}
		// The workers do not know of the commits whose answers were lost.
		return l.one(ctx, "SELECT COALESCE(sum(processed), 0) FROM @chunks WHERE job = ? AND POSITION(? IN worker) = 1",
			[]any{r.Name, r.runner + "/"}, &report.ByThisRun)
	})
	if err != nil {
		r.options.Log.Warn("the report cannot be read; `siding batch status` has it", "error", err)
		report = Report{}
	}
	return report, result
}

// watched does the runner's work with a watcher beside it.
func (r *run) watched(ctx context.Context, g *governor) error {
	w := &watcher{run: r, governor: g, answered: time.Now()}
	r.board.pace = halt("a first look at the database")
	if w.look(ctx); w.status.State == Done && !r.options.CatchUp {
		return nil
	}
	watching, stop := context.WithCancel(ctx)
	var watch sync.WaitGroup
	defer watch.Wait()
	defer stop()
	watch.Go(func() { w.watch(watching) })

	err := r.persist(ctx, func() error { return r.prepare(ctx) })
	if _, refused := errors.AsType[*InvalidError](err); refused {
		return err
	}
	if err == nil {
		err = r.work(ctx)
	}
	return r.conclude(ctx, err)
}

// persist repeats f after conflicts, and while the database is out of reach. f must be safe to repeat.
func (r *run) persist(ctx context.Context, f func() error) error {
	for tries := 0; ; tries++ {
		err := f()
		switch {
		case err == nil:
			r.board.reached()
			return nil
		case ctx.Err() != nil:
			return err
		case r.db.classify(err) == dialect.Conflict:
			r.board.waitingFor("a lock that another transaction holds: " + storable(err))
		case r.db.classify(err) != dialect.Lost:
			return err
		case r.board.lost(err) > r.options.Patience:
			return r.outOfReach(err)
		}
		if !clock.Sleep(ctx, clock.Backoff(20*time.Millisecond, tries, time.Second)) {
			return context.Cause(ctx)
		}
	}
}

func (r *run) outOfReach(err error) error {
	return fmt.Errorf("the database has been out of reach for %s; run the job again once it is back: %w", r.options.Patience, err)
}

// alone runs f with the job's lock and its row.
func (r *run) alone(ctx context.Context, f func(*dialect.Session, jobRow) error) error {
	waiting := func() { r.board.waitingFor("another runner, which is planning or closing the job") }
	return r.db.withLock(ctx, jobLock(r.Name), r.limits(), waiting, func(s *dialect.Session) error {
		j, err := r.db.on(s).job(ctx, r.Name)
		if err != nil {
			return err
		}
		return f(s, j)
	})
}

// prepare makes sure of the plan, and drops indexes.
func (r *run) prepare(ctx context.Context) error {
	if _, err := r.board.admit(ctx); err != nil {
		return err
	}
	return r.alone(ctx, func(s *dialect.Session, j jobRow) error {
		err := r.verdict(j)
		switch {
		case err != nil:
		case !j.planned.Valid:
			err = r.plan(ctx, s, j, nil)
		case r.options.CatchUp:
			err = r.catchUp(ctx, s, j)
		}
		if err != nil || len(r.outputs) == 0 || r.options.MaxChunks > 0 {
			return err
		}
		// For the last few rows, building the indexes again would cost more than it saves.
		sums, err := r.db.on(s).summarize(ctx, r.Name)
		if err != nil || sums.Rows.Pending <= sums.Rows.Settled() {
			return err
		}
		return r.dropIndexes(ctx, s)
	})
}

// work runs the workers and closes the job.
func (r *run) work(ctx context.Context) error {
	if r.options.Rate > 0 {
		r.chunkRows = min(r.chunkRows, max(r.options.Rate/4, 1))
		r.limiter = rate.NewLimiter(rate.Limit(r.options.Rate), r.chunkRows)
		r.limiter.AllowN(time.Now(), r.chunkRows)
	}
	lingering, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(grace, abort) })()

	r.board.enter(phaseWorking)
	err := r.withSentry(lingering, func() error {
		return r.pool.Run(lingering, func(working context.Context, handle *pool.Worker) error {
			return newWorker(r, handle).live(ctx, working)
		})
	})
	if err != nil {
		return err
	}
	return r.persist(ctx, func() error {
		return r.alone(ctx, func(s *dialect.Session, j jobRow) error { return r.close(ctx, s, j) })
	})
}
