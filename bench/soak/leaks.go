//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sidingdb/siding/bench/internal/clients"
	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/internal/clock"
)

const (
	sampleInterval = time.Second
	// calmSamples make up a level. Their median passes over a connection or a request that comes and goes.
	calmSamples = 5

	// What a process may have gained by the end. Connections are opened as they are first needed, and a
	// heap is up to twice what is live.
	moreGoroutines, moreDescriptors = 12, 8
	moreMB, memoryFactor            = 8, 1.25
	// A console has a connection to each server of both grids, which starts two goroutines when two
	// calls first meet on it.
	monitorGoroutines = 2 * (2 * groups * 2)
	// Buffers take about a minute to be touched, so a shorter warmUp finds too little and allows coldMB more.
	warmUp, coldMB = 90 * time.Second, 48
)

// A footprint is what a process holds. Its memory is what is resident and in no file.
type footprint struct{ goroutines, descriptors, mb float64 }

func (p *process) footprint(ctx context.Context) (f footprint, err error) {
	proc, err := procfs.NewProc(p.pid())
	if err != nil {
		return f, err
	}
	descriptors, descriptorsErr := proc.FileDescriptorsLen()
	status, statusErr := proc.NewStatus()
	f.goroutines, err = p.goroutines(ctx)
	f.descriptors, f.mb = float64(descriptors), float64(status.RssAnon)/1e6
	if err == nil && f.goroutines == 0 {
		err = fmt.Errorf("%s does not count its goroutines", p.name)
	}
	return f, errors.Join(err, descriptorsErr, statusErr)
}

func (p *process) goroutines(ctx context.Context) (count float64, err error) {
	if p.kind != agent && p.kind != batch {
		report, err := p.report()
		return float64(report.Goroutines), err
	}
	metrics, _, err := clients.Get(ctx, http.DefaultClient, "http://"+p.admin+"/metrics", secret)
	if _, rest, found := strings.Cut(metrics, "\ngo_goroutines "); found {
		_, err = fmt.Sscan(rest, &count)
	}
	return count, err
}

func median(samples []footprint) footprint {
	of := func(part func(footprint) float64) float64 {
		var values []float64
		for _, s := range samples {
			values = append(values, part(s))
		}
		return figures.Median(values)
	}
	return footprint{
		of(func(f footprint) float64 { return f.goroutines }), of(func(f footprint) float64 { return f.descriptors }), of(func(f footprint) float64 { return f.mb }),
	}
}

// A gauge follows the footprint of a process that is never killed.
type gauge struct {
	name string
	// before is its level under traffic before the faults, except that memory is taken once it has warmed up.
	before footprint
	// more is what it may gain, beside memoryFactor.
	more footprint

	mu      sync.Mutex
	samples []footprint
}

// newGauge returns the gauge of a process whose memory is taken after warm.
func newGauge(p *process, warm time.Duration) *gauge {
	g := &gauge{name: p.name, more: footprint{moreGoroutines, moreDescriptors, moreMB}}
	if slices.Contains([]kind{controller, capture, apply, console}, p.kind) {
		g.more.goroutines += monitorGoroutines
	}
	if warm < warmUp {
		g.more.mb += coldMB
	}
	return g
}

func (g *gauge) follow(ctx context.Context, p *process) {
	for clock.Sleep(ctx, sampleInterval) {
		if f, err := p.footprint(ctx); err == nil { // A process that gives too few samples has no level.
			g.mu.Lock()
			g.samples = append(g.samples, f)
			g.mu.Unlock()
		}
	}
}

// reset forgets the samples so far.
func (g *gauge) reset() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.samples = nil
}

// level returns the median of the latest samples.
func (g *gauge) level() (footprint, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.samples) < calmSamples {
		return footprint{}, fmt.Errorf("%s has been measured only %d times", g.name, len(g.samples))
	}
	return median(g.samples[len(g.samples)-calmSamples:]), nil
}

// flat fails if the process now holds more than it may.
func (g *gauge) flat() error {
	now, err := g.level()
	if b := g.before; err == nil && (now.goroutines > b.goroutines+g.more.goroutines || now.descriptors > b.descriptors+g.more.descriptors || now.mb > b.mb*memoryFactor+g.more.mb) {
		return fmt.Errorf("%s has grown from %+v to %+v", g.name, b, now)
	}
	return err
}
