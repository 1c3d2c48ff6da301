package mirror

import (
	"bytes"
	"context"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/view"
)

var relisted = cause{"sources_change", "the list of sources changed"}

// A shard is one of several sources that write to the same hashes. Each has its own positions and
// marks, and keeps to its own fields. The zero shard is a view's only source.
type shard struct {
	// prefix starts the source's fields.
	prefix []byte
	others map[string]bool
	// digest goes into the marks, so that a change in the list of sources has every view refreshed.
	// That is what removes the rows of a source that has left.
	digest uint64
}

func newShard(name string, all []string) shard {
	if len(all) < 2 {
		return shard{}
	}
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(strings.Join(all, " ")))
	s := shard{prefix: []byte(name + ":"), others: map[string]bool{}, digest: sum.Sum64()}
	for _, other := range all {
		s.others[other] = other != name
	}
	return s
}

func (s *shard) shared() bool { return s.prefix != nil }

// answersFor reports whether a row's field is this source's to judge: its own, or nobody's.
func (s *shard) answersFor(field []byte) bool {
	source, _, found := bytes.Cut(field, []byte{':'})
	return !found || !s.others[string(source)]
}

// differentList reports whether a descriptor comes from a process with other sources than this one.
func (s *session) differentList(d view.Descriptor) bool {
	return d.Product == s.config.Product && !slices.Equal(d.Sources, s.config.Shards)
}

// enlist brings the grid over from an earlier list of sources, once nobody streams under that.
// Two lists at once would take each other's rows for strays. It returns the directory as it leaves it.
func (s *session) enlist(ctx context.Context) ([]view.Descriptor, error) {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	directory, err := s.grid.Directory(ctx)
	if err != nil {
		return nil, gridError{err}
	}
	if !slices.ContainsFunc(directory, s.differentList) {
		return directory, nil
	}
	described := map[string]bool{}
	for _, d := range directory {
		described[d.Name] = described[d.Name] || d.Author() == s.config.Name
	}
	parts := slices.DeleteFunc(directory, func(d view.Descriptor) bool { return !s.differentList(d) })
	for _, d := range parts {
		if announced, err := s.grid.Announced(ctx, d.Author()); err != nil {
			return nil, gridError{err}
		} else if announced && d.Author() != s.config.Name {
			return nil, fmt.Errorf("source %s still feeds the grid from a process with other sources; waiting for that to stop", d.Author())
		}
	}
	for _, d := range parts {
		if err := s.relist(ctx, d, described[d.Name]); err != nil {
			return nil, gridError{err}
		}
	}
	if directory, err = s.grid.Directory(ctx); err != nil {
		return nil, gridError{err}
	}
	return directory, nil
}

// relist puts a descriptor with the new list in the place of an old one. The view is never without
// one, since that is what says that its keys are Siding's.
func (s *session) relist(ctx context.Context, old view.Descriptor, described bool) error {
	d := old.By(old.Author(), s.config.Shards)
	left := !slices.Contains(s.config.Shards, old.Author())
	if !left && d.Field() == old.Field() {
		return s.grid.Publish(ctx, d)
	}
	// The source's fields are about to go or change their names. Its marks must not outlive them, since
	// a reader may still have the old descriptor.
	if err := s.grid.Forget(ctx, old.Author()); err != nil {
		return err
	}
	if left {
		d = old.By(s.config.Name, s.config.Shards)
	}
	if d.Layout, d.State, d.Reason, d.Relisted = "", view.Loading, relisted.text, true; !left || !described {
		if err := s.grid.Publish(ctx, d); err != nil || d.Field() == old.Field() {
			return err
		}
	}
	return s.grid.Withdraw(ctx, old)
}

// rivalry says why no view can be trusted, if a process with another list of sources has woken up.
func (s *session) rivalry(directory []view.Descriptor) string {
	i := slices.IndexFunc(directory, s.differentList)
	if i < 0 {
		return ""
	}
	return fmt.Sprintf("another process feeds the grid with the sources %s; give all processes one configuration, and restart them",
		strings.Join(directory[i].Sources, ", "))
}
