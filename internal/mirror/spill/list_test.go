package spill

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestListGivesBackItsNames(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		l := NewList(dir)
		defer l.Close()
		var want, got [][]byte
		for i, size := range rapid.SliceOf(rapid.IntRange(0, 2*blockSize)).Draw(t, "sizes") {
			want = append(want, bytes.Repeat([]byte{byte(i)}, size))
			if err := l.Add(want[i]); err != nil {
				t.Fatal(err)
			}
		}
		err := l.Each(func(name []byte) error { got = append(got, bytes.Clone(name)); return nil })
		if err != nil || !slices.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("got %d names of %d, or others; error %v", len(got), len(want), err)
		}
	})
}
