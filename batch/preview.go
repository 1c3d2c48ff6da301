package batch

import (
	"context"
	"database/sql/driver"
	"encoding/hex"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/sidingdb/siding/batch/internal/dialect"
)

// shownRows is the number of a sample's rows whose changes are listed.
const shownRows = 3

// A Preview is what a job would do if it were planned now.
type Preview struct {
	Name   string   `json:"name"`
	Table  string   `json:"table"`
	Key    []string `json:"key"`
	Rows   int64    `json:"rows"`
	Chunks int64    `json:"chunks"`
	// Workers and ChunkRows are the options with their defaults.
	Workers   int `json:"workers"`
	ChunkRows int `json:"chunk_rows"`
	// Indexes names those that the job would drop and build again.
	Indexes []string `json:"indexes"`
	// Sample is nil if no row is eligible.
	Sample *Sample `json:"sample"`
	// Existing is the job of this name in the database, if there is one. A run would go on with its
	// plan. Changed names the parts in which its definition differs.
	Existing *Status  `json:"existing,omitempty"`
	Changed  []string `json:"changed,omitempty"`
}

// A Sample is the effect of a job on its first chunk, which was rolled back.
type Sample struct {
	// Rows leaves out those that other transactions held.
	Rows int `json:"rows"`
	// Counts holds the rows that each statement matched or returned.
	Counts  []int64 `json:"counts"`
	Totals  Totals  `json:"totals"`
	Seconds float64 `json:"seconds"`
	// Changes lists what happened to the first few rows.
	Changes []RowChange `json:"changes"`
	// Error says why the chunk would not have committed.
	Error string `json:"error,omitempty"`
}

// A RowChange is the effect on one row of the job's table.
type RowChange struct {
	Key Key `json:"key"`
	// Gone says that the row was deleted or got another key.
	Gone    bool           `json:"gone,omitempty"`
	Columns []ColumnChange `json:"columns"`
}

// A ColumnChange holds a column's two values as text.
type ColumnChange struct {
	Column string `json:"column"`
	Before string `json:"before"`
	After  string `json:"after"`
}

// Preview counts a job's rows, and tries it on one chunk in a transaction that is rolled back. It
// stores nothing, but sequences keep the values that they have given out.
func (db *DB) Preview(ctx context.Context, job Job, options Options) (Preview, error) {
	t, err := db.newTask(job, options)
	if err == nil {
		err = t.inspect(ctx)
	}
	if err != nil {
		return Preview{}, err
	}
	p := Preview{Name: t.Name, Table: t.table.Name(), Key: t.table.Key(), Workers: t.options.Workers, ChunkRows: t.chunkRows, Indexes: []string{}}
	if err := t.findExisting(ctx, &p); err != nil {
		return Preview{}, err
	}
	var first []dialect.Row
	err = t.deal(ctx, nil, func(chunk packed) error {
		if p.Rows, p.Chunks = p.Rows+int64(chunk.rows), p.Chunks+1; first == nil {
			first = decodeRows(string(chunk.keys), chunk.hints)
		}
		return nil
	})
	if err != nil {
		return Preview{}, err
	}
	if first != nil {
		p.Sample = &Sample{Counts: []int64{}, Changes: []RowChange{}}
		if err := t.withSentry(ctx, func() error { return t.sample(ctx, first, p.Sample) }); err != nil {
			return p, err
		}
	}
	if len(t.outputs) == 0 {
		return p, nil
	}
	err = db.withSession(ctx, t.limits(), func(s *dialect.Session) error {
		indexes, err := t.droppable(ctx, s)
		for _, index := range indexes {
			p.Indexes = append(p.Indexes, index.Name)
		}
		return err
	})
	return p, err
}

// sample tries the job on as much of a chunk as a worker would start with.
func (t *task) sample(ctx context.Context, chunk []dialect.Row, s *Sample) error {
	rows := chunk[:newSizer(t.options.ChunkTime, t.chunkRows).take(len(chunk))]
	return t.withBench(ctx, func(ctx context.Context, b *bench) error {
		defer t.sentry.guard(b.session.Token, b.giveWay)()
		sampling, cancel := context.WithTimeout(ctx, t.options.HungAfter)
		defer cancel()
		if err := b.try(sampling, rows, s); sampling.Err() != nil && ctx.Err() == nil {
			return fmt.Errorf("the sample of %d rows was cancelled after %s (hung_after); look for a missing index", len(rows), t.options.HungAfter)
		} else if err != nil {
			s.Error = err.Error()
		}
		_, err := b.session.ExecContext(ctx, "ROLLBACK")
		return err
	})
}

func (t *task) findExisting(ctx context.Context, p *Preview) error {
	j, err := t.db.find(ctx, t.Name)
	if errors.Is(err, ErrNoJob) {
		return nil
	}
	if err != nil {
		return err
	}
	l := t.db.on(t.db.pool)
	if p.Changed, err = t.changes(ctx, l, j); err != nil {
		return err
	}
	status, err := l.status(ctx, j)
	p.Existing = &status
	return err
}

// try works on rows in a transaction that it leaves open.
func (b *bench) try(ctx context.Context, rows []dialect.Row, s *Sample) error {
	if err := b.cursor.Begin(ctx, true); err != nil {
		return err
	}
	began := time.Now()
	fates, err := b.cursor.Take(ctx, rows)
	if err != nil {
		return err
	}
	if s.Rows = len(dialect.Having(rows, fates, dialect.Ready)); s.Rows == 0 {
		return nil
	}
	took := time.Since(began)
	columns, before, err := b.cursor.Read(ctx, b.table.Name()+".*")
	if err != nil {
		return err
	}
	began = time.Now()
	e, err := b.apply(ctx, s.Rows)
	s.Counts, s.Totals, s.Seconds = append(s.Counts, e.counts...), e.totals, (took + time.Since(began)).Seconds()
	if err != nil {
		return err
	}
	_, after, err := b.cursor.Read(ctx, b.table.Name()+".*")
	for _, old := range before[:min(len(before), shownRows)] {
		s.Changes = append(s.Changes, compareRow(columns, old, after))
	}
	return err
}

func compareRow(columns []string, old dialect.Record, after []dialect.Record) RowChange {
	change := RowChange{Key: keyOf(old.Key), Gone: true, Columns: []ColumnChange{}}
	for _, now := range after {
		if now.Key != old.Key {
			continue
		}
		change.Gone = false
		for i, name := range columns {
			if c := (ColumnChange{name, show(old.Values[i]), show(now.Values[i])}); c.Before != c.After {
				change.Columns = append(change.Columns, c)
			}
		}
	}
	return change
}

func show(value driver.Value) string {
	if value == nil {
		return "NULL"
	}
	text := dialect.Text(value)
	if !utf8.ValidString(text) {
		return "0x" + hex.EncodeToString([]byte(text))
	}
	return text
}
