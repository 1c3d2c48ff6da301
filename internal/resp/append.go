// Package resp finds, reads and writes the frames of the Redis protocol, RESP2 and RESP3.
// It works on byte slices in place, and allocates only for errors and inline commands.
package resp

import "strconv"

// AppendHeader appends a frame's first line: its type and a number.
func AppendHeader(dst []byte, kind byte, n int64) []byte {
	switch {
	case uint64(n) < 10:
		return append(dst, kind, '0'+byte(n), '\r', '\n')
	case uint64(n) < 100:
		return append(dst, kind, '0'+byte(n/10), '0'+byte(n%10), '\r', '\n')
	}
	return append(strconv.AppendInt(append(dst, kind), n, 10), '\r', '\n')
}

// AppendArray appends the header of an array. The caller appends its n elements.
func AppendArray(dst []byte, n int) []byte { return AppendHeader(dst, '*', int64(n)) }

// AppendInt appends an integer reply. An argument of a command is never an integer: see AppendBulkInt.
func AppendInt(dst []byte, n int64) []byte { return AppendHeader(dst, ':', n) }

// AppendBulk appends a binary-safe string.
func AppendBulk[T string | []byte](dst []byte, v T) []byte {
	return append(append(AppendHeader(dst, '$', int64(len(v))), v...), '\r', '\n')
}

// AppendBulkInt appends a string that holds n in decimal.
func AppendBulkInt(dst []byte, n int64) []byte {
	var digits [20]byte
	return AppendBulk(dst, strconv.AppendInt(digits[:0], n, 10))
}

// AppendCommand appends a whole command.
func AppendCommand(dst []byte, args ...string) []byte {
	dst = AppendArray(dst, len(args))
	for _, arg := range args {
		dst = AppendBulk(dst, arg)
	}
	return dst
}

// AppendError appends an error reply. Line breaks become spaces, so the text cannot end the frame.
func AppendError(dst []byte, text string) []byte {
	dst = append(dst, '-')
	for i := range len(text) {
		c := text[i]
		if c == '\r' || c == '\n' {
			c = ' '
		}
		dst = append(dst, c)
	}
	return append(dst, '\r', '\n')
}
