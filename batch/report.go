package batch

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"
)

// silence is how long a runner may go without a sign of life before it counts as gone.
const silence = 10 * time.Second

// ListedJobs is the most jobs that Jobs returns.
const ListedJobs = 200

// Jobs lists the unfinished jobs and then the others, newest first. It creates nothing.
func (db *DB) Jobs(ctx context.Context) ([]Status, error) {
	all := []Status{}
	if exists, err := db.checkFormat(ctx); !exists {
		return all, err
	}
	l := db.on(db.pool)
	var jobs []jobRow
	query := fmt.Sprint(selectJobs, " ORDER BY state IN ('done', 'cancelled'), created_at DESC LIMIT ", ListedJobs)
	err := l.each(ctx, query, nil, func(rows *sql.Rows) error {
		jobs = append(jobs, jobRow{})
		return rows.Scan(jobs[len(jobs)-1].fields()...)
	})
	for i := 0; i < len(jobs) && err == nil; i++ {
		all = append(all, Status{})
		all[i], err = l.status(ctx, jobs[i])
	}
	if err != nil {
		return nil, fmt.Errorf("list the jobs: %w", err)
	}
	return all, nil
}

// find returns a job's row, or ErrNoJob.
func (db *DB) find(ctx context.Context, name string) (jobRow, error) {
	switch exists, err := db.checkFormat(ctx); {
	case err != nil:
		return jobRow{}, err
	case !exists:
		return jobRow{}, noJob(name)
	}
	return db.on(db.pool).job(ctx, name)
}

// Status describes a job, or returns ErrNoJob.
func (db *DB) Status(ctx context.Context, name string) (Status, error) {
	j, err := db.find(ctx, name)
	if err != nil {
		return Status{}, err
	}
	return db.on(db.pool).status(ctx, j)
}

// A summary holds the sums of a job's chunks.
type summary struct {
	Rows   RowCounts   `json:"rows"`
	Chunks ChunkCounts `json:"chunks"`
}

func (l ledger) summarize(ctx context.Context, job string) (s summary, err error) {
	err = l.each(ctx, `SELECT state, count(*), sum(planned), sum(processed), sum(ineligible), sum(missing)
		FROM @chunks WHERE job = ? GROUP BY state`, []any{job}, func(rows *sql.Rows) error {
		var state ChunkState
		var chunks int64
		var n RowCounts
		err := rows.Scan(&state, &chunks, &n.Planned, &n.Processed, &n.Ineligible, &n.Missing)
		switch s.Rows.Planned += n.Planned; state {
		case ChunkDone:
			s.Chunks.Done, s.Rows.Processed, s.Rows.Ineligible, s.Rows.Missing = chunks, n.Processed, n.Ineligible, n.Missing
		case ChunkFailed:
			s.Chunks.Failed, s.Rows.Failed = chunks, n.Planned
		default:
			s.Chunks.Pending, s.Rows.Pending = chunks, n.Planned
		}
		return err
	})
	return s, err
}

// storeSummary spares later readers the sums of a job whose chunks can change no more.
func (l ledger) storeSummary(ctx context.Context, job string) error {
	s, err := l.summarize(ctx, job)
	if err != nil {
		return err
	}
	encoded, _ := json.Marshal(s) // It holds only numbers.
	return l.exec(ctx, "UPDATE @jobs SET summary = ? WHERE job = ? AND state IN ('done', 'cancelled')", string(encoded), job)
}

func (l ledger) status(ctx context.Context, j jobRow) (_ Status, err error) {
	s := Status{
		Name: j.name, Table: j.table, State: j.state, Version: j.version, Error: j.lastError.String,
		Created: j.created.Time, Ended: j.ended.Time, Runners: []Runner{},
	}
	if j.later.Valid {
		s.Later = &j.later.Int64
	}
	var sums summary
	if j.summary.Valid {
		err = json.Unmarshal([]byte(j.summary.String), &sums)
		s.Rows, s.Chunks = sums.Rows, sums.Chunks
		return s, err
	}
	if sums, err = l.summarize(ctx, j.name); err != nil {
		return s, err
	}
	s.Rows, s.Chunks = sums.Rows, sums.Chunks
	anySilent := false
	err = l.each(ctx, "SELECT runner, workers, phase, waiting, rows_per_second, seen_at < {now+?} FROM @runners WHERE job = ? ORDER BY runner",
		[]any{-silence.Milliseconds(), j.name}, func(rows *sql.Rows) error {
			var r Runner
			var silent bool
			err := rows.Scan(&r.Name, &r.Workers, &r.Phase, &r.Waiting, &r.RowsPerSecond, &silent)
			if anySilent = anySilent || silent; !silent {
				s.Runners = append(s.Runners, r)
			}
			return err
		})
	switch {
	case j.state != open:
	case len(s.Runners) > 0 && j.planned.Valid:
		s.State = Running
	case len(s.Runners) > 0:
		s.State = Planning
	case anySilent:
		s.State = Interrupted
	default:
		s.State = Stopped
	}
	return s, err
}

