package record

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Layout is a way to write times: iso, unix, unix-ms, or a pattern such as yyyyMMddHHmmss.
type Layout struct {
	name     string
	parts    []part
	mismatch error
	// pairs is set if the pattern has only yyyy, MM, dd, HH, mm, ss and text, and so has each at a fixed
	// place. It holds the places of the century and of the clock's parts; shape has the text, with 0
	// for a digit.
	pairs *[1 + clockParts]int
	shape []byte
}

// A part is one run of letters in a pattern, or the text between two runs.
type part struct {
	// what is a part of a clock, or one of the constants below.
	what        int
	least, most int
	text        string
}

const (
	literal = clockParts + iota
	shortYear
	monthName
	fraction
	offset
)

var patternParts = map[string]part{
	"yyyy": {what: year, least: 4, most: 4},
	"yy":   {what: shortYear, least: 2, most: 2},
	"MMM":  {what: monthName},
	"MM":   {what: month, least: 2, most: 2},
	"M":    {what: month, least: 1, most: 2},
	"dd":   {what: day, least: 2, most: 2},
	"d":    {what: day, least: 1, most: 2},
	"HH":   {what: hour, least: 2, most: 2},
	"H":    {what: hour, least: 1, most: 2},
	"mm":   {what: minute, least: 2, most: 2},
	"ss":   {what: second, least: 2, most: 2},
	"XXX":  {what: offset, text: ":"},
	"XX":   {what: offset},
	"Z":    {what: offset},
}

// NewLayout checks and prepares a layout.
func NewLayout(name string) (*Layout, error) {
	l := &Layout{name: name, mismatch: fmt.Errorf("is not a time in the layout %s", name)}
	if name == "iso" || name == "unix" || name == "unix-ms" {
		return l, nil
	}
	for rest := name; rest != ""; {
		run := rest[:len(rest)-len(strings.TrimLeft(rest, rest[:1]))]
		if run == "" {
			run = rest[:1]
		}
		p, known := patternParts[run]
		switch c := rest[0]; {
		case known:
		case c == '\'':
			quoted, _, closed := strings.Cut(rest[1:], "'")
			if !closed {
				return nil, errors.New("a ' in the layout is not closed")
			}
			p, run = part{what: literal, text: quoted}, rest[:len(quoted)+2]
		case c == 'S' && len(run) <= 9:
			p = part{what: fraction, least: len(run), most: len(run)}
		case c != 'T' && c|0x20 >= 'a' && c|0x20 <= 'z' || c-'0' <= 9:
			return nil, fmt.Errorf("%s means nothing in a layout; use iso, unix, unix-ms, or yyyy yy MM MMM dd HH mm ss SSS XXX, with other text in ' '", run)
		default:
			p = part{what: literal, text: run}
		}
		l.parts, rest = append(l.parts, p), rest[len(run):]
	}
	if len(l.parts) == 0 {
		return nil, errors.New("the layout is empty")
	}
	l.findPairs()
	return l, nil
}

func (l *Layout) findPairs() {
	var pairs [1 + clockParts]int
	for what := range clockParts {
		if l.count(what) != 1 {
			return
		}
	}
	for _, p := range l.parts {
		switch {
		case p.what == literal:
			l.shape = append(l.shape, p.text...)
		case p.what > literal || p.least != p.most:
			return
		default:
			l.shape = append(l.shape, make([]byte, p.most)...)
			pairs[1+p.what] = len(l.shape) - 2
		}
	}
	pairs[0] = pairs[1+year] - 2
	l.pairs = &pairs
}

func (l *Layout) readPairs(c *clock, text []byte) bool {
	if len(text) != len(l.shape) {
		return false
	}
	if len(text) > 2*len(l.pairs) {
		for i, want := range l.shape {
			if want != 0 && text[i] != want {
				return false
			}
		}
	}
	return c.read(text, l.pairs)
}

func (l *Layout) count(what ...int) (n int) {
	for _, p := range l.parts {
		if slices.Contains(what, p.what) {
			n++
		}
	}
	return n
}

