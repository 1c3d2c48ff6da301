package cdr

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/format"
	"github.com/sidingdb/siding/internal/cdr/hashes"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/rules"
)

// A fragment may have the identity of quite another record, which is then taken for its duplicate. So the
// commit that withdraws a fragment casts doubt on the duplicates found since it came, and a review frees
// those that now repeat nothing. Freeing is a pass of recycling, which takes them with the file's rejects.

// doubts returns the first commit that may have taken a record for a duplicate of one of the stage's fragments.
func (s *stage) doubts() (first int64, err error) {
	if !slices.ContainsFunc(s.withdrawn, func(h hashes.Hash) bool { return !slices.Contains(s.restored, h) }) {
		return 0, nil
	}
	var files []string
	for _, e := range s.entries {
		if e.Cut != nil {
			files = append(files, e.ID())
		}
	}
	return s.session.FirstCommit(files, s.before.Number)
}

// review looks again at the duplicates that are in doubt, and passes the result for each file to use. The
// doubt stays if a file fails.
func (e *engine) review(ctx context.Context, set *rules.Set, use func(result)) error {
	now, err := e.session.CatchUp()
	if err != nil || now.Doubted.To == 0 {
		return err
	}
	inputs, err := e.withDuplicates(now.Doubted)
	if err != nil {
		return err
	}
	failed := false
	for _, in := range inputs {
		r, err := e.do(ctx, &task{rules: set, inputs: []input{in}})
		if err != nil {
			return err
		}
		if j := r.jobs[0]; j.entry != nil || j.failure != nil {
			failed = failed || j.failure != nil
			use(r)
		}
	}
	if failed {
		return nil
	}
	return e.session.Commit(ctx, func(*ledger.State) (*ledger.Commit, error) { return &ledger.Commit{Reviewed: now.Doubted.To}, nil })
}

// withDuplicates returns the files in which some commits have found duplicates, in the order of their coming.
func (e *engine) withDuplicates(commits ledger.Span) (inputs []input, err error) {
	seen := map[string]bool{}
	for number := commits.From; number <= commits.To; number++ {
		c, err := e.session.Read(number)
		if err != nil {
			return nil, err
		}
		for _, entry := range c.Entries {
			if id := entry.ID(); entry.DuplicatesFile != "" && !seen[id] {
				seen[id], inputs = true, append(inputs, input{name: entry.Name, id: id, action: ledger.Recycle, reviews: true})
			}
		}
	}
	return inputs, nil
}

// free finds the file's duplicates whose identity is that of a withdrawn fragment, and forgets their fate.
func (j *job) free(ctx context.Context) error {
	freed := map[int64]format.Rejection{}
	for _, pass := range sinceReprocessing(j.passes) {
		if pass.DuplicatesFile == "" {
			continue
		}
		path := j.unit.session.Path(pass.DuplicatesFile)
		if err := j.findFreed(ctx, path, pass.Head, freed); err != nil && !disk.Gone(err) { // it may have been pruned
			return fmt.Errorf("look in %s for records that were taken for duplicates of a fragment: %w; mend that, or remove the file to leave them out", path, err)
		}
	}
	j.freed = slices.SortedFunc(maps.Values(freed), func(a, b format.Rejection) int { return cmp.Compare(a.Offset, b.Offset) })
	return nil
}

func (j *job) findFreed(ctx context.Context, path string, head json.RawMessage, freed map[int64]format.Rejection) error {
	source, err := j.newReplay(path, head)
	if err != nil {
		return err
	}
	defer source.Close()
	l := newLane(j)
	defer l.free()
	for d := &l.decoder; ; {
		if err := cmp.Or(j.unit.alive(ctx), source.fill(&l.block)); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for d.Reset(&l.block); d.Next(); {
			if at := d.Offset(); j.fates[at] == duplicate && !isFragment(j.entry, at) &&
				d.Outcome() == format.Accepted && slices.Contains(j.unit.began.Withdrawn, l.identity()) {
				freed[at] = d.Rejection()
				delete(j.fates, at)
			}
		}
	}
}
