package cdr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/hashes"
	"github.com/sidingdb/siding/internal/cdr/ledger"
)

// A stage is one attempt to turn a unit into files, on the grounds of one snapshot of the ledger.
type stage struct {
	*unit
	before ledger.Snapshot
	// files lists all that has been staged, and dropped those of them that have been removed again.
	files   []string
	dropped map[string]bool
	// duplicates has the ordinals of the records that are.
	duplicates bitset

	entries []stagedEntry
	moves   []ledger.Move
	removes []string
	// run is the path of the new hashes, of which there are fresh.
	run   string
	fresh int64
	// restored has the withdrawn hashes that a record has taken again.
	restored []hashes.Hash
	// held is nil unless the stage has merged.
	held     *ledger.Held
	merged   []stagedBatch
	released map[string]ledger.Counts
	refused  error
}

type stagedEntry struct {
	ledger.Entry
	outputs []output
	// claimed is the input's path, if it goes to the archive.
	claimed string
	// supersedes is the staged list of Entry.Supersedes.
	supersedes string
}

func (e *stagedEntry) supersede(outputs []ledger.Output) {
	for _, o := range outputs {
		e.Supersedes = append(e.Supersedes, o.Path)
	}
}

type bitset []uint64

func (b bitset) has(n uint64) bool { return n>>6 < uint64(len(b)) && b[n>>6]>>(n&63)&1 != 0 }

func (b *bitset) add(n uint64) {
	if missing := int(n>>6) + 1 - len(*b); missing > 0 {
		*b = append(*b, make(bitset, missing)...)
	}
	(*b)[n>>6] |= 1 << (n & 63)
}

func (s *stage) newFile(dir string) string {
	path := filepath.Join(dir, s.session.Name())
	s.files = append(s.files, path)
	return path
}

func (s *stage) drop(path string) error {
	if s.dropped == nil {
		s.dropped = map[string]bool{}
	}
	s.dropped[path] = true
	return s.disk.Remove(path)
}

// keep moves a staged file with the commit, and returns its final path. It does nothing if there is no file.
func (s *stage) keep(staged, final string) string {
	if staged == "" {
		return ""
	}
	final = s.session.Short(s.session.Path(final))
	s.moves = append(s.moves, ledger.Move{From: s.session.Short(staged), To: final})
	return final
}

func (s *stage) build(ctx context.Context) error {
	// Most of what was dealt goes out as it is, and the disk can take it while duplicates are sought.
	var dealt []string
	for _, j := range s.jobs {
		if j.used() {
			for _, o := range slices.Concat(j.out.outputs, j.mended.outputs) {
				if !o.route.Gzip {
					dealt = append(dealt, o.staged)
				}
			}
		}
	}
	var syncs errgroup.Group
	syncs.Go(func() error { return s.sync(ctx, dealt) })
	err := s.write(ctx)
	if err == nil {
		files := slices.DeleteFunc(slices.Clone(s.files), func(path string) bool { return s.dropped[path] })
		err = s.sync(ctx, slices.Compact(append(files, s.session.Work(), s.staging)))
	}
	return cmp.Or(err, syncs.Wait())
}

