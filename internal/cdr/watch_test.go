package cdr

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/rules"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/coord/etcd"
	"github.com/sidingdb/siding/internal/pool"
)

func TestAWatcherArchivesItsInputsByWhatBecameOfThem(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("msc1/a.csv", "1,north,1\n2,north,2000\n")
	s.put("unfinished.csv.part", "9,north,9\n")
	w, stop := s.watch(nil)
	s.awaitRecords(2)
	s.put("b.csv", "1,north,1\n2,north,2000\n")
	s.put("c.csv.gz", packed("3,north,3\n")[:20])
	await(t, "three files", func() bool { return w.Status().Totals.Files == 3 })
	equal(t, "reprocessed", len(must(w.Reprocess(t.Context(), "msc1/a.csv")).Supersedes), 1)
	registry, files := prometheus.NewPedanticRegistry(), map[string]float64{}
	registry.MustRegister(w)
	for _, family := range must(registry.Gather()) {
		for _, metric := range family.GetMetric() {
			if family.GetName() == "siding_cdr_files" {
				files[metric.GetLabel()[0].GetValue()] = metric.GetGauge().GetValue()
			}
		}
	}
	equal(t, "the metrics", files, map[string]float64{"done": 1, "duplicate": 1, "set_aside": 1})
	stop()
	s.expect(counts{Records: 4, Written: 1, Rejected: 1, Duplicates: 2}, "north:1,1")
	equal(t, "the inbox", list(t, s.in), []string{"unfinished.csv.part"})
	var archived []string
	for _, path := range list(t, w.Archive) {
		archived = append(archived, path[len("2006-01-02/"):])
	}
	equal(t, "the archive", slices.Sorted(slices.Values(archived)), []string{"done/msc1%2Fa.csv", "duplicate/b.csv", "set-aside/c.csv.gz"})
}

func TestAFileIsNotTakenBeforeItHasSettledWhateverItsAge(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("a.csv", "1,north,1\n")
	check(t, os.Chtimes(filepath.Join(s.in, "a.csv"), time.Time{}, time.Now().Add(-48*time.Hour)))
	info := ledger.NewInfo()
	info.Returned = filepath.Join(s.State, returnedDir)
	e := must(start(t.Context(), s.Place, info, nil))
	defer e.session.Close()
	w := &Watcher{Feed: Feed{Inbox: s.in, Settle: time.Hour}, inbox: newInbox()}
	waiting := func() int {
		check(t, w.scan(e, s.rules))
		return w.inbox.load().Waiting
	}
	equal(t, "at first sight", waiting(), 0)
	w.inbox.seen[filepath.Join(s.in, "a.csv")].since = time.Now().Add(-2 * time.Hour)
	equal(t, "once settled", waiting(), 1)
	s.put("a.csv", "1,north,1\n2,")
	equal(t, "claimed after it grew", len(must(e.claim(w.inbox.next()))), 0)
	equal(t, "after it grew", waiting(), 0)
}

func TestAFileThatMayStopWithinItsLastLineRestsLonger(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("whole.csv", "1,north,1\r\n")
	s.put("packed.csv.gz", packed("2,north,2"))
	s.put("open.csv", "3,north,3")
	e := must(start(t.Context(), s.Place, ledger.NewInfo(), nil))
	defer e.session.Close()
	e.session.Returned = t.TempDir()
	w := &Watcher{Feed: Feed{Inbox: s.in, Settle: time.Hour}, inbox: newInbox()}
	for _, step := range []struct{ hours, waiting int }{{0, 0}, {unendedFactor - 1, 2}, {unendedFactor, 3}} {
		for _, c := range w.inbox.seen {
			c.since = time.Now().Add(-time.Duration(step.hours) * time.Hour)
		}
		check(t, w.scan(e, s.rules))
		equal(t, fmt.Sprint("waiting after ", step.hours), w.inbox.load().Waiting, step.waiting)
	}
}

func TestOneOfSeveralWatchersCorrectsAnUploadThatGrewInTheArchive(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls+"duplicates: {window: 0s}\n")
	s.put("a.csv", "1,north,1\n2,north,2")
	check(t, s.take(disk.Disk{}))
	check(t, os.WriteFile(s.audit().Accounts[0].Kept, []byte("1,north,1\n2,north,22\n3,north,3\n"), 0o600))
	w, stopOne := s.watch(nil)
	_, stopOther := s.watch(nil)
	await(t, "the correction", func() bool { return w.Status().Corrected.File == "a.csv" })
	stopOne()
	stopOther()
	s.expectStanding("north:1,1", "north:2,22", "north:3,3")
	equal(t, "the ledger", s.audit().Counts, counts{Records: 4, Written: 3, Duplicates: 1})
}

