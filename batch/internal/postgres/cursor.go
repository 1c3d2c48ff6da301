package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// A cursor reaches rows by their addresses where it can, which spares the key's index. An address is
// used only after this transaction has seen the row's key there, and only until the transaction next
// changes the table. Meanwhile a snapshot or a lock keeps the row in its place.
type cursor struct {
	*table
	session *dialect.Session
	where   sqltext.Text
	args    dialect.Args
	// byAddress holds the sources of the statements in which {{chunk}} can be a list of addresses.
	byAddress map[string]bool
	// reporting holds those of them that can also return the new addresses of the rows that they update.
	reporting map[string]bool
	// changing says, of those that have been run, whether they have ever changed the table.
	changing map[string]bool
	columns  map[string]column

	careful bool
	taken   []dialect.Row
	// arrays holds the keys of the rows taken, once a statement has needed them.
	arrays []string
	// located holds the rows taken that were still there when the session had changed the table
	// `changes` times. It may be stale if dirty is set.
	located []dialect.Row
	changes int64
	dirty   bool
}

// A visitor is shown a row. The key's bytes are valid during the call only.
type visitor func(key []byte, addr dialect.Addr, passed bool) error

// sighting returns a query, with its arguments, for the address and key of the rows that meet a
// condition. If test is not empty, it has that value too.
func (c *cursor) sighting(b *binder, test, condition string) (string, []any) {
	if test != "" {
		test = ", (" + test + ") IS TRUE"
	}
	return fmt.Sprintf("SELECT ctid, %s%s FROM %s WHERE %s", c.keyList("", "::text"), test, c.name, condition), b.args
}

