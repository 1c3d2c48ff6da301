package database

import (
	"encoding/binary"
	"slices"
	"strings"
)

// AppendString appends text as a JSON string.
func AppendString(dst, text []byte) []byte {
	const hex = "0123456789abcdef"
	// Growing bit by bit, escape after escape, would leave several times a long text as garbage.
	dst = append(slices.Grow(dst, len(text)+len(text)/8), '"')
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

// AppendCompact appends valid JSON without the white space between its tokens.
func AppendCompact(dst, text []byte) []byte {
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

// MemberName returns the JSON that precedes the value of an object's i-th member.
func MemberName(i int, name string) []byte {
	var dst []byte
	if i > 0 {
		dst = append(dst, ',')
	}
	return append(AppendString(dst, []byte(name)), ':')
}
