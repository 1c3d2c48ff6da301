package cdr

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"slices"

	"github.com/sidingdb/siding/internal/cdr/ledger"
)

// A fate is what a pass did with a record. Its values are stored.
type fate byte

const (
	written fate = iota
	rejected
	filtered
	duplicate
	// partial means that it was handed to merging.
	partial

	// owned is added to rejected and filtered if an earlier pass used the record. Its hash is then in
	// the store, and must not make it a duplicate of itself.
	owned fate = 0x80
)

func (f fate) kind() fate { return f &^ owned }

// uses reports whether the record is on its way to billing.
func (f fate) uses() bool { return f == written || f == partial }

// marksMagic starts a file of marks, and ends in the version of its layout. Each mark is a record's
// offset and its fate. A record that was written has none, unless it was recycled.
const (
	marksMagic = "siding-marks-1\n"
	markSize   = 8 + 1
)

func appendMark(dst []byte, offset uint64, f fate) []byte {
	return append(binary.LittleEndian.AppendUint64(dst, offset), byte(f))
}

// sinceReprocessing returns the passes whose outputs still stand.
func sinceReprocessing(passes []*ledger.Entry) []*ledger.Entry {
	for i, pass := range slices.Backward(passes) {
		if pass.Action == ledger.Reprocess {
			return passes[i:]
		}
	}
	return passes
}

// recall loads what the passes so far have done with the file's records.
func (j *job) recall() error {
	j.fates = map[int64]fate{}
	passes := sinceReprocessing(j.passes)
	if j.replays && !j.reviews && passes[0].Action != ledger.Reprocess {
		passes = nil // nothing is owned
	}
	for _, pass := range passes {
		if pass.Marks == "" {
			continue
		}
		path := j.unit.session.Path(pass.Marks)
		marks, err := os.ReadFile(path)
		if err != nil {
			return inputError{err}
		}
		marks, known := bytes.CutPrefix(marks, []byte(marksMagic))
		if !known || len(marks)%markSize != 0 {
			return inputError{fmt.Errorf("%s is damaged, or was written by another version of Siding", path)}
		}
		for mark := range slices.Chunk(marks, markSize) {
			j.fates[int64(binary.LittleEndian.Uint64(mark))] = fate(mark[8])
		}
	}
	return nil
}
