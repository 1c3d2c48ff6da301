package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// An examination finds every lock for which a statement could wait on MySQL, and either a way to take
// it beforehand without waiting, or a reason to refuse the statement.
//
// MySQL waits for a second at least, finds a deadlock at once, and rolls back the transaction that has
// changed and locked less, which is the online one. Only a query can decline to wait. So the locks on
// rows and entries that exist can be taken first, but nothing can reserve the gap for a new entry.
type examination struct {
	*cursor
	precautions
	waits dialect.WaitsError
	// err is the first failure to read the catalog.
	err error
}

// mostExamined bounds the memory for a function that makes up new statements without end.
const mostExamined = 200

// examine returns what must be done before a statement. MariaDB needs nothing: it gives way at once.
func (c *cursor) examine(ctx context.Context, text sqltext.Text) (precautions, error) {
	if known, ok := c.examined[text.Source]; ok || c.maria {
		return known, nil
	}
	if text.AsksToWait() {
		return precautions{}, dialect.Refusef("it could wait for a lock, and make an online transaction the victim of a deadlock; write FOR UPDATE NOWAIT or FOR SHARE NOWAIT")
	}
	e := &examination{cursor: c}
	e.functions(ctx, text)
	e.functions(ctx, c.where)
	switch text.Verb() {
	case "INSERT", "REPLACE":
		e.insertion(ctx, text)
	case "UPDATE", "DELETE":
		e.change(ctx, text)
	}
	switch {
	case e.err != nil:
		return precautions{}, e.err
	case e.waits != nil:
		return precautions{}, e.waits
	case len(c.examined) < mostExamined:
		c.examined[text.Source] = e.precautions
	}
	return e.precautions, nil
}

func (e *examination) note(err error) {
	if e.err == nil {
		e.err = err
	}
}

// called returns the name by which the user knows a table or a function.
func (e *examination) called(p place) string {
	if strings.EqualFold(p.database, e.database) {
		return p.own
	}
	return p.database + "." + p.own
}

func (e *examination) allows(name string) bool {
	return slices.ContainsFunc(e.allowed, func(allowed string) bool {
		allowed = strings.ReplaceAll(allowed, "`", "")
		return strings.EqualFold(allowed, name) || strings.EqualFold(allowed, e.database+"."+name)
	})
}

// mayWait notes a wait unless it is allowed. The format's first argument is the name.
func (e *examination) mayWait(name, format string, args ...any) {
	if !e.allows(name) {
		e.waits = append(e.waits, dialect.Wait{Place: name, How: fmt.Sprintf(format, append([]any{name}, args...)...)})
	}
}

func (e *examination) mayWaitInIndex(r *relation, x *index, format string) {
	if table := e.called(r.place); !e.allows(table) {
		e.mayWait(table+"."+x.name, format)
	}
}

// lookUp returns nil for a name that is no table's, and for a view, which it notes as a wait.
func (e *examination) lookUp(ctx context.Context, name string) *relation {
	at, view, err := find(ctx, e.session, e.database, name)
	switch {
	case errors.Is(err, errNoTable):
		return nil
	case err != nil:
		e.note(err)
		return nil
	case view:
		e.mayWait(e.called(at), "locks rows through the view %s (name its table instead)")
		return nil
	case at == e.place:
		return e.relation
	}
	r, err := readRelation(ctx, e.session, at)
	e.note(err)
	return r
}

// calledFunctions returns the stored functions that a text may call, by the names that the user knows.
func (e *examination) calledFunctions(ctx context.Context, text sqltext.Text) (called []routine) {
	for _, name := range text.Calls() {
		if e.stored == nil {
			stored, err := storedFunctions(ctx, e.session)
			if err != nil {
				e.note(err)
				return nil
			}
			e.stored = append([]routine{}, stored...)
		}
		at, _ := splitName(e.database, name)
		for _, f := range e.stored {
			if strings.EqualFold(f.name, at.database+"."+at.own) {
				f.name = e.called(at)
				called = append(called, f)
			}
		}
	}
	return called
}

// mayLock reports whether a routine may reach a table. Even its queries can take locks.
func (e *examination) mayLock(ctx context.Context, r routine) bool {
	return r.hidden || r.body.HasKeyword("FROM", "UPDATE", "INSERT", "REPLACE", "CALL") || len(e.calledFunctions(ctx, r.body)) > 0
}

func (e *examination) functions(ctx context.Context, text sqltext.Text) {
	for _, f := range e.calledFunctions(ctx, text) {
		if e.mayLock(ctx, f) {
			e.mayWait(f.name, "calls the function %s, which may lock rows")
		}
	}
}

// triggers notes those of an event, and returns the columns that they may set.
func (e *examination) triggers(ctx context.Context, r *relation, event string) (set []string) {
	triggers, err := r.triggers(ctx, e.session, event)
	e.note(err)
	for _, t := range triggers {
		if e.mayLock(ctx, t) {
			e.mayWait(t.name, "fires the trigger %s of %s, which may lock rows", e.called(r.place))
		}
		set = append(set, t.body.SetInNew()...)
	}
	return set
}

func (e *examination) foreignKeys(ctx context.Context, of place, role string) []foreignKey {
	keys, err := of.foreignKeys(ctx, e.session, role)
	e.note(err)
	return keys
}

