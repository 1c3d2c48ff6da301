package mirror

import (
	"context"
	"hash/maphash"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

const (
	// maxSample bounds the keys, and the pointers, that all views keep for one period's rolling check.
	maxSample = 200_000
	// After each batch of keys the rolling check rests for rollingRest times as long as the batch
	// took, so that it has a connection busy in the source for a twentieth of the time at most.
	rollingRest = 19
)

// A sample holds a share of the keys that have changed, for the rolling check.
type sample struct {
	// A key is taken if its hash is below threshold, so however often it changes it has one chance.
	threshold uint64
	limit     int

	mu   sync.Mutex
	seed maphash.Seed
	keys keySet
	// pointers counts the keys' suspects, and dropped the changes whose key there was no room for.
	pointers, dropped int
}

func newSample(share float64, views int) *sample {
	s := &sample{threshold: uint64(min(share, 1) * math.MaxUint32), limit: maxSample / views}
	s.take()
	return s
}

func (s *sample) addKey(key []byte) {
	if s.threshold == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if maphash.Bytes(s.seed, key)>>32 > s.threshold {
		return
	}
	if _, taken := s.keys[string(key)]; !taken && len(s.keys) == s.limit {
		s.dropped++
	} else if !taken {
		s.keys[string(key)] = nil
	}
}

// addPointer adds a pointer that a row has given up, if the sample has the row's key.
func (s *sample) addPointer(key []byte, e entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, taken := s.keys[string(key)]; taken && s.pointers < s.limit {
		s.pointers -= len(s.keys[string(key)])
		s.keys.suspect(key, e.key, e.field)
		s.pointers += len(s.keys[string(key)])
	}
}

// take returns the sample and starts another, of other keys.
func (s *sample) take() (keys keySet, dropped int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	keys, dropped = s.keys, s.dropped
	s.seed, s.keys, s.pointers, s.dropped = maphash.MakeSeed(), keySet{}, 0, 0
	return keys, dropped
}

// checkRolling compares the keys sampled in each period during the next, and mends them.
func (s *session) checkRolling(ctx context.Context) {
	periods := time.NewTicker(s.config.RollingPeriod)
	defer periods.Stop()
	for turn, views := 0, s.applier.views; ; turn++ {
		if _, err := await(ctx, periods.C); err != nil {
			return
		}
		deadline := time.Now().Add(s.config.RollingPeriod)
		// The views take turns at going first, in case there is not time for all.
		for i := range views {
			s.checkSample(ctx, views[(turn+i)%len(views)], deadline)
		}
	}
}

func (s *session) checkSample(ctx context.Context, v *mirrored, deadline time.Time) {
	sampled, dropped := v.sample.take()
	name, left := v.definition.Name, len(sampled)+dropped
	defer func() { s.metrics.keysUnchecked.WithLabelValues(name).Add(float64(left)) }()
	for batch := range slices.Chunk(slices.Collect(maps.Keys(sampled)), MaxKeys/2) {
		st, err := s.applier.when(ctx, v, func() bool { return true })
		if err != nil || !st.settled || time.Now().After(deadline) {
			return
		}
		keys := make(keySet, len(batch))
		for _, key := range batch {
			keys[key] = sampled[key]
		}
		started := time.Now()
		c, err := s.compare(ctx, v, st, scope{keys: keys}, "rolling")
		took := time.Since(started)
		if err == nil {
			left, took = left-len(batch), took-c.waited
			err = s.conclude(ctx, c, "rolling", true)
		}
		if ctx.Err() != nil || interrupted(err) {
			return
		}
		v.shown.setFailure("run the rolling check", err)
		clock.Sleep(ctx, rollingRest*took)
	}
}
