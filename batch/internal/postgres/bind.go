package postgres

import (
	"database/sql/driver"
	"encoding/binary"
	"encoding/hex"
	"math"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// A binder collects the arguments of a statement.
type binder struct{ args []any }

// add returns the placeholder of a new argument.
func (b *binder) add(arg any) string {
	b.args = append(b.args, arg)
	return "$" + strconv.Itoa(len(b.args))
}

// render gives each use of a parameter its own placeholder, so that each has the type of its place.
func (b *binder) render(text sqltext.Text, args dialect.Args, forChunk func(alias string) string) string {
	return text.Render(forChunk, func(name string) string {
		switch v := args[name].(type) {
		case nil:
			return b.add(nil)
		case dialect.Integer:
			if v > math.MaxInt32 || v < math.MinInt32 {
				return "(" + b.add(spell(v)) + "::int8)"
			}
			return "(" + b.add(spell(v)) + "::int4)"
		case dialect.Decimal:
			return "(" + b.add(spell(v)) + "::numeric)"
		default:
			return b.add(spell(v))
		}
	})
}

// spell returns a value that is not NULL as the server reads it.
func spell(value driver.Value) string {
	if bytes, ok := value.([]byte); ok {
		return `\x` + hex.EncodeToString(bytes)
	}
	return dialect.Text(value)
}

// An array is the text of an array value.
type array []byte

func (a *array) separate() {
	if len(*a) > 0 {
		*a = append(*a, ',')
	}
}

func (a *array) add(element string) {
	a.separate()
	out := append(*a, '"')
	for i := range len(element) {
		if element[i] == '"' || element[i] == '\\' {
			out = append(out, '\\')
		}
		out = append(out, element[i])
	}
	*a = append(out, '"')
}

func (a *array) addValue(value driver.Value) {
	if value != nil {
		a.add(spell(value))
		return
	}
	a.separate()
	*a = append(*a, "NULL"...)
}

func (a *array) String() string { return "{" + string(*a) + "}" }

// tids stands for the rows' addresses. The driver's own encoder would allocate for
// each element, and a chunk sends its addresses with every statement.
type tids []dialect.Row

// tidsCodec adds tids to what the driver can send as a tid[].
type tidsCodec struct{ pgtype.Codec }

func registerTids(types *pgtype.Map) {
	array, _ := types.TypeForOID(pgtype.TIDArrayOID)
	types.RegisterType(&pgtype.Type{Name: array.Name, OID: array.OID, Codec: tidsCodec{array.Codec}})
}

func (c tidsCodec) PlanEncode(m *pgtype.Map, oid uint32, format int16, value any) pgtype.EncodePlan {
	if _, ok := value.(tids); ok && format == pgtype.BinaryFormatCode {
		return c
	}
	return c.Codec.PlanEncode(m, oid, format, value)
}

func (tidsCodec) Encode(value any, out []byte) ([]byte, error) {
	const dimensions, hasNulls, lowerBound, size = 1, 0, 1, 6
	rows := value.(tids)
	out = slices.Grow(out, 20+len(rows)*(4+size))
	for _, field := range []uint32{dimensions, hasNulls, pgtype.TIDOID, uint32(len(rows)), lowerBound} {
		out = binary.BigEndian.AppendUint32(out, field)
	}
	for _, row := range rows {
		out = row.Addr.Append(binary.BigEndian.AppendUint32(out, size))
	}
	return out, nil
}
