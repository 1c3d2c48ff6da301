package cdr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/rules"
)

// tidyEvery is how many units a single pass commits between tidyings of the store of hashes.
const tidyEvery = 32

// A Pass is one command's work on files. Its outputs are numbered in the order of its inputs.
type Pass struct {
	Place
	Rules *rules.Set

	mu     sync.Mutex
	tasks  []*task
	report Report
}

// Progress returns how many bytes of the inputs have been read, and how many there are. It may be called
// at any time.
func (p *Pass) Progress() (read, size int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.tasks {
		w := t.work()
		read, size = read+w.Read, size+w.Size
	}
	return read, size
}

// Run works once through the files in a directory and below it, but for those that match a pattern in
// ignore, and leaves them in place. With flush, it then ends all open sessions.
func (p *Pass) Run(ctx context.Context, in string, ignore []string, flush bool) (Report, error) {
	in, err := filepath.Abs(in)
	if err != nil {
		return Report{}, err
	}
	if err := p.checkInbox(in); err != nil {
		return Report{}, err
	}
	return p.with(ctx, func(e *engine) error {
		var inputs []input
		err := walk(in, ignore, []string{e.State, e.Out, e.Corrections}, true, func(name, path string, info os.FileInfo) {
			inputs = append(inputs, input{name: name, path: path, size: info.Size(), action: ledger.Process})
		})
		if err == nil {
			err = p.work(ctx, e, inputs)
		}
		if err == nil {
			err = e.review(ctx, p.Rules, p.report.add)
		}
		if err != nil {
			return err
		}
		now, err := e.session.CatchUp()
		if err != nil || now.Held.Due.IsZero() || !flush && e.now().Before(now.Held.Due) {
			return err
		}
		return p.do(ctx, e, &task{rules: p.Rules, sweep: true, flush: flush})
	})
}

// Recycle runs all rejected records, and all files that were set aside, again.
func (p *Pass) Recycle(ctx context.Context) (Report, error) {
	return p.with(ctx, func(e *engine) error {
		files, err := rejectFiles(e.State)
		if err != nil {
			return err
		}
		var inputs []input
		for _, file := range files {
			id := fileOf(file.Name())
			// The name keeps the pieces of one upload in different units.
			name, _, _ := strings.Cut(id, "-")
			inputs = append(inputs, input{name: name, id: id, size: file.Size(), action: ledger.Recycle})
		}
		if err := p.work(ctx, e, inputs); err != nil {
			return err
		}
		return e.review(ctx, p.Rules, p.report.add)
	})
}

// Reprocess runs a file of the ledger again, into the directory of corrections. The file is the last
// of that name, or the one with the content at that path.
func (p *Pass) Reprocess(ctx context.Context, name string, isPath bool) (Report, error) {
	p.Out = p.Corrections
	return p.with(ctx, func(e *engine) error {
		if out, err := e.session.Out(); err != nil || out != "" && within(e.Out, out) {
			return cmp.Or(err, error(UsageError(fmt.Sprintf("corrections in %s would be billed beside the outputs that they replace; name a directory outside %s", e.Out, out))))
		}
		e.correcting = true
		find := e.findByName
		if isPath {
			find = e.findByContent
		}
		in, err := find(name)
		if err != nil {
			return err
		}
		pieces, err := e.pieces(in)
		if err != nil {
			return err
		}
		return p.work(ctx, e, pieces)
	})
}

// Dismiss gives up the files of a name that are set aside, and returns how many there were. They stay where
// they are kept, but are no longer recycled or reported.
func (p *Pass) Dismiss(ctx context.Context, name string) (dismissed int, err error) {
	_, err = p.with(ctx, func(e *engine) error {
		return e.session.Commit(ctx, func(*ledger.State) (*ledger.Commit, error) {
			c := &ledger.Commit{Time: e.now()}
			arrivals, err := e.session.Arrivals(name)
			for n := 1; n <= arrivals && err == nil; n++ {
				var last *ledger.Entry
				if last, err = e.session.Latest(ledger.FileID(name, n)); err == nil && last.Status == ledger.SetAside {
					next := last.Next(ledger.Amend, ledger.Dismissed)
					next.Time, next.Note = c.Time, last.Note
					c.Entries, c.Removes = append(c.Entries, next), append(c.Removes, last.RejectsFile)
				}
			}
			if dismissed = len(c.Entries); dismissed == 0 && err == nil {
				err = UsageError(fmt.Sprintf("no file named %s is set aside; `siding cdr audit` lists them", name))
			}
			return c, err
		})
	})
	return dismissed, err
}

