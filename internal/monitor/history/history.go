// Package history keeps a day of figures in a fixed amount of memory for each series, and in one file.
package history

import (
	"bytes"
	"compress/gzip"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"github.com/sidingdb/siding/internal/monitor/figure"
)

const (
	// Span is how long figures are kept.
	Span = 24 * time.Hour
	// maxSeries bounds those of one kind, at 9 KB each, so that many views crowd out nothing else.
	maxSeries = 2000
	// abandonedAfter is how long a series must have been unmeasured to give its place to another.
	abandonedAfter = time.Minute

	format = 1
)

// A tier keeps one value for each step of its span.
type tier struct{ step, span time.Duration }

var tiers = [...]tier{{5 * time.Second, time.Hour}, {time.Minute, Span}}

func (t tier) cell(at time.Time) int64 { return at.Unix() / int64(t.step/time.Second) }

// A ring holds the cells up to Last, each at its number modulo the length. NaN means unmeasured.
type ring struct {
	Values []float32
	Last   int64
	// Samples counts those that the last cell has taken in.
	Samples int
}

type series struct {
	Name   string
	Labels []string
	Rings  [len(tiers)]ring
}

func (one *series) key() string { return figure.Key(one.Name, one.Labels) }

func (one *series) unmeasuredSince(t time.Time) bool { return one.Rings[0].Last < tiers[0].cell(t) }

// peaks reports whether a step shows its highest value rather than its mean: a spike of lag or
// latency is what one looks back for.
func peaks(k *figure.Kind) bool { return k.Unit == figure.Seconds || k.Unit == figure.Flag }

func (r *ring) add(cell int64, value float32, peak bool) {
	size := int64(len(r.Values))
	if cell != r.Last {
		// After a clock is set back, the cells of the abandoned future go too.
		from := min(cell, r.Last)
		for c := from + 1; c <= min(max(cell, r.Last), from+size); c++ {
			r.Values[c%size] = float32(math.NaN())
		}
		r.Last, r.Samples = cell, 0
	}
	held := &r.Values[cell%size]
	switch r.Samples++; {
	case r.Samples == 1:
		*held = value
	case peak:
		*held = max(*held, value)
	default:
		*held += (value - *held) / float32(r.Samples)
	}
}

func (r *ring) at(cell int64) float64 {
	if size := int64(len(r.Values)); cell <= r.Last && cell > r.Last-size {
		return float64(r.Values[cell%size])
	}
	return math.NaN()
}

// A Store is safe for concurrent use. Its zero value is empty.
type Store struct {
	mu sync.RWMutex
	// kinds has the series of each kind, by their keys.
	kinds map[*figure.Kind]map[string]*series
}

func (s *Store) keep(k *figure.Kind, one *series) {
	if s.kinds == nil {
		s.kinds = map[*figure.Kind]map[string]*series{}
	}
	if s.kinds[k] == nil {
		s.kinds[k] = map[string]*series{}
	}
	s.kinds[k][one.key()] = one
}

// Add records figures, but for flags, whose story the alerts tell.
func (s *Store) Add(at time.Time, figures []figure.Figure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	full := map[*figure.Kind]bool{}
	for _, f := range figures {
		if f.Kind.Unit == figure.Flag {
			continue
		}
		one := s.kinds[f.Kind][f.Key()]
		if one == nil {
			if full[f.Kind] || !s.makeRoom(f.Kind, at) {
				full[f.Kind] = true
				continue
			}
			one = newSeries(f)
			s.keep(f.Kind, one)
		}
		for i, t := range tiers {
			one.Rings[i].add(t.cell(at), float32(f.Value), peaks(f.Kind))
		}
	}
}

