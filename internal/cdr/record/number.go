package record

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"strconv"
)

// MaxScale is the most digits that a decimal has after its point.
const MaxScale = 18

var (
	errNotWhole  = errors.New("is not a whole number")
	errNotNumber = errors.New("is not a number such as 12 or -0.5")
	errGrouped   = errors.New("may have a point between its thousands; if it does not, read it `as: decimal` and use calc")
	errByZero    = errors.New("divides by zero")

	// ErrOverflow is the error of a number that cannot be held exactly.
	ErrOverflow = errors.New("has more than the 18 digits that a number can hold")
)

var powers = [MaxScale + 1]int64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18}

// Digits reads a number that is nothing but 1 to 18 digits.
func Digits(text []byte) (n int64, ok bool) {
	// The end of a loop over digits is a branch that the processor cannot foresee, so a number that lies
	// in a larger buffer is read in one or two words.
	switch size := len(text); {
	case size > 0 && size <= 8 && cap(text) >= 8:
		return wordDigits(text[:8], size)
	case size > 8 && size <= 16:
		high, okHigh := wordDigits(text, size-8)
		low, okLow := wordDigits(text[size-8:], 8)
		return high*1e8 + low, okHigh && okLow
	}
	for _, c := range text {
		if c -= '0'; c > 9 {
			return 0, false
		}
		n = n*10 + int64(c)
	}
	return n, len(text) > 0 && len(text) <= MaxScale
}

// wordDigits reads the first 1 to 8 of at least eight bytes as digits.
func wordDigits(text []byte, size int) (int64, bool) {
	const ones = 0x0101010101010101
	w := (binary.LittleEndian.Uint64(text) ^ '0'*ones) << (uint(64-8*size) & 63)
	ok := (w|(w+6*ones))&(0xf0*ones) == 0
	w = (w*10 + w>>8) & 0x00ff00ff00ff00ff
	w = (w*100 + w>>16) & 0x0000ffff0000ffff
	return int64(uint32(w*10000 + w>>32)), ok
}

// SetInteger reads a whole number. A fraction of zero, as in 60.0, is accepted.
func (v *Value) SetInteger(text []byte) error {
	if n, ok := Digits(text); ok {
		v.SetInt(n)
		return nil
	}
	var d Value
	err := d.SetDecimal(text)
	switch {
	case errors.Is(err, ErrOverflow):
		return err
	case err != nil || d.Int%powers[d.Scale] != 0:
		return errNotWhole
	case d.Scale == 3 && d.Int != 0 && magnitude(d.Int) < 1e6:
		return errGrouped
	}
	*v = IntValue(d.Int / powers[d.Scale])
	return nil
}

// SetDecimal reads a number, and keeps as many digits after the point as it has.
func (v *Value) SetDecimal(text []byte) error {
	negative := len(text) > 0 && text[0] == '-'
	if negative || len(text) > 0 && text[0] == '+' {
		text = text[1:]
	}
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	if len(whole)+len(fraction) == 0 {
		return errNotNumber
	}
	var n int64
	for _, digits := range [2][]byte{whole, fraction} {
		for _, c := range digits {
			if c-'0' > 9 {
				return errNotNumber
			}
			if n > (math.MaxInt64-int64(c-'0'))/10 {
				return ErrOverflow
			}
			n = n*10 + int64(c-'0')
		}
	}
	if len(fraction) > MaxScale {
		return ErrOverflow
	}
	if negative {
		n = -n
	}
	*v = Value{Int: n, Scale: uint8(len(fraction)), Kind: Decimal}
	return nil
}

func (v *Value) appendNumber(dst []byte) []byte {
	if v.Scale == 0 && uint64(v.Int) < 1e8 {
		return appendSmall(dst, uint64(v.Int))
	}
	if v.Scale == 0 {
		return strconv.AppendInt(dst, v.Int, 10)
	}
	if v.Int < 0 {
		dst = append(dst, '-')
	}
	n, unit := magnitude(v.Int), uint64(powers[v.Scale])
	dst = append(strconv.AppendUint(dst, n/unit, 10), '.')
	return appendPadded(dst, int64(n%unit), int(v.Scale))
}

