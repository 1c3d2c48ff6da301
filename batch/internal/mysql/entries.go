package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sidingdb/siding/batch/internal/dialect"
)

// InnoDB locks the entries of an index apart from the rows. A transaction that comes through an index
// holds an entry while it waits for the row. If a chunk that has the row then waited for the entry,
// MySQL would roll that transaction back. So a cursor locks the entries that it may remove, without waiting.

// lockable returns those of some indexes in which a query can lock a row's entry, and has to: locking
// the row does so in the primary key and in the key's index.
func (t *table) lockable(indexes []*index) []*index {
	return slices.DeleteFunc(slices.Clone(indexes), func(x *index) bool {
		return x.name == "PRIMARY" || x.name == t.index || !x.tree || !x.visible || slices.Contains(x.columns, "")
	})
}

// nulls returns the columns of a unique index that can be NULL. MySQL reaches an entry with a NULL only
// by a pass over all like it, so those are not locked.
func (r *relation) nulls(x *index) []string {
	return slices.DeleteFunc(slices.Clone(x.columns), func(name string) bool { return !x.unique || r.field(name).notNull })
}

// lockEntries returns a test that locks a row's entries, and passes if it has got them all.
func (t *table) lockEntries(indexes []*index, ifHeld string) string {
	var tests []string
	for _, x := range indexes {
		var unreachable string
		for _, name := range t.nulls(x) {
			unreachable += quote(name) + " IS NULL OR "
		}
		var same []string
		for _, name := range slices.Concat(x.columns, t.namesOf(func(f field) bool { return f.primary })) {
			same = append(same, fmt.Sprintf("siding_entry.%s <=> %s.%[1]s", quote(name), t.name()))
		}
		tests = append(tests, fmt.Sprintf("(%s(SELECT 1 FROM %s siding_entry FORCE INDEX (%s) WHERE %s LIMIT 1 FOR UPDATE %s))",
			unreachable, t.name(), quote(x.name), strings.Join(same, " AND "), ifHeld))
	}
	return strings.Join(tests, " AND ")
}

// lockEntriesOrFail locks the entries of the rows in a list of keys, and fails with a Conflict if one is held.
func (t *table) lockEntriesOrFail(ctx context.Context, s *dialect.Session, indexes []*index, list []any) error {
	if len(indexes) == 0 {
		return nil
	}
	return t.sight(ctx, s, t.lockEntries(indexes, "NOWAIT"), t.listed("", list), list, func([]byte, bool) error { return nil })
}

// takeEntries locks the guarded entries of the Ready rows. A row with one that is held becomes Held.
func (c *cursor) takeEntries(ctx context.Context, census *dialect.Census) error {
	if len(c.guarded) == 0 {
		return nil
	}
	list, err := c.keyList(census.With(dialect.Ready), c.size)
	if err != nil {
		return err
	}
	return c.sight(ctx, c.session, c.lockEntries(c.guarded, "SKIP LOCKED"), c.listed("", list), list, func(key []byte, locked bool) error {
		if !locked {
			census.Saw(key, 0, dialect.Held)
		}
		return nil
	})
}

// guard has every later chunk take its entries in some indexes. A function's statements show only
// once its rows are taken, so it also locks the entries of those.
func (c *cursor) guard(ctx context.Context, indexes []*index) error {
	fresh := slices.DeleteFunc(c.lockable(indexes), func(x *index) bool { return slices.Contains(c.guarded, x) })
	c.guarded = append(c.guarded, fresh...)
	return c.lockEntriesOrFail(ctx, c.session, fresh, c.taken)
}
