package grid

import (
	"strconv"
	"sync"

	"github.com/sidingdb/siding/internal/grid/server"
)

// Slots is the number of cluster hash slots.
const Slots = server.HashSlots

// crcTable is for CRC-16/XMODEM, the hash of the cluster specification.
var crcTable = func() (table [256]uint16) {
	const polynomial = 0x1021
	for i := range uint16(256) {
		crc := i << 8
		for range 8 {
			crc = crc<<1 ^ polynomial*(crc>>15)
		}
		table[i] = crc
	}
	return table
}()

// Slot returns the hash slot of a key. If there is anything between the key's first '{' and the
// next '}', that alone decides.
func Slot[T string | []byte](key T) int {
	var crc uint16
	for i := range len(key) {
		c := key[i]
		if c == '{' {
			return slotOfBraced(key, i)
		}
		crc = crc<<8 ^ crcTable[byte(crc>>8)^c]
	}
	return int(crc % Slots)
}

func slotOfBraced[T string | []byte](key T, open int) int {
	end := open + 1
	for end < len(key) && key[end] != '}' {
		end++
	}
	if end < len(key) && end > open+1 {
		key = key[open+1 : end]
	}
	var crc uint16
	for i := range len(key) {
		crc = crc<<8 ^ crcTable[byte(crc>>8)^key[i]]
	}
	return int(crc % Slots)
}

// Tag returns a hash tag that falls in the slot: the smallest number that does when written in
// base 36. Tags are part of stored key names, so this rule can never change.
func Tag(slot int) string { return tags()[slot] }

var tags = sync.OnceValue(func() *[Slots]string {
	var table [Slots]string
	var digits []byte
	for n, missing := int64(0), Slots; missing > 0; n++ {
		digits = strconv.AppendInt(digits[:0], n, 36)
		if slot := Slot(digits); table[slot] == "" {
			table[slot] = string(digits)
			missing--
		}
	}
	return &table
})
