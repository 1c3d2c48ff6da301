package sqltext

import (
	"slices"
	"strings"
)

// unquoted returns the name that a token spells.
func (t token) unquoted() string { return strings.ReplaceAll(strings.Trim(t.text, "`\""), "``", "`") }

// find returns the place of the first of some keywords outside all parentheses, or len(tokens).
func find(tokens []token, keywords ...string) int {
	for i, tok := range tokens {
		if tok.depth == 0 && tok.is(keywords...) && (i == 0 || tokens[i-1].text != ".") {
			return i
		}
	}
	return len(tokens)
}

// Assigned lists the columns that an UPDATE sets, without their quotes.
func (t Text) Assigned() (columns []string) {
	tokens := t.main()
	tokens = tokens[:find(tokens, "WHERE")]
	starts := false // whether the next = is an assignment's, and no comparison
	for i := find(tokens, "SET"); i < len(tokens); i++ {
		switch tok := tokens[i]; {
		case tok.depth > 0:
		case tok.is("SET") || tok.text == ",":
			starts = true
		case starts && (tok.text == "=" || tok.text == ":"):
			columns, starts = append(columns, tokens[i-1].unquoted()), false
		}
	}
	return columns
}

// SetInNew lists the columns to which the body of a trigger assigns, without their quotes.
func (t Text) SetInNew() (columns []string) {
	tokens := t.significant()
	for i := 4; i < len(tokens); i++ {
		if start := tokens[i-4]; (start.is("SET") || start.text == ",") && tokens[i-3].bare() == "new" && (tokens[i].text == "=" || tokens[i].text == ":") {
			columns = append(columns, tokens[i-1].unquoted())
		}
	}
	return columns
}

// A Change is an UPDATE or a DELETE of one table, in MySQL's syntax.
type Change struct {
	// Table is the name as it is written.
	Table string

	text Text
	ref  reference
	// The clauses start at the last so many significant tokens. One that is absent starts with the next.
	set, where, order int
}

// Change reads an UPDATE or a DELETE. It reports false for one that joins tables.
func (t Text) Change() (Change, bool) {
	tokens := t.main()
	if len(tokens) == 0 || !tokens[0].is("UPDATE", "DELETE") {
		return Change{}, false
	}
	refs := references(tokens)
	from := func(keywords ...string) int { return len(tokens) - find(tokens, keywords...) }
	c := Change{text: t, set: from("SET", "WHERE", "ORDER", "LIMIT"), where: from("WHERE", "ORDER", "LIMIT"), order: from("ORDER", "LIMIT")}
	if len(refs) != 1 || refs[0].rest < c.set {
		return Change{}, false
	}
	c.Table, c.ref = refs[0].name, refs[0]
	return c, true
}

// span returns the tokens from the last from significant ones to before the last to.
func (t Text) span(from, to int) []token { return t.tokens[t.place(from):t.place(to)] }

// raw returns a token of SQL that is not looked into. The line break ends a comment before it.
func raw(sql string) []token { return []token{{kind: blank, text: "\n" + sql + " "}} }

// HasSubquery reports whether a query helps to find the rows.
func (c Change) HasSubquery() bool {
	return Text{tokens: c.text.span(c.where, 0)}.HasKeyword("SELECT", "TABLE")
}

// Query returns a query for some columns of the rows that the statement would change. The hint, which
// may be empty, follows the table.
func (c Change) Query(columns, hint string) Text {
	t := c.text
	return Text{tokens: slices.Concat(t.tokens[:t.place(len(t.main()))], raw("SELECT "+columns+" FROM "+c.ref.name),
		c.partitions(), raw(c.ref.alias+" "+hint), t.span(c.where, 0))}
}

// partitions returns the statement's PARTITION clause, if it has one.
func (c Change) partitions() []token {
	head := c.text.main()
	head = head[:len(head)-c.set]
	head = head[find(head, "PARTITION"):]
	return head[:slices.IndexFunc(head, func(tok token) bool { return tok.text == ")" })+1]
}

// Keys is the alias of the {{chunk}} that ByKeys adds.
const Keys = "<keys>"

