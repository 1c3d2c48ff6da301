package view

import (
	"bytes"
	"cmp"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sidingdb/siding/internal/resp"
)

func TestRanksCompareAsCompositeKeysDo(t *testing.T) {
	t.Parallel()
	labels := []string{"low", "high", "a:b"}
	d := Descriptor{PrimaryKey: []Column{{Kind: Text}, {Kind: Enum, Labels: labels}, {Kind: Number}}}
	key := rapid.Custom(func(t *rapid.T) [][]byte {
		return [][]byte{
			rapid.SliceOfN(rapid.SampledFrom([]byte("\x00\x01:\\\xff")), 0, 2).Draw(t, "text"),
			[]byte(rapid.SampledFrom(labels).Draw(t, "label")),
			[]byte(rapid.StringMatching(`-?(0|[1-9][019]{0,22})(\.[019]{1,4})?(e[-+]?[0-9]{1,2})?`).Draw(t, "number")),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		keys := rapid.SliceOfN(key, 20, 20).Draw(t, "keys")
		for _, a := range keys {
			for _, b := range keys {
				// Sharing leading columns makes the later ones decide.
				for shared := range 3 {
					b := slices.Concat(a[:shared], b[shared:])
					x, _ := new(big.Rat).SetString(string(a[2]))
					y, _ := new(big.Rat).SetString(string(b[2]))
					want := cmp.Or(bytes.Compare(a[0], b[0]),
						cmp.Compare(slices.Index(labels, string(a[1])), slices.Index(labels, string(b[1]))), x.Cmp(y))
					got := bytes.Compare(d.appendRank(nil, AppendKey(nil, a...)), d.appendRank(nil, AppendKey(nil, b...)))
					if want != 0 && got != want {
						t.Fatalf("%q and %q compare as %d, want %d", a, b, got, want)
					}
				}
			}
		}
	})
}

func TestValuesWithoutAnOrdinaryPlace(t *testing.T) {
	t.Parallel()
	for kind, ascending := range map[Kind][]string{
		Number: {"-Infinity", "-1e300", "0", "1e300", "Infinity", "NaN"},
		Enum:   {"z", "y", "added", "later"},
	} {
		column := Column{Kind: kind, Labels: []string{"z", "y"}}
		for i := 1; i < len(ascending); i++ {
			if bytes.Compare(column.appendRank(nil, []byte(ascending[i-1])), column.appendRank(nil, []byte(ascending[i]))) >= 0 {
				t.Errorf("%s does not come before %s", ascending[i-1], ascending[i])
			}
		}
	}
}

func TestSpelling(t *testing.T) {
	t.Parallel()
	const id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	for kind, spellings := range map[Kind]map[string]string{
		Text:   {"A  ": "A  ", "007": "007"},
		Padded: {" a  ": " a", "  ": ""},
		UUID:   {"A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11": id, "{a0eebc999c0b4ef8bb6d6bb9bd380a11}": id, "A0": "A0"},
		Number: {"+007": "7", "-0": "0", "-0.00": "0", "-.50": "-0.5", "7.0": "7", "100": "100", "NaN": "NaN", "-": "-", "": ""},
	} {
		for given, want := range spellings {
			if got := (&Column{Kind: kind}).spell([]byte(given)); string(got) != want {
				t.Errorf("%s %q is spelled %q, want %q", kind, given, got, want)
			}
		}
	}
}

func TestNumbersAreSpelledToTheColumnsScale(t *testing.T) {
	t.Parallel()
	for scale, spellings := range map[int]map[string]string{
		2: {"1.5": "1.50", "1.500": "1.50", "10": "10.00", "-0": "0.00", "1.505": "1.505", "NaN": "NaN"},
		0: {"1.5": "1.5", "+1.50": "1.5", "100.0": "100"},
	} {
		for given, want := range spellings {
			if got := (&Column{Kind: Number, Scale: scale}).spell([]byte(given)); string(got) != want {
				t.Errorf("at scale %d, %q is spelled %q, want %q", scale, given, got, want)
			}
		}
	}
}

func FuzzNumbersKeepTheirValueWhenSpelled(f *testing.F) {
	for _, seed := range []string{"+007.50", "-0", "1e-5", "-Infinity", ".", "0e0"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		if spelled := spellNumber(value, len(value)%4); !bytes.Equal(appendNumberRank(nil, value), appendNumberRank(nil, spelled)) {
			t.Errorf("%q is spelled %q", value, spelled)
		}
	})
}

func TestRowsComeOutInOrderAndOnce(t *testing.T) {
	t.Parallel()
	d := &Descriptor{PrimaryKey: []Column{{Kind: Text}}}
	rapid.Check(t, func(t *rapid.T) {
		start := rapid.StringMatching(`[ab]{0,12}`).Draw(t, "start")
		var set rowSet
		var fields []string
		for _, end := range rapid.SliceOf(rapid.StringMatching(`(aaaaaaa)?[\x00ab]{0,4}`)).Draw(t, "ends") {
			fields = append(fields, start+end)
			set.add(d, []byte(start+end), []byte(start+end))
		}
		slices.Sort(fields)
		if got, want := string(set.flush(nil)), "["+strings.Join(slices.Compact(fields), ",")+"]"; got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func BenchmarkOrderingAKey(b *testing.B) {
	d := &Descriptor{PrimaryKey: []Column{{Kind: Number}}}
	for _, rows := range []int{8, 30_000, 300_000} {
		hash := resp.AppendArray(nil, 2*rows)
		for _, id := range rand.New(rand.NewPCG(1, 1)).Perm(rows) {
			hash = resp.AppendBulk(resp.AppendBulk(hash, strconv.Itoa(id)), strings.Repeat("x", 190))
		}
		b.Run(strconv.Itoa(rows), func(b *testing.B) {
			var dst []byte
			for b.Loop() {
				f := newFetch(&published{Descriptor: d})
				dst = f.appendHash(dst[:0], hash)
				f.release()
			}
		})
	}
}
