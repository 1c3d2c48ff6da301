package batch

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/internal/clock"
)

// Pause makes a job's runners wait, and returns once no chunk is in flight.
func (db *DB) Pause(ctx context.Context, name string) error {
	if err := db.move(ctx, name, Paused, "NULL", open); err != nil {
		return err
	}
	return db.fence(ctx, name)
}

// Resume lets the runners of a paused job go on. It starts none.
func (db *DB) Resume(ctx context.Context, name string) error {
	return db.move(ctx, name, open, "NULL", Paused)
}

// Cancel ends a job for good. What has been committed stays. It returns once no chunk is in flight and
// the indexes that the job dropped are back, and can be repeated if it is interrupted.
func (db *DB) Cancel(ctx context.Context, name string) error {
	if err := db.move(ctx, name, Cancelled, "{now}", open, Paused, Failed); err != nil {
		return err
	}
	if err := db.fence(ctx, name); err != nil {
		return err
	}
	return db.withLock(ctx, jobLock(name), dialect.Limits{}, nil, func(s *dialect.Session) error {
		if err := db.on(s).storeSummary(ctx, name); err != nil {
			return err
		}
		return db.restoreIndexes(ctx, s, name, func(string) {})
	})
}

// jobLock names the lock under which a job is planned and closed, and its indexes are dropped and built.
func jobLock(name string) string { return "job " + name }

// move changes a job's state from one of some others. It may have the new one already.
func (db *DB) move(ctx context.Context, name string, to State, ended string, from ...State) error {
	for {
		j, err := db.find(ctx, name)
		switch {
		case err != nil || j.state == to:
			return err
		case j.state == Failed && !slices.Contains(from, Failed):
			return invalidf("%s has failed; run it again to go on, or cancel it", name)
		case !slices.Contains(from, j.state):
			return invalidf("%s is %s already", name, j.state)
		}
		moved, err := db.on(db.pool).matches(ctx, "UPDATE @jobs SET state = ?, ended_at = "+ended+" WHERE job = ? AND state = ?", string(to), name, string(j.state))
		if moved || err != nil {
			return err
		}
	}
}

func (db *DB) fence(ctx context.Context, name string) error {
	if err := db.despiteConflicts(ctx, func() error { return db.on(db.pool).fence(ctx, name) }); err != nil {
		return fmt.Errorf("wait for the chunks in flight: %w", err)
	}
	return nil
}

// despiteConflicts repeats f for as long as other transactions are in its way.
func (db *DB) despiteConflicts(ctx context.Context, f func() error) error {
	for tries := 0; ; tries++ {
		if err := f(); err == nil || db.classify(err) != dialect.Conflict {
			return err
		}
		if !clock.Sleep(ctx, clock.Backoff(50*time.Millisecond, tries, 5*time.Second)) {
			return context.Cause(ctx)
		}
	}
}
