package cdr

import (
	"bytes"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/rules"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/pool"
)

const (
	// retryAfter is the least that a file waits after it was handed back.
	retryAfter = time.Second
	// unendedFactor is how many times as long a file must rest if it may stop within its last record.
	unendedFactor = 12
)

// A candidate is a file that some host may take.
type candidate struct {
	input
	modified time.Time
	// since is when it was first seen with this size and time. Its own time says nothing, since a slow
	// uploader may have set it, and another host's clock may differ.
	since time.Time
	// notBefore lets a file of the same name that was handed back go first.
	notBefore time.Time
	// returned says that a worker has had it before. It then gets a unit of its own, in case it is at fault.
	returned bool
	// judged is the version of the rules by which wanted and unended were decided.
	judged          string
	wanted, unended bool
	// counted says that it is in the volume that has arrived.
	counted bool
}

// An inbox finds the files that have come to rest, and hands them to workers.
type inbox struct {
	// seen belongs to the goroutine that scans.
	seen map[string]*candidate
	// bell has a token while there may be a file to take.
	bell clock.Bell

	mu      sync.Mutex
	ready   []*candidate
	arrived int64
}

func newInbox() *inbox { return &inbox{bell: clock.NewBell()} }

// scan lists the inbox and the files that were handed back. set is nil while there are no rules.
func (w *Watcher) scan(e *engine, set *rules.Set) error {
	b, now, seen := w.inbox, time.Now(), map[string]*candidate{}
	var ready []*candidate
	var arrived int64
	visit := func(in input, info os.FileInfo, returned bool) {
		c, rest := b.seen[in.path], w.Settle
		if c == nil || c.size != info.Size() || !c.modified.Equal(info.ModTime()) {
			in.size, in.action, in.claimed = info.Size(), ledger.Process, true
			c = &candidate{input: in, modified: info.ModTime(), since: now, returned: returned, counted: returned}
		}
		if seen[in.path] = c; returned {
			rest = max(rest, retryAfter)
		}
		if now.Sub(c.since) < rest {
			return
		}
		if w.judge(c, set); !c.wanted || c.unended && now.Sub(c.since) < unendedFactor*w.Settle {
			return
		}
		if !c.counted {
			if disk.BeingWritten(c.path) {
				return
			}
			c.counted, arrived = true, arrived+c.size
		}
		ready = append(ready, c)
	}
	err := walk(w.Inbox, w.Ignore, []string{e.State, e.Out, e.archive, w.Corrections}, false, func(name, path string, info os.FileInfo) {
		visit(input{name: name, path: path}, info, false)
	})
	err = errors.Join(err, walk(e.session.Returned, nil, nil, false, func(claim, path string, info os.FileInfo) {
		name, regrown := parseClaim(claim)
		visit(input{name: name, path: path, regrown: regrown}, info, true)
	}))
	ready = w.withoutFollowers(ready, seen, now)
	slices.SortStableFunc(ready, func(a, b *candidate) int { return a.since.Compare(b.since) })
	b.seen = seen
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ready, b.arrived = ready, b.arrived+arrived; len(ready) > 0 && set != nil {
		b.bell.Ring()
	}
	return err
}

// withoutFollowers leaves out the files that may be the rest of one that was handed back. They wait for one
// more try of it and no longer, since a feed that uses one name would soon write over them.
func (w *Watcher) withoutFollowers(ready []*candidate, seen map[string]*candidate, now time.Time) []*candidate {
	returned := map[string]bool{}
	for _, c := range seen {
		if c.returned {
			returned[c.name] = true
		}
	}
	return slices.DeleteFunc(ready, func(c *candidate) bool {
		if !c.returned && returned[c.name] && now.Sub(c.since) < (unendedFactor+1)*w.Settle {
			c.notBefore = now.Add(w.Settle)
		}
		return now.Before(c.notBefore)
	})
}

// judge finds out whether a file may hold one of this host's business types, and whether it may stop within
// its last record. One that no format reads is everybody's, so that it is set aside.
func (w *Watcher) judge(c *candidate, set *rules.Set) {
	if set != nil && c.judged == set.Version {
		return
	}
	if c.wanted, c.unended = true, false; set == nil || len(w.Types) == 0 && w.Settle == 0 {
		return
	}
	file, err := os.Open(c.path)
	if err != nil {
		return
	}
	defer file.Close()
	last := make([]byte, min(c.size, 2))
	n, _ := file.ReadAt(last, c.size-int64(len(last))) // its worker reports a failure
	if c.judged = set.Version; len(w.Types) == 0 && bytes.HasSuffix(last[:n], []byte("\n")) {
		return
	}
	if r, err := set.Formats.Open(path.Base(c.name), file); err == nil {
		defer r.Close()
		types := r.Format().Types()
		c.wanted = len(w.Types) == 0 || len(types) == 0 || slices.ContainsFunc(types, func(t string) bool { return slices.Contains(w.Types, t) })
		c.unended = c.size > 0 && r.MayBeCut(last[:n])
	}
}

// next takes the files of one unit off the list.
func (b *inbox) next() (some []*candidate) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var t task
	for _, c := range b.ready {
		if !t.fits(c.name, c.size) || len(some) > 0 && (c.returned || some[0].returned) {
			break
		}
		some, t.inputs = append(some, c), append(t.inputs, c.input)
	}
	if b.ready = b.ready[len(some):]; len(b.ready) > 0 {
		b.bell.Ring()
	}
	return some
}

// claim moves files into the session's own directory, where they are held by its lease. It leaves those
// that another host has taken, and those that have come to life again.
func (e *engine) claim(some []*candidate) (claimed []input, err error) {
	for _, c := range some {
		info, statErr := os.Lstat(c.path)
		if statErr != nil || info.Size() != c.size || !info.ModTime().Equal(c.modified) || disk.BeingWritten(c.path) {
			continue
		}
		in := c.input
		in.path = filepath.Join(e.session.Claimed, claimName(e.session.Name(), c.name, c.regrown))
		if renameErr := e.disk.Rename(c.path, in.path); renameErr == nil {
			claimed = append(claimed, in)
		} else if !disk.Gone(renameErr) {
			err = renameErr
		}
	}
	return claimed, err
}

// handBack offers claimed files to all hosts again, unless a commit has archived them. It reports
// whether there was any.
func (e *engine) handBack(inputs []input) (some bool, err error) {
	if _, err := e.session.CatchUp(); err != nil {
		return false, err
	}
	for _, in := range inputs {
		err := e.disk.Rename(in.path, filepath.Join(e.session.Returned, filepath.Base(in.path)))
		if err != nil && !disk.Gone(err) {
			return some, err
		}
		some = some || err == nil
	}
	return some, nil
}

func (b *inbox) load() pool.Load {
	b.mu.Lock()
	defer b.mu.Unlock()
	return pool.Load{Waiting: len(b.ready), Arrived: b.arrived}
}

// backlog returns the number of files that are ready, and when the first was seen.
func (b *inbox) backlog() (int, time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.ready) == 0 {
		return 0, time.Time{}
	}
	return len(b.ready), b.ready[0].since
}
