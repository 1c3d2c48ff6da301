package preflight

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/view"
)

// A checkedFollower is one that feeds the configuration's own centers, with the outcome of its checks.
type checkedFollower struct {
	config.Follower
	source database.Source
	found  Findings
	// err says why it could not be checked.
	err error
}

type followers []*checkedFollower

// A ConfigError means that a source cannot be checked as it is configured.
type ConfigError struct{ error }

func (e ConfigError) Unwrap() error { return e.error }

// newFollowers orders them by source.
func newFollowers(c *config.Config, prepare bool, log *slog.Logger) (all followers, err error) {
	if len(c.Views) == 0 {
		return nil, nil
	}
	for _, f := range c.Followers(c.OwnCenters()) {
		source, err := node.Source(c, f, prepare, log)
		if err != nil {
			return nil, ConfigError{err}
		}
		all = append(all, &checkedFollower{Follower: f, source: source})
	}
	slices.SortStableFunc(all, func(a, b *checkedFollower) int { return strings.Compare(a.Source, b.Source) })
	return all, nil
}

// check visits all at once, so that a silent source holds up no other.
func (fs followers) check(ctx context.Context) {
	var running sync.WaitGroup
	for _, f := range fs {
		running.Go(func() {
			if f.found, f.err = f.source.Check(ctx); f.err != nil {
				f.found = Findings{failed("source", "%v", f.err)}
			}
		})
	}
	running.Wait()
}

// findings gives once, and without a center, what a source's followers all find.
func (fs followers) findings(c *config.Config) (all Findings) {
	for _, f := range fs {
		for _, found := range f.found {
			center := f.Center
			if !slices.ContainsFunc(fs, func(other *checkedFollower) bool {
				return other.Source == f.Source && !slices.Contains(other.found, found)
			}) {
				center = ""
			}
			if placed := (Findings{found}).About(c, f.Source, center)[0]; !slices.Contains(all, placed) {
				all = append(all, placed)
			}
		}
	}
	return all
}

// sizes are those of the views, in each source that can tell.
type sizes struct {
	bySource map[string][]database.Estimate
	unknown  Findings
}

func (fs followers) measure(ctx context.Context, c *config.Config) sizes {
	s := sizes{bySource: map[string][]database.Estimate{}}
	for i, f := range fs {
		if f.err != nil || i > 0 && fs[i-1].Source == f.Source {
			continue
		}
		if estimates, err := f.source.Estimate(ctx); err == nil {
			s.bySource[f.Source] = estimates
		} else {
			s.unknown = append(s.unknown, Findings{warned("size", "the size of the views is unknown: %v", err)}.About(c, f.Source, "")...)
		}
	}
	return s
}

// checkShards compares what readers go by, since one descriptor serves for all of a view's sources.
func (s sizes) checkShards(c *config.Config) (all Findings) {
	for i, def := range c.Definitions() {
		var sources, spellings []string
		for _, source := range c.SourceNames() {
			if estimates := s.bySource[source]; estimates != nil && estimates[i].Table.Key != nil {
				t := estimates[i].Table
				sources = append(sources, source)
				spellings = append(spellings, fmt.Sprintf("key (%s), primary key (%s) and lookups (%s)",
					spellColumns(t.Key), spellColumns(t.PrimaryKey), spellColumns(t.Lookups)))
			}
		}
		if len(sources) < 2 {
			continue
		}
		f := passed("shards of view "+def.Name, "%s agree on its key, primary key and lookups", strings.Join(sources, ", "))
		if odd := slices.IndexFunc(spellings, func(spelling string) bool { return spelling != spellings[0] }); odd >= 0 {
			f = failed(f.Name, "%s has %s, but %s has %s; alter the tables to agree", sources[0], spellings[0], sources[odd], spellings[odd])
		}
		f.View = def.Name
		all = append(all, f)
	}
	return all
}

func spellColumns(columns []view.Column) string {
	var spelled []string
	for _, c := range columns {
		text := c.Name + " " + string(c.Kind)
		if c.Scale > 0 {
			text += fmt.Sprint(" of scale ", c.Scale)
		}
		spelled = append(spelled, text)
	}
	return strings.Join(spelled, ", ")
}
