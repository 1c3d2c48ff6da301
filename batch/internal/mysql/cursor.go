package mysql

import (
	"context"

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
