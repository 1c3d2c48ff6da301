package cdr

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/sidingdb/siding/internal/cdr/hashes"
)

// void returns a test for the ordinals of the files that were set aside after some records were read.
func (u *unit) void() func(ordinal uint64) bool {
	unused := slices.DeleteFunc(slices.Clone(u.jobs), func(j *job) bool { return j.used() || j.first == j.end })
	return func(ordinal uint64) bool {
		for _, j := range unused {
			if j.first <= ordinal && ordinal < j.end {
				return true
			}
		}
		return false
	}
}

// search calls found for each of the sorted items whose hash is in one of the runs.
func (e *engine) search(runs []hashes.Run, items []hashes.Item, found func(i int)) error {
	for _, run := range runs {
		r, err := e.openRun(run)
		if err != nil {
			return err
		}
		err = r.Find(items, found)
		if r.Close(); err != nil {
			return err
		}
	}
	return nil
}

// findDuplicates marks each record whose hash is in the store or came earlier in the unit, and stages
// the other hashes as a new run.
func (s *stage) findDuplicates(ctx context.Context) error {
	if s.identities.Len() == 0 {
		return nil
	}
	now := s.now()
	live := slices.DeleteFunc(slices.Clone(s.before.Runs), func(r hashes.Run) bool { return !r.Live(now, s.rules.Window) })
	staged := s.newFile(s.session.Work())
	file, err := s.disk.Create(staged)
	if err != nil {
		return err
	}
	w, void := hashes.NewWriter(file, s.identities.Len()), s.void()
	var last hashes.Hash
	withdrawn := hashes.Sorted(s.before.Withdrawn, s.withdrawn)
	err = s.identities.Each(func(items []hashes.Item) error {
		var stored bitset
		if err := s.search(live, items, func(i int) { stored.add(uint64(i)) }); err != nil {
			return err
		}
		for i, item := range items {
			for len(withdrawn) > 0 && withdrawn[0].Less(item.Hash) {
				withdrawn = withdrawn[1:]
			}
			switch ordinal := item.N >> 1; {
			case void(ordinal):
				continue
			case item.Hash != last && len(withdrawn) > 0 && withdrawn[0] == item.Hash:
				s.restored = append(s.restored, item.Hash)
				w.Add(item.Hash)
			case item.Hash != last && !stored.has(uint64(i)):
				w.Add(item.Hash)
			case item.N&1 == 0:
				s.duplicates.add(ordinal)
			}
			last = item.Hash
		}
		return s.alive(ctx)
	})
	if err == nil {
		s.fresh, err = w.Close()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if s.fresh == 0 {
		return s.drop(staged)
	}
	s.run = s.keep(staged, filepath.Join(hashesDir, filepath.Base(staged)))
	return nil
}

// checkFresh returns errConflict if a record that was taken for new is in a run that has come since.
func (s *stage) checkFresh(runs []hashes.Run) error {
	newer := slices.DeleteFunc(slices.Clone(runs), func(r hashes.Run) bool { return r.Commit <= s.before.Number })
	if s.fresh == 0 || len(newer) == 0 {
		return nil
	}
	void := s.void()
	return s.identities.Each(func(items []hashes.Item) error {
		var conflict error
		err := s.search(newer, items, func(i int) {
			if n := items[i].N; n&1 == 0 && !void(n>>1) && !s.duplicates.has(n>>1) {
				conflict = errConflict
			}
		})
		return cmp.Or(err, conflict)
	})
}
