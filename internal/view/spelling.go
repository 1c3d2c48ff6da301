package view

import (
	"bytes"
	"encoding/hex"
	"slices"
)

// spell returns a user's value as keys and fields spell it. What is not a value of the column's
// kind is left as it is, and so matches no row.
func (c *Column) spell(value []byte) []byte {
	switch c.Kind {
	case Padded:
		return bytes.TrimRight(value, " ")
	case UUID:
		return spellUUID(value)
	case Number:
		return spellNumber(value, c.Scale)
	default:
		return value
	}
}

// spellUUID takes either case, with or without hyphens and braces.
func spellUUID(value []byte) []byte {
	id, err := hex.AppendDecode(nil, bytes.ReplaceAll(bytes.Trim(value, "{}"), []byte("-"), nil))
	if err != nil || len(id) != 16 {
		return value
	}
	digits := hex.AppendEncode(nil, id)
	return bytes.Join([][]byte{digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]}, []byte("-"))
}

// spellNumber drops a plus sign, leading zeros and the sign of zero, and ends the fraction with the
// zeros that the scale asks for.
func spellNumber(value []byte, scale int) []byte {
	if len(value) == 0 || '1' <= value[0] && value[0] <= '9' && scale == 0 && bytes.IndexByte(value, '.') < 0 {
		return value
	}
	n, ok := parseNumber(value)
	if !ok || n.exponent != 0 {
		return value
	}
	digits := bytes.TrimRight(n.fraction, "0")
	n.fraction = slices.Concat(digits, bytes.Repeat([]byte("0"), max(0, scale-len(digits))))
	var sign, point []byte
	whole := bytes.TrimLeft(n.whole, "0")
	if n.negative && len(whole)+len(bytes.TrimLeft(n.fraction, "0")) > 0 {
		sign = []byte("-")
	}
	if len(whole) == 0 {
		whole = []byte("0")
	}
	if len(n.fraction) > 0 {
		point = []byte(".")
	}
	return slices.Concat(sign, whole, point, n.fraction)
}
