package record_test

import (
	"math"
	"math/big"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sidingdb/siding/internal/cdr/record"
)

func TestTimesAgreeWithTheTimePackage(t *testing.T) {
	layouts := map[string]string{
		"iso":                            "2006-01-02T15:04:05-07:00",
		"yyyyMMddHHmmss":                 "20060102150405",
		"dd.MM.yyyy 'at' HH:mm:ss":       "02.01.2006 at 15:04:05",
		"d MMM yyyy HH:mm:ss.SSS XX":     "2 Jan 2006 15:04:05.000 -0700",
		"yyyy-MM-ddTHH:mm:ss.SSSSSS XXX": "2006-01-02T15:04:05.000000 -07:00",
	}
	rapid.Check(t, func(t *rapid.T) {
		zone := time.FixedZone("", 60*rapid.IntRange(-1439, 1439).Draw(t, "offset"))
		at := time.Unix(rapid.Int64Range(-6e10, 2e11).Draw(t, "seconds"), 0).In(zone)
		_, offset := at.Zone()
		v := record.Value{Kind: record.Time, Int: at.Unix(), Offset: int16(offset / 60)}
		for name, reference := range layouts {
			layout, _ := record.NewLayout(name)
			text := at.Format(reference)
			want, _ := time.Parse(reference, text)
			var back record.Value
			if _, err := layout.Parse(&back, []byte(text)); err != nil || !back.Time().Equal(want) || string(layout.Append(nil, &v)) != text {
				t.Fatalf("%s reads %s as %s (%v), and writes %s", name, text, &back, err, layout.Append(nil, &v))
			}
		}
	})
}

func FuzzTime(f *testing.F) {
	f.Add("2024-02-29T23:59:59.123-03:30")
	f.Add("2100-02-29T00:00:00Z")
	f.Add("20240229235960")
	compact, _ := record.NewLayout("yyyyMMddHHmmss")
	f.Fuzz(func(t *testing.T, text string) {
		if v, err := record.Parse(record.Time, []byte(text)); err == nil && text != "" {
			if back, err := time.Parse(time.RFC3339, v.String()); err != nil || !back.Equal(v.Time()) || v.String()[:10] != text[:10] {
				t.Errorf("read as %s: %v", &v, err)
			}
		}
		var v record.Value
		if _, err := compact.Parse(&v, []byte(text)); err == nil && v.Time().Format("20060102150405") != text {
			t.Errorf("read as %s", &v)
		}
	})
}

func TestDigitsAgreesWithStrconv(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`[0-9]{0,10}[/:é ]?[0-9]{0,10}`).Draw(t, "text")
		buffer := []byte(text + rapid.StringMatching(`[,9]{0,8}`).Draw(t, "after"))
		want, err := strconv.ParseInt(text, 10, 64)
		if got, ok := record.Digits(slices.Clip(buffer)[:len(text)]); ok != (err == nil && len(text) <= 18) || ok && got != want {
			t.Errorf("got %d, %v", got, ok)
		}
	})
}

func exact(v record.Value) *big.Rat {
	r, _ := new(big.Rat).SetString(v.String())
	return r
}

func TestArithmeticIsExactOrRefused(t *testing.T) {
	number := rapid.Custom(func(t *rapid.T) record.Value {
		return record.Value{Int: rapid.Int64Min(-math.MaxInt64).Draw(t, "digits"), Scale: rapid.Uint8Max(record.MaxScale).Draw(t, "scale"), Kind: record.Decimal}
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b, scale := number.Draw(t, "a"), number.Draw(t, "b"), rapid.Uint8Max(6).Draw(t, "places")
		small := max(a.Int, -a.Int, b.Int, -b.Int) < 1e6 && max(a.Scale, b.Scale) <= 6
		same := func(name string, want *big.Rat, got record.Value, err error) {
			if err == nil && exact(got).Cmp(want) != 0 || err != nil && small {
				t.Fatalf("%s gives %s (%v), not %s", name, &got, err, want)
			}
		}
		back, err := record.Parse(record.Decimal, a.Append(nil))
		same("reading", exact(a), back, err)
		sum, err := record.Add(a, b)
		same("the sum", new(big.Rat).Add(exact(a), exact(b)), sum, err)
		product, err := record.Multiply(a, b)
		same("the product", new(big.Rat).Mul(exact(a), exact(b)), product, err)
		if record.Compare(a, b) != exact(a).Cmp(exact(b)) {
			t.Fatal("the order is wrong")
		}
		if b.Int != 0 {
			want, _ := new(big.Rat).SetString(new(big.Rat).Quo(exact(a), exact(b)).FloatString(int(scale)))
			quotient, err := record.Divide(a, b, scale, record.Nearest)
			same("the quotient", want, quotient, err)
		}
	})
}

func TestIntegersAreWrittenAsStrconvDoes(t *testing.T) {
	for _, near := range []int64{0, 1e4, 1e6, 1e7, 55555555, 1e8} {
		for n := near - 11_000; n < near+11_000; n++ {
			if v := record.IntValue(n); v.String() != strconv.FormatInt(n, 10) {
				t.Fatalf("%d is written as %s", n, &v)
			}
		}
	}
}
