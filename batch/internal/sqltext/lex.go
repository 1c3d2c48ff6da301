// Package sqltext reads the SQL of a job far enough to find its {{placeholders}}, and to refuse what
// would reach beyond a chunk. It knows quotes, comments and parentheses, and no grammar.
package sqltext

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A Syntax says how a server quotes and comments.
type Syntax int

// The syntaxes.
const (
	Postgres Syntax = iota
	MySQL
)

type kind int

const (
	blank kind = iota // space or a comment
	word
	quotedName
	literal
	symbol
	param
	chunk
)

type token struct {
	kind kind
	text string
	// name is a parameter's name, or the alias after "chunk".
	name string
	// depth counts the parentheses and CASE expressions around the token.
	depth int
}

// A Text is one statement or expression.
type Text struct {
	// Source is the text without its closing semicolon.
	Source string
	tokens []token
}

var (
	placeholder = regexp.MustCompile("^\\{\\{\\s*(\\w+)(?:\\s+([\\pL\\w.\"`]+))?\\s*\\}\\}")
	dollarQuote = regexp.MustCompile(`^\$(?:[\pL_][\pL\w]*)?\$`)
)

// Parse reads one statement or expression.
func Parse(sql string, syntax Syntax) (Text, error) {
	var t Text
	depth, ended := 0, false
	for rest := strings.TrimSpace(sql); rest != ""; {
		next, err := lex(rest, syntax)
		if err != nil {
			return Text{}, err
		}
		rest = rest[len(next.text):]
		switch {
		case next.text == ";" || ended && next.kind == blank:
			ended = true
			continue
		case ended:
			return Text{}, errors.New("it holds several statements; give each as an entry of a list")
		case next.text == ")" || next.is("END") && t.inCase(depth):
			if depth--; depth < 0 {
				return Text{}, errors.New("it closes a parenthesis that it has not opened")
			}
		}
		next.depth = depth
		if next.text == "(" || next.is("CASE") && (len(t.tokens) == 0 || t.tokens[len(t.tokens)-1].text != ".") {
			depth++
		}
		t.tokens = append(t.tokens, next)
	}
	if depth > 0 {
		return Text{}, errors.New("it leaves a parenthesis or a CASE open")
	}
	if len(t.significant()) == 0 {
		return Text{}, errors.New("it is empty")
	}
	var source strings.Builder
	for _, tok := range t.tokens {
		source.WriteString(tok.text)
	}
	t.Source = strings.TrimSpace(source.String())
	return t, nil
}

// inCase reports whether it was a CASE that opened the given depth. END may also name a column.
func (t Text) inCase(depth int) bool {
	for i := len(t.tokens) - 1; i >= 0; i-- {
		if t.tokens[i].depth < depth {
			return t.tokens[i].is("CASE")
		}
	}
	return false
}

// lex returns the token with which s starts.
func lex(s string, syntax Syntax) (token, error) {
	mysql := syntax == MySQL
	switch c := s[0]; {
	case c <= ' ':
		return token{kind: blank, text: s[:1]}, nil
	case strings.HasPrefix(s, "--") && (!mysql || len(s) == 2 || s[2] <= ' '), c == '#' && mysql:
		if end := strings.IndexByte(s, '\n'); end >= 0 {
			s = s[:end]
		}
		return token{kind: blank, text: s}, nil
	case strings.HasPrefix(s, "/*"):
		return blockComment(s, syntax)
	case strings.HasPrefix(s, "{{"):
		return lexPlaceholder(s)
	case c == '\'' || c == '"' && mysql:
		return quoted(literal, s, 0, mysql)
	case c == '"' || c == '`' && mysql:
		return quoted(quotedName, s, 0, false)
	case !mysql && (strings.HasPrefix(s, "E'") || strings.HasPrefix(s, "e'")):
		return quoted(literal, s, 1, true)
	case !mysql && dollarQuote.MatchString(s):
		tag := dollarQuote.FindString(s)
		end := strings.Index(s[len(tag):], tag)
		if end < 0 {
			return token{}, errors.New("it leaves a quote open")
		}
		return token{kind: literal, text: s[:end+2*len(tag)]}, nil
	case mysql && strings.HasPrefix(s, "||"):
		return token{kind: symbol, text: "||"}, nil
	case c == '?' && mysql, c == '$' && !mysql:
		return token{}, fmt.Errorf("it has the placeholder %c; write a parameter as {{name}}", c)
	case inWord(c):
		end := 1
		for end < len(s) && inWord(s[end]) {
			end++
		}
		return token{kind: word, text: s[:end]}, nil
	}
	return token{kind: symbol, text: s[:1]}, nil
}

func inWord(c byte) bool {
	return c >= 0x80 || c == '_' || c == '$' || c >= '0' && c <= '9' || c|0x20 >= 'a' && c|0x20 <= 'z'
}

func lexPlaceholder(s string) (token, error) {
	match := placeholder.FindStringSubmatch(s)
	switch {
	case match != nil && match[1] == "chunk":
		return token{kind: chunk, text: match[0], name: match[2]}, nil
	case match != nil && match[2] == "":
		return token{kind: param, text: match[0], name: match[1]}, nil
	}
	return token{}, errors.New("it has a malformed placeholder; write {{chunk}}, {{chunk alias}} or {{name}}")
}

// quoted reads up to the partner of the quote at s[start].
func quoted(k kind, s string, start int, backslashes bool) (token, error) {
	for i := start + 1; i < len(s); i++ {
		switch {
		case s[i] == '\\' && backslashes, s[i] == s[start] && i+1 < len(s) && s[i+1] == s[i]:
			i++
		case s[i] == s[start]:
			return token{kind: k, text: s[:i+1]}, nil
		}
	}
	return token{}, errors.New("it leaves a quote open")
}

func blockComment(s string, syntax Syntax) (token, error) {
	if syntax == MySQL && (strings.HasPrefix(s, "/*!") || strings.HasPrefix(s, "/*M!")) {
		return token{}, errors.New("it has a comment that the server would run; write that SQL outside the comment")
	}
	for i, open := 2, 1; i+1 < len(s); i++ {
		switch {
		case s[i:i+2] == "/*" && syntax == Postgres:
			open, i = open+1, i+1
		case s[i:i+2] == "*/":
			if open, i = open-1, i+1; open == 0 {
				return token{kind: blank, text: s[:i+1]}, nil
			}
		}
	}
	return token{}, errors.New("it leaves a comment open")
}

// is reports whether the token is one of the given keywords.
func (t token) is(keywords ...string) bool {
	return t.kind == word && slices.ContainsFunc(keywords, func(keyword string) bool { return strings.EqualFold(t.text, keyword) })
}