func TestAStalledUploadThatHadItsFullSizeFromTheStartIsFinished(t *testing.T) {
	t.Parallel()
	const first, second = "\xa1\x03\x80\x01a", "\xa1\x03\x80\x01b"
	s := newSite(t, "formats: {f: {ber: {}, type: sms, fields: {id: {from: 0}}}}\nroutes: {r: {dir: all, columns: id}}")
	s.put("a.ber", first+"\x00\x00\x00\x00\x00") // the zeros pass for filler
	check(t, os.Chtimes(filepath.Join(s.in, "a.ber"), time.Time{}, time.Now().Add(-time.Minute)))
	check(t, s.take(disk.Disk{}))
	check(t, os.WriteFile(s.audit().Accounts[0].Kept, []byte(first+second), 0o600))
	_, stop := s.watch(nil)
	s.awaitRecords(2)
	stop()
	s.expect(counts{Records: 2, Written: 2}, "all:a", "all:b")
}

func TestAWatcherWaitsOutAFullDiskAndSaysSo(t *testing.T) {
	t.Parallel()
	for _, failing := range []string{"write", "rename"} { // before the commit, and after it
		s := newSite(t, calls)
		var full atomic.Bool
		w, stop := s.watch(func(f *Feed) {
			f.disk.Fault = func(step, path string) error {
				if full.Load() && step == failing && !within(path, filepath.Join(s.State, "archive")) {
					return syscall.ENOSPC
				}
				return nil
			}
		})
		await(t, "the start", func() bool { return w.Status().Workers > 0 })
		full.Store(true)
		s.put("a.csv", "1,north,1\n")
		await(t, "the problem", func() bool { return strings.Contains(w.Status().Problem, "no space left") })
		full.Store(false)
		await(t, "the recovery", func() bool { status := w.Status(); return status.Problem == "" && status.Totals.Files == 1 })
		stop()
		s.expect(counts{Records: 1, Written: 1}, "north:1,1")
	}
}

func TestAWatcherWaitsForRulesAndTakesNewOnesWithNoRestart(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	var set atomic.Pointer[rules.Set]
	w, stop := s.watch(func(f *Feed) {
		f.Rules = func(context.Context) (*rules.Set, error) {
			if set.Load() == nil {
				return nil, errors.New("the table is missing")
			}
			return set.Load(), nil
		}
	})
	s.put("a.csv", "1,north,2000\n")
	await(t, "the wait", func() bool { status := w.Status(); return status.Waiting == 1 && status.RulesProblem != "" })
	set.Store(s.rules)
	s.awaitRecords(1)
	set.Store(compile(t, lenient))
	await(t, "the new rules", func() bool { return w.Status().Rules == set.Load().Version })
	must(w.Recycle(t.Context()))
	stop()
	s.expect(counts{Records: 1, Written: 1}, "north:1,2000")
}

func TestAWatcherWritesTheSessionsThatTimeOut(t *testing.T) {
	t.Parallel()
	s := newSite(t, sessions)
	w, stop := s.watch(nil)
	s.put("a.csv", "s,1,0,1\n")
	s.awaitRecords(1)
	s.wait(2 * time.Hour)
	await(t, "the time-out", func() bool { return w.Status().Totals.Written == 1 })
	stop()
	s.expect(counts{Records: 1, Written: 1}, "all:s,1,incomplete,1")
}

// A pause stops the workers that reach some step, until it is ended.
type pause struct {
	reached, ended chan struct{}
	reach, end     func()
}

func newPause() *pause {
	p := &pause{reached: make(chan struct{}), ended: make(chan struct{})}
	p.reach, p.end = sync.OnceFunc(func() { close(p.reached) }), sync.OnceFunc(func() { close(p.ended) })
	return p
}

func (p *pause) at(where func(step, path string) bool) func(step, path string) error {
	return func(step, path string) error {
		if where(step, path) {
			p.reach()
			<-p.ended
		}
		return nil
	}
}

func isStaging(step, path string) bool { return step == "write" && !strings.HasSuffix(path, ".json") }

func TestThePoolGrowsWithABacklogAndShrinksBack(t *testing.T) {
	t.Parallel()
	s, p := newSite(t, calls), newPause()
	policy := pool.Policy{Min: 2, Max: 6, Backlog: 3, Recent: time.Minute, Usual: time.Hour, Settle: time.Millisecond}
	w, _ := s.watch(func(f *Feed) { f.Workers, f.disk.Fault = policy, p.at(isStaging) })
	defer p.end()
	for i := range 3*unitFiles + 10 {
		s.put(fmt.Sprintf("f%d.csv", i), fmt.Sprintf("%d,north,0\n", i))
	}
	await(t, "growth", func() bool { return w.Status().Workers > policy.Min })
	p.end()
	s.awaitRecords(3*unitFiles + 10)
	await(t, "shrinking", func() bool { return w.Status().Workers == policy.Min })
}

