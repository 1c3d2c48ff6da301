package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// A charset turns the log's text into UTF-8 for a database of another encoding. Left to the server,
// one character with no equivalent would end the stream at the same place for ever.
type charset struct {
	encoding string
	db       querier
	// known holds what the server has said of each character: "" if it has no equivalent.
	known map[string]string
}

// newCharset returns nil for an encoding whose text is taken as it is.
func newCharset(encoding string, db querier) *charset {
	if encoding == "UTF8" || encoding == "SQL_ASCII" {
		return nil
	}
	return &charset{encoding: encoding, db: db, known: map[string]string{}}
}

// width returns the length of a character that starts with the given byte, which is not ASCII.
func (c *charset) width(first byte) int {
	switch {
	case !strings.HasPrefix(c.encoding, "EUC_"):
		return 1
	case first == 0x8e && c.encoding == "EUC_TW":
		return 4
	case first == 0x8f:
		return 3
	default:
		return 2
	}
}

// convert reports false if it had to put U+FFFD for a character.
func (c *charset) convert(ctx context.Context, text []byte) (converted []byte, exact bool, err error) {
	if !slices.ContainsFunc(text, func(b byte) bool { return b >= utf8.RuneSelf }) {
		return text, true, nil
	}
	converted, exact = make([]byte, 0, 2*len(text)), true
	for len(text) > 0 {
		if text[0] < utf8.RuneSelf {
			converted, text = append(converted, text[0]), text[1:]
			continue
		}
		char := text[:min(c.width(text[0]), len(text))]
		equivalent, asked := c.known[string(char)]
		if !asked {
			err := c.db.QueryRow(ctx, "SELECT convert_from($1, $2)", char, c.encoding).Scan(&equivalent)
			if err != nil && !hasCode(err, classBadData) {
				return nil, false, fmt.Errorf("convert text from %s: %w", c.encoding, err)
			}
			c.known[string(char)] = equivalent
		}
		if equivalent == "" {
			equivalent, exact = string(utf8.RuneError), false
		}
		converted, text = append(converted, equivalent...), text[len(char):]
	}
	return converted, exact, nil
}

func (c *charset) convertNames(ctx context.Context, r *relation) error {
	names := []*string{&r.name}
	for i := range r.columns {
		names = append(names, &r.columns[i].name)
	}
	for _, name := range names {
		converted, _, err := c.convert(ctx, []byte(*name))
		if err != nil {
			return err
		}
		*name = string(converted)
	}
	return nil
}

// convertRows returns the columns that have a character with no equivalent.
func (c *charset) convertRows(ctx context.Context, e *rowEvent) (inexact []int, err error) {
	var rows [][][]byte
	if e.oldKind != 0 {
		rows = append(rows, e.old.values)
	}
	if e.kind != 'D' {
		rows = append(rows, e.new.values)
	}
	for _, values := range rows {
		for at := range values {
			var exact bool
			if values[at], exact, err = c.convert(ctx, values[at]); err != nil {
				return nil, err
			}
			if !exact {
				inexact = append(inexact, at)
			}
		}
	}
	return inexact, nil
}
