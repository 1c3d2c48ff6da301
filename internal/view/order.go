package view

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
)

// A row is one row's JSON, with bytes that compare as its primary key does.
type row struct{ rank, json []byte }

// A rowSet gathers the rows of one answer.
type rowSet struct {
	rows  []row
	ranks []byte
}

// add keeps json, not a copy of it.
func (s *rowSet) add(d *Descriptor, field, json []byte) {
	start := len(s.ranks)
	s.ranks = d.appendRank(s.ranks, field)
	s.rows = append(s.rows, row{s.ranks[start:], json})
}

// remove takes out the rows of some fields.
func (s *rowSet) remove(d *Descriptor, fields []string) {
	ranks := make(map[string]bool, len(fields))
	for _, field := range fields {
		ranks[string(d.appendRank(nil, []byte(field)))] = true
	}
	s.rows = slices.DeleteFunc(s.rows, func(r row) bool { return ranks[string(r.rank)] })
}

// flush appends the rows as a JSON array in primary-key order, one for each field, and empties the set.
func (s *rowSet) flush(dst []byte) []byte {
	slices.SortFunc(s.rows, func(a, b row) int { return bytes.Compare(a.rank, b.rank) })
	size := len("[]")
	for i := range s.rows {
		size += len(s.rows[i].json) + len(",")
	}
	dst = append(slices.Grow(dst, size), '[')
	for i := range s.rows {
		if i > 0 {
			if bytes.Equal(s.rows[i].rank, s.rows[i-1].rank) {
				continue
			}
			dst = append(dst, ',')
		}
		dst = append(dst, s.rows[i].json...)
	}
	s.reset()
	return append(dst, ']')
}

func (s *rowSet) reset() {
	clear(s.rows)
	s.rows, s.ranks = s.rows[:0], s.ranks[:0]
}

// appendRank appends bytes that compare as the field's primary key does. They end with the field
// itself, so that no two fields have the same rank.
func (d *Descriptor) appendRank(dst, field []byte) []byte {
	key := field
	if len(d.Sources) > 1 {
		_, key, _ = bytes.Cut(field, []byte(":"))
	}
	if len(d.PrimaryKey) == 1 {
		dst = d.PrimaryKey[0].appendRank(dst, key)
	} else if parts, ok := SplitKey(key, len(d.PrimaryKey)); ok {
		for i, part := range parts {
			dst = d.PrimaryKey[i].appendRank(dst, part)
		}
	}
	return append(dst, field...)
}

// appendRank appends bytes that compare as the value does, whatever follows them.
func (c *Column) appendRank(dst, value []byte) []byte {
	switch c.Kind {
	case Number:
		return appendNumberRank(dst, value)
	case Enum:
		// A label that the descriptor lacks has index -1, which wraps around and comes last.
		dst = binary.BigEndian.AppendUint32(dst, uint32(slices.Index(c.Labels, string(value))))
	default:
	}
	for _, b := range value {
		if dst = append(dst, b); b == 0 {
			dst = append(dst, 1)
		}
	}
	return append(dst, 0, 0)
}

// The first byte of a number's rank. As in PostgreSQL, NaN is greater than everything.
const (
	rankMinusInfinity byte = iota
	rankNegative
	rankZero
	rankPositive
	rankInfinity
	rankNaN
)

// appendNumberRank appends the sign, the place of the first significant digit, and the significant
// digits. For a negative number the last two are inverted.
func appendNumberRank(dst, value []byte) []byte {
	if digits, rest := cutDigits(value); len(rest) == 0 && len(digits) > 0 && digits[0] != '0' {
		return appendMagnitude(dst, len(digits), digits, nil) // Nearly every key, in half the time.
	}
	n, ok := parseNumber(value)
	switch {
	case ok:
	case string(value) == "-Infinity":
		return append(dst, rankMinusInfinity)
	case string(value) == "Infinity":
		return append(dst, rankInfinity)
	default:
		return append(dst, rankNaN)
	}
	whole, fraction := bytes.TrimLeft(n.whole, "0"), n.fraction
	place := len(whole) + n.exponent
	if len(whole) == 0 {
		if fraction = bytes.TrimLeft(fraction, "0"); len(fraction) == 0 {
			return append(dst, rankZero)
		}
		place -= len(n.fraction) - len(fraction)
	}
	start := len(dst)
	dst = appendMagnitude(dst, place, whole, fraction)
	if n.negative {
		dst[start] = rankNegative
		for i := start + 1; i < len(dst); i++ {
			dst[i] = ^dst[i]
		}
	}
	return dst
}

// appendMagnitude appends the rank of a positive number whose first digit is not 0.
func appendMagnitude(dst []byte, place int, whole, fraction []byte) []byte {
	dst = binary.BigEndian.AppendUint32(append(dst, rankPositive), uint32(place-math.MinInt32))
	dst = append(append(dst, whole...), fraction...)
	for dst[len(dst)-1] == '0' {
		dst = dst[:len(dst)-1]
	}
	return append(dst, 0)
}

// A number is the parts of a decimal number, of any length.
type number struct {
	negative        bool
	whole, fraction []byte
	exponent        int
}

func parseNumber(text []byte) (n number, ok bool) {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		n.negative, text = text[0] == '-', text[1:]
	}
	n.whole, text = cutDigits(text)
	if len(text) > 0 && text[0] == '.' {
		n.fraction, text = cutDigits(text[1:])
	}
	if len(text) > 0 {
		exponent, err := strconv.ParseInt(string(text[1:]), 10, 24)
		if err != nil || text[0] != 'e' && text[0] != 'E' {
			return n, false
		}
		n.exponent = int(exponent)
	}
	return n, len(n.whole)+len(n.fraction) > 0
}

func cutDigits(text []byte) (digits, rest []byte) {
	i := 0
	for i < len(text) && text[i]-'0' <= 9 {
		i++
	}
	return text[:i], text[i:]
}
