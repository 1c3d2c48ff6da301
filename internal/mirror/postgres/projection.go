package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/view"
	"github.com/sidingdb/siding/internal/yamlfile"
)

// A projection is a view's definition applied to its table as the catalog has it.
type projection struct {
	// table is nil if there is no such table.
	table *table
	// refusal says why the view cannot be mirrored. The fields below are then not filled.
	refusal *database.RefusalError

	// allColumns says that the view takes whatever columns the table has.
	allColumns bool
	// layout places each cell among selected.
	layout   layout
	selected []string
	identity uint64
	// builds ends with the table's build. The earlier ones lack only partitions born empty.
	builds []uint64
}

// readProjection fails only if the catalog cannot be read.
func readProjection(ctx context.Context, db querier, def view.Definition, pub publication) (*projection, error) {
	t, err := readTable(ctx, db, def.Table, pub.oid)
	if r, refused := errors.AsType[*database.RefusalError](err); refused {
		return &projection{refusal: r}, nil
	} else if err != nil {
		return nil, err
	}
	p := &projection{table: t, allColumns: len(def.Columns) == 0}
	if p.refusal = p.resolve(def); p.refusal == nil {
		parts := []string{fmt.Sprint(t.OID, t.Membership), pub.version}
		// Readers spell keys by the scale, so those of another scale must not be served meanwhile.
		for _, c := range p.layout.keyCells() {
			if scale := t.scale(c.name); scale != 0 {
				parts = append(parts, fmt.Sprint(scale))
			}
		}
		p.identity = database.Fingerprint(parts...)
		p.builds = p.fingerprints()
	}
	return p, nil
}

func (p *projection) resolve(def view.Definition) *database.RefusalError {
	t := p.table
	if r := t.unfit(); r != nil {
		return r
	}
	primaryKey, r := t.primaryKey()
	if r != nil {
		return r
	}
	if p.allColumns {
		def.Columns = t.columnNames()
	}
	if len(def.Key) == 0 {
		def.Key = primaryKey
	}
	var refusals [4]*database.RefusalError
	p.layout.json, refusals[0] = p.cells("columns", def.Columns)
	p.layout.field, refusals[1] = p.cells("the primary key", primaryKey)
	p.layout.key, refusals[2] = p.cells("key", def.Key)
	p.layout.lookups, refusals[3] = p.cells("lookups", def.Lookups)
	if r := cmp.Or(refusals[:]...); r != nil {
		return r
	}
	for _, c := range p.layout.keyCells() {
		if !c.codec.fitForKey() {
			return database.Refuse("column %s of %s is of type %s, which has no spelling fit for a key, primary key or lookup; "+
				"use a scalar column, perhaps a generated one", c.name, t.Name, t.column(c.name).Declared)
		}
	}
	for _, c := range p.layout.lookups {
		if !slices.Contains(p.layout.json, c) {
			return database.Refuse("lookup %s is not among the view's columns, and readers check it against the row; add it to columns", c.name)
		}
	}
	return nil
}

// cells finds the columns of one list in the configuration, and adds them to those selected.
func (p *projection) cells(list string, names []string) ([]cell, *database.RefusalError) {
	var cells []cell
	for _, name := range names {
		col, r := p.table.findColumn(name)
		if r != nil {
			return nil, r
		}
		c, found := findCell(slices.Concat(p.layout.json, p.layout.keyCells()), col.Name)
		if !found {
			c = cell{name: col.Name, codec: p.table.types.codec(col.Type), at: len(p.selected), anyScale: p.table.scale(col.Name) == anyScale}
			p.selected = append(p.selected, c.codec.output(identifier(col.Name)))
		}
		if _, twice := findCell(cells, col.Name); twice {
			return nil, database.Refuse("%s names column %s twice; remove one", list, col.Name)
		}
		cells = append(cells, c)
	}
	return cells, nil
}

func findCell(cells []cell, name string) (cell, bool) {
	if i := slices.IndexFunc(cells, func(c cell) bool { return c.name == name }); i >= 0 {
		return cells[i], true
	}
	return cell{}, false
}

// output returns the SQL whose text the codec expects for the value of an expression.
func (c *codec) output(expression string) string {
	if c.bySource {
		return "pg_catalog.to_jsonb(" + expression + ")"
	}
	return expression
}

// findColumn forgives double quotes, and letter case where that leaves one choice.
func (t *table) findColumn(name string) (*column, *database.RefusalError) {
	bare := strings.Trim(name, `"`)
	if c := cmp.Or(t.column(name), t.column(bare)); c != nil {
		return c, nil
	}
	alike := slices.DeleteFunc(t.columnNames(), func(c string) bool { return !strings.EqualFold(c, bare) })
	if len(alike) == 1 {
		return t.column(alike[0]), nil
	}
	return nil, database.Refuse("%s has no column %s; %s", t.Name, name, yamlfile.Suggest(bare, t.columnNames()))
}

// fingerprints hashes all that can change rows without an event in the log. Partitions born empty
// come last, oldest first, and the hash before each is kept too. A new enum label gets no such
// favor, since the catalog does not tell whether it has been renamed after rows were written.
func (p *projection) fingerprints() []uint64 {
	parts := []string{fmt.Sprint(p.identity, p.layout.shape())}
	for _, c := range slices.Concat(p.layout.json, p.layout.keyCells()) {
		parts = append(parts, fmt.Sprint(p.table.column(c.name).Number), c.name)
		for _, label := range c.codec.labels() {
			parts = append(parts, label.Text, label.Version)
		}
	}
	for _, l := range p.table.Leaves {
		if !l.BornEmpty {
			parts = append(parts, fmt.Sprint(l.OID), l.Version)
		}
	}
	builds := []uint64{database.Fingerprint(parts...)}
	for _, l := range p.table.Leaves {
		if l.BornEmpty {
			builds = append(builds, database.Fingerprint(fmt.Sprint(builds[len(builds)-1], l.OID), l.Version))
		}
	}
	return builds
}

// build is 0 for a view that is refused.
func (p *projection) build() uint64 {
	if p.refusal != nil {
		return 0
	}
	return p.builds[len(p.builds)-1]
}

// selectSQL reads the values that the layout expects.
func (p *projection) selectSQL() string {
	return "SELECT " + strings.Join(p.selected, ", ") + " FROM " + p.table.Name
}

// forReaders returns a table with the columns that readers go by, and nothing else.
func (p *projection) forReaders() mirror.Table {
	return mirror.Table{Key: p.describe(p.layout.key), PrimaryKey: p.describe(p.layout.field), Lookups: p.describe(p.layout.lookups)}
}

func (p *projection) describe(cells []cell) []view.Column {
	var columns []view.Column
	for _, c := range cells {
		column := c.codec.column(c.name)
		column.Scale = max(0, p.table.scale(c.name))
		columns = append(columns, column)
	}
	return columns
}

func quotedNames(cells []cell) []string {
	names := make([]string, len(cells))
	for i, c := range cells {
		names[i] = identifier(c.name)
	}
	return names
}
