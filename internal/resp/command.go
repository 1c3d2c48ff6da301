package resp

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
)

// maxInline is the longest inline command, as on the server.
const maxInline = 64 << 10

// Limits bound one command.
type Limits struct {
	// Args counts the arguments, the name included.
	Args int
	// Value is the size of one argument, and Total that of the whole command, in bytes.
	Value, Total int
}

// A CommandScanner cuts a client's stream into commands. It is no more lenient than a server, so a
// frame that it accepts cannot break the connection that it is passed on to. The zero value is ready.
type CommandScanner struct {
	pos  int // where the first argument that is not yet whole starts
	owed int // how many arguments are left, that one included
}

// Scan reads the array that starts at buf[0]. It returns its arguments in args[:0] and its length,
// which is 0 if it is incomplete: then call again with the same bytes and more. A command over the
// limits fails as soon as its header says so. Errors are worded for the client.
func (s *CommandScanner) Scan(buf []byte, args [][]byte, limits *Limits) ([][]byte, int, error) {
	args = args[:0]
	pos, owed := s.pos, s.owed
	resumed := pos > 0
	if !resumed {
		switch owed, pos = commandLength(buf, 1); {
		case pos < 0:
			return args, 0, errors.New("invalid multibulk length")
		case pos == 0:
			return args, 0, nil
		case owed > limits.Args:
			return args, 0, fmt.Errorf("a command may have up to %d arguments", limits.Args)
		}
	}
	for ; owed > 0 && pos < len(buf); owed-- {
		if buf[pos] != '$' {
			return args, 0, fmt.Errorf("expected '$', got %q", buf[pos])
		}
		n, start := commandLength(buf, pos+1)
		end := start + n
		switch {
		case start < 0 || n < 0:
			return args, 0, errors.New("invalid bulk length")
		case n > limits.Value:
			return args, 0, fmt.Errorf("a value may have up to %d bytes", limits.Value)
		case end > limits.Total:
			return args, 0, fmt.Errorf("a command may have up to %d bytes", limits.Total)
		case start == 0 || end+2 > len(buf):
			s.pos, s.owed = pos, owed
			return args, 0, nil
		case buf[end] != '\r' || buf[end+1] != '\n':
			return args, 0, errors.New("a value is longer than its header says")
		}
		args = append(args, buf[start:end])
		pos = end + 2
	}
	if owed > 0 {
		s.pos, s.owed = pos, owed
		return args, 0, nil
	}
	if resumed { // The bytes may have moved, so the earlier arguments are found again, once.
		*s = CommandScanner{}
		return s.Scan(buf, args, limits)
	}
	return args, pos, nil
}

// Awaited returns the length that the command will have at least, after Scan has found it incomplete.
func (s *CommandScanner) Awaited(buf []byte) int { return awaited(buf, s.pos) }

// commandLength is Length without leading zeros, which servers refuse.
func commandLength(buf []byte, pos int) (n, next int) {
	if b := buf[pos:]; len(b) >= 4 && b[0]-'1' < 9 {
		if b[1] == '\r' && b[2] == '\n' {
			return int(b[0] - '0'), pos + 3
		}
		if b[1]-'0' <= 9 && b[2] == '\r' && b[3] == '\n' {
			return int(b[0]-'0')*10 + int(b[1]-'0'), pos + 4
		}
	}
	if n, next = Length(buf, pos); next > pos+3 && buf[pos] == '0' {
		return 0, -1
	}
	return n, next
}

// AppendInline reads the inline command that starts at buf[0] and appends it to dst as an array.
// It also returns the length of the line, which is 0 if the line is incomplete.
func AppendInline(dst, buf []byte) ([]byte, int, error) {
	end := bytes.IndexByte(buf[:min(len(buf), maxInline)], '\n')
	if end < 0 {
		if len(buf) >= maxInline {
			return dst, 0, errors.New("too big inline request")
		}
		return dst, 0, nil
	}
	var words [][]byte
	for line := buf[:end]; ; {
		if line = bytes.TrimLeft(line, spaces); len(line) == 0 {
			break
		}
		word, rest, ok := cutWord(line)
		if !ok {
			return dst, 0, errors.New("unbalanced quotes in request")
		}
		words, line = append(words, word), rest
	}
	dst = AppendArray(dst, len(words))
	for _, word := range words {
		dst = AppendBulk(dst, word)
	}
	return dst, end + 1, nil
}

const spaces = " \t\r\v\f"

// cutWord reads a word, which may end in a quoted part.
func cutWord(line []byte) (word, rest []byte, ok bool) {
	i := bytes.IndexAny(line, " \t\r\"'")
	if i < 0 {
		return line, nil, true
	}
	quote := line[i]
	if quote != '"' && quote != '\'' {
		return line[:i], line[i:], true
	}
	word = bytes.Clone(line[:i])
	for rest = line[i+1:]; len(rest) > 0; {
		c, n := rest[0], 1
		switch {
		case c == quote:
			return word, rest[1:], len(rest) == 1 || bytes.ContainsAny(rest[1:2], spaces)
		case c == '\\' && len(rest) > 1 && (quote == '"' || rest[1] == '\''):
			c, n = unescape(rest)
		}
		word, rest = append(word, c), rest[n:]
	}
	return nil, nil, false
}

// unescape reads the escape that starts with the backslash at text[0], and returns its length too.
func unescape(text []byte) (byte, int) {
	if text[1] == 'x' && len(text) >= 4 {
		if c, err := strconv.ParseUint(string(text[2:4]), 16, 8); err == nil {
			return byte(c), 4
		}
	}
	if i := bytes.IndexByte([]byte("nrtba"), text[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return text[1], 2
}
