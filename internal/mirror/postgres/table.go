package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/sidingdb/siding/internal/mirror/database"
)

// A table is what the catalog says about a relation.
type table struct {
	OID uint32
	// Name has its schema, and is quoted for SQL.
	Name string
	// Kind is pg_class.relkind.
	Kind string
	// Role is the current user, quoted for SQL.
	Role                             string
	Readable, RowSecurity, Inherited bool
	// Membership identifies the table's entry in the publication. It is 0 if there is none.
	Membership uint32
	// Filtered says that the entry has a row filter or a column list.
	Filtered bool
	Columns  []column
	// Indexes has the primary key first, and then the oldest.
	Indexes []index
	// Leaves are the relations that hold the rows: the table itself, or its partitions.
	Leaves []leaf

	types typeSet
}

type column struct {
	Number int
	Name   string
	Type   uint32
	// Modifier is pg_attribute.atttypmod.
	Modifier int
	// Declared is the type with its modifier, and Collation a COLLATE clause or empty.
	Declared, Collation string
	NotNull             bool
	// Generated is pg_attribute.attgenerated: "s" for stored, "v" for virtual.
	Generated string
	// Expression and the Inputs that it reads are set for a generated column that the log lacks.
	Expression string
	Inputs     []string
}

type index struct {
	// Columns has "" for an expression.
	Columns                     []string
	Primary, Unique, Deferrable bool
}

type leaf struct {
	OID  uint32
	Name string
	// Logged is false for an unlogged, temporary or foreign table.
	Logged bool
	// Full says that the log holds the whole old row of an update or delete.
	Full bool
	// Version changes when the leaf is rewritten, or it or a partition above it is attached anew.
	Version string
	// BornEmpty says that it was created as a partition and never rewritten, so that all its rows
	// went through the log.
	BornEmpty bool
	// OwnExpression says that it computes a generated column that the log lacks in its own way.
	OwnExpression bool
	// Rows is the planner's figure unless the table has far outgrown it.
	Rows int64
}

