package postgres

import (
	"context"
	"slices"

	"github.com/sidingdb/siding/internal/mirror"
)

// A decoder turns pgoutput's messages into calls of a handler.
type decoder struct {
	session *session
	handler mirror.Handler

	relations map[uint32]*relation
	fed       map[feed]bool

	inTransaction bool
	xid           uint32
	// position counts every row and TRUNCATE of the publication, whether or not a view wants it.
	position mirror.Position
	// committed is when the transaction committed, in microseconds by the server's clock.
	committed uint64
	// reached is the highest position delivered or queued for Handler.Reached.
	reached uint64

	queue queue
	// These are reused from one message to the next.
	row    rowEvent
	change mirror.Change
}

// An event is a change before it is encoded, or, without a route, a position reached.
type event struct {
	route    *route
	position mirror.Position
	xid      uint32
	old, new [][]byte
	lost     string
}

func (e *event) needsEvaluation() bool {
	return e.route != nil && e.route.evaluation != nil && e.lost == ""
}

func newDecoder(s *session, h mirror.Handler) *decoder {
	return &decoder{session: s, handler: h, relations: map[uint32]*relation{}, fed: map[feed]bool{}, reached: s.start.Acknowledged}
}

// decode handles one message of version 1 of the protocol.
func (d *decoder) decode(ctx context.Context, c *cursor) error {
	switch kind := c.byte(); kind {
	case 'B':
		d.position, d.committed, d.xid = mirror.Position{Commit: c.uint64()}, c.uint64(), c.uint32()
		d.inTransaction = true
		d.session.unseen.add(d.xid, d.position.Commit)
	case 'C':
		c.take(1 + 8) // Flags, and where the commit record starts.
		if end := c.uint64(); !c.bad {
			d.inTransaction = false
			return d.reach(ctx, end)
		}
	case 'R':
		r := c.relation()
		if d.relations[r.oid] = r; d.session.charset != nil && !c.bad {
			return d.session.charset.convertNames(ctx, r)
		}
	case 'I', 'U', 'D':
		return d.decodeRow(ctx, c, kind)
	case 'T':
		return d.decodeTruncate(ctx, c)
	case 'O', 'Y': // Origins do not matter, and the catalog says more of a type.
	default:
		return errMessage
	}
	if c.bad {
		return errMessage
	}
	return nil
}

func (d *decoder) decodeRow(ctx context.Context, c *cursor, kind byte) error {
	r := d.relations[c.uint32()]
	if r == nil {
		return errMessage
	}
	if c.rowEvent(&d.row, kind, r); c.bad {
		return errMessage
	}
	d.position.Ordinal++
	routes, err := d.routes(ctx, r)
	if err != nil {
		return err
	}
	var inexact []int
	if d.session.charset != nil {
		if inexact, err = d.session.charset.convertRows(ctx, &d.row); err != nil {
			return err
		}
	}
	spent := false
	for _, to := range routes {
		e := event{route: to, position: d.position, xid: d.xid, lost: to.lost}
		if e.lost == "" {
			if e.fill(&d.row, r); to.uses(inexact) {
				e.lost = "a row of " + r.name + " has a character with no equivalent in UTF-8"
			}
		}
		if err := d.submit(ctx, &e); err != nil {
			return err
		}
		spent = spent || to.once
	}
	if spent {
		r.routes = slices.DeleteFunc(routes, func(to *route) bool { return to.once })
	}
	return nil
}

// fill gives the event its rows, or says why the log does not hold enough of them.
func (e *event) fill(row *rowEvent, r *relation) {
	if row.kind != 'D' {
		e.new = row.new.values
		if e.route.lacks(&row.new) {
			e.lost = "an update of " + r.name + " left out a large value; the table needs REPLICA IDENTITY FULL"
		}
	}
	switch {
	case row.kind == 'I':
	case row.oldKind == 'O' && !e.route.lacks(&row.old), row.oldKind == 'K' && e.route.byIdentity:
		e.old = row.old.values
	case row.oldKind == 0 && e.route.byIdentity && !r.full:
		// The log leaves out an identity that did not change.
		e.old = row.new.values
	default:
		e.lost = "a change of " + r.name + " came without its old row; the table needs REPLICA IDENTITY FULL"
	}
}

func (r *route) lacks(t *tuple) bool { return r.uses(t.omitted) }

func (r *route) uses(columns []int) bool {
	return slices.ContainsFunc(columns, func(at int) bool { return r.used[at] })
}

func (d *decoder) decodeTruncate(ctx context.Context, c *cursor) error {
	d.position.Ordinal++
	count := c.uint32()
	c.byte() // Options.
	var events []event
	for range count {
		r := d.relations[c.uint32()]
		if r == nil {
			return errMessage
		}
		routes, err := d.routes(ctx, r)
		if err != nil {
			return err
		}
		for _, to := range routes {
			if !slices.ContainsFunc(events, func(e event) bool { return e.route.view == to.view }) {
				events = append(events, event{route: to, position: d.position, xid: d.xid, lost: r.name + " was truncated"})
			}
		}
	}
	for i := range events {
		if err := d.submit(ctx, &events[i]); err != nil {
			return err
		}
	}
	return nil
}

// reach passes on a position that the server has got to. The server starts decoding well before the
// acknowledged position, and reports that too.
func (d *decoder) reach(ctx context.Context, commit uint64) error {
	if d.inTransaction {
		return nil
	}
	d.reached = max(d.reached, commit)
	return d.submit(ctx, &event{position: mirror.Position{Commit: d.reached}})
}

func (d *decoder) submit(ctx context.Context, e *event) error {
	if len(d.queue.events) == 0 && !e.needsEvaluation() {
		return d.deliver(e)
	}
	if full := d.queue.push(*e); full {
		return d.flush(ctx)
	}
	return nil
}

func (d *decoder) flush(ctx context.Context) error {
	if len(d.queue.events) == 0 {
		return nil
	}
	events, err := d.queue.evaluate(ctx, d.session.pool)
	for i := 0; i < len(events) && err == nil; i++ {
		err = d.deliver(&events[i])
	}
	return err
}

// idle delivers all that is at hand, before a wait for the server.
func (d *decoder) idle(ctx context.Context) error {
	if err := d.flush(ctx); err != nil {
		return err
	}
	return d.handler.Idle()
}

func (d *decoder) deliver(e *event) error {
	if e.route == nil {
		d.session.reached.Store(e.position.Commit)
		return d.handler.Reached(e.position.Commit)
	}
	c := &d.change
	*c = mirror.Change{View: e.route.view, Position: e.position, Transaction: uint64(e.xid), Shape: e.route.shape, Lost: e.lost}
	var err error
	if e.old != nil && e.lost == "" {
		c.Old, err = e.route.old.encodeKeys(e.old)
	}
	if e.new != nil && e.lost == "" && err == nil {
		c.New, err = e.route.new.encode(e.new)
	}
	if err != nil {
		c.Old, c.New, c.Lost = nil, nil, err.Error()
	}
	return d.handler.Change(c)
}
