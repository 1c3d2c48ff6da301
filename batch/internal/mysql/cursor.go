package mysql

import (
	"context"
	"database/sql/driver"
	"fmt"
	"math/bits"
	"strings"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// A cursor always locks its rows first, without waiting. If it ever waited for a row, InnoDB could
// find a deadlock, and would roll back the smaller transaction: the online one.
type cursor struct {
	*table
	session *dialect.Session
	where   sqltext.Text
	args    dialect.Args
	size    int
	// taken holds the arguments for a list of the keys taken.
	taken []any
	// spanning holds, by their sources, the statements that can make a pass over a span.
	spanning map[string]sqltext.Text
	// stumbled says that a statement has failed, and that every chunk since has been careful.
	stumbled bool
	// span is nil, or a pass over it has met every row taken.
	span span
	// guarded holds the indexes whose entries are taken with the rows, for the sake of the examined statements.
	guarded  []*index
	examined map[string]precautions
	// allowed holds the places in which a statement may wait.
	allowed []string
	// stored holds the server's stored functions, once they have been read.
	stored []routine
}

func (c *cursor) Scan(ctx context.Context, eligibleOnly bool, visit func([]byte, dialect.Addr) error) error {
	var b binder
	condition := "TRUE"
	if eligibleOnly {
		condition = "(" + b.render(c.where, c.args, nil) + ")"
	}
	return c.sight(ctx, c.session, "TRUE", condition+" ORDER BY "+c.keyColumns(""), b.args, func(key []byte, _ bool) error { return visit(key, 0) })
}

func (c *cursor) Prepare(ctx context.Context, text sqltext.Text, args dialect.Args) error {
	c.taken, c.span = make([]any, c.size*len(c.key)), nil
	query, _ := c.spell(text, args)
	c.noteSpanning(text)
	if _, err := c.session.Prepare(ctx, query); err != nil {
		return err
	}
	p, err := c.examine(ctx, text)
	if err == nil {
		err = p.prepare(ctx, c, args)
	}
	if err != nil {
		return err
	}
	return c.guard(ctx, p.entries)
}

func (c *cursor) Begin(ctx context.Context, careful bool) error {
	c.stumbled = c.stumbled && careful
	_, err := c.session.ExecContext(ctx, "BEGIN")
	return err
}

func (c *cursor) Take(ctx context.Context, rows []dialect.Row) (_ []dialect.Fate, err error) {
	census := dialect.NewCensus(rows)
	for _, step := range []func(context.Context, *dialect.Census) error{c.takeSpan, c.takeListed, c.findHeld, c.takeEntries} {
		if err := step(ctx, census); err != nil {
			return nil, err
		}
	}
	if census.Fates[len(rows)-1] != dialect.Ready { // A span looks its last key up, and a look-up waits for a lock.
		c.span = nil
	}
	c.taken, err = c.keyList(census.With(dialect.Ready), c.size)
	return census.Fates, err
}

// takeListed locks and judges the rows that have not been seen yet. One that is eligible gives up the
// span, which is not known to reach it.
func (c *cursor) takeListed(ctx context.Context, census *dialect.Census) error {
	unseen := census.With(dialect.Missing)
	if len(unseen) == 0 {
		return nil
	}
	list, err := c.keyList(unseen, c.size)
	if err != nil {
		return err
	}
	var b binder
	test := b.render(c.where, c.args, nil)
	b.args = append(b.args, list...)
	return c.sight(ctx, c.session, test, c.listed("", list)+" FOR UPDATE SKIP LOCKED", b.args, func(key []byte, eligible bool) error {
		fate := dialect.Ineligible
		if eligible {
			fate, c.span = dialect.Ready, nil
		}
		census.Saw(key, 0, fate)
		return nil
	})
}

// findHeld tells the rows that were skipped from those that are gone.
func (c *cursor) findHeld(ctx context.Context, census *dialect.Census) error {
	unseen := census.With(dialect.Missing)
	if len(unseen) == 0 {
		return nil
	}
	args, err := c.keyList(unseen, c.size)
	if err != nil {
		return err
	}
	return c.sight(ctx, c.session, "TRUE", c.listed("", args), args, func(key []byte, _ bool) error {
		if i := census.Find(key); i >= 0 && census.Fates[i] == dialect.Missing {
			census.Fates[i] = dialect.Held
		}
		return nil
	})
}

// Bind takes the statement's precautions.
func (c *cursor) Bind(ctx context.Context, text sqltext.Text, args dialect.Args) (string, []any, error) {
	p, err := c.examine(ctx, text)
	if err != nil {
		return "", nil, err
	}
	for _, parent := range p.parents {
		query, values := parent.lockQuery(c, args)
		if _, err := dialect.All(ctx, c.session, query, values...); err != nil {
			return "", nil, err
		}
	}
	if p.pin != nil {
		return p.pin.lock(ctx, c, args)
	}
	query, values := c.spell(text, args)
	return query, values, c.guard(ctx, p.entries)
}

// spell makes a change use the key's index. Through another, such as one on the balance, it would lock
// rows outside the chunk, and wait for them.
func (c *cursor) spell(text sqltext.Text, args dialect.Args) (string, []any) {
	var b binder
	if hinted, ok := c.spanning[text.Source]; ok && c.span != nil {
		query := b.render(hinted, args, func(string) string { return c.takenWithin(&b) })
		return query, b.args
	}
	hinted, _ := text.WithIndex(c.isCalled, quote(c.index))
	query := b.render(hinted, args, c.listTaken(&b))
	return query, b.args
}

// listTaken returns a function that spells {{chunk}} as the list of the keys taken.
func (c *cursor) listTaken(b *binder) func(alias string) string {
	return func(alias string) string {
		b.args = append(b.args, c.taken...)
		return c.listed(alias, c.taken)
	}
}

func (c *cursor) Exec(ctx context.Context, texts []sqltext.Text, args dialect.Args) ([]int64, error) {
	query, values, err := c.Bind(ctx, texts[0], args)
	if err != nil {
		return nil, err
	}
	n, err := dialect.Exec(ctx, c.session, query, values...)
	if c.metNeighbor(ctx, texts[0], err) {
		c.span = nil
		return c.Exec(ctx, texts, args)
	}
	if err != nil {
		c.stumbled = true
		return nil, err
	}
	return []int64{n}, nil
}

func (c *cursor) Read(ctx context.Context, columns string) ([]string, []dialect.Record, error) {
	query := fmt.Sprintf("SELECT %s, %s FROM %s FORCE INDEX (%s) WHERE %s", c.keyTexts(), columns, c.name(), quote(c.index), c.listed("", c.taken))
	return dialect.Records(ctx, c.session, len(c.key), query, c.taken)
}

// inPieces passes rows to do in pieces whose sizes are powers of two, so that few statements are prepared.
func inPieces[Row any](rows []Row, most int, do func([]Row) error) error {
	for len(rows) > 0 {
		n := 1 << (bits.Len(uint(min(len(rows), max(most, 1)))) - 1)
		if err := do(rows[:n]); err != nil {
			return err
		}
		rows = rows[n:]
	}
	return nil
}

func quoteAll(names []string, separator string) string {
	var quoted []string
	for _, name := range names {
		quoted = append(quoted, quote(name))
	}
	return strings.Join(quoted, separator)
}

// examineLike examines a statement that stands for those of a helper.
func (c *cursor) examineLike(ctx context.Context, sql string) (precautions, error) {
	text, err := sqltext.Parse(sql, sqltext.MySQL)
	if err != nil {
		return precautions{}, err
	}
	return c.examine(ctx, text)
}

func (c *cursor) Insert(ctx context.Context, table string, columns []string, rows [][]driver.Value) error {
	head := fmt.Sprintf("INSERT INTO %s (%s) ", quoteAll(strings.Split(table, "."), "."), quoteAll(columns, ", "))
	p, err := c.examineLike(ctx, head+"SELECT NULL")
	if err != nil {
		return err
	}
	all := make([]int, len(columns))
	for i := range all {
		all[i] = i
	}
	return inPieces(rows, min(512, mostPlaceholders/len(columns)), func(rows [][]driver.Value) error {
		for _, parent := range p.parents {
			if err := parent.lockFor(ctx, c.session, rows); err != nil {
				return err
			}
		}
		var b binder
		tuples := b.tuples(rows, all)
		_, err := c.session.ExecContext(ctx, head+"VALUES "+tuples, b.args...)
		return err
	})
}

// Update keeps its pieces small, since each row tries the branches of a CASE in turn.
func (c *cursor) Update(ctx context.Context, columns []string, records []dialect.Record) (found int64, err error) {
	p, err := c.examineLike(ctx, fmt.Sprintf("UPDATE %s SET %s = NULL WHERE {{chunk}}", c.name(), quoteAll(columns, " = NULL, ")))
	if err == nil {
		err = c.guard(ctx, p.entries)
	}
	if err != nil {
		return 0, err
	}
	when := " WHEN (" + c.keyColumns("") + ") = " + c.keyMarks() + " THEN "
	err = inPieces(records, min(64, mostPlaceholders/((len(columns)+1)*(len(c.key)+1))), func(records []dialect.Record) (err error) {
		var keys []any
		for _, record := range records {
			if keys, err = c.appendKey(keys, record.Key); err != nil {
				return err
			}
		}
		var b binder
		var assignments []string
		for j, name := range columns {
			var branches strings.Builder
			for i, record := range records {
				b.args = append(b.args, keys[i*len(c.key):(i+1)*len(c.key)]...)
				branches.WriteString(when + b.add(record.Values[j]))
			}
			assignments = append(assignments, quote(name)+" = CASE"+branches.String()+" END")
		}
		query := fmt.Sprintf("UPDATE %s FORCE INDEX (%s) SET %s WHERE %s", c.name(), quote(c.index), strings.Join(assignments, ", "), c.hasKey("", len(records)))
		n, err := dialect.Exec(ctx, c.session, query, append(b.args, keys...)...)
		found += n
		return err
	})
	return found, err
}