// tableQuery walks pg_inherits itself because pg_partition_tree would queue for a lock on each
// partition. A partition was born as one if some column has been inherited since the very command
// that made its row type: attaching a table rewrites all its rows in pg_attribute.
const tableQuery = `
WITH RECURSIVE root AS (
	SELECT *, current_setting('server_version_num')::int < $3 AS lacks_generated
	FROM pg_class WHERE oid = to_regclass($1)
), tree (oid, kind, path, fresh) AS (
	SELECT oid, relkind, '', false FROM root
	UNION ALL
	SELECT c.oid, c.relkind, path || '/' || i.xmin::text, (fresh OR path = '') AND EXISTS (
		SELECT FROM pg_attribute a, pg_type t
		WHERE a.attrelid = c.oid AND a.attnum > 0 AND a.attinhcount > 0
			AND t.oid = c.reltype AND a.xmin = t.xmin AND a.cmin = t.cmin)
	FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid JOIN pg_class c ON c.oid = i.inhrelid
	WHERE tree.kind = 'p' AND NOT i.inhdetachpending
), columns AS (
	SELECT a.*, d.oid AS default_oid, pg_get_expr(d.adbin, d.adrelid) AS expression
	FROM root JOIN pg_attribute a ON a.attrelid = root.oid AND a.attnum > 0 AND NOT a.attisdropped
	LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum) AND a.attgenerated <> '' AND lacks_generated
)
SELECT json_build_object(
	'oid', root.oid::int8, 'name', root.relnamespace::regnamespace || '.' || quote_ident(root.relname),
	'kind', root.relkind, 'role', quote_ident(current_user),
	'readable', has_table_privilege(root.oid, 'SELECT'), 'rowSecurity', row_security_active(root.oid),
	'inherited', root.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = root.oid),
	'membership', entry.oid::int8, 'filtered', entry.prqual IS NOT NULL OR entry.prattrs IS NOT NULL,
	'columns', (SELECT json_agg(json_build_object(
		'number', attnum, 'name', attname, 'type', atttypid::int8, 'declared', format_type(atttypid, atttypmod),
		'collation', ' COLLATE ' || nullif(attcollation, 0)::regcollation,
		'modifier', atttypmod, 'notNull', attnotnull, 'generated', attgenerated, 'expression', expression,
		'inputs', (SELECT json_agg(input.attname ORDER BY input.attnum) FROM pg_depend, columns input
			WHERE a.default_oid IS NOT NULL AND classid = 'pg_attrdef'::regclass AND objid = a.default_oid
				AND refobjid = root.oid AND refobjsubid = input.attnum AND input.attnum <> a.attnum)
	) ORDER BY attnum) FROM columns a),
	'indexes', (SELECT json_agg(json_build_object(
		'primary', indisprimary, 'unique', indisunique, 'deferrable', NOT indimmediate,
		'columns', (SELECT json_agg(coalesce(attname, '') ORDER BY n)
			FROM generate_series(0, indnkeyatts - 1) n LEFT JOIN columns ON attnum = indkey[n])
	) ORDER BY indisprimary DESC, indexrelid) FROM pg_index WHERE indrelid = root.oid AND indisvalid AND indpred IS NULL),
	'leaves', (SELECT json_agg(json_build_object(
		'oid', c.oid::int8, 'name', c.relnamespace::regnamespace || '.' || quote_ident(c.relname),
		'logged', c.relkind = 'r' AND c.relpersistence = 'p', 'full', c.relreplident = 'f',
		'version', c.relfilenode || path, 'bornEmpty', fresh AND c.relfilenode = c.oid,
		'ownExpression', EXISTS (SELECT FROM columns p, pg_attribute a, pg_attrdef d
			WHERE p.expression IS NOT NULL AND (a.attrelid, a.attname) = (c.oid, p.attname)
				AND (d.adrelid, d.adnum) = (c.oid, a.attnum) AND pg_get_expr(d.adbin, d.adrelid) <> p.expression),
		'rows', CASE WHEN pg_stat_get_live_tuples(c.oid) > 3 * c.reltuples THEN pg_stat_get_live_tuples(c.oid) ELSE c.reltuples::int8 END
	) ORDER BY c.oid) FROM tree JOIN pg_class c USING (oid) WHERE kind <> 'p')
)
FROM root LEFT JOIN pg_publication_rel entry ON entry.prrelid = root.oid AND entry.prpubid = $2`

// readTable reads the relation of the given name. The error is a *database.RefusalError if there is none.
func readTable(ctx context.Context, db querier, name string, publication uint32) (*table, error) {
	t := new(table)
	read := func() error { return db.QueryRow(ctx, tableQuery, name, publication, publishesGenerated).Scan(t) }
	err := read()
	if errors.Is(err, pgx.ErrNoRows) {
		// to_regclass looks past the statement's snapshot, which may lack a table just swapped in.
		err = read()
	}
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil, database.Refuse("table %s does not exist; spell it as in SQL, with its schema if that is "+
			"not on the search path, and in double quotes if it has capitals", name)
	case hasCode(err, classBadStatement, classUnsupported, classBadData):
		return nil, database.Refuse("table %s cannot be looked up: %v", name, err)
	case err != nil:
		return nil, fmt.Errorf("describe table %s: %w", name, err)
	}
	var oids []uint32
	for _, c := range t.Columns {
		oids = append(oids, c.Type)
	}
	if t.types, err = readTypes(ctx, db, oids); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(oids, func(oid uint32) bool { return t.types.codec(oid) == nil }) {
		return nil, fmt.Errorf("describe table %s: a column's type was dropped meanwhile", name)
	}
	return t, nil
}

func (t *table) partitioned() bool { return t.Kind == "p" }

// column returns nil if there is none of exactly that name.
func (t *table) column(name string) *column {
	if i := slices.IndexFunc(t.Columns, func(c column) bool { return c.Name == name }); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}

// anyScale is the scale of a numeric whose values each keep the zeros that they were written with.
const anyScale = -1