// children notes the tables that a change of some columns, or with nil of all, makes InnoDB look into.
func (e *examination) children(ctx context.Context, parent place, columns []string, above ...place) {
	for _, k := range e.foreignKeys(ctx, parent, asParent) {
		if columns != nil && !overlap(k.referenced, columns) {
			continue
		}
		e.mayWait(e.called(k.child), "locks rows of %s for its foreign key %s", k.name)
		if k.cascades && !slices.Contains(above, k.child) {
			e.children(ctx, k.child, nil, append(above, k.child)...)
		}
	}
}

func (e *examination) mayWaitForParent(k foreignKey) {
	e.mayWait(e.called(k.parent), "locks rows of %s for the foreign key %s", k.name)
}

func (e *examination) insertion(ctx context.Context, text sqltext.Text) {
	r := e.lookUp(ctx, text.Target())
	if r == nil {
		return
	}
	// Recording its results in another table is what nearly every job does, so that alone is not refused.
	in := text.Insertion()
	if r == e.relation || in.Upserts {
		e.mayWait(e.called(r.place), "adds rows to %s, where another transaction may have locked the gap")
	}
	set := e.triggers(ctx, r, "INSERT")
	if in.Upserts {
		e.triggers(ctx, r, "UPDATE")
		e.triggers(ctx, r, "DELETE")
		e.children(ctx, r.place, nil)
	}
	if in.Query == nil && text.HasKeyword("SELECT") {
		for _, name := range text.Sources() {
			if source := e.lookUp(ctx, name); source != nil {
				e.mayWait(e.called(source.place), "locks what a subquery reads of %s (INSERT .. SELECT locks nothing)")
			}
		}
	}
	if in.Columns == nil {
		in.Columns = r.namesOf(func(f field) bool { return !f.hidden })
	}
	if slices.ContainsFunc(e.calledFunctions(ctx, text), func(f routine) bool { return e.mayLock(ctx, f) }) {
		in.Query = nil // To find the parents, the query would run a second time, and so would the function's changes.
	}
	for _, k := range e.foreignKeys(ctx, r.place, asChild) {
		p := parent{foreignKey: k, width: len(in.Columns), query: in.Query}
		for _, name := range k.columns {
			p.places = append(p.places, among(in.Columns, name))
		}
		omitted := slices.Index(p.places, -1)
		switch {
		case e.allows(e.called(k.parent)):
		case in.Query == nil || overlap(k.columns, set) || slices.ContainsFunc(k.columns, in.OnDuplicate.Mentions):
			e.mayWaitForParent(k)
		case omitted < 0:
			e.parents = append(e.parents, p)
		case !r.field(k.columns[omitted]).blank:
			e.mayWaitForParent(k)
		}
	}
}

func (e *examination) change(ctx context.Context, text sqltext.Text) {
	_, confined := text.WithIndex(e.isCalled, quote(e.index))
	change, single := text.Change()
	if !single {
		e.join(ctx, text, confined)
		return
	}
	r := e.lookUp(ctx, change.Table)
	if r == nil {
		return
	}
	entries, keys, own := e.consequences(ctx, text, r), e.steadyKeys(ctx, r), r == e.relation
	switch {
	case own && confined && !change.HasSubquery():
		e.entries = entries
	case own && confined:
		e.pin = &pin{e.table, change, "FORCE INDEX (" + quote(e.index) + ")", entries}
	case e.allows(e.called(r.place)):
	case len(keys) == 0:
		e.mayWait(e.called(r.place), "changes rows of %s, which has no key by which to lock them first")
	default:
		e.pin = &pin{keys[0], change, "", entries}
	}
}

// steadyKeys returns the keys whose text leads back to the same row.
func (e *examination) steadyKeys(ctx context.Context, r *relation) []*table {
	return slices.DeleteFunc(r.keys(), func(t *table) bool {
		ambiguous, err := t.isAmbiguous(ctx, e.session)
		e.note(err)
		return ambiguous
	})
}

// join examines a change of several tables, which locks what it reads in any of them. If it is confined,
// its first use of the job's table meets only the chunk's rows.
func (e *examination) join(ctx context.Context, text sqltext.Text, confined bool) {
	for _, name := range text.Sources() {
		r := e.lookUp(ctx, name)
		if r == nil {
			continue
		}
		if entries := e.consequences(ctx, text, r); confined && r == e.relation {
			e.entries, confined = entries, false
			continue
		}
		e.mayWait(e.called(r.place), "locks the rows that it joins of %s (a subquery locks none)")
	}
}

// consequences notes the waits that changing or deleting rows of a table brings, once they are locked.
// It returns the indexes in which entries may be removed.
func (e *examination) consequences(ctx context.Context, text sqltext.Text, r *relation) []*index {
	set := e.triggers(ctx, r, text.Verb())
	if text.Verb() == "DELETE" {
		e.children(ctx, r.place, nil)
		for _, x := range r.indexes {
			if x.visible && x.tree && (slices.Contains(x.columns, "") || len(r.nulls(x)) > 0) {
				e.mayWaitInIndex(r, x, "removes entries from the index %s, which has an expression or unique NULLs, and so cannot be locked first")
			}
		}
		return r.indexes
	}
	columns := r.following(append(set, text.Assigned()...))
	indexes := r.indexesOn(columns)
	for _, x := range indexes {
		e.mayWaitInIndex(r, x, "moves entries of the index %s, where another transaction may have locked the gap (drop the index until the job is done)")
	}
	if len(indexes) == 0 { // Both ends of a foreign key have one.
		return nil
	}
	e.children(ctx, r.place, columns)
	for _, k := range e.foreignKeys(ctx, r.place, asChild) {
		if overlap(k.columns, columns) {
			e.mayWaitForParent(k)
		}
	}
	return indexes
}
