package cli

import (
	"context"
	"io"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror"
)

const (
	// pollEvery is how often progress and readiness are looked at.
	pollEvery = 100 * time.Millisecond
	// logEvery is how often progress is logged where there is no terminal.
	logEvery = 5 * time.Second
	// barSteps is the resolution of a bar.
	barSteps = 1000
)

// A display shows passes over tables: as bars on a terminal, and otherwise as log lines.
type display struct {
	// log and out write without tearing the bars.
	log *slog.Logger
	out io.Writer
	// bars is nil without a terminal.
	bars   *mpb.Progress
	passes map[string]*pass // by view and place
}

// A pass is one load, reload or full check as it is shown.
type pass struct {
	started time.Time
	logged  time.Time
	bar     *mpb.Bar
	rows    atomic.Int64
}

func (a *app) newDisplay(c config.Log) *display {
	d := &display{log: a.logger(a.stderr, c), out: a.stdout, passes: map[string]*pass{}}
	if isTerminal(a.stderr) && !a.json && c.Format != "json" {
		d.bars = mpb.New(mpb.WithOutput(a.stderr), mpb.WithWidth(32))
		d.log = a.logger(d.bars, c)
		if isTerminal(a.stdout) {
			d.out = d.bars
		}
	}
	return d
}

// show brings the display up to date with the work of a mirror's views.
func (d *display) show(c *config.Config, m mirror.Status) {
	for _, v := range m.Views {
		v.Name += place(c, m.Source, m.Center)
		p := d.passes[v.Name]
		if p != nil && (v.Work == nil || !v.Work.Started.Equal(p.started)) {
			d.end(v.Name)
			p = nil
		}
		if v.Work == nil {
			continue
		}
		if p == nil {
			p = d.begin(v)
		}
		p.rows.Store(v.Work.RowsRead)
		if p.bar != nil {
			p.bar.SetCurrent(min(int64(v.Work.Fraction*barSteps), barSteps-1))
		} else if time.Since(p.logged) >= logEvery {
			p.logged = time.Now()
			d.log.Info("progress", "task", v.Work.Task, "view", v.Name, "percent", math.Floor(v.Work.Fraction*100), "rows_read", v.Work.RowsRead)
		}
	}
}

func (d *display) begin(v mirror.ViewStatus) *pass {
	p := &pass{started: v.Work.Started, logged: time.Now()}
	d.passes[v.Name] = p
	if d.bars != nil {
		rows := decor.Any(func(decor.Statistics) string { return "  " + humanize.Comma(p.rows.Load()) + " rows read  " })
		p.bar = d.bars.AddBar(barSteps,
			mpb.PrependDecorators(decor.Name(v.Work.Task+" "+v.Name, decor.WCSyncSpaceR)),
			mpb.AppendDecorators(decor.NewPercentage("%d"), rows, decor.NewElapsed(decor.ET_STYLE_GO, p.started)))
	}
	return p
}

func (d *display) end(view string) {
	if bar := d.passes[view].bar; bar != nil {
		bar.Abort(true)
	}
	delete(d.passes, view)
}

// close removes the bars and writes out what is pending.
func (d *display) close() {
	for view := range d.passes {
		d.end(view)
	}
	if d.bars != nil {
		d.bars.Wait()
	}
}

// poll calls look at once and then at short intervals, until ctx ends.
func poll(ctx context.Context, look func()) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for {
		look()
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// withProgress shows the work that a running process does on one view for as long as call takes.
func (a *app) withProgress(ctx context.Context, c *config.Config, at centerClient, view string, call func() error) error {
	if at.err != nil {
		return at.err
	}
	d := a.newDisplay(config.Log{})
	defer d.close()
	ctx, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	watcher.Go(func() {
		poll(ctx, func() {
			// If the process has gone, call says so.
			status, _ := ops.GetStatus.Call(ctx, at.client, admin.None{})
			for _, m := range status.Mirrors {
				m.Views = slices.DeleteFunc(m.Views, func(v mirror.ViewStatus) bool { return v.Name != view })
				d.show(c, m)
			}
		})
	})
	return call()
}
