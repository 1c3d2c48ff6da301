package postgres

import (
	"bytes"
	"encoding/binary"
	"strconv"
	"strings"
)

// appendSpelling appends a scalar as it stands in keys: its JSON without quotes or escapes.
func appendSpelling(dst []byte, f form, text []byte) []byte {
	switch f {
	case formPadded:
		return append(dst, bytes.TrimRight(text, " ")...)
	case formBool:
		return strconv.AppendBool(dst, string(text) == "t")
	case formFloat:
		return appendDecimal(dst, text)
	case formTimestamp, formTimestampTZ:
		return appendTimestamp(dst, text, f == formTimestampTZ)
	default:
		return append(dst, text...)
	}
}

// isFinite tells a number from NaN and the infinities, which JSON holds as strings.
func isFinite(number []byte) bool {
	return len(number) > 0 && number[len(number)-1] <= '9'
}

// appendDecimal appends a float as to_jsonb writes it: with no exponent and no negative zero.
func appendDecimal(dst, text []byte) []byte {
	// No float's exponent is beyond this.
	const maxExponent = 324
	if string(text) == "-0" {
		return append(dst, '0')
	}
	mantissa, power, found := bytes.Cut(text, []byte{'e'})
	if !found {
		return append(dst, text...)
	}
	exponent, err := strconv.Atoi(string(power))
	if err != nil || exponent > maxExponent || exponent < -maxExponent {
		return append(dst, text...)
	}
	mantissa, negative := bytes.CutPrefix(mantissa, []byte{'-'})
	if negative {
		dst = append(dst, '-')
	}
	first, rest, _ := bytes.Cut(mantissa, []byte{'.'})
	if exponent < 0 {
		dst = appendZeros(append(dst, "0."...), -exponent-1)
		return append(append(dst, first...), rest...)
	}
	dst = append(dst, first...)
	if exponent >= len(rest) {
		return appendZeros(append(dst, rest...), exponent-len(rest))
	}
	return append(append(append(dst, rest[:exponent]...), '.'), rest[exponent:]...)
}

func appendZeros(dst []byte, n int) []byte {
	for range n {
		dst = append(dst, '0')
	}
	return dst
}

// appendTimestamp turns "2024-03-01 08:15:00+00 BC" into "2024-03-01T08:15:00+00:00 BC".
func appendTimestamp(dst, text []byte, zoned bool) []byte {
	space := bytes.IndexByte(text, ' ')
	if space < 0 { // An infinity.
		return append(dst, text...)
	}
	clock, bc := bytes.CutSuffix(text[space+1:], []byte(" BC"))
	dst = append(append(append(dst, text[:space]...), 'T'), clock...)
	if zoned {
		dst = append(dst, ":00"...)
	}
	if bc {
		dst = append(dst, " BC"...)
	}
	return dst
}

// appendString appends text as a JSON string.
func appendString(dst, text []byte) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	for {
		n := plainPrefix(text)
		dst = append(dst, text[:n]...)
		if n == len(text) {
			return append(dst, '"')
		}
		c := text[n]
		if short := strings.IndexByte("\"\\\n\r\t\b\f", c); short >= 0 {
			dst = append(dst, '\\', `"\nrtbf`[short])
		} else {
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&0xf])
		}
		text = text[n+1:]
	}
}

// plainPrefix counts the leading bytes that need no escape in JSON, eight at a time while it can.
func plainPrefix(text []byte) int {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	n := 0
	for ; n+8 <= len(text); n += 8 {
		// Each subtraction sets the high bit of an ASCII byte only if a byte of its kind is present.
		w := binary.LittleEndian.Uint64(text[n:])
		if ((w-ones*' ')|((w^(ones*'"'))-ones)|((w^(ones*'\\'))-ones))&^w&highBits != 0 {
			break
		}
	}
	for n < len(text) && text[n] >= ' ' && text[n] != '"' && text[n] != '\\' {
		n++
	}
	return n
}

// appendCompact appends valid JSON without the white space between its tokens.
func appendCompact(dst, text []byte) []byte {
	start, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			i++
		case c <= ' ' && !quoted:
			dst = append(dst, text[start:i]...)
			start = i + 1
		}
	}
	return append(dst, text[start:]...)
}

// memberName returns the JSON that precedes the value of an object's i-th member.
func memberName(i int, name string) []byte {
	var dst []byte
	if i > 0 {
		dst = append(dst, ',')
	}
	return append(appendString(dst, []byte(name)), ':')
}
