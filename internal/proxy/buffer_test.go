package proxy

import (
	"bytes"
	"slices"
	"testing"

	"github.com/sidingdb/siding/internal/resp"
)

func TestALongValueTakesLittleMoreThanItsSizeToGather(t *testing.T) {
	const piece = 256 << 10
	oneString := resp.AppendCommand(nil, "SET", "key", string(bytes.Repeat([]byte{'v'}, 40<<20)), "EX", "10")
	manyStrings := resp.AppendCommand(nil, slices.Repeat([]string{"field", string(make([]byte, 180))}, 200_000)...)
	for _, frame := range [][]byte{oneString, manyStrings} {
		var b buffer
		var scanner resp.Scanner
		allocated := 0
		for from := 0; from < len(frame); from += piece {
			for _, step := range []func(){
				func() { b.add(frame[from:min(from+piece, len(frame))]) },
				func() { _, _ = scanner.Scan(b.bytes()); b.expect(scanner.Likely(b.bytes())) },
			} {
				before := cap(b.data)
				if step(); cap(b.data) != before {
					allocated += cap(b.data)
				}
			}
			if from == 0 && allocated > 2*piece {
				t.Fatalf("a header and %d bytes were given %d", piece, allocated)
			}
		}
		if !bytes.Equal(b.bytes(), frame) || allocated > len(frame)*4/3 {
			t.Errorf("%d bytes were allocated for %d, or those were garbled", allocated, len(frame))
		}
	}
}