// Readable reports whether the layout says enough to read times with it.
func (l *Layout) Readable() bool {
	return l.parts == nil || l.count(year, shortYear) == 1 && l.count(month, monthName) == 1 && l.count(day) == 1 &&
		l.count(minute) <= l.count(hour) && l.count(hour) <= 1
}

// Local reports whether the layout never says what zone a time is in.
func (l *Layout) Local() bool { return l.parts != nil && l.count(offset) == 0 }

// Absolute reports whether the layout counts from 1970, and so has no need of a zone.
func (l *Layout) Absolute() bool { return l.parts == nil && l.name != "iso" }

// Parse reads a time into v. If zoned is false the text had no offset, and was read as UTC.
func (l *Layout) Parse(v *Value, text []byte) (zoned bool, err error) {
	switch {
	case l.parts != nil:
		return l.parsePattern(v, text)
	case l.name == "iso":
		return v.setISO(text)
	}
	var n Value
	if n.SetDecimal(text) != nil || n.Int < 0 {
		return false, l.mismatch
	}
	if n.Int%powers[n.Scale] == 0 { // Some writers put .0 after every number.
		n = IntValue(n.Int / powers[n.Scale])
	}
	if l.name == "unix-ms" {
		n.Scale += 3
	}
	if n.Scale > 9 {
		return false, l.mismatch
	}
	*v = Value{Int: n.Int / powers[n.Scale], Nanos: int32(n.Int % powers[n.Scale] * powers[9-n.Scale]), Scale: n.Scale, Kind: Time}
	return true, v.CheckTime()
}

func (l *Layout) parsePattern(v *Value, text []byte) (zoned bool, err error) {
	v.set(nil, 0, Time)
	var c clock
	if l.pairs != nil && l.readPairs(&c, text) {
		return false, v.setClock(&c)
	}
	c = clock{}
	at := 0
	for i := range l.parts {
		switch p := &l.parts[i]; {
		case p.what < clockParts:
			c[p.what], at = digitsAt(text, at, p.least, p.most)
		case p.what == literal:
			if at += len(p.text); at > len(text) || string(text[at-len(p.text):at]) != p.text {
				at = -1
			}
		case p.what == shortYear:
			c[year], at = digitsAt(text, at, 2, 2)
			c[year] += 2000
		case p.what == monthName:
			c[month], at = monthAt(text, at)
		case p.what == fraction:
			at = v.setFraction(text, at, p.least, p.most)
		default:
			zoned = true
			v.Offset, at = offsetAt(text, at)
		}
		if at < 0 {
			return false, l.mismatch
		}
	}
	if at != len(text) {
		return false, l.mismatch
	}
	return zoned, v.setClock(&c)
}

func monthAt(text []byte, at int) (m, end int) {
	for m := time.January; m <= time.December && at+3 <= len(text); m++ {
		if strings.EqualFold(m.String()[:3], string(text[at:at+3])) {
			return int(m), at + 3
		}
	}
	return 0, -1
}

// Append appends a time in the layout, and any other value as it is.
func (l *Layout) Append(dst []byte, v *Value) []byte {
	switch {
	case v.Kind != Time || l.name == "iso":
		return v.Append(dst)
	case l.name == "unix":
		return strconv.AppendInt(dst, v.Int, 10)
	case l.name == "unix-ms":
		return strconv.AppendInt(dst, v.Int*1000+int64(v.Nanos/1e6), 10)
	}
	c := v.clock()
	for _, p := range l.parts {
		switch p.what {
		case literal:
			dst = append(dst, p.text...)
		case shortYear:
			dst = appendPadded(dst, int64(c[year]%100), 2)
		case monthName:
			dst = append(dst, time.Month(c[month]).String()[:3]...)
		case fraction:
			dst = v.appendFraction(dst, p.most)
		case offset:
			dst = v.appendOffset(dst, p.text != "")
		default:
			dst = appendPadded(dst, int64(c[p.what]), p.least)
		}
	}
	return dst
}
