package cli

import (
	"cmp"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/monitor"
)

// A jobDisplay shows a run's progress: as a bar on a terminal, otherwise as log lines, and as metrics.
type jobDisplay struct {
	*display
	latest atomic.Pointer[batch.Progress]
	bar    *mpb.Bar
	logged time.Time
}

func (d *jobDisplay) show(p batch.Progress) {
	d.latest.Store(&p)
	if d.bars == nil {
		if time.Since(d.logged) >= logEvery {
			d.logged = time.Now()
			d.log.Info("progress", "job", p.Name, "phase", p.Runner.Phase, "rows", p.Rows.Settled(), "of", cmp.Or(p.Rows.Planned, p.Scanned),
				"rows_per_second", int64(p.Runner.RowsPerSecond), "left", p.Left().Round(time.Second).String(), "waiting_for", p.Runner.Waiting)
		}
		return
	}
	if d.bar == nil {
		d.bar = d.bars.AddBar(barSteps,
			mpb.PrependDecorators(decor.Name(printable(p.Name)+" ")),
			mpb.AppendDecorators(decor.NewPercentage("%d"), decor.Any(func(decor.Statistics) string { return "  " + progressLine(*d.latest.Load()) })))
	}
	d.bar.SetCurrent(min(p.Rows.Settled()*barSteps/max(p.Rows.Planned, 1), barSteps-1))
}

func progressLine(p batch.Progress) string {
	switch {
	case p.Runner.Waiting != "":
		return speed(p.Status) + "waiting for " + oneLine(p.Runner.Waiting)
	case p.Rows.Pending == 0 && p.Scanned > p.Rows.Planned:
		return p.Runner.Phase + ", " + count(p.Scanned, "row", "rows")
	}
	return speed(p.Status) + p.Runner.Phase
}

// speed spells a job's rate and time left, with a closing separator, or nothing if the job stands still.
func speed(s batch.Status) string {
	if s.Left() == 0 {
		return ""
	}
	return fmt.Sprintf("%s rows/s, %s left, ", humanize.Comma(int64(s.Rate())), s.Left().Round(time.Second))
}

func (d *jobDisplay) close() {
	if d.bar != nil {
		d.bar.Abort(true)
	}
	d.display.close()
}

// Describe describes nothing, which makes this an unchecked collector: it has no figures before the first look.
func (*jobDisplay) Describe(chan<- *prometheus.Desc) {}

func (d *jobDisplay) Collect(metrics chan<- prometheus.Metric) {
	p := d.latest.Load()
	if p == nil {
		return
	}
	emit := func(name, help string, kind prometheus.ValueType, value float64, state string) {
		labels := prometheus.Labels{"job": p.Name}
		if state != "" {
			labels["state"] = state
		}
		metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc("siding_batch_"+name, help, nil, labels), kind, value)
	}
	for state, n := range map[string]int64{
		"processed": p.Rows.Processed, "ineligible": p.Rows.Ineligible, "missing": p.Rows.Missing, "failed": p.Rows.Failed, "pending": p.Rows.Pending,
	} {
		emit("rows", "Planned rows, by what has become of them.", prometheus.GaugeValue, float64(n), state)
	}
	for state, n := range map[string]int64{"done": p.Chunks.Done, "failed": p.Chunks.Failed, "pending": p.Chunks.Pending} {
		emit("chunks", "Chunks, by their state.", prometheus.GaugeValue, float64(n), state)
	}
	emit("rows_per_second", "The job's recent rate.", prometheus.GaugeValue, p.Runner.RowsPerSecond, "")
	emit("waiting", "1 while something holds this runner up.", prometheus.GaugeValue, float64(min(len(p.Runner.Waiting), 1)), "")
	emit("hung_workers_total", "This runner's workers that were replaced.", prometheus.CounterValue, float64(p.Replaced), "")
}

func serveJobMetrics(addr string, d *jobDisplay) (stop func(), err error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, usagef("--metrics: %w", err)
	}
	registry := monitor.ProcessMetrics()
	registry.MustRegister(d)
	d.log.Info("serving metrics", "addr", listener.Addr().String())
	return admin.ServeMetrics(listener, registry), nil
}
