package spool

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/sidingdb/siding/internal/cdr/disk"
)

func TestASpoolGivesBackWhatWasAddedWhateverItsBudget(t *testing.T) {
	for _, chunks := range []int{0, 2, 100} {
		budget, source := NewBudget(chunks*chunkSize), rand.NewChaCha8([32]byte{1})
		s := New(budget, 2*chunkSize, func() (*disk.File, error) { return disk.Disk{}.Scratch(filepath.Join(t.TempDir(), "scratch")) })
		var records [][]byte
		var starts []Position
		for _, size := range []int{0, 10, chunkSize - 22, 1, 700_000, 700_000, 2 * chunkSize, 5, 700_000, 9} {
			record := append(binary.LittleEndian.AppendUint32(nil, uint32(size)), make([]byte, size)...)
			_, _ = source.Read(record[4:])
			at, err := s.Add(record)
			if err != nil {
				t.Fatal(err)
			}
			records, starts = append(records, record), append(starts, at)
		}
		for i, at := range starts {
			if got, err := s.Get(at); err != nil || !bytes.Equal(got, records[i][4:]) {
				t.Errorf("with %d chunks, record %d comes back wrong: %v", chunks, i, err)
			}
			var rest []byte
			err := s.Each(at, s.End(), func(some []byte) error {
				rest = append(rest, some...)
				return nil
			})
			if err != nil || !bytes.Equal(rest, bytes.Join(records[i:], nil)) {
				t.Errorf("with %d chunks, the records from %d come back wrong: %v", chunks, i, err)
			}
		}
		if s.Close(); budget.left != chunks {
			t.Errorf("%d of %d chunks were given back", budget.left, chunks)
		}
	}
}
