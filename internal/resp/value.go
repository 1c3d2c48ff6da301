package resp

import (
	"bytes"
	"iter"
	"math"
	"strings"
)

// An Error is the text of an error reply.
type Error string

func (e Error) Error() string { return string(e) }

// Code returns the first word of the error, such as "MOVED" or "NOSCRIPT".
func (e Error) Code() string {
	code, _, _ := strings.Cut(string(e), " ")
	return code
}

// A Value is one whole frame as a Scanner delimits it. Asked for what its type does not have, a Value
// gives the zero value; so does an empty Value.
type Value []byte

// Kind returns the byte that names the value's type, such as '$' or '*'.
func (v Value) Kind() byte {
	if len(v) == 0 {
		return 0
	}
	return v[0]
}

// IsError reports whether the value is an error reply.
func (v Value) IsError() bool { return v.Kind() == '-' || v.Kind() == '!' }

// Err returns an Error if the value is an error reply, and otherwise nil.
func (v Value) Err() error {
	if !v.IsError() {
		return nil
	}
	return Error(v.Bytes())
}

// IsNull reports whether the value is a null of either protocol.
func (v Value) IsNull() bool {
	return v.Kind() == '_' || string(v) == "$-1\r\n" || string(v) == "*-1\r\n"
}

// Bytes returns the text of a string, an error or a number, without copying it. It returns nil for
// a null and for an aggregate.
func (v Value) Bytes() []byte {
	switch v.Kind() {
	case '+', '-', ':', ',', '(', '#':
		return v[1 : len(v)-2 : len(v)-2]
	case '$', '!', '=':
		n, start := Length(v, 1)
		if n < 0 {
			return nil
		}
		text := v[start : start+n : start+n]
		if v[0] == '=' { // A verbatim string starts with its format, such as "txt:".
			return text[min(n, 4):]
		}
		return text
	}
	return nil
}

// Int returns the value of an integer, or of a string that holds one. Anything else gives 0.
func (v Value) Int() int64 {
	n, _ := ParseInt(v.Bytes())
	return n
}

// Len returns how many values Elements yields: for a map, twice the number of its entries.
func (v Value) Len() int {
	switch v.Kind() {
	case '*', '~', '>', '%':
		_, n := step(v, 0)
		return n
	}
	return 0
}

// Elements yields the values of an array, a set or a push, or the keys and values of a map in turn.
func (v Value) Elements() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for rest := v.Body(); len(rest) > 0; {
			var element Value
			if element, rest = Cut(rest); element == nil || !yield(element) {
				return
			}
		}
	}
}

// Index returns the value that Elements yields in place i, or nil. It passes over those before it.
func (v Value) Index(i int) Value {
	for element := range v.Elements() {
		if i == 0 {
			return element
		}
		i--
	}
	return nil
}

// Body returns the frames of an aggregate's elements, end to end.
func (v Value) Body() []byte {
	if v.Len() == 0 {
		return nil
	}
	return v[bytes.IndexByte(v, '\n')+1:]
}

// Cut splits buf after its first frame. It returns nil, nil unless buf starts with a whole frame.
func Cut(buf []byte) (first Value, rest []byte) {
	var s Scanner
	n, _ := s.Scan(buf)
	if n == 0 {
		return nil, nil
	}
	return Value(buf[:n:n]), buf[n:]
}

// ParseInt reads a decimal integer as the server does: no plus sign, spaces or leading zeros.
func ParseInt(text []byte) (int64, bool) {
	digits, negative := bytes.CutPrefix(text, []byte{'-'})
	if len(digits) == 0 || len(digits) > 19 || digits[0] == '0' && len(text) > 1 {
		return 0, false
	}
	var n uint64
	for _, c := range digits {
		if c-'0' > 9 {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	switch {
	case negative && n <= -math.MinInt64:
		return -int64(n), true
	case n <= math.MaxInt64:
		return int64(n), true
	}
	return 0, false
}
