package postgres

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
)

// mendPause spaces out a session's attempts to change a table that it could not change before.
const mendPause = 10 * time.Second

// A catalog is the views' tables at one moment. It is never changed.
type catalog struct {
	publication publication
	views       []*projection
	// offsets are added to the views' builds. See catalogs.visited.
	offsets []uint64
	// edition grows whenever a view's build changes. It is 0 before the catalog has been read.
	edition uint64
}

// catalogs holds a session's latest catalog.
type catalogs struct {
	latest atomic.Pointer[catalog]

	// mu is held while the catalog is read, so that latest never goes back in time.
	mu sync.Mutex
	// visited holds the builds that the views have had. A partition that is created, filled and
	// dropped leaves the catalog as it was, but not the grid, so a return gets a new offset.
	visited map[visit]bool

	// nextMend is a time in Unix nanoseconds.
	nextMend atomic.Int64
}

type visit struct {
	view  int
	build uint64
}

func (c *catalog) build(view int) uint64 { return c.views[view].build() + c.offsets[view] }

// extends lists the builds that lack only partitions born empty, newest first.
func (c *catalog) extends(view int) (earlier []uint64) {
	builds := c.views[view].builds
	for _, build := range slices.Backward(builds[:len(builds)-1]) {
		earlier = append(earlier, build+c.offsets[view])
	}
	return earlier
}

// refresh reads the catalog anew.
func (s *session) refresh(ctx context.Context) (*catalog, error) {
	s.catalogs.mu.Lock()
	defer s.catalogs.mu.Unlock()
	pub, err := s.source.readPublication(ctx, s.pool)
	if err != nil {
		return nil, err
	}
	if pub.oid != s.publicationOID {
		err := fmt.Errorf("publication %s was dropped", pub.name)
		s.end(err)
		return nil, err
	}
	last := s.catalogs.latest.Load()
	next := &catalog{publication: pub, offsets: make([]uint64, len(s.source.config.Views))}
	for _, def := range s.source.config.Views {
		p, err := readProjection(ctx, s.pool, def, pub)
		if err != nil {
			return nil, err
		}
		next.views = append(next.views, p)
	}
	s.catalogs.succeed(last, next)
	s.catalogs.latest.Store(next)
	return next, nil
}

// succeed sets the edition and offsets of next.
func (cs *catalogs) succeed(last, next *catalog) {
	next.edition = last.edition
	for i, p := range next.views {
		returns := slices.ContainsFunc(p.builds, func(build uint64) bool { return cs.visited[visit{i, build}] })
		cs.visited[visit{i, p.build()}] = true
		if last.edition == 0 || last.views[i].build() != p.build() {
			next.edition++
		}
		if last.edition != 0 && slices.Contains(p.builds, last.views[i].build()) {
			next.offsets[i] = last.offsets[i]
		} else if returns {
			next.offsets[i] = next.edition
		}
	}
}

// Describe implements mirror.Session.
func (s *session) Describe(ctx context.Context) ([]mirror.Table, error) {
	ctx, done := clock.Within(ctx, s.alive)
	defer done()
	for mayMend := s.source.config.Prepare; ; mayMend = false {
		c, err := s.refresh(ctx)
		if err != nil {
			return nil, err
		}
		tables, mendable, err := s.describe(ctx, c)
		if err != nil {
			return nil, err
		}
		if !mendable || !mayMend || time.Now().UnixNano() < s.catalogs.nextMend.Load() {
			s.unrecorded.describe(c.edition)
			return tables, nil
		}
		if err := s.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return s.source.prepareOnce(ctx, conn.Conn()) }); err != nil {
			s.catalogs.nextMend.Store(time.Now().Add(mendPause).UnixNano())
			s.source.log.Warn("cannot prepare a table yet", "source", s.source.config.Name, "error", err)
		}
	}
}

// describe also reports whether preparing the source would mend anything.
func (s *session) describe(ctx context.Context, c *catalog) (tables []mirror.Table, mendable bool, err error) {
	if fix := c.publication.fix(); fix != "" {
		problem := &database.RefusalError{Reason: "publication " + c.publication.name + " leaves changes out", Fix: fix}
		return slices.Repeat([]mirror.Table{{Problem: problem.Error()}}, len(c.views)), true, nil
	}
	tables = make([]mirror.Table, len(c.views))
	for i, p := range c.views {
		n, err := p.assess(ctx, s.pool, c.publication.name)
		if err != nil {
			return nil, false, err
		}
		var advice string
		if n != nil {
			advice = (&database.RefusalError{Reason: n.reason, Fix: n.fix()}).Error()
			mendable = mendable || len(n.statements) > 0
			if n.fatal {
				tables[i].Problem = advice
				continue
			}
		}
		t := p.forReaders()
		t.Shape, t.Identity, t.Build, t.Extends = p.layout.shape(), p.identity, c.build(i), c.extends(i)
		t.Rows, t.Warning = p.table.rows(), advice
		tables[i] = t
	}
	return tables, mendable, nil
}
