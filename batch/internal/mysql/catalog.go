package mysql

import (
	"context"
	"database/sql"
	"slices"
	"strings"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// A relation is a table or a view, as far as information_schema shows it to the user.
type relation struct {
	place
	fields []field
	// indexes has the primary key first.
	indexes []*index
}

// A field is a column of a relation.
type field struct {
	column
	dataType string
	notNull  bool
	// primary says that it is part of the key by which InnoDB stores the rows, and so of every entry.
	primary bool
	// generation is the expression of a generated column.
	generation sqltext.Text
	// stamped changes with every UPDATE. hidden is left out of an INSERT that lists no columns.
	// blank is NULL unless an INSERT gives it a value.
	stamped, hidden, blank bool
}

type index struct {
	name string
	// columns has an empty name for each expression. expressions has all of those.
	columns     []string
	expressions string
	unique      bool
	// tree is false for an index of text or shapes. visible says that queries may use it.
	tree, visible bool
}

const (
	fieldsQuery = `SELECT column_name, data_type, column_type, COALESCE(character_set_name, 'utf8mb4'), COALESCE(collation_name, ''), is_nullable = 'NO',
	column_key = 'PRI', COALESCE(generation_expression, ''), extra LIKE '%on update%', extra LIKE '%invisible%', column_default IS NULL AND extra = ''
FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position`

	// MariaDB passes over the comments for MySQL 8.
	indexesQuery = `SELECT index_name, COALESCE(column_name, ''), COALESCE(/*!80013 expression, */ ''), non_unique = 0, index_type = 'BTREE',
	TRUE /*!80000 AND is_visible = 'YES' */
FROM information_schema.statistics WHERE table_schema = ? AND table_name = ? ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index`
)

func readRelation(ctx context.Context, q dialect.Querier, at place) (*relation, error) {
	r := &relation{place: at}
	err := dialect.Each(ctx, q, fieldsQuery, at.args(), func(rows *sql.Rows) error {
		var f field
		var fullType, charset, collation, generation string
		err := rows.Scan(&f.name, &f.dataType, &fullType, &charset, &collation, &f.notNull, &f.primary, &generation, &f.stamped, &f.hidden, &f.blank)
		if err == nil {
			f.column, f.generation = newColumn(f.name, f.dataType, fullType, charset, collation), skimExpression(generation)
			r.fields = append(r.fields, f)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, dialect.Each(ctx, q, indexesQuery, at.args(), func(rows *sql.Rows) error {
		var part index
		var column, expression string
		if err := rows.Scan(&part.name, &column, &expression, &part.unique, &part.tree, &part.visible); err != nil {
			return err
		}
		if len(r.indexes) == 0 || r.indexes[len(r.indexes)-1].name != part.name {
			r.indexes = append(r.indexes, &part)
		}
		x := r.indexes[len(r.indexes)-1]
		x.columns, x.expressions = append(x.columns, column), x.expressions+" "+expression
		return nil
	})
}

// skimExpression reads an expression of information_schema, which has a backslash before each quote.
func skimExpression(sql string) sqltext.Text {
	return sqltext.Skim(strings.NewReplacer(`\\`, `\`, `\'`, `'`).Replace(sql), sqltext.MySQL)
}

// among returns the place of a name in a list, whatever their case, or -1.
func among(names []string, name string) int {
	return slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return among(b, name) >= 0 })
}

// field returns the zero field for an expression, and for a column that the user may not see.
func (r *relation) field(name string) field {
	if i := slices.IndexFunc(r.fields, func(f field) bool { return strings.EqualFold(f.name, name) }); i >= 0 {
		return r.fields[i]
	}
	return field{}
}

func (r *relation) namesOf(keep func(field) bool) (names []string) {
	for _, f := range r.fields {
		if keep(f) {
			names = append(names, f.name)
		}
	}
	return names
}

// keys returns the relation with each key by which its rows can be told apart.
func (r *relation) keys() (tables []*table) {
	for _, x := range r.indexes {
		if !x.unique || !x.tree || !x.visible || slices.ContainsFunc(x.columns, func(name string) bool { return !r.field(name).notNull }) {
			continue
		}
		t := &table{relation: r, index: x.name}
		for _, name := range x.columns {
			t.key = append(t.key, r.field(name).column)
		}
		tables = append(tables, t)
	}
	return tables
}

// following returns some columns with those that change whenever they do. A generated column depends
// only on the generated ones before it.
func (r *relation) following(columns []string) []string {
	columns = append(slices.Clone(columns), r.namesOf(func(f field) bool { return f.stamped })...)
	for _, f := range r.fields {
		if slices.ContainsFunc(columns, f.generation.Mentions) {
			columns = append(columns, f.name)
		}
	}
	return columns
}

// indexesOn returns the indexes whose entries change with some columns.
func (r *relation) indexesOn(columns []string) []*index {
	if overlap(columns, r.namesOf(func(f field) bool { return f.primary })) {
		return r.indexes
	}
	return slices.DeleteFunc(slices.Clone(r.indexes), func(x *index) bool {
		return !overlap(x.columns, columns) && !slices.ContainsFunc(columns, skimExpression(x.expressions).Mentions)
	})
}

// A routine is a trigger or a stored function.
type routine struct {
	name string
	body sqltext.Text
	// hidden says that the user may not see the body.
	hidden bool
}

func readRoutines(ctx context.Context, q dialect.Querier, query string, args ...any) (routines []routine, err error) {
	err = dialect.Each(ctx, q, query, args, func(rows *sql.Rows) error {
		var r routine
		var body sql.NullString
		err := rows.Scan(&r.name, &body)
		r.body, r.hidden = sqltext.Skim(body.String, sqltext.MySQL), body.String == ""
		routines = append(routines, r)
		return err
	})
	return routines, err
}

func (p place) triggers(ctx context.Context, q dialect.Querier, event string) ([]routine, error) {
	return readRoutines(ctx, q, `SELECT trigger_name, action_statement FROM information_schema.triggers
WHERE event_object_schema = ? AND event_object_table = ? AND event_manipulation = ?`, p.database, p.own, event)
}

// storedFunctions names each function with its database.
func storedFunctions(ctx context.Context, q dialect.Querier) ([]routine, error) {
	return readRoutines(ctx, q, `SELECT CONCAT(routine_schema, '.', routine_name), routine_definition FROM information_schema.routines
WHERE routine_type = 'FUNCTION' AND routine_schema <> 'sys'`)
}

// A foreignKey leads from columns of a child to those of a parent, which it finds through an index.
type foreignKey struct {
	name, index         string
	child, parent       place
	columns, referenced []string
	// cascades says that a change of the parent can change the child.
	cascades bool
}

// The conditions for the foreign keys of a table, and for those that lead to it.
const (
	asChild  = "k.table_schema = ? AND k.table_name = ?"
	asParent = "k.referenced_table_schema = ? AND k.referenced_table_name = ?"
)

func (p place) foreignKeys(ctx context.Context, q dialect.Querier, role string) (keys []foreignKey, err error) {
	query := `SELECT k.constraint_name, COALESCE(r.unique_constraint_name, ''), k.table_schema, k.table_name, k.referenced_table_schema, k.referenced_table_name,
	k.column_name, k.referenced_column_name, (r.delete_rule IN ('RESTRICT', 'NO ACTION') AND r.update_rule IN ('RESTRICT', 'NO ACTION')) IS NOT TRUE
FROM information_schema.key_column_usage k
LEFT JOIN information_schema.referential_constraints r ON r.constraint_schema = k.constraint_schema AND r.constraint_name = k.constraint_name
WHERE k.referenced_table_name IS NOT NULL AND ` + role + " ORDER BY k.table_schema, k.constraint_name, k.ordinal_position"
	err = dialect.Each(ctx, q, query, p.args(), func(rows *sql.Rows) error {
		var part foreignKey
		var column, referenced string
		err := rows.Scan(&part.name, &part.index, &part.child.database, &part.child.own, &part.parent.database, &part.parent.own, &column, &referenced, &part.cascades)
		if last := len(keys) - 1; last < 0 || keys[last].name != part.name || keys[last].child != part.child {
			keys = append(keys, part)
		}
		k := &keys[len(keys)-1]
		k.columns, k.referenced = append(k.columns, column), append(k.referenced, referenced)
		return err
	})
	return keys, err
}
