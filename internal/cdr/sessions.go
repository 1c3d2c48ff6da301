package cdr

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/cdr/hashes"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/merge"
	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/route"
	"github.com/sidingdb/siding/internal/cdr/spool"
)

// mergedSource stands for the input in the names of the outputs of merged sessions.
const mergedSource = "merged"

// A stagedBatch is the sessions that one pass of merging has written.
type stagedBatch struct {
	ledger.Batch
	outputs []output
}

// merge takes the unit's partial records into the open sessions, and stages those that are over.
func (s *stage) merge(ctx context.Context) error {
	s.released = map[string]ledger.Counts{}
	revision, err := s.revise(ctx)
	if err != nil {
		return err
	}
	var old io.Reader
	if path := s.before.Held.Path; path != "" {
		file, err := os.Open(s.session.Path(path))
		if err != nil {
			return err
		}
		defer file.Close()
		old, s.removes = file, append(s.removes, path)
	}
	successor := draft{stage: s, dir: s.session.Work()}
	pass := &merge.Pass{Flush: s.flush, Revision: revision}
	err = s.mergePass(ctx, pass, old, &successor, false, func() error {
		return s.eachPart(ctx, func(ordinal uint64, session hashes.Hash, part []byte) error {
			if revision != nil && revision.Taken(ordinal) {
				return nil
			}
			return pass.Add(session, part)
		})
	})
	s.held, s.refused = &ledger.Held{Due: pass.Due, Merges: s.before.Held.Merges + 1}, pass.Refused
	if err != nil || pass.Sessions == 0 {
		return err
	}
	err = successor.flush()
	s.held.Path = s.keep(successor.path, filepath.Join(sessionsDir, filepath.Base(successor.path)))
	return err
}

// revise supersedes the merged outputs that have parts of the files that are being read again. All their
// sessions go to the corrections, with the new readings of those parts.
func (s *stage) revise(ctx context.Context) (*merge.Revision, error) {
	files := s.revised()
	if files == nil {
		return nil, nil
	}
	batches, err := s.session.Batches(files, s.before.Number)
	if err != nil {
		return nil, err
	}
	revision := s.rules.Merge.NewRevision(files)
	var offering bitset
	for _, j := range s.jobs {
		for ordinal := j.first; ordinal < j.end && (j.action == ledger.Reprocess || slices.ContainsFunc(j.cuts, cut.billed)); ordinal++ {
			offering.add(ordinal)
		}
	}
	err = s.eachPart(ctx, func(ordinal uint64, session hashes.Hash, part []byte) error {
		if !offering.has(ordinal) {
			return nil
		}
		return revision.Offer(ordinal, session, part)
	})
	if err != nil {
		return nil, err
	}
	e := &s.entries[slices.IndexFunc(s.entries, func(e stagedEntry) bool { return e.ID() == files[0] })]
	pass := &merge.Pass{Revision: revision}
	return revision, s.mergePass(ctx, pass, nil, io.Discard, true, func() error {
		for _, b := range batches {
			e.supersede(b.Outputs)
			s.removes = append(s.removes, b.Parts)
			file, err := os.Open(s.session.Path(b.Parts))
			if err != nil {
				return fmt.Errorf("read the parts of the sessions that were billed: %w", err)
			}
			if err := errors.Join(pass.Revise(file), file.Close()); err != nil {
				return err
			}
		}
		return nil
	})
}

// mergePass runs a pass, which feed gives its parts, and stages what it writes.
func (s *stage) mergePass(ctx context.Context, pass *merge.Pass, old io.Reader, successor io.Writer, corrects bool, feed func() error) error {
	out := &sink{places: new(places), corrects: corrects, newFile: func() string { return s.newFile(s.staging) }}
	gone := draft{stage: s, dir: s.session.Work()}
	pass.Rules, pass.Now, pass.Emit = s.rules.Merge, s.now(), s.emitter(ctx, out)
	err := pass.Start(old, successor, &gone)
	if err == nil {
		err = feed()
	}
	if err == nil {
		err = cmp.Or(pass.Finish(), out.close(s.disk))
	}
	for id, released := range pass.Released {
		released.Add(s.released[id], 1)
		s.released[id] = released
	}
	if err != nil || len(out.outputs) == 0 {
		return err
	}
	b := stagedBatch{Batch: ledger.Batch{Files: pass.Files()}}
	b.outputs, err = s.newSieve(out).finish()
	if err := errors.Join(err, gone.flush()); err != nil {
		return err
	}
	for _, o := range out.outputs {
		if o.route.Gzip {
			err = errors.Join(err, s.drop(o.staged))
		}
	}
	b.Parts = s.keep(gone.path, filepath.Join(mergedDir, s.now().UTC().Format(time.DateOnly), filepath.Base(gone.path)))
	s.merged = append(s.merged, b)
	return err
}

func (s *stage) emitter(ctx context.Context, out *sink) func(record.Record) error {
	var r router
	var heads []byte
	r.reset(s.rules.Routes, out.places)
	return func(rec record.Record) (err error) {
		if s.correcting && !out.corrects {
			return &route.Refusal{Fault: "a session that has not been billed yet goes out with the next ordinary outputs"}
		}
		r.text = r.text[:0]
		heads, err = r.appendLines(heads[:0], rec)
		if errors.Is(err, errTooManyPlaces) {
			return &route.Refusal{Fault: err.Error()}
		}
		if err != nil {
			return err
		}
		out.deal(heads, r.text)
		return errors.Join(out.take().write(s.disk), s.alive(ctx))
	}
}

// eachPart passes the unit's partial records that count to use, in the order of their sessions.
func (s *stage) eachPart(ctx context.Context, use func(ordinal uint64, session hashes.Hash, part []byte) error) error {
	void := s.void()
	return s.sessions.Each(func(items []hashes.Item) error {
		for _, item := range items {
			part, err := s.parts.Get(spool.Position(item.N))
			if err != nil {
				return err
			}
			if ordinal := binary.LittleEndian.Uint64(part); !void(ordinal) && !s.duplicates.has(ordinal) {
				if err := use(ordinal, item.Hash, part[8:]); err != nil {
					return err
				}
			}
		}
		return s.alive(ctx)
	})
}