// Chunks lists a job's chunks in the order of their IDs, or returns ErrNoJob.
func (db *DB) Chunks(ctx context.Context, name string) ([]Chunk, error) {
	if _, err := db.find(ctx, name); err != nil {
		return nil, err
	}
	chunks := []Chunk{}
	err := db.on(db.pool).each(ctx, `SELECT chunk, state, planned, processed, ineligible, missing, attempts, COALESCE(version, 0),
		COALESCE(worker, ''), COALESCE(seconds, 0), COALESCE(last_error, '') FROM @chunks WHERE job = ? ORDER BY chunk`,
		[]any{name}, func(rows *sql.Rows) error {
			var c Chunk
			err := rows.Scan(&c.ID, (*string)(&c.State), &c.Planned, &c.Processed, &c.Ineligible, &c.Missing, &c.Attempts, &c.Version,
				&c.Worker, &c.Seconds, &c.LastError)
			chunks = append(chunks, c)
			return err
		})
	return chunks, err
}

// Report accounts for a job's rows, or returns ErrNoJob.
func (db *DB) Report(ctx context.Context, name string) (Report, error) {
	status, err := db.Status(ctx, name)
	if err != nil {
		return Report{}, err
	}
	r := Report{Status: status, MissingKeys: []Key{}, Failures: []Failure{}, DroppedIndexes: []string{}}
	l := db.on(db.pool)
	for _, read := range []func(context.Context, *Report) error{l.readTotals, l.readMissing, l.readFailures, l.readDropped} {
		if err := read(ctx, &r); err != nil {
			return r, fmt.Errorf("read the report of %s: %w", name, err)
		}
	}
	return r, nil
}

func (l ledger) readTotals(ctx context.Context, r *Report) error {
	all := sums{}
	r.ProcessedByVersion = map[int]int64{}
	err := l.each(ctx, "SELECT version, processed, totals FROM @chunks WHERE job = ? AND state = 'done' AND processed > 0", []any{r.Name},
		func(rows *sql.Rows) error {
			var version int
			var processed int64
			var totals []byte
			if err := rows.Scan(&version, &processed, &totals); err != nil {
				return err
			}
			r.ProcessedByVersion[version] += processed
			return all.addEncoded(totals)
		})
	r.Totals = all.totals()
	return err
}

func (l ledger) readMissing(ctx context.Context, r *Report) error {
	if r.Rows.Missing == 0 {
		return nil
	}
	query := "SELECT missing_keys FROM @chunk_keys WHERE job = ? AND missing_keys IS NOT NULL ORDER BY chunk LIMIT ?"
	return l.each(ctx, query, []any{r.Name, ReportedKeys}, func(rows *sql.Rows) error {
		var keys string
		err := rows.Scan(&keys)
		for _, row := range decodeRows(keys, nil) {
			if len(r.MissingKeys) < ReportedKeys {
				r.MissingKeys = append(r.MissingKeys, keyOf(row.Key))
			}
		}
		return err
	})
}

func (l ledger) readFailures(ctx context.Context, r *Report) error {
	return l.each(ctx, `SELECT c.chunk, k.row_keys, c.last_error FROM @chunks c JOIN @chunk_keys k ON k.job = c.job AND k.chunk = c.chunk
		WHERE c.job = ? AND c.state = 'failed' ORDER BY c.chunk LIMIT ?`, []any{r.Name, ReportedKeys}, func(rows *sql.Rows) error {
		var f Failure
		var keys string
		err := rows.Scan(&f.Chunk, &keys, &f.Error)
		for _, row := range decodeRows(keys, nil) {
			f.Key = keyOf(row.Key)
			r.Failures = append(r.Failures, f)
		}
		return err
	})
}

func (l ledger) readDropped(ctx context.Context, r *Report) error {
	indexes, err := l.droppedIndexes(ctx, r.Name)
	for _, index := range indexes {
		r.DroppedIndexes = append(r.DroppedIndexes, index.Name)
	}
	return err
}
