package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// idleSQL is how long the server lets the chunk of a SQL job wait for its runner. It bounds the time
// for which a frozen or cut-off runner holds rows.
const idleSQL = 5 * time.Second

// A task is a job with its options, as a database has accepted it.
type task struct {
	*program
	db      *DB
	options Options
	table   dialect.Table
	// zone is the time zone of every session, in which the stored keys are spelled.
	zone string
	// chunkRows is the most rows of a chunk.
	chunkRows int
	// bounded says of each statement whether it updates or deletes rows of the job's table.
	bounded []bool
	// outputs holds the resolved names of RebuildIndexes.
	outputs []string
	probe   *sqltext.Text
	sentry  sentry
}

// newTask does all the checking that needs no connection.
func (db *DB) newTask(job Job, options Options) (t *task, err error) {
	t = &task{db: db}
	if t.options, err = options.withDefaults(); err != nil {
		return nil, err
	}
	if t.program, err = compile(job, db.dialect.Syntax()); err != nil {
		return nil, err
	}
	if options.WaitWhile != "" {
		probe, err := t.parseCondition("wait_while", options.WaitWhile, db.dialect.Syntax(), false)
		t.probe = &probe
		return t, err
	}
	return t, nil
}

func (t *task) limits() dialect.Limits { return dialect.Limits{Zone: t.zone} }

// workerLimits are those of a session that holds rows.
func (t *task) workerLimits() dialect.Limits {
	limits := dialect.Limits{Zone: t.zone, Yielding: true, Idle: idleSQL}
	if t.Func != nil {
		limits.Idle = t.options.HungAfter + idleSQL
	}
	return limits
}

// inspect has the server check every part of the job, and runs none.
func (t *task) inspect(ctx context.Context) error {
	return t.db.withSession(ctx, dialect.Limits{}, func(s *dialect.Session) (err error) {
		if t.zone, err = t.db.dialect.Zone(ctx, s); err != nil {
			return err
		}
		if t.table, err = t.db.dialect.Describe(ctx, s, strings.TrimSpace(t.Table), t.Key); err != nil {
			return t.db.blame("table", err)
		}
		t.chunkRows = min(cmp.Or(t.options.ChunkRows, t.table.UsualRows()), t.table.MostRows(t.mostChunks()))
		if err := t.inspectTargets(ctx, s); err != nil {
			return err
		}
		if err := t.inspectConditions(ctx, s); err != nil {
			return err
		}
		_, err = t.newCursor(ctx, s)
		return err
	})
}

func (t *task) open(s *dialect.Session) dialect.Cursor {
	return t.table.Open(s, dialect.Job{Where: t.where, Args: t.args, Size: t.chunkRows, AllowWaitsIn: t.options.AllowWaitsIn})
}

// newCursor prepares the job's statements in a session. It refuses the waits of all of them at once.
func (t *task) newCursor(ctx context.Context, s *dialect.Session) (dialect.Cursor, error) {
	cursor := t.open(s)
	var all dialect.WaitsError
	for i, text := range t.statements {
		err := cursor.Prepare(ctx, text, t.args)
		if waits, ok := errors.AsType[dialect.WaitsError](err); ok {
			all = append(all, waits...)
		} else if err != nil {
			return nil, t.db.blame(statementPart(i), err)
		}
	}
	if all != nil {
		return nil, t.db.blame("sql", all)
	}
	return cursor, nil
}

func (t *task) inspectTargets(ctx context.Context, s *dialect.Session) error {
	t.bounded, t.outputs = make([]bool, len(t.statements)), nil
	for i, text := range t.statements {
		if err := t.db.dialect.CheckWrites(ctx, s, text.Source); err != nil {
			return t.db.blame(statementPart(i), err)
		}
		if text.Target() == "" {
			continue
		}
		target, err := t.db.dialect.Resolve(ctx, s, text.Target())
		if err != nil {
			return t.db.blame(statementPart(i), err)
		}
		t.bounded[i] = target == t.table.Name() && (text.Verb() == "UPDATE" || text.Verb() == "DELETE")
	}
	for _, name := range t.RebuildIndexes {
		output, err := t.db.dialect.Resolve(ctx, s, name)
		if err != nil {
			return t.db.blame("rebuild_indexes", err)
		}
		if output == t.table.Name() {
			return invalidf("rebuild_indexes: %s is the job's own table, whose indexes online traffic needs; name output tables only", name)
		}
		t.outputs = append(t.outputs, output)
	}
	return nil
}

func (t *task) inspectConditions(ctx context.Context, s *dialect.Session) error {
	where, values := t.db.dialect.Bind(t.where, t.args)
	columns := strings.Join(append([]string{"1"}, t.Columns...), ", ")
	if _, err := dialect.All(ctx, s, fmt.Sprintf("SELECT 1 FROM %s WHERE (%s) LIMIT 0", t.table.Name(), where), values...); err != nil {
		return t.db.blame("where", err)
	}
	if _, err := dialect.All(ctx, s, fmt.Sprintf("SELECT %s FROM %s LIMIT 0", columns, t.table.Name())); err != nil {
		return t.db.blame("Columns", err)
	}
	for i, check := range t.checks {
		query, _ := t.db.condition(check, zeroTotals(check, t.args))
		if _, err := s.Prepare(ctx, query); err != nil {
			return t.db.blame(fmt.Sprint("check ", i+1), err)
		}
	}
	if t.probe != nil {
		_, err := t.db.holds(ctx, s, *t.probe, t.args)
		return t.db.blame("wait_while", err)
	}
	return nil
}