func (s *stage) sync(ctx context.Context, paths []string) error {
	for some := range slices.Chunk(paths, 256) {
		if err := errors.Join(s.disk.Sync(some...), s.alive(ctx)); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) write(ctx context.Context) error {
	if err := s.findDuplicates(ctx); err != nil {
		return fmt.Errorf("look for duplicates: %w", err)
	}
	for _, j := range s.jobs {
		if j.entry == nil {
			continue
		}
		if err := s.stageJob(ctx, j); err != nil {
			return fmt.Errorf("write the results of %s: %w", j.name, err)
		}
	}
	if s.merges() {
		if err := s.merge(ctx); err != nil {
			return fmt.Errorf("merge partial records: %w", err)
		}
	}
	for i := range s.entries {
		if e := &s.entries[i]; e.Action == ledger.Reprocess {
			var list []byte
			for _, path := range e.Supersedes {
				list = append(append(list, path...), '\n')
			}
			e.supersedes = s.newFile(s.staging)
			if err := s.disk.Write(e.supersedes, list); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *stage) stageJob(ctx context.Context, j *job) error {
	defer j.close()
	e := stagedEntry{Entry: *j.entry}
	moves, files := len(s.moves), len(s.files)
	switch e.Status {
	case ledger.Done:
		if err := s.stageRecords(ctx, j, &e); err != nil {
			return err
		}
	case ledger.SetAside:
		notice := draft{stage: s, dir: s.session.Work(), buffer: appendReject(nil, Reject{File: j.name, Reason: e.Note})}
		if err := notice.flush(); err != nil {
			return err
		}
		e.RejectsFile = s.keep(notice.path, asideName(rejectedDir, &e.Entry, ".jsonl"))
	}
	j.counts = e.Counts
	if j.replays {
		if e.Rejected == e.Records && j.freed == nil { // nothing has changed
			for _, path := range s.files[files:] {
				if err := s.drop(path); err != nil {
					return err
				}
			}
			s.moves = s.moves[:moves]
			return nil
		}
		e.Add(e.Before.Counts, 1)
		e.Add(ledger.Counts{Records: j.counts.Records, Rejected: e.Before.Rejected, Duplicates: int64(len(j.freed))}, -1)
	}
	if e.Rejected+e.Duplicates == 0 {
		e.Head = nil
	}
	if !e.Balanced() {
		return fmt.Errorf("its records do not add up: %+v", e.Counts)
	}
	s.removes = append(s.removes, j.removes...)
	for _, amended := range j.amended {
		s.entries = append(s.entries, stagedEntry{Entry: *amended})
	}
	switch j.action {
	case ledger.Process:
		if err := s.keepInput(j, &e); err != nil {
			return err
		}
	case ledger.Reprocess:
		for _, pass := range sinceReprocessing(j.passes) {
			e.supersede(pass.Outputs)
		}
	}
	s.entries = append(s.entries, e)
	return nil
}

// stageRecords writes the outputs, rejects, duplicates and marks of a job, and counts its records.
func (s *stage) stageRecords(ctx context.Context, j *job, e *stagedEntry) (err error) {
	out, mended := s.newSieve(j.out), s.newSieve(j.mended)
	rejects, marks := draft{stage: s, dir: s.session.Work()}, draft{stage: s, dir: s.session.Work()}
	ordinal, sifts := j.first, len(s.duplicates) > 0
	if !j.replays {
		e.Used = 0
	}
	err = s.lines.Each(j.from, j.to, func(items []byte) (err error) {
		for ; len(items) > 0 && err == nil; ordinal++ {
			f, offset, content, rest := cutItem(items)
			repeats := s.duplicates.has(ordinal)
			switch items = rest; {
			case f != written || !sifts:
			case j.replaces(offset):
				err = mended.pass(content, repeats)
			default:
				err = out.pass(content, repeats)
			}
			if repeats {
				f = duplicate
			} else if f.uses() {
				e.Used = max(e.Used, offset+1)
			}
			switch f.kind() {
			case written:
				e.Written++
			case rejected:
				e.Rejected++
				rejects.buffer = append(rejects.buffer, content...)
				err = rejects.spill()
			case filtered:
				e.Filtered++
			case duplicate:
				e.Duplicates++
				s.duplicates.add(ordinal)
			case partial:
				e.Held++
			}
			if f != written || j.replays {
				if marks.path == "" && len(marks.buffer) == 0 {
					marks.buffer = append(marks.buffer, marksMagic...)
				}
				marks.buffer = appendMark(marks.buffer, uint64(offset), f)
				err = errors.Join(err, marks.spill())
			}
		}
		return errors.Join(err, s.alive(ctx))
	})
	if err != nil {
		return err
	}
	for _, v := range []*sieve{out, mended} {
		outputs, err := v.finish()
		if err != nil {
			return err
		}
		e.outputs = append(e.outputs, outputs...)
	}
	if err := errors.Join(rejects.flush(), marks.flush()); err != nil {
		return err
	}
	e.Records = int64(j.end - j.first)
	e.RejectsFile = s.keep(rejects.path, asideName(rejectedDir, &e.Entry, ".jsonl"))
	e.Marks = s.keep(marks.path, asideName(filepath.Join(marksDir, e.ID()[:2]), &e.Entry, ".marks"))
	if e.Duplicates > 0 {
		return s.stageDuplicates(ctx, j, e)
	}
	return nil
}

// stageDuplicates reads a job's records again for the bytes of its duplicates, which the spool lacks.
func (s *stage) stageDuplicates(ctx context.Context, j *job, e *stagedEntry) error {
	source, err := j.openBlocks()
	if err != nil {
		return err
	}
	defer source.Close()
	l := newLane(j)
	defer l.free()
	kept, ordinal, left := draft{stage: s, dir: s.session.Work()}, j.first, e.Duplicates
	for d := &l.decoder; left > 0; {
		if err := errors.Join(source.Next(&l.block), s.alive(ctx)); err != nil {
			return fmt.Errorf("read it again: %w", err)
		}
		for d.Reset(&l.block); d.Next(); {
			if d.Offset() < j.start && !j.replays {
				continue
			}
			if ordinal++; ordinal <= j.end && s.duplicates.has(ordinal-1) {
				r := d.Rejection()
				if r.Reason, left = "a duplicate", left-1; isFragment(&e.Entry, r.Offset) {
					r.Reason = "a fragment of a record that came whole later"
				}
				kept.buffer = appendReject(kept.buffer, rejectOf(j.name, r))
			}
		}
		if err := kept.spill(); err != nil {
			return err
		}
	}
	err = kept.flush()
	e.DuplicatesFile = s.keep(kept.path, asideName(filepath.Join(duplicatesDir, s.now().UTC().Format(time.DateOnly)), &e.Entry, ".jsonl"))
	return err
}

// keepInput archives a claimed input. It copies into the ledger any content that has no other safe place.
func (s *stage) keepInput(j *job, e *stagedEntry) error {
	if !j.claimed {
		e.Source = j.path
	} else {
		home, err := s.archivePath(&e.Entry)
		if err != nil {
			return err
		}
		e.claimed, e.Kept = j.path, s.keep(j.path, home)
	}
	if e.RestAt > 0 {
		e.Rest = e.Kept
	} else if j.claimed || e.Status != ledger.SetAside {
		return nil
	}
	staged := s.newFile(s.session.Work())
	e.Kept = s.keep(staged, filepath.Join(keptDir, e.ID(), filepath.Base(e.Name)))
	return s.disk.Copy(staged, io.NewSectionReader(j.content, 0, j.content.Size()))
}

func (s *stage) archivePath(e *ledger.Entry) (string, error) {
	dir := filepath.Join(s.archive, s.now().UTC().Format(time.DateOnly), strings.ReplaceAll(string(e.Status), " ", "-"))
	if e.Arrival > 1 {
		dir += "." + strconv.Itoa(e.Arrival)
	}
	taken, err := disk.Exists(filepath.Join(dir, flatten(e.Name)))
	if taken { // by another ledger
		dir += "." + s.session.Name()
	}
	return filepath.Join(dir, flatten(e.Name)), err
}