// appendSmall appends a number of up to eight digits. It works them all out at once, since a loop's end
// is a branch that the processor cannot foresee.
func appendSmall(dst []byte, n uint64) []byte {
	w := n/1e4 | n%1e4<<32
	hundreds := w * 10486 >> 20 & 0x0000007f0000007f
	w = hundreds | (w-100*hundreds)<<16
	tens := w * 103 >> 10 & 0x000f000f000f000f
	w = tens | (w-10*tens)<<8
	zeros := bits.TrailingZeros64(w|1<<56) / 8
	dst = binary.LittleEndian.AppendUint64(dst, (w+0x3030303030303030)>>(8*zeros))
	return dst[:len(dst)-zeros]
}

// appendPadded appends n, which is not negative, with at least the given number of digits.
func appendPadded(dst []byte, n int64, digits int) []byte {
	for ; digits > 1 && n < powers[digits-1]; digits-- {
		dst = append(dst, '0')
	}
	return strconv.AppendInt(dst, n, 10)
}

func magnitude(n int64) uint64 {
	if n < 0 {
		return -uint64(n)
	}
	return uint64(n)
}

func multiply(a, b int64) (int64, bool) {
	high, low := bits.Mul64(magnitude(a), magnitude(b))
	return a * b, high == 0 && low <= math.MaxInt64
}

func compareNumbers(a, b Value) int {
	if a.Scale == b.Scale {
		return cmp.Compare(a.Int, b.Int)
	}
	unitA, unitB := powers[a.Scale], powers[b.Scale]
	return cmp.Or(
		cmp.Compare(a.Int/unitA, b.Int/unitB),
		cmp.Compare(a.Int%unitA*powers[MaxScale-a.Scale], b.Int%unitB*powers[MaxScale-b.Scale]))
}

// Add returns the exact sum of two numbers. An empty value adds nothing.
func Add(a, b Value) (Value, error) {
	switch {
	case a.Kind == Empty:
		return b, nil
	case b.Kind == Empty:
		return a, nil
	case !a.Kind.IsNumber() || !b.Kind.IsNumber():
		return Value{}, errNotNumber
	}
	scale := max(a.Scale, b.Scale)
	x, okX := multiply(a.Int, powers[scale-a.Scale])
	y, okY := multiply(b.Int, powers[scale-b.Scale])
	sum := x + y
	if !okX || !okY || (sum > x) != (y > 0) || sum == math.MinInt64 {
		return Value{}, ErrOverflow
	}
	return Value{Int: sum, Scale: scale, Kind: max(a.Kind, b.Kind)}, nil
}

// Multiply returns the exact product of two numbers.
func Multiply(a, b Value) (Value, error) {
	product, ok := multiply(a.Int, b.Int)
	if !ok || a.Scale+b.Scale > MaxScale {
		return Value{}, ErrOverflow
	}
	return Value{Int: product, Scale: a.Scale + b.Scale, Kind: max(a.Kind, b.Kind)}, nil
}

// A Rounding says what becomes of a remainder.
type Rounding uint8

// The roundings. Nearest takes a half away from zero.
const (
	Nearest Rounding = iota
	Ceiling
	Floor
)

// Divide returns a/b with the given number of digits after the point, at most MaxScale.
func Divide(a, b Value, scale uint8, rounding Rounding) (Value, error) {
	if b.Int == 0 {
		return Value{}, errByZero
	}
	shift := int(scale) + int(b.Scale) - int(a.Scale)
	if shift > MaxScale {
		return Value{}, ErrOverflow
	}
	high, low := bits.Mul64(magnitude(a.Int), uint64(powers[max(shift, 0)]))
	over, divisor := bits.Mul64(magnitude(b.Int), uint64(powers[max(-shift, 0)]))
	if over != 0 || high >= divisor {
		return Value{}, ErrOverflow
	}
	quotient, rest := bits.Div64(high, low, divisor)
	if quotient >= math.MaxInt64 {
		return Value{}, ErrOverflow
	}
	negative := a.Int < 0 != (b.Int < 0)
	if rest != 0 && (rounding == Nearest && rest >= divisor-rest || rounding == Ceiling && !negative || rounding == Floor && negative) {
		quotient++
	}
	v := Value{Int: int64(quotient), Scale: scale, Kind: Decimal}
	if negative {
		v.Int = -v.Int
	}
	if scale == 0 {
		v.Kind = Integer
	}
	return v, nil
}
