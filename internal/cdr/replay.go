package cdr

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sidingdb/siding/internal/cdr/format"
)

// replayBytes is about how much of a file of rejects makes one block.
const replayBytes = 256 << 10

// A replay gives the records in a file of rejects or of duplicates.
type replay struct {
	formats *format.Set
	head    format.Head
	// path is empty if there is no such file.
	path  string
	file  *os.File
	lines *json.Decoder
	// left is how many of its records the ledger says are still to come, and then come those in more.
	left int64
	more []format.Rejection
}

func (j *job) newReplay(path string, head json.RawMessage) (r *replay, err error) {
	r = &replay{formats: j.unit.rules.Formats, path: path}
	if err := json.Unmarshal(head, &r.head); err != nil {
		return nil, inputError{fmt.Errorf("read the header that was kept of it: %w", err)}
	}
	if path == "" {
		return r, nil
	}
	if r.file, err = os.Open(path); err != nil {
		return nil, inputError{err}
	}
	r.lines = json.NewDecoder(r.file)
	return r, nil
}

// openReplay gives the records that the last pass left rejected, and the duplicates that have been freed.
func (j *job) openReplay() (blocks, error) {
	last := j.passes[len(j.passes)-1]
	r, err := j.newReplay(j.unit.session.Path(last.RejectsFile), last.Head)
	if err != nil {
		return nil, err
	}
	r.left, r.more = last.Rejected, j.freed
	return r, nil
}

func (r *replay) Next(b *format.Block) error {
	err := r.fill(b)
	if errors.Is(err, io.EOF) && r.left != 0 {
		return inputError{fmt.Errorf("%s does not have as many records as were rejected; a record may be mended there, but none added or removed", r.path)}
	}
	return err
}

// fill is Next with no check of the count.
func (r *replay) fill(b *format.Block) error {
	batch, err := r.read()
	if err != nil {
		return inputError{fmt.Errorf("read %s: %w", r.path, err)}
	}
	if batch == nil {
		batch, r.more = r.more, nil
	}
	if batch == nil {
		return io.EOF
	}
	if err := r.formats.Replay(r.head, batch, b); err != nil {
		return inputError{fmt.Errorf("these rules cannot read the records that were kept of it: %s", err.Error())}
	}
	return nil
}

func (r *replay) read() (batch []format.Rejection, err error) {
	if r.lines == nil {
		return nil, nil
	}
	for from := r.lines.InputOffset(); r.lines.More() && r.lines.InputOffset()-from < replayBytes; r.left-- {
		var line Reject
		if err := r.lines.Decode(&line); err != nil {
			return nil, err
		}
		batch = append(batch, format.Rejection{Position: line.Record, Line: line.Line, Offset: line.Offset, Data: append(line.Bytes, line.Text...)})
	}
	return batch, nil
}

func (r *replay) Close() { _ = r.file.Close() } // it was only read, and may be nil
