package batch

import (
	"context"
	"errors"
	"fmt"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// A bench is a session that is ready to work on chunks.
type bench struct {
	*task
	session *dialect.Session
	cursor  dialect.Cursor
	giveWay func()
	// texts holds the statements of the job's function, and writable those that can be rolled back.
	texts    map[string]sqltext.Text
	writable map[string]bool
}

// withBench runs f with a session that gives way to other transactions. If the bench's giveWay is
// called, f's context and the session end, and the error is errOverran.
func (t *task) withBench(ctx context.Context, f func(context.Context, *bench) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err := t.db.withSession(ctx, t.workerLimits(), func(s *dialect.Session) error {
		cursor, err := t.newCursor(ctx, s)
		if err != nil {
			return err
		}
		return f(ctx, &bench{
			task: t, session: s, cursor: cursor, giveWay: func() { cancel(errOverran) },
			texts: map[string]sqltext.Text{}, writable: map[string]bool{},
		})
	})
	if errors.Is(context.Cause(ctx), errOverran) {
		return t.overran()
	}
	return err
}

// An effect is what the job has done to the rows of a chunk.
type effect struct {
	// counts holds the rows that each statement matched or returned.
	counts []int64
	totals Totals
}

// apply does the job's work on the rows taken, of which there are so many, and checks its assertions.
func (b *bench) apply(ctx context.Context, rows int) (e effect, err error) {
	s := sums{}
	for _, name := range b.declaredTotals() {
		s.of(name)
	}
	if b.Func != nil {
		err = b.call(ctx, s)
	}
	for len(e.counts) < len(b.statements) && err == nil {
		if err = b.step(ctx, &e, s, rows); err != nil {
			err = fmt.Errorf("%s: %w", statementPart(len(e.counts)), err)
		}
	}
	if e.totals = s.totals(); err == nil {
		err = b.assert(ctx, e.totals.with(int64(rows)))
	}
	return e, err
}

// step runs the next statement, or several, and adds to the counts and the totals. An error belongs to
// the first statement that has no count.
func (b *bench) step(ctx context.Context, e *effect, s sums, rows int) (err error) {
	var counts []int64
	if left := b.statements[len(e.counts):]; left[0].ReturnsRows() {
		n, err := b.total(ctx, left[0], s)
		if err != nil {
			return err
		}
		counts = []int64{n}
	} else {
		counts, err = b.cursor.Exec(ctx, left, b.args)
	}
	for _, n := range counts {
		i := len(e.counts)
		if b.bounded[i] && n > int64(rows) {
			return dialect.Refusef("it changes %d rows for a chunk of %d; make {{chunk}} limit all that it changes", n, rows)
		}
		if name := b.SQL[i].Count; name != "" {
			s.addInt(name, n)
		}
		e.counts = append(e.counts, n)
	}
	return err
}

// total runs a statement that returns rows, and adds them to the totals.
func (b *bench) total(ctx context.Context, text sqltext.Text, s sums) (int64, error) {
	query, values, err := b.cursor.Bind(ctx, text, b.args)
	if err != nil {
		return 0, err
	}
	result, err := dialect.All(ctx, b.session, query, values...)
	if err != nil {
		return 0, err
	}
	return int64(len(result.Rows)), s.addResult(result, b.checkTotal)
}

// assert stops the job if totals disagree. That shows wrong logic, whose other results cannot be trusted.
func (b *bench) assert(ctx context.Context, totals Totals) error {
	for _, text := range b.asserts {
		text = text.WithParams(func(name string) bool { return totals[name] != "" })
		if text.Balances(totals.number) { // The usual assertion needs no round trip.
			continue
		}
		switch holds, err := b.db.holds(ctx, b.session, text, totals.args(b.args)); {
		case err != nil:
			return fmt.Errorf("assert %s, with %s: %w", text.Source, totals, err)
		case !holds:
			return dialect.Refusef("the assertion %s does not hold with %s", text.Source, totals)
		}
	}
	return nil
}