func TestAHungWorkersFileGoesToAnother(t *testing.T) {
	t.Parallel()
	s, p := newSite(t, calls+"duplicates: {window: 0s}\n"), newPause()
	var hung atomic.Bool
	_, stop := s.watch(func(f *Feed) {
		f.HungAfter = 2 * time.Second
		f.disk.Fault = p.at(func(step, path string) bool { return isStaging(step, path) && hung.CompareAndSwap(false, true) })
	})
	defer p.end()
	s.put("a.csv", "1,north,1\n")
	s.awaitRecords(1)
	p.end()
	stop()
	s.expect(counts{Records: 1, Written: 1}, "north:1,1")
}

// An oblivious session does not notice that its lease has ended, as a process does not while it is paused.
type oblivious struct{ coord.Session }

func (oblivious) Done() <-chan struct{} { return nil }

func TestHostsShareAnInbox(t *testing.T) {
	t.Parallel()
	server := &etcd.Embedded{Dir: t.TempDir()}
	t.Cleanup(server.Close)
	host := func(product string) func(*Feed) { return func(f *Feed) { f.Coordinator = server.Dialer(product) } }

	t.Run("and catch each other's duplicates and parts, as they join and leave", func(t *testing.T) {
		s := newSite(t, sessions)
		_, stopFirst := s.watch(host("join"))
		_, stopSecond := s.watch(host("join"))
		stopThird := func() {}
		const files = 40
		var billed []string
		for i := range files {
			s.put(fmt.Sprintf("f%d.csv", i), fmt.Sprintf("s%d,1,0,1\ns%d,2,1,2\nshared,,,9\n", i, (i+1)%files))
			billed = append(billed, fmt.Sprintf("all:s%d,3,complete,2", i))
			if i%10 == 0 {
				s.awaitRecords(int64(3 * i))
			}
			if i == files/2 {
				stopFirst()
				_, stopThird = s.watch(host("join"))
			}
		}
		s.awaitRecords(3 * files)
		stopSecond()
		stopThird()
		s.expect(counts{Records: 3 * files, Written: files + 1, Duplicates: files - 1, Merged: files}, append(billed, "all:shared,9,,")...)
	})

	t.Run("each for its own business types", func(t *testing.T) {
		s := newSite(t, edit(calls, "type: voice", "type: voice\n    match: {name: 'v*'}",
			"routes:", "  texts: {type: sms, match: {name: 's*'}, delimited: {columns: [id]}, fields: {id: {from: id}}}\nroutes:"))
		s.put("s.csv", "1\n")
		s.put("v.csv", "2,north,2\n")
		_, stop := s.watch(func(f *Feed) { host("types")(f); f.Types = []string{"voice"} })
		s.awaitRecords(1)
		stop()
		equal(t, "the inbox", list(t, s.in), []string{"s.csv"})
		_, stop = s.watch(func(f *Feed) { host("types")(f); f.Types = []string{"sms"} })
		s.awaitRecords(2)
		stop()
		s.expect(counts{Records: 2, Written: 2}, "north:2,2", "unknown:1,")
	})

	t.Run("and one that was paused at its commit cannot make it once its lease is lost", func(t *testing.T) {
		s, p := newSite(t, calls+"duplicates: {window: 0s}\n"), newPause()
		var lease atomic.Pointer[coord.Session]
		_, stopPaused := s.watch(func(f *Feed) {
			f.disk.Fault = p.at(func(step, _ string) bool { return step == "link" })
			f.Coordinator = func(ctx context.Context) (coord.Session, error) {
				if lease.Load() != nil {
					return nil, errors.New("still paused")
				}
				session, err := server.Dialer("pause")(ctx)
				if err == nil {
					lease.Store(&session)
				}
				return oblivious{session}, err
			}
		})
		defer p.end()
		s.put("a.csv", "1,north,1\n")
		<-p.reached
		(*lease.Load()).Close()

		// The other host is held just after it has shut the door, so the paused one's number is still free.
		other := newPause()
		_, stopOther := s.watch(func(f *Feed) {
			host("pause")(f)
			f.disk.Fault = other.at(func(step, _ string) bool { return step == "link" })
		})
		defer other.end()
		<-other.reached
		p.end()
		stopPaused()
		s.expect(counts{})

		other.end()
		s.awaitRecords(1)
		stopOther()
		s.expect(counts{Records: 1, Written: 1}, "north:1,1")
	})
}