// visitAll reads the answer to a sighting.
func (c *cursor) visitAll(rows pgx.Rows, visit visitor) error {
	var key []byte
	for rows.Next() {
		values := rows.RawValues()
		key = dialect.AppendKey(key[:0], values[1:1+len(c.key)])
		test := values[1+len(c.key):]
		if err := visit(key, dialect.ReadAddr(values[0]), len(test) == 0 || test[0][0] == 1); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (c *cursor) Scan(ctx context.Context, eligibleOnly bool, visit func([]byte, dialect.Addr) error) error {
	var b binder
	condition := "true"
	if eligibleOnly {
		condition = "(" + b.render(c.where, c.args, nil) + ")"
	}
	query, values := c.sighting(&b, "", condition)
	return raw(c.session, func(conn *pgx.Conn) error {
		rows, err := conn.Query(ctx, query, values...)
		if err != nil {
			return err
		}
		defer rows.Close()
		err = c.visitAll(rows, func(key []byte, addr dialect.Addr, _ bool) error { return visit(key, addr) })
		if err != nil && rows.Err() == nil {
			_ = conn.Close(ctx) // Closing the rows would read the rest of the table.
		}
		return err
	})
}

// Prepare tries addresses first. Their column is named with its schema and table, which the server
// refuses wherever {{chunk}} stands for rows of a view, of another table or of an alias.
func (c *cursor) Prepare(ctx context.Context, text sqltext.Text, args dialect.Args) error {
	if c.addressable && !slices.ContainsFunc(text.Chunks(), func(alias string) bool { return alias != "" }) {
		c.byAddress[text.Source] = true
		err := c.explain(ctx, text, args)
		if err == nil && text.Verb() == "UPDATE" && !text.ReturnsRows() {
			query, _ := c.render(text, args)
			_, refusal := c.session.Prepare(ctx, query+c.returning())
			c.reporting[text.Source] = refusal == nil
		}
		if err == nil || !isRefused(err) {
			return err
		}
		c.byAddress[text.Source] = false
	}
	return c.explain(ctx, text, args)
}

func isRefused(err error) bool {
	fault := classify(err)
	return fault == dialect.NoTable || fault == dialect.BadStatement
}

// explain checks a statement's rights and the values of its parameters, as well as its syntax.
func (c *cursor) explain(ctx context.Context, text sqltext.Text, args dialect.Args) error {
	query, values := c.render(text, args)
	if _, err := c.session.Prepare(ctx, query); err != nil {
		return err
	}
	_, err := c.session.Conn.ExecContext(ctx, "EXPLAIN "+query, values...)
	return err
}

// Begin locks the table before the snapshot is taken. To an older snapshot, a table that ALTER TABLE
// has just rewritten looks empty.
func (c *cursor) Begin(ctx context.Context, careful bool) error {
	c.careful = careful
	begin := "BEGIN ISOLATION LEVEL READ COMMITTED"
	if !careful {
		begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK " + c.name + " IN ACCESS SHARE MODE"
	}
	_, err := c.session.ExecContext(ctx, begin)
	return err
}

func (c *cursor) Take(ctx context.Context, rows []dialect.Row) ([]dialect.Fate, error) {
	var trip pgx.Batch
	c.prune(&trip, rows)
	var locked *dialect.Census
	if c.careful {
		locked = dialect.NewCensus(rows)
		// This lock lets others go on checking their foreign keys.
		var b binder
		c.look(&trip, locked, &b, "", c.hasKey(&b, "", c.keyArrays(rows))+" FOR NO KEY UPDATE SKIP LOCKED")
		if err := c.send(ctx, &trip); err != nil {
			return nil, err
		}
		rows = locked.Rows
	}
	census := dialect.NewCensus(rows)
	if err := c.locate(ctx, &trip, census, true); err != nil {
		return nil, err
	}
	for i, fate := range census.Fates {
		if c.careful && fate != dialect.Missing && locked.Fates[i] == dialect.Missing {
			census.Fates[i] = dialect.Held
		}
	}
	c.taken, c.arrays, c.dirty = census.With(dialect.Ready), nil, false
	c.located = c.taken
	return census.Fates, nil
}

// send makes a round trip with the queries that have been queued, and empties the queue.
func (c *cursor) send(ctx context.Context, trip *pgx.Batch) error {
	defer func() { *trip = pgx.Batch{} }()
	return raw(c.session, func(conn *pgx.Conn) error { return conn.SendBatch(ctx, trip).Close() })
}

// look queues a sighting, whose rows go into a census.
func (c *cursor) look(trip *pgx.Batch, census *dialect.Census, b *binder, test, condition string) {
	query, values := c.sighting(b, test, condition)
	trip.Queue(query, values...).Query(func(rows pgx.Rows) error {
		return c.visitAll(rows, func(key []byte, addr dialect.Addr, eligible bool) error {
			fate := dialect.Ineligible
			if eligible {
				fate = dialect.Ready
			}
			census.Saw(key, addr, fate)
			return nil
		})
	})
}

// locate looks for rows at their addresses, and by their keys for those that have moved. Whatever is
// queued goes first.
func (c *cursor) locate(ctx context.Context, trip *pgx.Batch, census *dialect.Census, judge bool) error {
	look := func(condition func(*binder) string) error {
		var b binder
		var test string
		if judge {
			test = b.render(c.where, c.args, nil)
		}
		c.look(trip, census, &b, test, condition(&b))
		return c.send(ctx, trip)
	}
	if c.addressable {
		if err := look(func(b *binder) string { return c.atAddresses(b, census.Rows) }); err != nil {
			return err
		}
	}
	moved := census.With(dialect.Missing)
	if len(moved) == 0 {
		return nil
	}
	return look(func(b *binder) string { return c.hasKey(b, "", c.keyArrays(moved)) })
}

func (c *cursor) atAddresses(b *binder, rows []dialect.Row) string {
	return fmt.Sprintf("(%s.ctid = ANY (%s::tid[]))", c.name, b.add(tids(rows)))
}

const changesSoFar = "SELECT pg_stat_get_xact_tuples_updated($1) + pg_stat_get_xact_tuples_deleted($1)"

// prune queues a read of the chunk's pages, which frees the room of earlier chunks' old rows. Going
// to a row by its address does not. It also notes how often the session has changed the table.
func (c *cursor) prune(trip *pgx.Batch, rows []dialect.Row) {
	if !c.addressable {
		return
	}
	var starts, ends tids
	for _, row := range rows {
		if start := row.Addr >> 16 << 16; len(starts) == 0 || starts[len(starts)-1].Addr != start {
			starts, ends = append(starts, dialect.Row{Addr: start}), append(ends, dialect.Row{Addr: start | 0xffff})
		}
	}
	if len(starts) > len(rows)/2 { // The rows are too sparse for it to pay.
		starts, ends = tids{}, tids{}
	}
	// Stopping at a page's first row frees as much as reading all.
	query := changesSoFar + ", (SELECT count(*) FROM unnest($2::tid[], $3::tid[]) page (head, tail) WHERE EXISTS (SELECT FROM " +
		c.name + " t WHERE t.ctid >= page.head AND t.ctid <= page.tail OFFSET 0))"
	trip.Queue(query, c.oid, starts, ends).QueryRow(func(row pgx.Row) error { return row.Scan(&c.changes, nil) })
}

// relocate brings located up to date, whatever statements and triggers have done.
func (c *cursor) relocate(ctx context.Context) error {
	if !c.dirty {
		return nil
	}
	before := c.changes
	if err := dialect.One(ctx, c.session, changesSoFar, []any{c.oid}, &c.changes); err != nil || c.changes == before {
		return err
	}
	census := dialect.NewCensus(c.taken)
	err := c.locate(ctx, &pgx.Batch{}, census, false)
	c.taken, c.located = census.Rows, census.With(dialect.Ready)
	return err
}

func (c *cursor) Bind(ctx context.Context, text sqltext.Text, args dialect.Args) (string, []any, error) {
	if c.byAddress[text.Source] {
		if err := c.relocate(ctx); err != nil {
			return "", nil, err
		}
	}
	c.dirty = true
	query, values := c.render(text, args)
	return query, values, nil
}

func (c *cursor) returning() string {
	return " RETURNING " + c.name + ".ctid, " + c.keyList(c.name+".", "::text")
}

func (c *cursor) render(text sqltext.Text, args dialect.Args) (string, []any) {
	var b binder
	query := b.render(text, args, func(alias string) string {
		if c.byAddress[text.Source] {
			return c.atAddresses(&b, c.located)
		}
		if c.arrays == nil {
			c.arrays = c.keyArrays(c.taken)
		}
		return c.hasKey(&b, alias, c.arrays)
	})
	return query, b.args
}