// ByKeys returns the statement with a {{chunk}} of the alias Keys as its whole condition, and an index
// as its only way to the rows.
func (c Change) ByKeys(index string) Text {
	t := c.text
	condition := []token{{kind: chunk, name: Keys}}
	pinned := Text{tokens: slices.Concat(t.tokens[:t.place(c.ref.rest)], raw(""), t.span(c.set, c.where), raw("WHERE"), condition, raw(""), t.span(c.order, 0))}
	c.ref.rest = c.set - c.where + len(condition) + c.order
	return pinned.through(c.ref, index)
}

// An Insertion is an INSERT or a REPLACE, in MySQL's syntax.
type Insertion struct {
	// Columns holds the names in the statement's list, if it has one, without their quotes.
	Columns []string
	// Query gives the rows. It is nil if the statement lists them.
	Query *Text
	// Upserts says that the statement may also change rows that exist.
	Upserts bool
	// OnDuplicate is the clause that does so, if there is one.
	OnDuplicate Text
}

// Insertion reads an INSERT or a REPLACE.
func (t Text) Insertion() (in Insertion) {
	tokens := t.main()
	end := len(tokens)
	for i := 1; i < len(tokens); i++ {
		if tokens[i].is("DUPLICATE") && tokens[i-1].is("ON") {
			end = i - 1
		}
	}
	in.Upserts, in.OnDuplicate = end < len(tokens) || t.Verb() == "REPLACE", Text{tokens: tokens[end:]}
	start := slices.IndexFunc(tokens[:end], func(tok token) bool {
		return tok.is("SELECT", "WITH", "TABLE", "VALUES", "SET", "PARTITION") || tok.is("VALUE") && tok.depth == 0
	})
	if start < 0 || !tokens[start].is("SELECT", "WITH", "TABLE") {
		return in
	}
	for start > 0 && tokens[start-1].text == "(" {
		start--
	}
	for _, tok := range tokens[:start] {
		if tok.depth > 0 && tok.text != "," {
			in.Columns = append(in.Columns, tok.unquoted())
		}
	}
	in.Query = &Text{tokens: t.span(len(tokens)-start, len(tokens)-end)}
	return in
}

// namesWhere lists the names, which may be qualified, between two tokens that pass a test.
func (t Text) namesWhere(test func(before, after token) bool) (names []string) {
	var before token
	for rest := t.significant(); len(rest) > 0; {
		name, after := cutName(rest)
		if name == "" {
			after = rest[1:]
		} else if len(after) == 0 && test(before, token{}) || len(after) > 0 && test(before, after[0]) {
			names = append(names, name)
		}
		before, rest = rest[len(rest)-len(after)-1], after
	}
	return names
}

// Calls lists the names that a parenthesis follows. Every function that the text calls is among them.
func (t Text) Calls() []string {
	return t.namesWhere(func(_, after token) bool { return after.text == "(" })
}

// Sources lists names, once for each use, among which is every table that the text reads or joins.
func (t Text) Sources() []string {
	return t.namesWhere(func(before, _ token) bool {
		return before.text == "," || before.text == "(" || before.is("UPDATE", "IGNORE", "LOW_PRIORITY", "FROM", "JOIN", "STRAIGHT_JOIN", "USING", "TABLE")
	})
}

// Mentions reports whether a name stands in the text, with or without quotes.
func (t Text) Mentions(name string) bool {
	return slices.ContainsFunc(t.tokens, func(tok token) bool {
		return (tok.kind == word || tok.kind == quotedName) && strings.EqualFold(tok.unquoted(), name)
	})
}

// AsksToWait reports whether the text has a locking clause, in MySQL's syntax, that waits for the locks.
func (t Text) AsksToWait() bool {
	tokens, waiting := t.significant(), 0
	for i := 1; i < len(tokens); i++ {
		switch before, tok := tokens[i-1], tokens[i]; {
		case before.is("FOR") && tok.is("UPDATE", "SHARE"), before.is("LOCK") && tok.is("IN"):
			waiting++
		case waiting > 0 && (tok.is("NOWAIT") || before.is("SKIP") && tok.is("LOCKED")):
			waiting--
		}
	}
	return waiting > 0
}
