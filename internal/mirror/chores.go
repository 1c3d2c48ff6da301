package mirror

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/view"
)

const (
	// watchInterval is the longest that a change with no event in the log goes unnoticed.
	watchInterval = 2 * time.Second
	logInterval   = time.Second

	// An announcement lasts several intervals, so that one late renewal does not end readiness.
	announceInterval = time.Second
	announceLifetime = 5 * time.Second
	// announcePause keeps a busy stream from doubling its writes with announcements.
	announcePause = 2 * time.Millisecond
)

// attempt runs one short exchange, and shows its failure for as long as it keeps failing. The
// chores do not end a session: that would abandon loads, and the stream notices a lost server.
func (s *session) attempt(ctx context.Context, what string, exchange func(context.Context) error) {
	limited, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	if err := exchange(limited); ctx.Err() == nil {
		s.board.setTrouble(what, err)
	}
}

// describe reads the views' tables. A grid that may evict keys, or that has a rival, stops them all.
func (s *session) describe(ctx context.Context) ([]Table, error) {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	tables, err := s.source.Describe(ctx)
	if err != nil {
		return nil, fmt.Errorf("describe the tables: %w", err)
	}
	asking, cancel := context.WithTimeout(ctx, firstAttempt)
	defer cancel()
	if eviction, err := s.grid.Evicts(asking); err == nil {
		s.eviction = eviction
	}
	if problem := cmp.Or(s.eviction, s.rival); problem != "" {
		for i := range tables {
			tables[i] = Table{Problem: problem}
		}
	}
	return tables, nil
}

// lookForRival keeps the last answer while the grid gives none.
func (s *session) lookForRival(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, firstAttempt)
	defer cancel()
	if directory, err := s.grid.Directory(ctx); err == nil {
		s.rival = s.rivalry(directory)
	}
}

func (s *session) watchTables(ctx context.Context) {
	a := s.applier
	for a.suspicious.Wait(ctx, watchInterval) {
		s.attempt(ctx, "watch the tables", func(limited context.Context) error {
			s.lookForRival(limited)
			tables, err := s.describe(limited)
			if err != nil {
				return err
			}
			return a.do(ctx, func(ctx context.Context) error {
				for i, v := range a.views {
					if err := a.describe(ctx, v, tables[i]); err != nil {
						return err
					}
				}
				return nil
			})
		})
		clock.Sleep(ctx, minPause)
	}
}

func (s *session) watchLog(ctx context.Context) {
	for range clock.Ticks(ctx, logInterval) {
		s.attempt(ctx, "read the source's position", func(ctx context.Context) error {
			asked := time.Now()
			log, err := s.source.Log(ctx)
			if err == nil {
				s.board.setLog(log, asked)
			}
			return err
		})
	}
}

func (s *session) acknowledge(ctx context.Context) {
	for {
		commit, err := await(ctx, s.applier.sweep.checkpoints)
		if err != nil {
			return
		}
		s.attempt(ctx, "acknowledge changes", func(ctx context.Context) error {
			err := s.source.Acknowledge(ctx, commit)
			if err == nil {
				s.board.acknowledged.Store(commit)
			}
			return err
		})
	}
}

// announce tells readers how far the grid has the log. It speaks only when the applier does, so
// the announcement lapses while the applier is held back.
func (s *session) announce(ctx context.Context) {
	var vouched time.Time
	for range clock.Ticks(ctx, announcePause) {
		at := *s.applier.applied.Load()
		s.board.applied.Store(&at)
		s.attempt(ctx, "announce the position", func(ctx context.Context) error {
			if err := s.grid.Announce(ctx, at, announceLifetime); err != nil {
				return err
			}
			level := s.board.levelAt()
			if level.Equal(vouched) {
				return nil
			}
			vouched = level
			return s.grid.Vouch(ctx, time.Since(level))
		})
		_, _ = await(ctx, s.applier.progressed)
	}
}

// publish keeps the grid's directory up to date. It repeats itself now and then, because a failover
// may have lost a descriptor or a deposed process may have written an old one.
func (s *session) publish(ctx context.Context) {
	for repeated := time.Now(); s.board.described.Wait(ctx, watchInterval); {
		if time.Since(repeated) >= watchInterval {
			repeated = time.Now()
			clear(s.published)
		}
		s.attempt(ctx, "publish the views", s.publishOnce)
	}
}

// publishOnce writes the descriptors that have changed.
func (s *session) publishOnce(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	for i, shown := range s.board.views {
		d := shown.descriptor().By(s.config.Name, s.config.Shards)
		if d.Format, d.Product = view.Format, s.config.Product; reflect.DeepEqual(d, s.published[i]) {
			continue
		}
		nulls, err := s.grid.NullKeys(ctx, d.Name)
		if err != nil {
			return err
		}
		shown.nullKeys.Store(nulls)
		if err := s.grid.Publish(ctx, d); err != nil {
			return err
		}
		s.published[i] = d
	}
	return nil
}
