package record

import (
	"encoding/binary"
	"errors"
	"time"
)

var (
	errNoOffset = errors.New("has no UTC offset")
	errNotISO   = errors.New("is not a time such as 2024-03-01T08:15:00+08:00; give its layout with `time`")
	errNoSuch   = errors.New("is not a date and time that exists")
)

// The years 1 to 9999, less a day at each end so that no offset leads out of them.
const (
	firstSecond = -62135596800 + 86400
	lastSecond  = 253402300799 - 86400
)

// CheckTime refuses a time whose year cannot be written with four digits.
func (v *Value) CheckTime() error {
	if v.Int < firstSecond || v.Int > lastSecond {
		return errNoSuch
	}
	return nil
}

// Time returns a value of kind Time in the form of the time package.
func (v *Value) Time() time.Time {
	return time.Unix(v.Int, int64(v.Nanos)).In(time.FixedZone("", int(v.Offset)*60))
}

// The parts of a time as a clock shows it.
const (
	year = iota
	month
	day
	hour
	minute
	second
	clockParts
)

type clock [clockParts]int

func (v *Value) clock() clock {
	seconds := v.secondsSinceMarch()
	y, m, d := date(uint32(seconds / 86400))
	rest := int(seconds % 86400)
	return clock{int(y), int(m), int(d), rest / 3600, rest / 60 % 60, rest % 60}
}

// secondsSinceMarch counts on the time's own clock from March 1 of the year 0, so that leap days end their years.
func (v *Value) secondsSinceMarch() uint64 {
	const daysTo1970 = 719468
	return uint64(v.Int + int64(v.Offset)*60 + daysTo1970*86400)
}

// date returns the day that is so many after March 1 of the year 0.
func date(days uint32) (y, m, d uint32) {
	const (
		daysIn400Years = 146097
		daysIn4Years   = 1461
		daysIn5Months  = 153
	)
	century, inCentury := (4*days+3)/daysIn400Years, (4*days+3)%daysIn400Years|3
	y, days = 100*century+inCentury/daysIn4Years, inCentury%daysIn4Years/4
	m, d = (5*days+2)/daysIn5Months+3, (5*days+2)%daysIn5Months/5+1
	if m > 12 {
		return y + 1, m - 12, d
	}
	return y, m, d
}

var daysBefore = [13]int{0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365}

// setClock sets the time that c shows at v's offset. It takes a third of the time of time.Date, which
// would also turn February 30 into a day in March.
func (v *Value) setClock(c *clock) error {
	y, m := c[year], c[month]
	if y < 1 || m < 1 || m > 12 || c[day] < 1 || c[hour] > 23 || c[minute] > 59 || c[second] > 59 {
		return errNoSuch
	}
	before, length := daysBefore[m-1], daysBefore[m]-daysBefore[m-1]
	if y%4 == 0 && (y%100 != 0 || y%400 == 0) {
		if m == 2 {
			length++
		} else if m > 2 {
			before++
		}
	}
	if c[day] > length {
		return errNoSuch
	}
	const daysTo1970 = 719162
	past := uint(y - 1)
	days := int64(past*365+past/4-past/100+past/400) + int64(before+c[day]-1) - daysTo1970
	v.Int = days*86400 + int64(c[hour]*3600+(c[minute]-int(v.Offset))*60+c[second])
	return v.CheckTime()
}

// pairs has the digits of each number below 100, the first in the low byte. Its size spares a check of bounds.
var pairs = func() (all [128]uint16) {
	for n := range uint16(100) {
		all[n] = '0' + n/10 | ('0'+n%10)<<8
	}
	return all
}()

func pair(n uint32) uint64 { return uint64(pairs[n%128]) }

func (v *Value) appendTime(dst []byte) []byte {
	seconds, order := v.secondsSinceMarch(), binary.LittleEndian
	y, m, d := date(uint32(seconds / 86400))
	rest := uint32(seconds % 86400)
	dst = order.AppendUint64(dst, pair(y/100)|pair(y%100)<<16|'-'<<32|pair(m)<<40|'-'<<56)
	dst = order.AppendUint64(dst, pair(d)|'T'<<16|pair(rest/3600)<<24|':'<<40|pair(rest/60%60)<<48)
	dst = order.AppendUint16(append(dst, ':'), uint16(pair(rest%60)))
	if v.Scale > 0 {
		dst = v.appendFraction(append(dst, '.'), int(v.Scale))
	}
	return v.appendOffset(dst, true)
}

