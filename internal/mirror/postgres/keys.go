package postgres

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/view"
)

// A key is a view's key with the values of its columns.
type key struct {
	whole []byte
	parts [][]byte
}

// keyArrays returns an array parameter for each of the key's columns, and the SQL that names them.
func (p *projection) keyArrays(keys []key) (sql string, params [][]byte) {
	var casts []string
	for i, c := range p.layout.key {
		casts = append(casts, fmt.Sprintf("$%d::%s[]", i+1, c.codec.dataType.Name))
		params = append(params, arrayLiteral(len(keys), func(k int) []byte { return keys[k].parts[i] }))
	}
	return strings.Join(casts, ", "), params
}

func (p *projection) scanKeys(ctx context.Context, conn *pgconn.PgConn, keys []key, emit func(*mirror.Row) error) error {
	columns := quotedNames(p.layout.key)
	arrays, params := p.keyArrays(keys)
	clause := " WHERE (" + strings.Join(columns, ", ") + ") IN (SELECT * FROM unnest(" + arrays + "))"
	if len(columns) == 1 {
		clause = " WHERE " + columns[0] + " = ANY (" + arrays + ")"
	}
	wanted := make(map[string]bool, len(keys))
	for _, k := range keys {
		wanted[string(k.whole)] = true
	}
	return p.scan(ctx, conn, clause, params, func(row *mirror.Row) error {
		// The server's equality is looser than spelling: 1 day is 24 hours, and to citext "a" is "A".
		if !wanted[string(row.Key)] {
			return nil
		}
		return emit(row)
	})
}

// validKeys leaves out the keys that are no values of the key's columns, since one would fail the
// query for all.
func (p *projection) validKeys(ctx context.Context, conn *pgconn.PgConn, spelled [][]byte) ([]key, error) {
	keys := make([]key, 0, len(spelled))
	for _, whole := range spelled {
		if whole == nil {
			whole = []byte{} // The empty key, not NULL.
		}
		if parts, ok := view.SplitKey(whole, len(p.layout.key)); ok && bytes.IndexByte(whole, 0) < 0 && p.plausible(parts) {
			keys = append(keys, key{whole, parts})
		}
	}
	return p.sift(ctx, conn, keys)
}

// plausible rejects bad values of the commonest types without asking the server.
func (p *projection) plausible(parts [][]byte) bool {
	for i, c := range p.layout.key {
		var err error
		switch text := string(parts[i]); c.codec.dataType.OID {
		case pgtype.Int2OID:
			_, err = strconv.ParseInt(text, 10, 16)
		case pgtype.Int4OID:
			_, err = strconv.ParseInt(text, 10, 32)
		case pgtype.Int8OID:
			_, err = strconv.ParseInt(text, 10, 64)
		case pgtype.UUIDOID:
			err = new(pgtype.UUID).Scan(text)
		}
		if err != nil {
			return false
		}
	}
	return true
}

// sift has the server parse the keys, and halves the list until it has found those that it rejects.
func (p *projection) sift(ctx context.Context, conn *pgconn.PgConn, keys []key) ([]key, error) {
	arrays, params := p.keyArrays(keys)
	_, err := conn.ExecParams(ctx, "SELECT num_nulls("+arrays+")", params, nil, nil, nil).Close()
	switch {
	case !hasCode(err, classBadData, syntaxError, nameTooLong, classLimitExceeded):
		return keys, err
	case len(keys) <= 1:
		return nil, nil
	}
	first, err := p.sift(ctx, conn, keys[:len(keys)/2])
	if err != nil {
		return nil, err
	}
	second, err := p.sift(ctx, conn, keys[len(keys)/2:])
	return slices.Concat(first, second), err
}
