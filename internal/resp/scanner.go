package resp

import (
	"bytes"
	"errors"
	"math"
)

// ErrProtocol means that the bytes are not RESP. Nothing that follows them can be trusted.
var ErrProtocol = errors.New("malformed RESP frame")

// maxDigits keeps every length far from overflow, also when the lengths of nested frames add up.
const maxDigits = 12

// A Scanner finds where a frame ends in a buffer that grows. The zero value is ready for use.
type Scanner struct {
	pos  int // where the first value that is not yet whole starts
	owed int // how many values the frame has after that one
}

// Scan returns the length of the frame that starts at buf[0], or 0 if it is incomplete. After 0, call
// it again with the same bytes and more: it goes on from the last whole value. After a length or an
// error it is ready for another frame.
func (s *Scanner) Scan(buf []byte) (int, error) {
	pos, owed := s.pos, s.owed
	for pos < len(buf) {
		next, children := step(buf, pos)
		if next < 0 {
			*s = Scanner{}
			return 0, ErrProtocol
		}
		if next == 0 {
			break
		}
		pos = next
		if owed += children - 1; owed < 0 {
			*s = Scanner{}
			return pos, nil
		}
	}
	s.pos, s.owed = pos, owed
	return 0, nil
}

// Awaited returns the length that the frame will have at least, after Scan has found it incomplete.
func (s *Scanner) Awaited(buf []byte) int { return awaited(buf, s.pos) }

// Likely is like Awaited, but takes the elements that an aggregate still lacks to be a little longer
// than its others. Its result is only a guess.
func (s *Scanner) Likely(buf []byte) int {
	least := s.Awaited(buf)
	if s.pos == 0 {
		return least
	}
	_, elements := step(buf, 0)
	if whole := elements - s.owed - 1; whole > 0 {
		return max(least, int(min(float64(s.pos)/float64(whole)*float64(elements)*17/16, math.MaxInt32)))
	}
	return least
}

// awaited returns where the string ends that starts at buf[pos], or len(buf) if that is not known.
func awaited(buf []byte, pos int) int {
	if pos < len(buf) && buf[pos] == '$' {
		if n, next := Length(buf, pos+1); next > 0 {
			return max(len(buf), next+n+len("\r\n"))
		}
	}
	return len(buf)
}

// step passes over one scalar, or the header of an aggregate, and returns where the next value starts
// and how many values belong to this one. next is 0 if bytes are missing and -1 if they are wrong.
func step(buf []byte, pos int) (next, children int) {
	kind := buf[pos]
	switch kind {
	case '$', '=', '!':
		n, next := Length(buf, pos+1)
		if next <= 0 || n < 0 {
			return next, 0
		}
		if next += n + 2; next > len(buf) {
			return 0, 0
		}
		if buf[next-2] != '\r' || buf[next-1] != '\n' {
			return -1, 0
		}
		return next, 0
	case '*', '~', '>':
		n, next := Length(buf, pos+1)
		return next, max(n, 0)
	case '%':
		n, next := Length(buf, pos+1)
		return next, 2 * max(n, 0)
	case '|': // Attributes belong to the value that follows them.
		n, next := Length(buf, pos+1)
		return next, 2*max(n, 0) + 1
	case '+', '-', ':', '_', '#', ',', '(':
		i := bytes.IndexByte(buf[pos:], '\n')
		if i < 0 {
			return 0, 0
		}
		if buf[pos+i-1] != '\r' {
			return -1, 0
		}
		return pos + i + 1, 0
	}
	return -1, 0
}

// Length reads the length, or the -1 of a null, that starts at buf[pos], and returns where the next
// line starts. next is 0 if bytes are missing and -1 if they are wrong.
func Length(buf []byte, pos int) (n, next int) {
	i := pos
	for ; i < len(buf) && buf[i]-'0' <= 9; i++ {
		if i-pos == maxDigits {
			return 0, -1
		}
		n = n*10 + int(buf[i]-'0')
	}
	if i > pos && i+1 < len(buf) && buf[i] == '\r' && buf[i+1] == '\n' {
		return n, i + 2
	}
	end := "\r\n"
	if i == pos {
		end = "-1\r\n"
	}
	rest := buf[i:min(len(buf), i+len(end))]
	switch {
	case string(rest) != end[:len(rest)]:
		return 0, -1
	case len(rest) < len(end):
		return 0, 0
	}
	return -1, i + len(end)
}
