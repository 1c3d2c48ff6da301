package cdr

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/format"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/spool"
)

// An inputError concerns one input alone, so the rest of its unit goes on.
type inputError struct{ error }

func (e inputError) Unwrap() error { return e.error }

var (
	errMoving = errors.New("it is still being written")
	// errLater means that another file of the input's unit must be committed first.
	errLater = fmt.Errorf("%w, or waits for another file", errMoving)
)

// A job is one input of a unit.
type job struct {
	input
	unit *unit
	// entry is the ledger's entry as far as it is known before staging. It is nil if there is none to
	// make: the file was done before, or has a failure.
	entry   *ledger.Entry
	failure error
	// counts is what this pass did, once it has been staged.
	counts ledger.Counts

	// content is the file's bytes, which lie in files.
	content *io.SectionReader
	files   []*inputFile
	// passes are the file's earlier ones, and fates what they did with its records, if that matters.
	passes []*ledger.Entry
	fates  map[int64]fate
	// replays says that the records are those that the last pass left rejected, and then those in freed.
	replays bool
	freed   []format.Rejection
	// summer, if set, is to give the entry its Sum.
	summer *summer
	// tails and seams have the ends of the shorter files that this one starts with, and cuts those that were fragments.
	tails []*ledger.Tail
	seams []seam
	cuts  []cut
	// amended are the entries of other files that this one changes, and removes what it makes obsolete.
	amended []*ledger.Entry
	removes []string

	// The job's records have the ordinals from first up to end, and lie in the unit's lines between from
	// and to. start is the offset of the first of them.
	first, end uint64
	from, to   spool.Position
	start      int64
	places     places
	// out has the lines of the records that may be written, but for those in mended: see sinkFor.
	out, mended *sink
}

// used reports whether the job's records count.
func (j *job) used() bool { return j.entry != nil && j.entry.Status == ledger.Done }

// close closes the job's files until they are next read, so that a unit of many has few open.
func (j *job) close() {
	for _, f := range j.files {
		if f.file != nil {
			_ = f.file.Close() // it was only read
			f.file = nil
		}
	}
}

func (j *job) open(path string) (*inputFile, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, inputError{err}
	}
	j.files = append(j.files, &inputFile{path: path, info: info})
	return j.files[len(j.files)-1], nil
}

// prepare decides what to do with the input, and reads it.
func (j *job) prepare(ctx context.Context) error {
	if j.action != ledger.Process {
		return j.again(ctx)
	}
	file, err := j.open(j.path)
	if j.claimed && disk.Gone(err) { // it has been committed, or handed on
		return nil
	}
	if err != nil {
		return err
	}
	if disk.BeingWritten(j.path) {
		return inputError{errMoving}
	}
	j.content = io.NewSectionReader(file, 0, file.info.Size())
	if err := j.identify(ctx, file.info.ModTime()); err != nil || j.entry == nil {
		return err
	}
	if err := j.readNew(ctx); err != nil {
		return err
	}
	if file.changed() {
		return inputError{errMoving}
	}
	return nil
}

// readNew reads a file of which no record has been used yet, and takes that back if its content is known.
func (j *job) readNew(ctx context.Context) (err error) {
	e, unread := j.entry, *j.entry
	if j.used() {
		err = j.read(ctx)
	}
	if err == nil && j.summer != nil {
		e.Sum, err = j.summer.sum(e.Size, func() error { return j.unit.alive(ctx) })
	}
	if err != nil {
		return err
	}
	original, err := j.unit.session.Original(e.Sum)
	for _, other := range j.unit.jobs {
		if other.entry != nil && other.entry.First && other.entry.Sum == e.Sum {
			original = other.entry
		}
	}
	switch {
	case original == nil:
		e.First = j.used() && e.Last != nil
	case j.unit.rules.Window > 0 && slices.ContainsFunc(j.cuts, cut.billed):
		// The original's whole record may have been taken for a duplicate of the fragment.
	case original.Name == j.name && !j.claimed && j.action == ledger.Process && j.cuts == nil && j.amended == nil:
		j.entry = nil
	default:
		unread.Sum, unread.Note, unread.Last = e.Sum, "it has the same content as "+original.Name, original.Last
		unread.Balance = ledger.Balance{Status: ledger.Duplicate, Counts: ledger.Counts{Records: original.Last.Record, Duplicates: original.Last.Record}}
		*e = unread
	}
	return err
}

