package cdr

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/ledger"
)

// A breaker fails one step of the disk's. After a kill every later step fails too, so nothing is cleared up.
type breaker struct {
	at    int64
	kill  bool
	steps atomic.Int64
}

func (b *breaker) fault(string, string) error {
	if n := b.steps.Add(1); n == b.at || b.kill && n > b.at {
		return syscall.ENOSPC
	}
	return nil
}

func (b *breaker) tripped() bool { return b.steps.Load() >= b.at }

// atEveryStep runs a scenario with a kill, and with a full disk, at one step after another until there are no more.
func atEveryStep(t *testing.T, scenario func(t *testing.T, b *breaker)) {
	t.Helper()
	for _, kill := range []bool{true, false} {
		t.Run(fmt.Sprint("kill=", kill), func(t *testing.T) {
			t.Parallel()
			at := int64(1)
			for tripped := true; tripped && !t.Failed(); at++ {
				b := &breaker{at: at, kill: kill}
				t.Run(fmt.Sprint(at), func(t *testing.T) { scenario(t, b) })
				tripped = b.tripped()
			}
			if at < 30 && !t.Failed() {
				t.Errorf("the scenario has only %d steps", at)
			}
		})
	}
}

func (s *site) expectNothingStaged() {
	s.t.Helper()
	for _, file := range list(s.t, filepath.Join(s.State, "work")) {
		if file[0] != '.' { // a session that never began is removed after an hour
			s.t.Fatal("left behind:", file)
		}
	}
}

func TestARunIsExactlyOnceThroughAFailureAtAnyStep(t *testing.T) {
	t.Parallel()
	atEveryStep(t, func(t *testing.T, b *breaker) {
		s := newVolatileSite(t, edit(sessions, "dir: all,", "dir: all, gzip: true,"))
		s.put("a.csv", "s,1,0,1\nalone,,,7\nbad,,,x\nalone,,,7\ns,2,1,2\nt,1,0,5\n")
		_, err := s.faulty(b.fault).Run(t.Context(), s.in, nil, false)
		if err != nil && !errors.Is(err, syscall.ENOSPC) {
			t.Fatal(err)
		}
		s.collect()
		s.put("b.csv", "t,2,1,6\nalone,,,7\n")
		s.run()
		s.expect(counts{Records: 8, Written: 3, Rejected: 1, Duplicates: 2, Merged: 2}, "all:alone,7,,", "all:s,3,complete,2", "all:t,11,complete,2")
		s.expectNothingStaged()
	})
}

func TestRecyclingIsExactlyOnceThroughAFailureAtAnyStep(t *testing.T) {
	t.Parallel()
	const forgetful = "duplicates: {window: 0s}\n" // so that hashes hide no mistake
	atEveryStep(t, func(t *testing.T, b *breaker) {
		s := newVolatileSite(t, calls+forgetful)
		s.put("a.csv", "1,north,2000\n2,north,x\n")
		s.run()
		s.rules = compile(t, lenient+forgetful)
		_, _ = s.faulty(b.fault).Recycle(t.Context())
		s.collect()
		s.recycle(lenient + forgetful)
		s.expect(counts{Records: 2, Written: 1, Rejected: 1}, "north:1,2000")
	})
}

