package mysql

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strings"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// precautions take, without waiting, the locks for which a statement would wait.
type precautions struct {
	// entries holds the indexes in which the statement may remove entries of the chunk's rows.
	entries []*index
	pin     *pin
	parents []parent
}

// A pin is a change of rows other than the chunk's. A query locks them, and the change is then made by
// their keys, so that it meets no others.
type pin struct {
	*table
	change sqltext.Change
	// hint leads the query to the rows.
	hint    string
	entries []*index
}

// A parent is the row that a foreign key of each inserted row leads to.
type parent struct {
	foreignKey
	// query gives rows of width values. places holds those of the key's columns.
	query  *sqltext.Text
	width  int
	places []int
}

// mostPinned bounds the placeholders for a pin's keys.
const mostPinned = 1 << 14

func (p *pin) lockQuery(c *cursor, args dialect.Args) (string, []any) {
	var b binder
	return b.render(p.change.Query(p.keyTexts()+", TRUE", p.hint), args, c.listTaken(&b)) + "FOR UPDATE NOWAIT", b.args
}

// lock locks the rows, and returns the statement that changes them.
func (p *pin) lock(ctx context.Context, c *cursor, args dialect.Args) (string, []any, error) {
	var rows []dialect.Row
	most := mostPinned / len(p.key)
	query, values := p.lockQuery(c, args)
	err := p.visit(ctx, c.session, query, values, func(key []byte, _ bool) error {
		rows = append(rows, dialect.Row{Key: string(key)})
		return nil
	})
	if err == nil && len(rows) > most {
		err = fmt.Errorf("it changes %d rows of %s, of which %d can be locked first; change fewer, or name the table under allow_waits_in", len(rows), p.name(), most)
	}
	if err != nil {
		return "", nil, err
	}
	list, err := p.keyList(rows, most)
	if err == nil {
		err = p.lockEntriesOrFail(ctx, c.session, p.lockable(p.entries), list)
	}
	var b binder
	taken := c.listTaken(&b)
	query = b.render(p.change.ByKeys(quote(p.index)), args, func(alias string) string {
		if alias != sqltext.Keys {
			return taken(alias)
		}
		b.args = append(b.args, list...)
		return p.listed("", list)
	})
	return query, b.args, err
}

// source names the parent's table, to be read through the index in which InnoDB locks it.
func (p parent) source() string {
	if p.index == "" {
		return p.parent.name() + " siding_parent"
	}
	return p.parent.name() + " siding_parent FORCE INDEX (" + quote(p.index) + ")"
}

const lockParent = " FOR SHARE OF siding_parent NOWAIT"

// lockQuery locks the parents of the rows that the query gives.
func (p parent) lockQuery(c *cursor, args dialect.Args) (string, []any) {
	var names, same []string
	for i := range p.width {
		names = append(names, fmt.Sprint("c", i))
	}
	for i, place := range p.places {
		same = append(same, fmt.Sprintf("siding_parent.%s = siding_new.c%d", quote(p.referenced[i]), place))
	}
	var b binder
	query := b.render(*p.query, args, c.listTaken(&b))
	return fmt.Sprintf("SELECT 1 FROM (%s) siding_new (%s) STRAIGHT_JOIN %s ON %s%s",
		query, strings.Join(names, ", "), p.source(), strings.Join(same, " AND "), lockParent), b.args
}

// lockFor locks the parents of some rows.
func (p parent) lockFor(ctx context.Context, s *dialect.Session, rows [][]driver.Value) error {
	var b binder
	query := fmt.Sprintf("SELECT 1 FROM %s WHERE (%s) IN (%s)%s", p.source(), quoteAll(p.referenced, ", "), b.tuples(rows, p.places), lockParent)
	_, err := dialect.All(ctx, s, query, b.args...)
	return err
}

// prepare has the server check the queries that take the locks.
func (p precautions) prepare(ctx context.Context, c *cursor, args dialect.Args) error {
	check := func(at place, query string) error {
		if _, err := c.session.Prepare(ctx, query); err != nil {
			return fmt.Errorf("lock its rows of %s first, which allow_waits_in can waive: %w", at.name(), err)
		}
		return nil
	}
	for _, parent := range p.parents {
		query, _ := parent.lockQuery(c, args)
		if err := check(parent.parent, query); err != nil {
			return err
		}
	}
	if p.pin == nil {
		return nil
	}
	query, _ := p.pin.lockQuery(c, args)
	return check(p.pin.place, query)
}
