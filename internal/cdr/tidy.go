package cdr

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/cdr/hashes"
	"github.com/sidingdb/siding/internal/cdr/ledger"
)

// tidy forgets expired hashes and merges runs, until there is no more of either to do.
func (e *engine) tidy(ctx context.Context, window time.Duration) error {
	for {
		before, err := e.session.CatchUp()
		if err != nil {
			return err
		}
		expired, merge := hashes.Plan(before.Runs, e.now(), window)
		if len(expired)+len(merge) == 0 {
			return nil
		}
		if err := e.judge(e.compact(ctx, expired, merge), before); err != nil && !errors.Is(err, errConflict) {
			return fmt.Errorf("tidy the store of hashes: %w", err)
		}
	}
}

func (e *engine) compact(ctx context.Context, expired, merge []hashes.Run) error {
	c := &ledger.Commit{}
	for _, run := range slices.Concat(expired, merge) {
		c.Removes = append(c.Removes, run.Path)
	}
	if len(merge) > 0 {
		name := e.session.Name()
		staged := filepath.Join(e.session.Work(), name)
		defer e.discard([]string{staged})
		file, err := e.disk.Create(staged)
		if err != nil {
			return err
		}
		run, err := hashes.Merge(ctx, file, merge, e.openRun)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		if err := e.disk.Sync(staged, e.session.Work()); err != nil {
			return err
		}
		run.Path = filepath.Join(hashesDir, name)
		c.Run, c.Moves = &run, []ledger.Move{{From: e.session.Short(staged), To: run.Path}}
	}
	return e.session.Commit(ctx, func(s *ledger.State) (*ledger.Commit, error) {
		for _, path := range c.Removes {
			if !slices.ContainsFunc(s.Runs, func(r hashes.Run) bool { return r.Path == path }) {
				return nil, errConflict
			}
		}
		return c, nil
	})
}