// scale returns the number of digits that zeros fill the fraction of a column's values up to.
func (t *table) scale(name string) int {
	c := t.column(name)
	base, modifier := t.types[c.Type], c.Modifier
	for ; base.Base != 0; base = t.types[base.Base] {
		modifier = max(modifier, base.Modifier)
	}
	// Past an offset, the modifier's low 11 bits are the scale, with a sign.
	const offset, sign = 4, 1 << 10
	switch {
	case base.OID != pgtype.NumericOID:
		return 0
	case modifier < offset:
		return anyScale
	default:
		return max(0, ((modifier-offset)%(2*sign)^sign)-sign)
	}
}

func (t *table) columnNames() []string {
	names := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		names[i] = c.Name
	}
	return names
}

func (t *table) hasLeaf(oid uint32) bool {
	return slices.ContainsFunc(t.Leaves, func(l leaf) bool { return l.OID == oid })
}

func (t *table) hasGenerated(kind string) bool {
	return slices.ContainsFunc(t.Columns, func(c column) bool { return c.Generated == kind })
}

func (t *table) rows() (n int64) {
	for _, l := range t.Leaves {
		n += l.Rows
	}
	return n
}

// unfit says why no view of the table can be mirrored, or returns nil.
func (t *table) unfit() *database.RefusalError {
	switch {
	case t.Kind != "r" && !t.partitioned():
		kind := map[string]string{"v": "a view", "m": "a materialized view", "f": "a foreign table"}[t.Kind]
		return database.Refuse("%s is %s, whose changes are not in the log; mirror an ordinary table", t.Name, cmp.Or(kind, "no table"))
	case t.OID < firstUserOID:
		return database.Refuse("%s is a system table, which cannot be published", t.Name)
	case t.Inherited:
		return database.Refuse("%s has inheritance children, across which no key is unique; "+
			"mirror each child, or use declarative partitioning", t.Name)
	case t.hasGenerated("v"):
		return database.Refuse("%s has a virtual generated column, and PostgreSQL rejects every UPDATE and DELETE on such a "+
			"table once it is published with REPLICA IDENTITY FULL; make the column STORED", t.Name)
	case !t.Readable:
		return &database.RefusalError{Reason: t.Role + " may not read " + t.Name, Fix: "GRANT SELECT ON " + t.Name + " TO " + t.Role + ";"}
	case t.RowSecurity:
		return &database.RefusalError{Reason: "row security can hide rows of " + t.Name + " from " + t.Role, Fix: "ALTER ROLE " + t.Role + " BYPASSRLS;"}
	}
	for _, l := range t.Leaves {
		switch {
		case !l.Logged:
			return database.Refuse("%s is unlogged or foreign, so its changes are not in the log; "+
				"an unlogged table is mended by ALTER TABLE %[1]s SET LOGGED", l.Name)
		case l.OwnExpression:
			return database.Refuse("partition %s generates a column by another expression than %s; make them the same", l.Name, t.Name)
		}
	}
	return nil
}

// firstUserOID is the lowest OID of anything that initdb did not make.
const firstUserOID = 16384

// primaryKey returns the columns that identify a row at every point within a transaction.
func (t *table) primaryKey() ([]string, *database.RefusalError) {
	nullable := func(name string) bool { return name == "" || !t.column(name).NotNull }
	for _, i := range t.Indexes {
		// A new partition of a published table without a primary key would reject updates.
		if i.Unique && !i.Deferrable && (i.Primary || !t.partitioned()) && !slices.ContainsFunc(i.Columns, nullable) {
			return i.Columns, nil
		}
	}
	switch {
	case len(t.Indexes) > 0 && t.Indexes[0].Primary:
		return nil, database.Refuse("the primary key of %s is deferrable, so two rows can share it within a transaction; "+
			"make it NOT DEFERRABLE", t.Name)
	case t.partitioned():
		return nil, database.Refuse("%s has no primary key; add one", t.Name)
	}
	return nil, database.Refuse("%s has no primary key, nor a unique index on NOT NULL columns; add one", t.Name)
}

func leafOIDs(leaves []leaf) []uint32 {
	oids := make([]uint32, len(leaves))
	for i, l := range leaves {
		oids[i] = l.OID
	}
	return oids
}
