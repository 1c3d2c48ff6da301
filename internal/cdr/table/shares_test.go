package table

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"testing"
)

func TestSharesGiveTheSameTableAsOneReader(t *testing.T) {
	random, spec := rand.New(rand.NewPCG(1, 1)), Spec{Match: "prefix", Country: "86"}
	plain := []byte("prefix,province,city\n")
	for _, i := range random.Perm(3000) {
		plain = fmt.Appendf(plain, "%d,p%d, 城%d\n", []int{1_300_000, 15_000}[i%2]+i, random.IntN(9), random.IntN(40))
	}
	for ending, shared := range map[string]bool{
		"": true, "19,a,b": true, "1300000,other,row\n": false, "19,\"a\",b\n": false, "19,a,b\r\n": true, "19,a\r,b\n": false, "\n\n": false, "+44,a,b\n": false, "19,a\n": false, "19,\xff,b\n": false,
	} {
		content := append(bytes.Clone(plain), ending...)
		for count := int64(2); count <= maxShares; count++ {
			got := parseShares(io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content))), spec, count)
			if (got != nil) != shared {
				t.Fatalf("with %q at its end, %d shares give a table: %t", ending, count, got != nil)
			}
			if want, _ := Read(bytes.NewReader(content), spec); shared && !reflect.DeepEqual(got, want) {
				t.Errorf("with %q at its end, %d shares give another table", ending, count)
			}
		}
	}
}
