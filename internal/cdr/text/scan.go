package text

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// ErrTooLong is the error of a line that is longer than a Scanner's limit.
var ErrTooLong = errors.New("a line is too long")

// A Line is one record of a text file. With quotes it may span several lines.
type Line struct {
	// Data has no final line break, and is valid until the next call to the Scanner.
	Data []byte
	// Number counts the file's lines from 1, and Offset its bytes from 0.
	Number, Offset int64
	// Unended is set if the file ends here with no line break.
	Unended bool
}

// A Scanner cuts a stream into records, and passes over blank ones.
type Scanner struct {
	source *bufio.Reader
	// dialect is nil if the records have no cells.
	dialect *Dialect
	limit   int

	// window is all that source holds beyond the taken bytes, and starts at offset.
	window []byte
	taken  int
	offset int64
	ended  bool

	lineBreak byte
	lines     int64
	// Lines that start before singleUntil are records by themselves: they have no quotes, or are known
	// not to make up a well-quoted record, and to try again from each would take quadratic time.
	singleUntil int64
}

// NewScanner returns a scanner of records of up to limit bytes. The source's buffer must be larger.
func NewScanner(source *bufio.Reader, d *Dialect, limit int) *Scanner {
	return &Scanner{source: source, dialect: d, limit: limit}
}

func (s *Scanner) fill() error {
	_, _ = s.source.Discard(s.taken) // These bytes are in the buffer.
	var err error
	s.taken = 0
	if s.window, err = s.source.Peek(s.source.Size()); errors.Is(err, io.EOF) {
		s.ended, err = true, nil
	}
	if s.lineBreak == 0 {
		s.lineBreak = lineBreakOf(s.window)
	}
	if d := s.dialect; d != nil && !d.special(s.window) {
		s.singleUntil = s.offset + int64(bytes.LastIndexByte(s.window, s.lineBreak))
	}
	return err
}

// lineBreakOf returns the byte that ends the lines of a file. Some spreadsheets still use a carriage
// return alone, and keep the line feed for breaks within cells.
func lineBreakOf(start []byte) byte {
	first := bytes.IndexAny(start, "\r\n")
	if first < 0 || start[first] == '\n' || bytes.Count(start[:first], []byte(`"`))%2 == 1 ||
		bytes.HasPrefix(bytes.TrimLeft(start[first:], "\r"), []byte("\n")) ||
		bytes.Count(start, []byte("\r")) < bytes.Count(start, []byte("\n")) {
		return '\n'
	}
	return '\r'
}

// Next reads the next record into line, or returns io.EOF.
func (s *Scanner) Next(line *Line) error {
	for {
		if len(s.window) <= s.limit+len("\r\n") && !s.ended {
			if err := s.fill(); err != nil {
				return err
			}
		}
		if len(s.window) == 0 {
			return io.EOF
		}
		line.Number, line.Offset = s.lines+1, s.offset
		end := s.lineEnd(0)
		if d := s.dialect; d != nil && s.offset >= s.singleUntil && d.mayContinue(s.window[:end]) {
			end = s.quotedEnd(end)
			s.lines += int64(bytes.Count(s.window[:end], []byte{s.lineBreak}))
		}
		data := s.window[:end]
		for len(data) > 0 && data[len(data)-1] == '\r' {
			data = data[:len(data)-1]
		}
		if len(data) > s.limit || end == len(s.window) && !s.ended {
			return ErrTooLong
		}
		line.Data, line.Unended = data, end == len(s.window)
		end = min(end+1, len(s.window))
		s.window, s.taken, s.offset = s.window[end:], s.taken+end, s.offset+int64(end)
		s.lines++
		if !s.blank(data) {
			return nil
		}
	}
}

func (s *Scanner) lineEnd(from int) int {
	if i := bytes.IndexByte(s.window[from:], s.lineBreak); i >= 0 {
		return from + i
	}
	return len(s.window)
}

// mayContinue reports whether a line may end within a cell.
func (d *Dialect) mayContinue(line []byte) bool {
	return d.Quote != 0 && bytes.Count(line, []byte{d.Quote})%2 == 1 || d.Escape != 0 && bytes.IndexByte(line, d.Escape) >= 0
}

// quotedEnd returns the end of a record that may have line breaks within its cells. If its quoting is
// wrong, the record is its first line alone, so that one stray quote costs one record.
func (s *Scanner) quotedEnd(firstEnd int) int {
	d, window := s.dialect, s.window[:min(len(s.window), s.limit+len("\r\n"))]
	at, end := 0, min(firstEnd, len(window))
	lineEnd := func() int { return min(s.lineEnd(at), len(window)) }
	for {
		at = end - len(d.skipSpaces(window[at:end]))
		if d.opens(window[at:end]) {
			closing, _ := d.closing(window[at+1:])
			if closing < 0 {
				if d.Escape != 0 {
					s.singleUntil = s.offset + int64(len(window))
				}
				break
			}
			if at += closing + 2; at > end {
				end = lineEnd()
			}
			at = end - len(d.skipSpaces(window[at:end]))
			if rest := window[at:end]; !d.separates(rest) && len(bytes.TrimLeft(rest, "\r")) > 0 {
				break
			}
		}
		for at < end && !d.separates(window[at:end]) {
			if window[at] == d.Escape && d.Escape != 0 && at+1 < len(window) {
				if at++; at == end {
					at++
					end = lineEnd()
					continue
				}
			}
			at++
		}
		if at == end {
			if end == len(window) && end < len(s.window) {
				break
			}
			return end
		}
		at += len(d.Separator)
	}
	s.singleUntil = max(s.singleUntil, s.offset+int64(bytes.LastIndexByte(window[:at], s.lineBreak)))
	return firstEnd
}

// blank reports whether a record has nothing in it. Spreadsheets save an empty row as separators, and
// DOS ends a file with a substitute character.
func (s *Scanner) blank(data []byte) bool {
	for len(data) > 0 {
		switch d := s.dialect; {
		case isSpace(data[0]) || data[0] == 0x1a:
			data = data[1:]
		case d != nil && d.separates(data):
			data = data[len(d.Separator):]
		case d != nil && d.opens(data) && d.opens(data[1:]) && (len(data) == 2 || d.separates(data[2:])):
			data = data[2:]
		default:
			return false
		}
	}
	return true
}
