package cdr

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/format"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/route"
)

// A Reject is a record that was set aside, as it is kept.
type Reject struct {
	File string `json:"file"`
	// Record counts from 1. It is zero if the whole file was set aside.
	Record int64  `json:"record,omitempty"`
	Line   int64  `json:"line,omitempty"`
	Offset int64  `json:"offset"`
	Reason string `json:"reason"`
	// Text is the whole record if it is UTF-8 text, and Bytes otherwise.
	Text  string `json:"text,omitempty"`
	Bytes []byte `json:"bytes,omitempty"`
}

func rejectOf(file string, r format.Rejection) Reject {
	reject := Reject{File: file, Record: r.Position, Line: r.Line, Offset: r.Offset, Reason: r.Reason, Bytes: r.Data}
	if utf8.Valid(r.Data) {
		reject.Text, reject.Bytes = string(r.Data), nil
	}
	return reject
}

func appendReject(dst []byte, r Reject) []byte {
	line, _ := json.Marshal(r) // it is numbers and strings
	return append(append(dst, line...), '\n')
}

// asideName names a file that belongs to one pass. fileOf undoes it.
func asideName(dir string, e *ledger.Entry, extension string) string {
	return filepath.Join(dir, fmt.Sprintf("%s.%s.%d%s", route.Stem(e.Name), e.ID(), e.Pass, extension))
}

func fileOf(asideName string) (id string) {
	if parts := strings.Split(asideName, "."); len(parts) >= 4 {
		return parts[len(parts)-3]
	}
	return ""
}

// rejectFiles lists the files of rejects in a ledger, the oldest first.
func rejectFiles(state string) ([]os.FileInfo, error) {
	entries, err := os.ReadDir(filepath.Join(state, rejectedDir))
	if err != nil && !disk.Gone(err) {
		return nil, err
	}
	var files []os.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && fileOf(entry.Name()) != "" { // otherwise it has just been recycled
			files = append(files, info)
		}
	}
	slices.SortStableFunc(files, func(a, b os.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return files, nil
}

// Rejects returns up to so many of the records that are still rejected, those of the newest files first.
func Rejects(state string, limit int) ([]Reject, error) {
	files, err := rejectFiles(state)
	if err != nil {
		return nil, err
	}
	rejects := []Reject{}
	for i := len(files) - 1; i >= 0 && len(rejects) < limit; i-- {
		file, err := os.Open(filepath.Join(state, rejectedDir, files[i].Name()))
		if disk.Gone(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		for lines := json.NewDecoder(file); err == nil && lines.More() && len(rejects) < limit; {
			rejects = append(rejects, Reject{})
			err = lines.Decode(&rejects[len(rejects)-1])
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, fmt.Errorf("read %s: %w", file.Name(), err)
		}
	}
	return rejects, nil
}
