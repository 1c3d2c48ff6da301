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
			key, field := bytes.Repeat([]byte{byte(i)}, size), bytes.Repeat([]byte{^byte(i)}, size%7)
			want = append(want, key, field)
			if err := l.Add(key, field); err != nil {
				t.Fatal(err)
			}
		}
		err := l.Each(func(key, field []byte) error { got = append(got, bytes.Clone(key), bytes.Clone(field)); return nil })
		if err != nil || !slices.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("got %d names of %d, or others; error %v", len(got), len(want), err)
		}
	})
}