// makeRoom reports whether a kind can take another series. One that is still measured never gives way:
// it would displace the next a second later, and none would have a past.
func (s *Store) makeRoom(k *figure.Kind, now time.Time) bool {
	kept := s.kinds[k]
	if len(kept) < maxSeries {
		return true
	}
	stalest := slices.MinFunc(slices.Collect(maps.Values(kept)), func(a, b *series) int { return int(a.Rings[0].Last - b.Rings[0].Last) })
	if !stalest.unmeasuredSince(now.Add(-abandonedAfter)) {
		return false
	}
	delete(kept, stalest.key())
	return true
}

func newSeries(f figure.Figure) *series {
	one := &series{Name: f.Kind.Name, Labels: f.Labels}
	for i, t := range tiers {
		one.Rings[i].Values = make([]float32, t.span/t.step) // The first add clears them, since Last is long past.
	}
	return one
}

// A Line is a series at even steps, oldest first. NaN stands where nothing was measured.
type Line struct {
	Labels []string
	Values []float64
}

// Read returns the lines of a kind that were measured in the span before end, each with at most
// the given number of points, in the order of their labels.
func (s *Store) Read(k *figure.Kind, end time.Time, span time.Duration, points int) (lines []Line) {
	level := 0
	if span > tiers[0].span {
		level = 1
	}
	t := tiers[level]
	cells := max(int64(min(span, Span)/t.step), 1)
	width := (cells + int64(points) - 1) / int64(points)
	// Points start at multiples of their width, so that a chart slides and does not shimmer.
	count := cells / width
	first := (t.cell(end)/width - count + 1) * width

	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, one := range s.kinds[k] {
		if r := &one.Rings[level]; r.Last >= first {
			values := make([]float64, count)
			for i := range values {
				values[i] = r.merge(first+int64(i)*width, width, peaks(k))
			}
			lines = append(lines, Line{one.Labels, values})
		}
	}
	slices.SortFunc(lines, func(a, b Line) int { return slices.Compare(a.Labels, b.Labels) })
	return lines
}

func (r *ring) merge(first, cells int64, peak bool) float64 {
	sum, top, n := 0.0, math.Inf(-1), 0.0
	for cell := first; cell < first+cells; cell++ {
		if v := r.at(cell); !math.IsNaN(v) {
			sum, top, n = sum+v, max(top, v), n+1
		}
	}
	if peak && n > 0 {
		return top
	}
	return sum / n
}

type stored struct {
	Format int
	Series []*series
}

// Save drops the series that have not been measured for a day, and writes the others to a file.
func (s *Store) Save(file string, now time.Time) error {
	var packed bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // The level is valid.
	s.mu.Lock()
	all := stored{Format: format}
	for _, kept := range s.kinds {
		maps.DeleteFunc(kept, func(_ string, one *series) bool { return one.unmeasuredSince(now.Add(-Span)) })
		for _, one := range kept {
			clone := *one
			for i := range clone.Rings {
				clone.Rings[i].Values = slices.Clone(clone.Rings[i].Values)
			}
			all.Series = append(all.Series, &clone)
		}
	}
	s.mu.Unlock()
	err := errors.Join(gob.NewEncoder(zip).Encode(all), zip.Close())
	if err == nil {
		err = renameio.WriteFile(file, packed.Bytes(), 0o600)
	}
	if err != nil {
		return fmt.Errorf("save the history: %w", err)
	}
	return nil
}

// Load replaces the store's contents with those of a file, if that exists.
func (s *Store) Load(file string) error {
	packed, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read the history: %w", err)
	}
	var all stored
	var plain bytes.Buffer
	zip, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		_, err = plain.ReadFrom(zip) // Only reading to the end checks the sum.
	}
	if err != nil || gob.NewDecoder(&plain).Decode(&all) != nil || all.Format != format {
		return fmt.Errorf("%s is damaged, or was written by another version of Siding", file)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kinds = nil
	for _, one := range all.Series {
		if k := figure.Find(one.Name); k != nil && len(k.Labels) == len(one.Labels) {
			s.keep(k, one)
		}
	}
	return nil
}
