package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// An evaluation has the server compute what the log lacks from what it holds: generated columns
// before PostgreSQL 18, and the JSON of types with a cast to it.
type evaluation struct {
	// inputs are places among the relation's values, and casts the SQL that gives each its type.
	inputs  []int
	casts   []string
	outputs []string
	// forOld says that old rows need it too, because a key is among the outputs.
	forOld bool
}

func (e *evaluation) addInput(at int, c *column) {
	if !slices.Contains(e.inputs, at) {
		e.inputs = append(e.inputs, at)
		e.casts = append(e.casts, fmt.Sprintf("CAST(v%d AS %s)%s AS %s", len(e.inputs), c.Declared, c.Collation, identifier(c.Name)))
	}
}

// addOutput returns the expression's place among the outputs.
func (e *evaluation) addOutput(expression string) int {
	if !slices.Contains(e.outputs, expression) {
		e.outputs = append(e.outputs, expression)
	}
	return slices.Index(e.outputs, expression)
}

// run appends the outputs to each row.
func (e *evaluation) run(ctx context.Context, pool *pgxpool.Pool, rows []*[][]byte) error {
	arrays, names := []string{fmt.Sprintf("generate_series(1, %d)", len(rows))}, []string{"v0"}
	params := make([][]byte, len(e.inputs))
	for i, at := range e.inputs {
		arrays, names = append(arrays, fmt.Sprintf("unnest($%d::text[])", i+1)), append(names, fmt.Sprintf("v%d", i+1))
		params[i] = arrayLiteral(len(rows), func(row int) []byte { return (*rows[row])[at] })
	}
	// A function scan yields its rows in order, and nothing above it reorders them.
	sql := fmt.Sprintf("SELECT %s FROM (SELECT %s FROM ROWS FROM (%s) AS texts (%s)) AS typed",
		strings.Join(e.outputs, ", "), strings.Join(e.casts, ", "), strings.Join(arrays, ", "), strings.Join(names, ", "))
	return pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		result := conn.Conn().PgConn().ExecParams(ctx, sql, params, nil, nil, nil)
		for i := 0; i < len(rows) && result.NextRow(); i++ {
			*rows[i] = append(*rows[i], cloneValues(result.Values())...)
		}
		_, err := result.Close()
		return err
	})
}

// arrayLiteral spells n items as an array. Nil is NULL.
func arrayLiteral(n int, item func(int) []byte) []byte {
	out := []byte{'{'}
	for i := range n {
		if i > 0 {
			out = append(out, ',')
		}
		text := item(i)
		if text == nil {
			out = append(out, "NULL"...)
			continue
		}
		out = append(out, '"')
		for _, c := range text {
			if c == '"' || c == '\\' {
				out = append(out, '\\')
			}
			out = append(out, c)
		}
		out = append(out, '"')
	}
	return append(out, '}')
}

func cloneValues(values [][]byte) [][]byte {
	clone := slices.Clone(values)
	for i, value := range clone {
		clone[i] = bytes.Clone(value)
	}
	return clone
}

// A backlog is evaluated whenever the stream is idle, or has reached one of these sizes.
const (
	maxQueued      = 2000
	maxQueuedBytes = 4 << 20
)

// A queue holds events from the first that needs an evaluation, so that one query serves many and
// their order is kept.
type queue struct {
	events []event
	bytes  int
}

// push copies the event, and reports whether the queue is full.
func (q *queue) push(e event) bool {
	e.old, e.new = cloneValues(e.old), cloneValues(e.new)
	for _, value := range slices.Concat(e.old, e.new) {
		q.bytes += len(value)
	}
	q.events = append(q.events, e)
	return len(q.events) >= maxQueued || q.bytes >= maxQueuedBytes
}

// evaluate completes the queued rows, and returns the events, leaving the queue empty. Rows that
// the server rejects, perhaps because a function has been dropped since, become losses.
func (q *queue) evaluate(ctx context.Context, pool *pgxpool.Pool) ([]event, error) {
	events := q.events
	*q = queue{}
	rows := map[*route][]*[][]byte{}
	for i := range events {
		e := &events[i]
		if !e.needsEvaluation() {
			continue
		}
		if e.new != nil {
			rows[e.route] = append(rows[e.route], &e.new)
		}
		if e.old != nil && e.route.evaluation.forOld {
			rows[e.route] = append(rows[e.route], &e.old)
		}
	}
	for r, batch := range rows {
		err := r.evaluation.run(ctx, pool, batch)
		if raised, ok := errors.AsType[*pgconn.PgError](err); ok && raised.SeverityUnlocalized == "ERROR" {
			for i := range events {
				if events[i].route == r {
					events[i].lost = "the server could not compute a column: " + raised.Message
				}
			}
		} else if err != nil {
			return nil, fmt.Errorf("compute columns that the log lacks: %w", err)
		}
	}
	return events, nil
}