func (v *Value) appendFraction(dst []byte, digits int) []byte {
	return appendPadded(dst, int64(v.Nanos)/powers[9-digits], digits)
}

func (v *Value) appendOffset(dst []byte, colon bool) []byte {
	sign, minutes := byte('+'), uint32(v.Offset)
	if v.Offset < 0 {
		sign, minutes = '-', -minutes
	}
	if dst = binary.LittleEndian.AppendUint16(append(dst, sign), uint16(pair(minutes/60))); colon {
		dst = append(dst, ':')
	}
	return binary.LittleEndian.AppendUint16(dst, uint16(pair(minutes%60)))
}

// digitsAt reads between least and most digits from text[at:], and returns where they end, or -1.
func digitsAt(text []byte, at, least, most int) (n, end int) {
	for end = at; end < len(text) && end < at+most && text[end]-'0' <= 9; end++ {
		n = n*10 + int(text[end]-'0')
	}
	if end-at < least {
		return 0, -1
	}
	return n, end
}

// setFraction reads the digits of a second's fraction from text[at:], and returns where they end, or -1.
func (v *Value) setFraction(text []byte, at, least, most int) int {
	n, end := digitsAt(text, at, least, most)
	if end >= 0 {
		v.Scale = uint8(end - at)
		v.Nanos = int32(int64(n) * powers[9-v.Scale])
	}
	return end
}

// offsetAt reads Z, +08, +0800 or -03:30 from text[at:], and returns where it ends, or -1.
func offsetAt(text []byte, at int) (offset int16, end int) {
	if at < len(text) && text[at]|0x20 == 'z' {
		return 0, at + 1
	}
	if at >= len(text) || text[at] != '+' && text[at] != '-' {
		return 0, -1
	}
	hours, end := digitsAt(text, at+1, 2, 2)
	minutes := 0
	if end >= 0 && end < len(text) {
		if text[end] == ':' {
			minutes, end = digitsAt(text, end+1, 2, 2)
		} else if text[end]-'0' <= 9 {
			minutes, end = digitsAt(text, end, 2, 2)
		}
	}
	if hours > 23 || minutes > 59 {
		return 0, -1
	}
	if offset = int16(hours*60 + minutes); text[at] == '-' {
		offset = -offset
	}
	return offset, end
}

// ParseOffset reads a UTC offset such as Z, +08, +0800 or -03:30, as minutes.
func ParseOffset(text []byte) (int16, bool) {
	offset, end := offsetAt(text, 0)
	return offset, end == len(text)
}

// read reads pairs of digits at the places of the century and of the clock's parts.
func (c *clock) read(text []byte, places *[1 + clockParts]int) bool {
	at := func(i int) uint64 { return uint64(binary.LittleEndian.Uint16(text[places[i]:])) }
	const each = 0x0001000100010001
	date := (at(0) | at(1)<<16 | at(2)<<32 | at(3)<<48) ^ 0x3030*each
	clock := (at(4) | at(5)<<16 | at(6)<<32) ^ 0x3030*each>>16
	digits := (date|(date+0x0606*each)|clock|(clock+0x0606*each))&(0xf0f0*each) == 0
	date, clock = (date*10+date>>8)&(0xff*each), (clock*10+clock>>8)&(0xff*each)
	c[year], c[month], c[day] = int(date&0xff*100+date>>16&0xff), int(date>>32&0xff), int(date>>48)
	c[hour], c[minute], c[second] = int(clock&0xff), int(clock>>16&0xff), int(clock>>32&0xff)
	return digits
}

var isoPairs = [1 + clockParts]int{0, 2, 5, 8, 11, 14, 17}

// setISO reads a date, a T or a space, and a time, perhaps with a fraction and an offset.
func (v *Value) setISO(text []byte) (zoned bool, err error) {
	const least = len("2006-01-02T15:04:05")
	if len(text) < least || text[4] != '-' || text[7] != '-' || text[10]|0x20 != 't' && text[10] != ' ' || text[13] != ':' || text[16] != ':' {
		return false, errNotISO
	}
	var c clock
	if !c.read(text, &isoPairs) {
		return false, errNotISO
	}
	v.set(nil, 0, Time)
	at := least
	if at < len(text) && text[at] == '.' {
		at = v.setFraction(text, at+1, 1, 9)
	}
	if zoned = at >= 0 && at < len(text); zoned {
		if text[at] == ' ' {
			at++
		}
		v.Offset, at = offsetAt(text, at)
	}
	if at != len(text) {
		return false, errNotISO
	}
	return zoned, v.setClock(&c)
}
