package batch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

const (
	// leastOverrun keeps a busy machine from costing chunks. It is far below the second after which
	// PostgreSQL looks for a deadlock.
	leastOverrun = 200 * time.Millisecond
	patrolEvery  = 25 * time.Millisecond
	// sightings is the number of patrols in a row that must find a waiter. MySQL tells only whether
	// anybody waits, and most waits that have nothing to do with the chunk are over sooner.
	sightings = 3
)

// errOverran is the cause with which the context of a bench ends when its chunk must give way.
var errOverran = errors.New("the chunk was rolled back for a transaction that waited for it")

// A sentry ends the chunks that have overrun their time while somebody waits for their locks. One for
// which nobody waits goes on, so a job may be as slow as it must.
type sentry struct {
	mu sync.Mutex
	// posts holds the chunks in flight by the tokens of their sessions.
	posts map[string]*post
}

type post struct {
	began     time.Time
	sightings int
	giveWay   func()
}

// overrun is how long a chunk may keep others waiting.
func (t *task) overrun() time.Duration { return max(2*t.options.ChunkTime, leastOverrun) }

// overran says why a chunk gave way.
func (t *task) overran() error {
	return fmt.Errorf("%w, after more than %s; if the job cannot be made quicker, raise chunk_time", errOverran, t.overrun())
}

// guard watches a session's chunk until release returns. giveWay must not block.
func (s *sentry) guard(token string, giveWay func()) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.posts == nil {
		s.posts = map[string]*post{}
	}
	s.posts[token] = &post{began: time.Now(), giveWay: giveWay}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.posts, token)
	}
}

// overdue returns the posts that are older than a limit.
func (s *sentry) overdue(limit time.Duration) map[string]*post {
	s.mu.Lock()
	defer s.mu.Unlock()
	late := map[string]*post{}
	for token, p := range s.posts {
		if time.Since(p.began) > limit {
			late[token] = p
		}
	}
	return late
}

// judge notes which of the overdue posts are awaited. A session may have gone on to its next chunk.
func (s *sentry) judge(late map[string]*post, awaited []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for token, p := range late {
		if !slices.Contains(awaited, token) {
			p.sightings = 0
		} else if p.sightings++; p.sightings == sightings && s.posts[token] == p {
			delete(s.posts, token)
			p.giveWay()
		}
	}
}

// withSentry runs f while the sentry patrols.
func (t *task) withSentry(ctx context.Context, f func() error) error {
	ctx, stop := context.WithCancel(ctx)
	var patrol sync.WaitGroup
	defer patrol.Wait()
	defer stop()
	patrol.Go(func() {
		for clock.Sleep(ctx, patrolEvery) {
			if late := t.sentry.overdue(t.overrun()); len(late) > 0 {
				t.sentry.judge(late, t.awaited(ctx, slices.Collect(maps.Keys(late))))
			}
		}
	})
	return f()
}

// awaited assumes the worst if the database does not tell.
func (t *task) awaited(ctx context.Context, tokens []string) []string {
	ctx, cancel := context.WithTimeout(ctx, briefly)
	defer cancel()
	awaited, err := t.db.dialect.Awaited(ctx, t.db.pool, tokens)
	if err != nil {
		return tokens
	}
	return awaited
}
