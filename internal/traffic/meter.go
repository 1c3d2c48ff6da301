package traffic

import (
	"context"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

const (
	// Latencies are counted in microseconds, in four buckets for each doubling, up to a minute.
	bucketBits = 2
	buckets    = 25 << bucketBits
	// windowSamples of reportPeriod each are what rates and latencies are taken over.
	windowSamples = 3
)

func bucketOf(latency time.Duration) int {
	micros := uint64(max(latency.Microseconds(), 0))
	shift := max(bits.Len64(micros)-bucketBits-1, 0)
	return min(shift<<bucketBits+int(micros>>shift), buckets-1)
}

// bucketEnd returns the least latency that is past a bucket.
func bucketEnd(bucket int) time.Duration {
	shift := max(bucket>>bucketBits-1, 0)
	return time.Duration(bucket-shift<<bucketBits+1) << shift * time.Microsecond
}

// A Meter counts the reads that centers answer and fail. Goroutines may share one, but it is
// cheapest if they do not.
type Meter []struct {
	answered [buckets]atomic.Uint64
	failed   atomic.Uint64
}

// Answered counts a read that a center has answered.
func (m Meter) Answered(center int, latency time.Duration) {
	m[center].answered[bucketOf(latency)].Add(1)
}

// Failed counts a read that a center has failed, whether or not another answers it.
func (m Meter) Failed(center int) { m[center].failed.Add(1) }

// NewMeter returns a Meter whose counts go into this process's reports.
func (r *Router) NewMeter() Meter {
	r.meters.mu.Lock()
	defer r.meters.mu.Unlock()
	m := make(Meter, r.meters.centers)
	r.meters.all = append(r.meters.all, m)
	return m
}

// A tally is one center's counts.
type tally struct {
	answered [buckets]uint64
	failed   uint64
}

func (t *tally) reads() (n uint64) {
	for _, inBucket := range t.answered {
		n += inBucket
	}
	return n
}

// A sample has a tally for each center.
type sample struct {
	at      time.Time
	tallies []tally
}

// meters has all those of a process, and their recent past.
type meters struct {
	centers int

	mu     sync.Mutex
	all    []Meter
	recent []sample
}

func (ms *meters) run(ctx context.Context) {
	for range clock.Ticks(ctx, reportPeriod) {
		_, now := ms.window()
		ms.mu.Lock()
		ms.recent = append(ms.recent[max(len(ms.recent)+1-windowSamples, 0):], now)
		ms.mu.Unlock()
	}
}

// window returns the counts of a few seconds ago, and those of now.
func (ms *meters) window() (then, now sample) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	now = sample{time.Now(), make([]tally, ms.centers)}
	for _, m := range ms.all {
		for center := range m {
			t := &now.tallies[center]
			t.failed += m[center].failed.Load()
			for bucket := range buckets {
				t.answered[bucket] += m[center].answered[bucket].Load()
			}
		}
	}
	if len(ms.recent) == 0 {
		return now, now
	}
	return ms.recent[0], now
}

// quantile returns the latency that a part of the reads stayed below, given their rates by bucket.
func quantile(rates *[buckets]float64, part float64) time.Duration {
	var total, below float64
	for _, rate := range rates {
		total += rate
	}
	for bucket, rate := range rates {
		if below += rate; rate > 0 && below >= part*total {
			return bucketEnd(bucket)
		}
	}
	return 0
}
