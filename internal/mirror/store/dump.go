package store

import (
	"encoding/binary"
	"hash/crc64"
	"math"
	"math/bits"
	"slices"

	"github.com/sidingdb/siding/internal/resp"
)

// RESTORE takes a hash in the form that the server keeps in memory, a listpack, and so costs it a
// fraction of what HSET does. Version 10 of the format came with Redis 7.0; later servers read it.
const (
	dumpVersion      = 10
	dumpHashListpack = 16
	dumpLength32     = 0x80

	listpackHeader = 6
	listpackEnd    = 0xFF
)

// maxDumpText is the longest name or value in a dump. Servers disagree on how to end an entry of
// 16,383 bytes, and with texts that long HSET costs no more.
const maxDumpText = 16000

// dumpable reports whether appendDump can encode the fields.
func dumpable(fields []Field) bool {
	return len(fields) > 0 && !slices.ContainsFunc(fields, func(f Field) bool {
		return max(len(f.Name), len(f.Value)) > maxDumpText
	})
}

// appendDump appends, as a RESP string, the argument of RESTORE for a hash with the given fields.
func appendDump(dst []byte, fields []Field) []byte {
	size := listpackHeader + 1
	for i := range fields {
		size += entrySize(fields[i].Name) + entrySize(fields[i].Value)
	}
	const envelope = 1 + 5 + 2 + 8 // type, length, version, checksum
	dst = resp.AppendHeader(dst, '$', int64(size+envelope))
	start := len(dst)
	dst = binary.BigEndian.AppendUint32(append(dst, dumpHashListpack, dumpLength32), uint32(size))
	dst = binary.LittleEndian.AppendUint32(dst, uint32(size))
	dst = binary.LittleEndian.AppendUint16(dst, uint16(min(2*len(fields), math.MaxUint16))) // The most means "count them".
	for i := range fields {
		dst = appendEntry(appendEntry(dst, fields[i].Name), fields[i].Value)
	}
	dst = binary.LittleEndian.AppendUint16(append(dst, listpackEnd), dumpVersion)
	dst = binary.LittleEndian.AppendUint64(dst, checksum(dst[start:]))
	return append(dst, '\r', '\n')
}

// appendHead appends the encoding that starts a listpack entry, and returns the text to follow it.
// Like the server, it stores a decimal integer as a number.
func appendHead(dst, text []byte) (head, rest []byte) {
	if n, ok := resp.ParseInt(text); ok {
		switch {
		case 0 <= n && n < 1<<7:
			return append(dst, byte(n)), nil
		case -1<<12 <= n && n < 1<<12:
			return append(dst, 0xC0|byte(n>>8)&0x1F, byte(n)), nil
		}
		kind, width := byte(0xF4), 8
		if needed := bits.Len64(uint64(n^n>>63))/8 + 1; needed <= 4 {
			kind, width = 0xF1+byte(needed-2), needed
		}
		dst = binary.LittleEndian.AppendUint64(append(dst, kind), uint64(n))
		return dst[:len(dst)-8+width], nil
	}
	switch n := len(text); {
	case n < 1<<6:
		return append(dst, 0x80|byte(n)), text
	case n < 1<<12:
		return append(dst, 0xE0|byte(n>>8), byte(n)), text
	default:
		return binary.LittleEndian.AppendUint32(append(dst, 0xF0), uint32(n)), text
	}
}

func entrySize(text []byte) int {
	var scratch [9]byte
	head, rest := appendHead(scratch[:0], text)
	n := len(head) + len(rest)
	if n < 1<<7 {
		return n + 1
	}
	return n + 2
}

func appendEntry(dst, text []byte) []byte {
	start := len(dst)
	dst, rest := appendHead(dst, text)
	dst = append(dst, rest...)
	// The entry's length follows it, seven bits a byte, to be read backwards.
	n := len(dst) - start
	if n < 1<<7 {
		return append(dst, byte(n))
	}
	return append(dst, byte(n>>7), byte(n)|0x80)
}

// jones is the reflected polynomial of the server's CRC-64.
const jones = 0x95AC9329AC4BC9B5

// checksumTables lets checksum take 16 bytes a step. hash/crc64 keeps such tables only for its own
// two polynomials, and would take a quarter of a load's time.
var checksumTables = func() (t [16]crc64.Table) {
	t[0] = *crc64.MakeTable(jones)
	for k := 1; k < len(t); k++ {
		for i, crc := range t[k-1] {
			t[k][i] = t[0][byte(crc)] ^ crc>>8
		}
	}
	return t
}()

func checksum(b []byte) (crc uint64) {
	t := &checksumTables
	for ; len(b) >= 16; b = b[16:] {
		x := crc ^ binary.LittleEndian.Uint64(b)
		crc = t[7][b[8]] ^ t[6][b[9]] ^ t[5][b[10]] ^ t[4][b[11]] ^ t[3][b[12]] ^ t[2][b[13]] ^ t[1][b[14]] ^ t[0][b[15]] ^
			t[15][byte(x)] ^ t[14][byte(x>>8)] ^ t[13][byte(x>>16)] ^ t[12][byte(x>>24)] ^
			t[11][byte(x>>32)] ^ t[10][byte(x>>40)] ^ t[9][byte(x>>48)] ^ t[8][x>>56]
	}
	for _, c := range b {
		crc = t[0][byte(crc)^c] ^ crc>>8
	}
	return crc
}
