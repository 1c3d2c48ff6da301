package sqltext

import (
	"cmp"
	"slices"
	"strings"
)

// A Write is a table that some SQL may change.
type Write struct {
	// Verb is INSERT, UPDATE, DELETE, MERGE or REPLACE.
	Verb string
	// Table is a name as it is written. It may turn out to be an alias, or a part of a WITH clause.
	Table string
}

// Writes lists the tables that any SQL, such as the body of a trigger, inserts into, and all those that
// it joins to update or delete.
func Writes(sql string, syntax Syntax) (writes []Write) {
	tokens := Skim(sql, syntax).significant()
	for i, tok := range tokens {
		if tok.is(verbs...) && !tok.is("SELECT") && (i == 0 || !tokens[i-1].is("FOR", "KEY")) {
			for _, ref := range references(tokens[i:]) {
				writes = append(writes, Write{strings.ToUpper(tok.text), ref.name})
			}
		}
	}
	return writes
}

// Skim reads any SQL, such as the body of a trigger, and takes what it cannot read for symbols.
func Skim(sql string, syntax Syntax) Text {
	var tokens []token
	for depth := 0; sql != ""; {
		next, err := lex(sql, syntax)
		if err != nil {
			next = token{kind: symbol, text: sql[:1]}
		}
		if next.text == ")" {
			depth--
		}
		if sql, next.depth = sql[len(next.text):], depth; next.text == "(" {
			depth++
		}
		tokens = append(tokens, next)
	}
	return Text{tokens: tokens}
}

// A reference is a table in the head of a statement.
type reference struct {
	name, alias string
	// rest is the number of significant tokens that follow it.
	rest int
}

// references reads the head of the statement with whose verb the tokens start.
func references(tokens []token) (refs []reference) {
	verb, rest := tokens[0], tokens[1:]
	for expected := true; len(rest) > 0; {
		switch tok := rest[0]; {
		case tok.text == ";" || tok.depth <= verb.depth && tok.is("SET", "WHERE", "ORDER"):
			return refs
		case tok.text == "," || tok.is("JOIN", "STRAIGHT_JOIN", "FROM", "USING"):
			expected = true
		case !expected || tok.text == "(" || tok.is(modifiers...):
		default:
			var ref reference
			if ref.name, rest = cutName(rest); len(rest) > 0 && rest[0].is("AS") {
				rest = rest[1:]
			}
			if len(rest) > 0 && !rest[0].is(afterTable...) {
				ref.alias, rest = cutName(rest)
			}
			if ref.rest, expected = len(rest), false; ref.name != "" {
				refs = append(refs, ref)
			}
			if !verb.is("UPDATE", "DELETE") {
				return refs
			}
			continue
		}
		rest = rest[1:]
	}
	return refs
}

var afterTable = []string{
	"SET", "WHERE", "FROM", "USING", "ON", "JOIN", "STRAIGHT_JOIN", "INNER", "CROSS", "LEFT", "RIGHT", "NATURAL", "PARTITION", "FOR",
	"USE", "FORCE", "IGNORE", "ORDER", "LIMIT",
}

// WithIndex makes an UPDATE or a DELETE, in MySQL's syntax, reach a table through an index, if {{chunk}}
// in its own WHERE stands for rows of that table. It leaves alone a statement that names an index itself.
func (t Text) WithIndex(isTable func(name string) bool, index string) (_ Text, hinted bool) {
	tokens := t.main()
	alias, found := ownChunk(tokens)
	if !found || !tokens[0].is("UPDATE", "DELETE") || t.HasKeyword("INDEX", "KEY", "PARTITION", "FOR") {
		return t, false
	}
	same := func(a, b string) bool { return token{text: a}.bare() == token{text: b}.bare() }
	refs := references(tokens)
	for _, ref := range slices.Backward(refs) { // DELETE names a table before FROM too.
		switch {
		case !isTable(ref.name) || alias != "" && !same(alias, ref.alias) && (ref.alias != "" || !same(alias, ref.name)):
		case len(refs) > 1: // Reached from another table, it would be locked before the chunk is tested.
			return t.insertBefore(ref.rest, " FORCE INDEX ("+index+") ").insertBefore(len(tokens)-1, "/*+ JOIN_PREFIX("+ref.called()+") */ "), true
		default:
			return t.through(ref, index), true
		}
	}
	return t, false
}

// through makes a change of one table use an index. A DELETE takes only a hint, and MariaDB has none.
func (t Text) through(ref reference, index string) Text {
	if t.Verb() == "UPDATE" {
		return t.insertBefore(ref.rest, " FORCE INDEX ("+index+") ")
	}
	return t.insertBefore(len(t.main())-1, "/*+ INDEX("+ref.called()+" "+index+") */ ")
}

// called returns the name by which a hint knows the table.
func (r reference) called() string {
	return cmp.Or(r.alias, r.name[strings.LastIndexByte(r.name, '.')+1:])
}

// ownChunk returns the alias of a {{chunk}} that stands in a statement's WHERE, and in no subquery.
func ownChunk(tokens []token) (alias string, found bool) {
	where := slices.IndexFunc(tokens, func(tok token) bool { return tok.depth == 0 && tok.is("WHERE") })
	for i, subquery := where, 0; i >= 0 && i < len(tokens); i++ {
		tok := tokens[i]
		if tok.depth < subquery {
			subquery = 0
		}
		switch {
		case subquery > 0:
		case tok.is("SELECT"):
			subquery = tok.depth
		case tok.kind == chunk:
			return tok.name, true
		}
	}
	return "", false
}

// place returns where, among all the tokens, the last n significant ones start.
func (t Text) place(n int) int {
	at := len(t.tokens)
	for n > 0 {
		if at--; t.tokens[at].kind != blank {
			n--
		}
	}
	return at
}

// insertBefore puts text before the last n significant tokens.
func (t Text) insertBefore(n int, text string) Text {
	t.tokens = slices.Insert(slices.Clone(t.tokens), t.place(n), token{kind: blank, text: text})
	return t
}
