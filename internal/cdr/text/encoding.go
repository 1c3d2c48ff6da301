// Package text cuts text files into records and records into cells. Call-record files and look-up
// tables are both read with it, so both may be saved in the same ways.
package text

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// An Encoding is the declared character encoding of a file. The zero Encoding is UTF-8.
type Encoding struct {
	name string
	// codec is nil for UTF-8.
	codec encoding.Encoding
	// whole is set if line breaks are not ASCII's, so that a file must be converted before it is cut.
	// Other files are converted record by record, which keeps the very bytes of a bad one.
	whole bool
}

// FindEncoding looks an encoding up by its name. No name means UTF-8.
func FindEncoding(name string) (Encoding, error) {
	if name == "" {
		return Encoding{}, nil
	}
	codec, err := htmlindex.Get(name)
	if err != nil {
		codec, _ = ianaindex.IANA.Encoding(name)
	}
	if codec == nil || codec == encoding.Replacement {
		return Encoding{}, errors.New("is not a known encoding; name one such as UTF-8, GB18030, Big5, windows-1252, UTF-16LE or IBM037")
	}
	if codec == unicode.UTF8 {
		return Encoding{}, nil
	}
	lineBreak, _ := codec.NewEncoder().String("\n")
	return Encoding{name: name, codec: codec, whole: lineBreak != "\n"}, nil
}

const utf8Mark = "\xef\xbb\xbf"

// Open returns the stream to cut into records, given the first bytes of r. If converted is true that
// stream is UTF-8 whatever e is: a byte order mark overrules a declaration.
func (e Encoding) Open(r io.Reader, first []byte) (stream io.Reader, converted bool) {
	marked := bytes.HasPrefix(first, []byte(utf8Mark)) || bytes.HasPrefix(first, []byte("\xff\xfe")) || bytes.HasPrefix(first, []byte("\xfe\xff"))
	switch {
	case e.whole:
		return transform.NewReader(r, unicode.BOMOverride(e.codec.NewDecoder())), true
	case marked:
		return transform.NewReader(r, unicode.BOMOverride(transform.Nop)), true
	}
	return r, false
}

// EndsLine reports whether a file's last bytes are a line break, in this encoding or in one that a byte
// order mark may name.
func (e Encoding) EndsLine(last []byte) bool {
	if e.whole {
		if lineBreak, _ := e.codec.NewEncoder().Bytes([]byte("\n")); bytes.HasSuffix(last, lineBreak) {
			return true
		}
	}
	last = bytes.TrimSuffix(last, []byte{0})
	return len(last) > 0 && bytes.ContainsAny(last[len(last)-1:], "\r\n\x1a")
}

// A Converter turns records into UTF-8. It is for one goroutine.
type Converter struct {
	name    string
	decoder *encoding.Decoder
}

// Converter returns a converter from the encoding.
func (e Encoding) Converter() Converter {
	if e.codec == nil {
		return Converter{}
	}
	return Converter{e.name, e.codec.NewDecoder()}
}

var errNotUTF8 = errors.New("is not UTF-8 text; declare the file's `encoding`, such as GB18030 or windows-1252")

// UTF8 returns data itself, or its conversion, which it appends to *buffer.
func (c Converter) UTF8(data []byte, buffer *[]byte) ([]byte, error) {
	if c.decoder == nil {
		if !utf8.Valid(data) {
			return nil, errNotUTF8
		}
		return data, nil
	}
	if IsASCII(data) {
		return data, nil
	}
	start := len(*buffer)
	var err error
	// The decoders put a replacement character where the bytes mean nothing.
	if *buffer, _, err = transform.Append(c.decoder, *buffer, data); err != nil || bytes.ContainsRune((*buffer)[start:], utf8.RuneError) {
		return nil, fmt.Errorf("is not text in the declared encoding, %s", c.name)
	}
	return (*buffer)[start:], nil
}

// IsASCII reports whether data reads the same in all encodings. Escape starts a shift in ISO 2022.
func IsASCII(data []byte) bool {
	var all uint64
	rest := data
	for le := binary.LittleEndian; len(rest) >= 32; rest = rest[32:] {
		all |= le.Uint64(rest) | le.Uint64(rest[8:]) | le.Uint64(rest[16:]) | le.Uint64(rest[24:])
	}
	for ; len(rest) >= 8; rest = rest[8:] {
		all |= binary.LittleEndian.Uint64(rest)
	}
	for _, c := range rest {
		all |= uint64(c)
	}
	return all&0x8080808080808080 == 0 && bytes.IndexByte(data, 0x1b) < 0
}
