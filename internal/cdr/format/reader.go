package format

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/sidingdb/siding/internal/cdr/ber"
	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/text"
)

// A Fault is a sort of reason to set a whole file aside.
type Fault string

// The faults.
const (
	NoFormat   Fault = "no-format"
	Truncated  Fault = "truncated"
	WrongCount Fault = "wrong-count"
	Malformed  Fault = "malformed"
	TooLarge   Fault = "too-large"
)

// A FileError says that none of a file's records can be trusted, those already read included.
type FileError struct {
	Fault  Fault
	Reason string
}

func (e *FileError) Error() string { return e.Reason }

func faultf(fault Fault, format string, args ...any) error {
	return &FileError{fault, fmt.Sprintf(format, args...)}
}

// classify turns the faults that the packages beneath find into FileErrors. Any other error is the
// source's own, and may pass.
func classify(err error) error {
	for _, known := range []struct {
		cause  error
		fault  Fault
		advice string
	}{
		{text.ErrCutShort, Truncated, ""},
		{text.ErrDamaged, Malformed, ""},
		{text.ErrTooLarge, TooLarge, "; if it is sound, raise the format's limits.decompressed"},
		{ber.ErrTruncated, Truncated, ""},
		{ber.ErrCount, WrongCount, ""},
		{ber.ErrMalformed, Malformed, ""},
		{ber.ErrTooDeep, TooLarge, ""},
		{ber.ErrTooLong, TooLarge, "; if it is sound, raise the format's limits.record"},
	} {
		if errors.Is(err, known.cause) {
			return faultf(known.fault, "%v%s", err, known.advice)
		}
	}
	return err
}

// blockSize leaves room in a core's cache for what is made of a block, and is large enough that handing
// one over costs nothing.
const blockSize = 128 << 10

// A Block is a run of whole records, which needs nothing more from its Reader. The zero Block is empty.
type Block struct {
	file *file
	// tally, if set, takes the sums of the block's records.
	tally   *tally
	data    []byte
	records []framed
}

// framed is a record in a block. It starts where the one before it ends.
type framed struct {
	end                    int
	position, line, offset int64
}

// Len returns the number of records.
func (b *Block) Len() int { return len(b.records) }

// Offset returns where record i, from 0, starts in the decompressed file.
func (b *Block) Offset(i int) int64 { return b.records[i].offset }

// Rejection returns a copy of record i, with no reason.
func (b *Block) Rejection(i int) Rejection {
	at := b.records[i]
	return Rejection{Position: at.position, Line: at.line, Offset: at.offset, Data: bytes.Clone(b.bytes(i))}
}

func (b *Block) bytes(i int) []byte {
	start := 0
	if i > 0 {
		start = b.records[i-1].end
	}
	return b.data[start:b.records[i].end]
}

func (b *Block) reset(f *file) {
	b.file, b.tally, b.data, b.records = f, nil, b.data[:0], b.records[:0]
}

func (b *Block) add(position int64, line *text.Line) {
	b.data = append(b.data, line.Data...)
	b.records = append(b.records, framed{len(b.data), position, line.Number, line.Offset})
}

// A Reader cuts one file into blocks. It is for one goroutine at a time.
type Reader struct {
	stream *text.Stream
	framer framer
	file   *file

	line    text.Line
	records int64
	unended bool
	tally   tally
	// err is what the reader has ended with.
	err error
}

// Open picks the format of a file and reads its header. An error is a *FileError, or one of r.
func (s *Set) Open(name string, r io.Reader) (*Reader, error) { return s.OpenAs("", name, r) }

// OpenAs is Open with the format given, unless its name is empty.
func (s *Set) OpenAs(format, name string, r io.Reader) (*Reader, error) {
	stream, err := text.NewStream(r)
	reader := &Reader{stream: stream}
	if err == nil {
		err = reader.open(s, format, filepath.Base(name))
	}
	if err != nil {
		reader.Close()
		return nil, classify(err)
	}
	return reader, nil
}

func (r *Reader) open(s *Set, format, name string) error {
	first, err := r.stream.First()
	f := s.Format(format)
	switch {
	case err != nil:
	case format == "":
		f, err = s.choose(name, first)
	case f == nil:
		err = faultf(NoFormat, "there is no format %s", format)
	}
	if err != nil {
		return err
	}
	encoding := &f.encoding
	if f.spec.BER != nil {
		encoding = nil
	}
	if err := r.stream.Prepare(encoding, f.maxRecord, f.maxContent); err != nil {
		return err
	}
	head := Head{Version: headVersion, File: name, Format: f.name, Unicode: r.stream.Converted, Recoded: r.stream.Recoded}
	if r.framer, err = f.syntax.open(r.stream, &head); err == nil {
		r.file, err = f.fit(head)
	}
	return err
}

// Close frees the reader's buffers. Its blocks stay valid, and its source stays open.
func (r *Reader) Close() {
	r.stream.Close()
	if r.err == nil {
		r.err = io.ErrClosedPipe
	}
}

func (r *Reader) Format() *Format { return r.file.format }

func (r *Reader) Head() Head { return r.file.head }

// MayBeCut reports whether the file, which ends in these bytes, may stop within a record that would pass
// for a whole one. JSON, BER, gzip and a trailer all show where they end.
func (r *Reader) MayBeCut(last []byte) bool {
	f := r.file.format
	lines := f.spec.Delimited != nil || f.spec.Fixed != nil && !f.spec.Fixed.Unbroken
	return lines && f.spec.Trailer == nil && !r.stream.Packed() && !f.encoding.EndsLine(last)
}

// Unended reports whether the last record that has been read ends the file, with no line break.
func (r *Reader) Unended() bool { return r.unended }

// Element returns the network element, if the file's name or header gives it.
func (r *Reader) Element() string { return string(r.file.constant(record.Element).Text) }

// Sequence returns the file's sequence number, if its name or header gives it.
func (r *Reader) Sequence() (int64, bool) {
	v := r.file.constant(record.FileSequence)
	return v.Int, v.Kind != record.Empty
}

// Next fills b with the next records. It returns io.EOF once the whole file has been read and found
// complete. Any other error is a *FileError, or one of the source. With an error, b is empty.
func (r *Reader) Next(b *Block) error {
	const mostRecords = 8 << 10 // Very short ones would otherwise take more memory than their bytes.
	if b.reset(r.file); r.file.format.totals != nil {
		b.tally = &r.tally
	}
	for r.err == nil && len(b.data) < blockSize && len(b.records) < mostRecords {
		if err := r.framer.next(&r.line); err != nil {
			r.err = r.end(err)
			break
		}
		r.records++
		if b.add(r.records, &r.line); r.line.Unended {
			r.unended, r.err = true, r.checkLast()
		}
	}
	if b.Len() == 0 {
		return r.err
	}
	return nil
}

// checkLast tells a last line that is cut off from one that only lacks its line break.
func (r *Reader) checkLast() error {
	var last Block
	last.reset(r.file)
	last.add(r.records, &r.line)
	var d Decoder
	d.Reset(&last)
	d.Next()
	d.Outcome()
	if _, cut := errors.AsType[shortError](d.reason); cut {
		return faultf(Truncated, "the file ends within line %d, which %v", r.line.Number, d.reason)
	}
	return nil
}

// Verify checks the file against its trailer's totals. All its blocks must have been through a Decoder.
func (r *Reader) Verify() error { return r.tally.verify(r.file.format) }