// take does what a watcher does with the files in the inbox and those handed back, with no waiting.
func (s *site) take(d disk.Disk) (err error) {
	p, info, archive := s.Place, ledger.NewInfo(), filepath.Join(s.State, "archive")
	p.disk, info.Claimed, info.Returned = d, filepath.Join(archive, claimsDir, info.ID), filepath.Join(archive, claimsDir, returnedDir)
	e, err := start(context.Background(), p, info, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.session.Close()) }()
	e.archive = archive
	w := &Watcher{Feed: Feed{Inbox: s.in}, inbox: newInbox()}
	check(s.t, w.scan(e, s.rules))
	for _, c := range w.inbox.seen {
		inputs, err := e.claim([]*candidate{c})
		if err == nil {
			_, err = e.do(context.Background(), &task{rules: s.rules, inputs: inputs})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func TestAnInputIsArchivedAndBilledOnceThroughAFailureAtAnyStep(t *testing.T) {
	t.Parallel()
	atEveryStep(t, func(t *testing.T, b *breaker) {
		s := newVolatileSite(t, calls+"duplicates: {window: 0s}\n")
		s.put("a.csv", "1,north,1\n")
		_ = s.take(disk.Disk{Fault: b.fault})
		s.collect()
		if len(list(t, s.in)) > 0 {
			check(t, s.take(disk.Disk{}))
		}
		s.put("a.csv", "2,north,2\n") // recovery must not take it for the first
		check(t, s.take(disk.Disk{}))
		s.expect(counts{Records: 2, Written: 2}, "north:1,1", "north:2,2")
		accounts := s.audit().Accounts
		equal(t, "the archive", len(list(t, filepath.Join(s.State, "archive"))), 2)
		if kept := read(t, accounts[0].Kept) + read(t, accounts[1].Kept); !strings.Contains(kept, "1,north") || !strings.Contains(kept, "2,north") {
			t.Errorf("the archive has %q", kept)
		}
	})
}

// What the ledger has committed must not depend on anything that a power cut could take away.
func TestNothingIsPublishedBeforeItAndItsCommitAreDurable(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("a.csv", "1,north,1\n2,south,x\n1,north,1\n")
	var mu sync.Mutex
	unsynced, published := map[string]bool{}, 0
	_, err := s.faulty(func(step, path string) error {
		mu.Lock()
		defer mu.Unlock()
		if step == "link" || step == "rename" && within(path, s.Out) {
			if published++; len(unsynced) > 0 {
				t.Errorf("%s %s comes before the sync of %v", step, path, unsynced)
			}
		}
		switch step {
		case "write":
			unsynced[path] = true
			if name := filepath.Base(path); !strings.HasSuffix(name, ".json") {
				unsynced[filepath.Dir(path)] = true
			}
		case "link":
			unsynced[filepath.Dir(path)] = true
		case "sync", "remove":
			delete(unsynced, path)
		}
		return nil
	}).Run(t.Context(), s.in, nil, false)
	check(t, err)
	if published < 2 {
		t.Errorf("saw %d steps that publish", published)
	}
}

func TestSeveralProcessesThatKeepCrashingBillEachRecordOnce(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		s, random := newVolatileSite(t, calls), rand.New(rand.NewPCG(seed, 1))
		const files, each = 20, 10
		for file := range files {
			content, _ := numbered(file*each, (file+2)*each) // half of it is in the next file too
			s.put(fmt.Sprintf("f%02d.csv", file), content)
			var processes sync.WaitGroup
			for range 3 {
				b := &breaker{at: 1 + random.Int64N(150), kill: random.IntN(2) == 0}
				processes.Go(func() {
					_, _ = s.faulty(b.fault).Run(t.Context(), s.in, DefaultIgnore(), false)
					s.collect()
				})
			}
			processes.Wait()
			s.wait(time.Duration(random.IntN(6)) * time.Hour) // so that runs are merged too
		}
		s.run()
		_, billed := numbered(0, (files+1)*each)
		s.expect(counts{Records: 2 * files * each, Written: (files + 1) * each, Duplicates: (files - 1) * each}, billed...)
		s.expectNothingStaged()
	}
}

func TestALedgerOfAnotherVersionIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("a.csv", "1,north,1\n")
	s.run()
	path := filepath.Join(s.State, "checkpoint.json")
	check(t, os.WriteFile(path, []byte(edit(read(t, path), `"format":1`, `"format":2`)), 0o600))
	if _, err := s.pass().Run(t.Context(), s.in, nil, false); err == nil || !strings.Contains(err.Error(), "another version") {
		t.Errorf("the run gave %v", err)
	}
	// The commits alone are enough.
	check(t, os.Remove(path))
	equal(t, "skipped", s.run().Skipped, 1)
}