func (e *engine) findByName(name string) (input, error) {
	arrivals, err := e.session.Arrivals(name)
	for n := arrivals; n > 0 && err == nil; n-- {
		var last *ledger.Entry
		if last, err = e.session.Latest(ledger.FileID(name, n)); err != nil {
			break
		}
		switch {
		case last.Status == ledger.Done:
			return input{name: name, id: last.ID(), size: last.Size, action: ledger.Reprocess}, nil
		case last.Status == ledger.SetAside:
			return input{}, UsageError(name + " was set aside, so it has no outputs to correct; run `siding cdr recycle`")
		case n == 1:
			return input{}, UsageError(fmt.Sprintf("%s has no outputs to correct: %s", name, last.Note))
		}
	}
	return input{}, cmp.Or(err, error(UsageError(fmt.Sprintf("there is no file %s, and the ledger has none of that name; `siding cdr audit` lists them", name))))
}

func (e *engine) findByContent(path string) (input, error) {
	file, err := os.Open(path)
	if err != nil {
		return input{}, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return input{}, err
	}
	sum, err := newSummer(file).sum(size, func() error { return nil })
	if err != nil {
		return input{}, err
	}
	original, err := e.session.Original(sum)
	if original == nil {
		return input{}, cmp.Or(err, error(UsageError("no file with the content of "+path+" has been processed; one that was set aside needs `siding cdr recycle`")))
	}
	return input{name: original.Name, path: path, id: original.ID(), size: size, action: ledger.Reprocess}, nil
}

func (p *Pass) with(ctx context.Context, work func(*engine) error) (Report, error) {
	e, err := start(ctx, p.Place, ledger.NewInfo(), nil)
	if err != nil {
		return Report{}, err
	}
	err = work(e)
	p.report.Gaps = e.session.Summary().Gaps
	return p.report, cmp.Or(err, e.session.Close())
}

// work does the inputs in units, several at once. They commit in order, so that of two equal records the
// same one is written every time.
func (p *Pass) work(ctx context.Context, e *engine, inputs []input) error {
	var tasks []*task
	for _, in := range inputs {
		if len(tasks) == 0 || !tasks[len(tasks)-1].fits(in.name, in.size) {
			tasks = append(tasks, &task{rules: p.Rules})
		}
		t := tasks[len(tasks)-1]
		t.inputs = append(t.inputs, in)
	}
	p.mu.Lock()
	p.tasks = tasks
	p.mu.Unlock()

	group, ctx := errgroup.WithContext(ctx)
	// The processors stay busy while most units wait for the disk.
	group.SetLimit(min(3*cores(), 10))
	turn := make(chan struct{})
	close(turn)
	for i, t := range tasks {
		if i%tidyEvery == 0 {
			if err := e.tidy(ctx, p.Rules.Window); err != nil {
				return cmp.Or(group.Wait(), err)
			}
		}
		done := make(chan struct{})
		t.after, turn = turn, done
		group.Go(func() error {
			err := p.do(ctx, e, t)
			if err == nil {
				close(done)
			}
			return err
		})
	}
	return group.Wait()
}

func (p *Pass) do(ctx context.Context, e *engine, t *task) error {
	r, err := e.do(ctx, t)
	if err != nil {
		return err
	}
	later := &task{rules: t.rules}
	for _, j := range r.jobs {
		if errors.Is(j.failure, errLater) {
			later.inputs = append(later.inputs, j.input)
		}
	}
	p.mu.Lock()
	t.read.Store(math.MaxInt64)
	p.report.add(r)
	if p.mu.Unlock(); later.inputs == nil {
		return nil
	}
	return p.do(ctx, e, later)
}
