package proxy

import (
	"bytes"
	"testing"

	"github.com/sidingdb/siding/internal/resp"
)

func TestALongValueTakesLittleMoreThanItsSizeToGather(t *testing.T) {
	const piece = 256 << 10
	frame := resp.AppendCommand(nil, "SET", "key", string(bytes.Repeat([]byte{'v'}, 40<<20)), "EX", "10")
	var b buffer
	var scanner resp.Scanner
	allocated := 0
	for from := 0; from < len(frame); from += piece {
		for _, step := range []func(){
			func() { b.add(frame[from:min(from+piece, len(frame))]) },
			func() { _, _ = scanner.Scan(b.bytes()); b.expect(scanner.Awaited(b.bytes())) },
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
