package grid_test

import (
	"crypto/sha256"
	"encoding/hex"
	"testing"

	"github.com/sidingdb/siding/internal/grid"
)

func TestTagsFallInTheirSlotsAndNeverChange(t *testing.T) {
	t.Parallel()
	digest := sha256.New()
	for slot := range grid.Slots {
		tag := grid.Tag(slot)
		if got := grid.Slot("siding:{" + tag + "}:x"); got != slot {
			t.Fatalf("tag %q of slot %d falls in slot %d", tag, slot, got)
		}
		digest.Write([]byte(tag + "\n"))
	}
	const stored = "310d5916719b3a0ad22a1c3725c8e111862ca55941e8ff28af8ce3a745e2b88c"
	if got := hex.EncodeToString(digest.Sum(nil)); got != stored {
		t.Errorf("the tags have digest %s; grids in use have keys named by tags with digest %s", got, stored)
	}
}

func TestSlotsOfKeysOfEveryLengthEqualABitwiseCRC(t *testing.T) {
	t.Parallel()
	var key []byte
	var crc uint16
	for i := range 100 {
		if grid.Slot(key) != int(crc%grid.Slots) || grid.Slot(string(key)) != grid.Slot(key) {
			t.Fatalf("key %q falls in slot %d, not %d", key, grid.Slot(key), crc%grid.Slots)
		}
		c := byte(i * 38) // Even, so never a brace.
		key, crc = append(key, c), crc^uint16(c)<<8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
	}
}
