package mirror

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestArenaKeepsItsStringsApart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var a arena
		for range 2 {
			var want, got [][]byte
			total := 0
			for i, size := range rapid.SliceOf(rapid.IntRange(0, 2*maxArenaString)).Draw(t, "sizes") {
				level := a.arenaLevel
				a.keep(bytes.Repeat([]byte{0xff}, size))
				a.arenaLevel = level
				want, total = append(want, bytes.Repeat([]byte{byte(i)}, size)), total+size
				got = append(got, a.join(want[i][:size/2], want[i][size/2:]))
			}
			if !slices.EqualFunc(got, want, bytes.Equal) || a.size != total {
				t.Fatalf("strings were overwritten, or %d bytes were counted as %d", total, a.size)
			}
			a.reset()
		}
	})
}