// again prepares a further pass over a file of the ledger.
func (j *job) again(ctx context.Context) (err error) {
	if j.passes, err = j.unit.session.Passes(j.id); err != nil || len(j.passes) == 0 {
		return err
	}
	last := j.passes[len(j.passes)-1]
	if j.action == ledger.Recycle && !j.reviews && last.RejectsFile == "" {
		return nil
	}
	j.entry = last.Next(j.action, ledger.Done)
	if j.entry.Rules = j.unit.rules.Version; last.RejectsFile != "" {
		j.removes = []string{last.RejectsFile}
	}
	if j.cut != nil {
		j.entry.Cut, j.entry.Corrects = j.cut, true
		j.entry.Note = "it was cut short within a record that has since come whole; a correction supersedes its outputs"
	}
	j.name, j.replays = last.Name, j.action == ledger.Recycle && last.Status == ledger.Done
	if last.Status == ledger.Done {
		if err := j.recall(); err != nil {
			return err
		}
	}
	if j.reviews {
		if err := j.free(ctx); err != nil || j.freed == nil {
			j.entry = nil
			return err
		}
		j.entry.Note = "what was taken for a duplicate of a fragment has been processed again, since the fragment's record has come whole"
	}
	if !j.replays {
		if err := j.reopen(ctx); err != nil {
			return err
		}
	}
	if last.Status == ledger.SetAside {
		j.follow(last.After)
		err = j.readNew(ctx)
	} else {
		err = j.read(ctx)
	}
	if err == nil && j.entry.Status == ledger.SetAside {
		return inputError{fmt.Errorf("these rules cannot read it: %s", j.entry.Note)}
	}
	return err
}

// reopen finds the bytes that an entry was made from.
func (j *job) reopen(ctx context.Context) error {
	var source io.ReaderAt = j.longer
	if j.path = cmp.Or(j.path, j.unit.session.Path(j.entry.Kept), j.entry.Source); j.longer == nil {
		file, err := j.open(j.path)
		if err != nil {
			return err
		}
		source = file
	}
	j.content = join(source, filled(j.entry), zeros{}, j.entry.Padding)
	sum, err := newSummer(j.content).sum(j.entry.Size, func() error { return j.unit.alive(ctx) })
	if errors.Is(err, errMoving) || err == nil && sum != j.entry.Sum {
		return inputError{fmt.Errorf("%s no longer has the content that was processed; put the original back", j.path)}
	}
	return err
}

// A blocks gives a job's records, and must be closed.
type blocks interface {
	// Next fills a block, or returns io.EOF.
	Next(*format.Block) error
	Close()
}

// A progress reports the reading of an input, and marks its errors as the input's.
type progress struct {
	io.Reader
	task *task
}

func (p progress) Read(b []byte) (int, error) {
	n, err := p.Reader.Read(b)
	if p.task.read.Add(int64(n)); err != nil && !errors.Is(err, io.EOF) {
		err = inputError{err}
	}
	return n, err
}

func (j *job) openContent(content *io.SectionReader) (*format.Reader, error) {
	return j.unit.rules.Formats.Open(path.Base(j.name), progress{io.NewSectionReader(content, 0, content.Size()), j.unit.task})
}

func (j *job) openBlocks() (blocks, error) {
	if j.replays {
		return j.openReplay()
	}
	if j.summer != nil {
		return j.openContent(io.NewSectionReader(j.summer, 0, j.content.Size()))
	}
	return j.openContent(j.content)
}

// describe notes what a file says of itself.
func (j *job) describe(r *format.Reader) (err error) {
	e := j.entry
	e.Format = r.Format().Name()
	if n, ok := r.Sequence(); ok && j.action != ledger.Reprocess {
		element := r.Element()
		if element == "" {
			element = filepath.Join(path.Dir(j.name), e.Format)
		}
		e.Serial = &ledger.Serial{Element: element, Number: n, Highest: j.unit.rules.Highest}
	}
	if r.Unended() && j.action == ledger.Process {
		e.Opening = sumOf(openingOf(j.content))
	}
	e.Head, err = json.Marshal(r.Head())
	return err
}
