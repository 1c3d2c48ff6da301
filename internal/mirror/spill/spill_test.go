package spill

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func text(r *Record) string {
	return fmt.Sprintf("%d %d %q %q %q", r.Slot, r.Kind, r.Key, r.Field, r.Value)
}

func records(slots int) *rapid.Generator[[]Record] {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Record {
		key := rapid.IntRange(0, 40).Draw(t, "key")
		size := rapid.SampledFrom([]int{0, 1, 20, 20, 20, 300, LongValue - 1, blockSize, maxReadSize + 1}).Draw(t, "size")
		return Record{
			Slot: key * 7919 % slots, Kind: Kind(rapid.IntRange(1, 2).Draw(t, "kind")),
			Key:   bytes.Repeat([]byte{byte(key)}, key),
			Field: rapid.SliceOfN(rapid.ByteMax(2), 0, 2).Draw(t, "field"),
			Value: bytes.Repeat([]byte{rapid.Byte().Draw(t, "value")}, size),
		}
	}), 0, 60)
}

func TestSorterGivesEveryRecordBackGrouped(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		s := NewSorter(dir)
		defer s.Close()
		s.runSize = rapid.SampledFrom([]int{1, 1000, 1 << 20}).Draw(t, "run size")
		s.ByField = rapid.Bool().Draw(t, "by field")
		want := map[string]int{}
		for _, r := range records(5).Draw(t, "records") {
			want[text(&r)]++
			if err := s.Add(&r); err != nil {
				t.Fatal(err)
			}
		}
		got := collect(t, s, text)
		if !maps.Equal(got, want) {
			t.Fatalf("got %d distinct records, want %d", len(got), len(want))
		}
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Fatalf("a crash would leave %v", left)
		}
	})
}

// collect counts a sorter's records by name, and fails unless they are in order.
func collect(t interface{ Fatal(...any) }, s *Sorter, name func(*Record) string) map[string]int {
	got, closed, slot, key := map[string]int{}, map[string]bool{}, 0, "\xffnone"
	var field string
	var kind Kind
	err := s.Each(func(r *Record) error {
		if s.ByField && string(r.Key) == key && (string(r.Field) < field || string(r.Field) == field && r.Kind < kind) {
			return fmt.Errorf("field %q of key %q is out of order", r.Field, r.Key)
		}
		field, kind = string(r.Field), r.Kind
		if r.Slot < slot || closed[string(r.Key)] {
			return fmt.Errorf("key %q of slot %d is out of order", r.Key, r.Slot)
		}
		if string(r.Key) != key {
			closed[key], slot, key = true, r.Slot, string(r.Key)
		}
		got[name(r)]++
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return got
}

// Among this many keys in one slot, hundreds of pairs have the same rank.
func TestKeysOfOneRankStayApart(t *testing.T) {
	const keys, repeats = 100_000, 3
	s := NewSorter(t.TempDir())
	defer s.Close()
	for i := range keys * repeats {
		if err := s.Add(&Record{Key: fmt.Append(nil, i%keys)}); err != nil {
			t.Fatal(err)
		}
	}
	if got := collect(t, s, func(r *Record) string { return string(r.Key) }); len(got) != keys || got["7"] != repeats {
		t.Errorf("got %d keys, and one of them %d times", len(got), got["7"])
	}
}

func TestLongValuesAreInMemoryOneAtATime(t *testing.T) {
	const values, size = 16, firstRunSize
	s := NewSorter(t.TempDir())
	defer s.Close()
	value := make([]byte, size)
	for i := range values {
		if err := s.Add(&Record{Slot: i, Kind: Present, Value: value}); err != nil {
			t.Fatal(err)
		}
	}
	var memory runtime.MemStats
	err := s.Each(func(r *Record) error {
		if r.Slot == 0 {
			runtime.GC()
			runtime.ReadMemStats(&memory)
		}
		return nil
	})
	if err != nil || memory.HeapAlloc > values*size/2 {
		t.Errorf("%d bytes are in use at the first value; error %v", memory.HeapAlloc, err)
	}
}

func TestAFailedSpillIsReported(t *testing.T) {
	notADir := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(notADir, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	big := &Record{Key: []byte("k"), Value: make([]byte, firstRunSize)}
	s, o := NewSorter(notADir), NewOverlay(notADir, 1)
	defer s.Close()
	defer o.Close()
	if err := s.Add(big); err == nil || !strings.Contains(err.Error(), notADir) {
		t.Errorf("a long value gave %v", err)
	}
	s.runSize = 1
	_, _ = s.Add(&Record{}), s.Add(&Record{})
	if err := s.Each(func(*Record) error { return nil }); err == nil || !strings.Contains(err.Error(), notADir) {
		t.Errorf("the sorter gave %v", err)
	}
	o.Add(big)
	if _, err := o.Changes(0, big.Key); err == nil {
		t.Error("the overlay lost a change without a word")
	}
}

func TestOverlayKeepsTheLastChangeOfEachField(t *testing.T) {
	const slots = 1000
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		o := NewOverlay(dir, slots)
		defer o.Close()
		latest := map[string]map[string]string{}
		add := func(records []Record) {
			for _, r := range records {
				if o.Add(&r); latest[string(r.Key)] == nil {
					latest[string(r.Key)] = map[string]string{}
				}
				latest[string(r.Key)][string(r.Field)] = text(&r)
			}
		}
		keys := map[int][]byte{}
		for key := range 41 {
			keys[key*7919%slots] = bytes.Repeat([]byte{byte(key)}, key)
		}
		for slot := range slots {
			if slot%400 == 0 {
				add(records(slots).Draw(t, "changes"))
			}
			key, ok := keys[slot]
			if !ok {
				continue
			}
			changes, err := o.Changes(slot, key)
			got := map[string]string{}
			for _, c := range changes {
				got[string(c.Field)] = text(&c)
			}
			if err != nil || !maps.Equal(got, latest[string(key)]) {
				t.Fatalf("slot %d has %d changes, want %d; error %v", slot, len(got), len(latest[string(key)]), err)
			}
		}
	})
}
