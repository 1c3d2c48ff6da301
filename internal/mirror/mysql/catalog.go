package mysql

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
)

// A catalog is the views' tables at one moment. It is never changed.
type catalog struct{ views []*projection }

// A cascade says which changes of a table reach its descendants.
type cascade struct {
	deletes bool
	columns []string
}

func (s *Source) readCatalog(ctx context.Context, c *conn, server *server) (*catalog, error) {
	read := new(catalog)
	for _, def := range s.config.Views {
		p, err := s.readProjection(ctx, c, server, def)
		if err == nil && p.refusal == nil && !server.logsCascades() {
			p.ancestors = map[tableName]*cascade{}
			err = p.refuse(p.findAncestors(ctx, c, server, p.table))
		}
		if err != nil {
			return nil, err
		}
		read.views = append(read.views, p)
	}
	return read, nil
}

func (p *projection) findAncestors(ctx context.Context, c *conn, server *server, child *table) error {
	for _, key := range child.foreignKeys {
		if !key.onDelete && !key.onUpdate {
			continue
		}
		name := server.fold(key.parent)
		found, known := p.ancestors[name]
		if !known {
			found = new(cascade)
			p.ancestors[name] = found
		}
		if found.deletes = found.deletes || key.onDelete; key.onUpdate {
			found.columns = append(found.columns, key.referenced...)
		}
		if known {
			continue
		}
		parent, err := readTable(ctx, c, name)
		if err == nil {
			err = p.findAncestors(ctx, c, server, parent)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// cascadeWarning is empty if no foreign key changes the table behind the binlog's back.
func (p *projection) cascadeWarning() string {
	if len(p.ancestors) == 0 {
		return ""
	}
	var names []string
	for name := range maps.Keys(p.ancestors) {
		names = append(names, name.String())
	}
	slices.Sort(names)
	return fmt.Sprintf("foreign keys carry changes of %s into %s, and this server does not log those, so each such delete or change of key "+
		"makes the view unavailable until it has been read again; declare the keys RESTRICT, or use MySQL 9.6 or later", strings.Join(names, ", "), p.name)
}

// refresh reads the catalog anew.
func (s *session) refresh(ctx context.Context) (read *catalog, err error) {
	s.catalogMu.Lock()
	defer s.catalogMu.Unlock()
	err = s.use(ctx, func(ctx context.Context, c *conn) (err error) {
		if read, err = s.source.readCatalog(ctx, c, s.server); err == nil {
			s.catalog.Store(read)
		}
		return err
	})
	return read, err
}

// describe adds to the Build the last statement that may have rewritten the table's rows. The
// definition does not show one that a later statement undid, or that dropped a partition.
func (s *session) describe(p *projection) mirror.Table {
	t := p.describe()
	if t.Problem == "" {
		t.Build += s.trail.alteredAt(p.view)
	}
	return t
}

// Describe implements mirror.Session.
func (s *session) Describe(ctx context.Context) (tables []mirror.Table, err error) {
	read, err := s.refresh(ctx)
	if err != nil {
		return nil, err
	}
	err = s.use(ctx, func(ctx context.Context, c *conn) error {
		now, err := readServer(ctx, c)
		if err != nil {
			return err
		}
		status, err := s.server.readLogStatus(ctx, c)
		if err != nil {
			return err
		}
		// A server that has stepped down ends the session, and what the grid has is still right.
		unfit := database.Require(slices.DeleteFunc(now.requirements(), func(f database.Finding) bool { return f.Detail == readOnly }))
		for _, p := range read.views {
			t := s.describe(p)
			switch {
			case unfit != nil:
				t = mirror.Table{Problem: unfit.Error()}
			case status.filtered:
				t = mirror.Table{Problem: logFiltered}
			case t.Problem == "":
				t.Warning = p.cascadeWarning()
				if t.Rows, err = estimateRows(ctx, c, p.name); err != nil {
					return err
				}
			}
			tables = append(tables, t)
		}
		return nil
	})
	return tables, err
}
