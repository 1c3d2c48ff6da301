package mirror

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror/spill"
	"github.com/sidingdb/siding/internal/mirror/store"
	"github.com/sidingdb/siding/internal/view"
)

const (
	// Several sources usually want their listings at about the same time. A scan waits musterTime for them.
	musterTime = 100 * time.Millisecond
	// sharedAtOnce is how many hashes of several sources are read together, to see whose they are.
	sharedAtOnce = 500
)

// A Census lists the keys that a grid has of each view and source. A grid can only be scanned whole,
// so a scan for each pass would take time by the square of their number. Instead a pass asks for its
// listing as soon as it is due, and one scan serves all that have asked by then.
//
// A listing may thus be older than its pass. It lacks only keys that the stream has made since,
// under the table's present description, and those are no strays.
//
// With several sources a listing has each source's fields, of which the same holds. The scan reads a
// hash once for all of them, and a pass then need not look at the others' fields.
type Census struct {
	// turn is held for a scan.
	turn permits

	// mu also guards the listings that wait.
	mu      sync.Mutex
	waiting map[*listing]bool
}

// NewCensus returns a Census for the mirrors of one grid.
func NewCensus() *Census { return &Census{turn: make(permits, 1), waiting: map[*listing]bool{}} }

// A listing names the hashes in which one source may have something of one view.
type listing struct {
	session *session
	view    *mirrored
	// ripe says that the stream has caught up since the listing was asked for. Until then it may bring
	// changes from before the table was described, and a scan is of no use.
	ripe bool
	// names is nil until the listing has been served.
	names *spill.List
}

// askListing returns a listing of a view, which must be closed.
func (s *session) askListing(v *mirrored) *listing {
	c, l := s.config.Census, &listing{session: s, view: v}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting[l] = true
	return l
}

func (l *listing) close() {
	c := l.session.config.Census
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.waiting, l); l.names != nil {
		l.names.Close()
	}
}

// those returns the waiting listings that meet a condition.
func (c *Census) those(meets func(*listing) bool) (listings []*listing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for l := range c.waiting {
		if meets(l) {
			listings = append(listings, l)
		}
	}
	return listings
}

// listsFields reports whether the pass has a listing of fields. It takes each of those to be absent
// unless its snapshot has it.
func (p *pass) listsFields() bool { return p.scope.keys == nil && p.keys.shard.shared() }

// scanGrid adds the names in the pass's listing to its sorter.
func (p *pass) scanGrid(ctx context.Context) error {
	if err := p.serveListings(ctx); err != nil {
		return err
	}
	staged, kind := []byte(view.StagePrefix(p.keys.name)), spill.Name
	if p.listsFields() {
		kind = spill.Absent
	}
	return p.scope.listing.names.Each(func(key, field []byte) error {
		if p.digests && bytes.HasPrefix(key, staged) {
			return nil // A hash that is being staged is no difference.
		}
		return p.add(kind, entry{key: key, field: field})
	})
}

// serveListings has the pass's listing served, by a scan for all that are ripe if need be.
func (p *pass) serveListings(ctx context.Context) error {
	c, own := p.config.Census, p.scope.listing
	if len(c.those(func(l *listing) bool { return l == own })) == 0 {
		return nil
	}
	if green := c.those(func(l *listing) bool { return l.session == p.session && !l.ripe }); len(green) > 0 {
		if err := p.catchUp(ctx); err != nil {
			return err
		}
		c.mu.Lock()
		for _, l := range green {
			l.ripe = true
		}
		c.mu.Unlock()
	}
	if p.keys.shard.shared() {
		clock.Sleep(ctx, musterTime)
	}
	if err := c.turn.take(ctx); err != nil {
		return err
	}
	defer c.turn.release()
	ripe := c.those(func(l *listing) bool { return l.ripe })
	if !slices.Contains(ripe, own) {
		return nil
	}
	d := dealer{grid: p.grid, shared: p.keys.shard.shared(), hands: map[string][]*hand{}}
	for _, l := range ripe {
		name := l.view.definition.Name
		d.hands[name] = append(d.hands[name], &hand{listing: l, keys: l.view.described.Load().keys, dealt: spill.NewList(p.config.SpillDir)})
	}
	err := d.scan(ctx, p.view.shown)
	c.serve(d.hands, err == nil)
	return err
}

// serve ends a scan. If that is whole, the listings that still wait get their names.
func (c *Census) serve(byView map[string][]*hand, whole bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, hands := range byView {
		for _, h := range hands {
			if whole && c.waiting[h.listing] {
				h.listing.names = h.dealt
				delete(c.waiting, h.listing)
			} else {
				h.dealt.Close()
			}
		}
	}
}

// A dealer deals the grid's keys out to listings.
type dealer struct {
	grid  gridStore
	hands map[string][]*hand
	// With several sources each field goes only to those that answer for it. A key waits in unread
	// until its fields are read.
	shared bool
	unread []store.Lookup
	arena  arena
	// err is the first failure to spill.
	err error
}

// A hand is what a listing has been dealt so far.
type hand struct {
	listing *listing
	keys    *keyspace
	dealt   *spill.List
}

// scan tries until it succeeds: reading the source again may cost hours.
func (d *dealer) scan(ctx context.Context, shown *viewBoard) error {
	var prefixes []string
	for name := range d.hands {
		prefixes = append(prefixes, view.Prefixes(name)...)
	}
	for pause := (backoff{}); ; pause.wait(ctx) {
		err := d.grid.Scan(ctx, prefixes, func(key []byte) error { return d.deal(ctx, key) })
		if err == nil {
			err = d.readFields(ctx)
		}
		if d.err != nil || ctx.Err() != nil {
			return cmp.Or(d.err, context.Cause(ctx))
		}
		if shown.setFailure("list the grid's keys", err); err == nil {
			return nil
		}
	}
}

func (d *dealer) deal(ctx context.Context, key []byte) error {
	if !d.shared {
		for _, h := range d.hands[string(view.NameIn(key))] {
			d.err = cmp.Or(d.err, h.dealt.Add(key, nil))
		}
		return d.err
	}
	if d.unread = append(d.unread, store.Lookup{Key: d.arena.keep(key), Large: true}); len(d.unread) < sharedAtOnce {
		return nil
	}
	return d.readFields(ctx)
}

func (d *dealer) readFields(ctx context.Context) error {
	unread := d.unread
	d.unread = nil
	defer d.arena.reset()
	err := d.grid.Fetch(ctx, unread, func(i int, f store.Field) {
		key := unread[i].Key
		for _, h := range d.hands[string(view.NameIn(key))] {
			if h.keys.answersFor(key, f.Name) {
				d.err = cmp.Or(d.err, h.dealt.Add(key, f.Name))
			}
		}
	})
	return cmp.Or(d.err, err)
}
