package grid

import (
	"bytes"
	"strconv"
	"strings"
	"sync"

	"github.com/sidingdb/siding/internal/grid/server"
)

// Slots is the number of cluster hash slots.
const Slots = server.HashSlots

// crcTables[n][b] is the CRC-16/XMODEM, the hash of the cluster specification, of the byte b and n
// zero bytes. With them the look-ups for eight bytes do not have to wait for each other.
var crcTables = func() (tables [8][256]uint16) {
	const polynomial = 0x1021
	for b := range uint16(256) {
		crc := b << 8
		for n := range tables {
			for range 8 {
				crc = crc<<1 ^ polynomial*(crc>>15)
			}
			tables[n][b] = crc
		}
	}
	return tables
}()

// Slot returns the hash slot of a key. If there is anything between the key's first '{' and the
// next '}', that alone decides.
func Slot[T string | []byte](key T) int {
	if open := indexByte(key, '{'); open >= 0 {
		if length := indexByte(key[open+1:], '}'); length > 0 {
			key = key[open+1 : open+1+length]
		}
	}
	t := &crcTables
	var crc uint16
	for ; len(key) >= 8; key = key[8:] {
		crc = t[7][key[0]^byte(crc>>8)] ^ t[6][key[1]^byte(crc)] ^ t[5][key[2]] ^ t[4][key[3]] ^
			t[3][key[4]] ^ t[2][key[5]] ^ t[1][key[6]] ^ t[0][key[7]]
	}
	for i := range len(key) {
		crc = crc<<8 ^ t[0][byte(crc>>8)^key[i]]
	}
	return int(crc % Slots)
}

func indexByte[T string | []byte](key T, c byte) int {
	if text, ok := any(key).(string); ok {
		return strings.IndexByte(text, c)
	}
	return bytes.IndexByte([]byte(key), c)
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
