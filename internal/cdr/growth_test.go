package cdr

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/ledger"
)

// standing returns the lines that billing has once it has applied the corrections, each after its directory.
func (s *site) standing() (lines []string) {
	s.t.Helper()
	superseded := map[string]bool{}
	for _, name := range list(s.t, filepath.Join(s.Corrections, supersedesDir)) {
		for path := range strings.FieldsSeq(read(s.t, s.Corrections, supersedesDir, name)) {
			if exists, _ := disk.Exists(path); !exists || superseded[path] {
				s.t.Errorf("%s cannot be superseded", path)
			}
			superseded[path] = true
		}
	}
	for _, root := range []string{s.Out, s.Corrections} {
		for _, name := range list(s.t, root) {
			if dir := filepath.Dir(name); dir != supersedesDir && !superseded[filepath.Join(root, name)] {
				for line := range strings.Lines(read(s.t, root, name)) {
					lines = append(lines, dir+":"+strings.TrimSuffix(line, "\n"))
				}
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func (s *site) expectStanding(lines ...string) {
	s.t.Helper()
	audit := s.audit()
	for _, a := range audit.Accounts {
		s.t.Log(a.Name, a.Status, a.Counts, a.Note)
	}
	equal(s.t, "what billing has", s.standing(), slices.Sorted(slices.Values(lines)))
	equal(s.t, "balanced", audit.Balanced, true)
	equal(s.t, "held, and set aside", []int64{audit.Held, audit.SetAsideFiles}, []int64{0, 0})
}

// An upload is a file with rules for it.
type upload struct{ rules, content string }

func uploads() map[string]upload {
	const columns = "delimited: {columns: [id, region, seconds]}"
	const lines = "17,north,51\r\n28,south,6000\r\n39,north,730"
	in := func(syntax string) string { return edit(calls, columns, syntax) }
	tags := edit(in("ber: {}"), "from: id", "from: 0", "from: region", "from: 1", "from: seconds", "from: 2")
	return map[string]upload{
		"delimited": {calls, lines},
		"no window": {calls + "duplicates: {window: 0s}\n", lines + "\n"},
		"id last":   {idLast, "north,5,17\nsouth,6,172\nnorth,7,283\nsouth,8,28\n"},
		"no id":     {edit(calls, "    identity: [id]\n", ""), "17,north,51\n28,south,62\n28,south,6\n"},
		"named":     {in("delimited: {named: true}"), "\ufeffid,seconds,region\n17,51,北京\n28,62,south\n"},
		"quoted":    {calls, "17,\"a\n5,x,6\nb\",51\n28,south,\"62\"\n"},
		"trailer":   {in(columns + "\n    header: H\n    trailer: {prefix: T, count: 2}"), "H\n17,north,51\nT,01\n"},
		"UTF-16":    {calls, must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("17,n,51\n28,s,62\n"))},
		"fixed":     {in("fixed: {columns: [id:2, region:5, seconds:3], width: 8-10}"), "17north510\n28south62\n"},
		"unbroken":  {in("fixed: {columns: [id:2, region:5, seconds:2], unbroken: true}"), "17north5128south62"},
		"JSON":      {in("json: {}"), `{"id":17,"seconds":51}` + "\n" + `{"id":28,"seconds":62}`},
		"BER":       {tags, "\xa1\x08\x80\x0217\x82\x0251\xa1\x80\x80\x0228\x82\x0262\x00\x00\xff"},
		"gzip":      {calls, packed(lines[:24]) + packed(lines[24:])},
		"sessions":  {sessions, "s,1,0,11\nt,1,0,5\ns,2,1,234\nt,2,1,67\n"},
	}
}

// A way delivers an upload up to an offset, after it has been delivered up to another.
type way func(s *site, content string, from, to int)

var ways = map[string]way{
	"growing under run": func(s *site, content string, _, to int) {
		s.put("a.csv", content[:to])
		s.run()
	},
	"sent again": func(s *site, content string, _, to int) {
		s.put("a.csv", content[:to])
		check(s.t, s.take(disk.Disk{}))
	},
	"appended by name": func(s *site, content string, from, to int) {
		s.put("a.csv", content[from:to])
		check(s.t, s.take(disk.Disk{}))
	},
	"filled in": func(s *site, content string, _, to int) {
		s.put("a.csv", content[:to]+strings.Repeat("\x00", len(content)-to))
		s.run()
	},
}

// Each offset is cut at in one way, and about half of the uploads stall once more. SIDING_CDR_ALL_WAYS tries all ways.
func TestAnUploadGivesTheSameBillWhereverItStalls(t *testing.T) {
	t.Parallel()
	names := []string{"growing under run", "sent again", "appended by name", "filled in"}
	for name, u := range uploads() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			clean := newVolatileSite(t, u.rules)
			clean.put("a.csv", u.content)
			written := clean.run().Written
			want, random := clean.standing(), rand.New(rand.NewPCG(1, uint64(len(u.content))))
			for cut := 1; cut < len(u.content); cut++ {
				tried := names
				if os.Getenv("SIDING_CDR_ALL_WAYS") == "" {
					tried = names[random.IntN(len(names)):][:1]
				}
				for _, way := range tried {
					stops := slices.Compact([]int{0, cut, min(cut+random.IntN(2*(len(u.content)-cut)), len(u.content)), len(u.content)})
					if way == "appended by name" && startsLikeAnother(u.content, stops) {
						continue
					}
					t.Run(fmt.Sprint(way, stops), func(t *testing.T) {
						s := newVolatileSite(t, u.rules)
						for i, stop := range stops[1:] {
							ways[way](s, u.content, stops[i], stop)
						}
						s.recycle(u.rules)
						s.expectStanding(want...)
						equal(t, "written", s.audit().Written, written)
					})
				}
			}
		})
	}
}

// startsLikeAnother reports whether a piece starts with all that came before some stop, and so is the file sent again.
func startsLikeAnother(content string, stops []int) bool {
	for i := 1; i < len(stops)-1; i++ {
		if strings.HasPrefix(content[stops[i]:stops[i+1]], strings.TrimRight(content[:stops[1]], "\x00")) {
			return true
		}
	}
	return false
}

func TestACorrectionNamesWhatItSupersedesAndHasTheWholeRecord(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("a.csv", "1,south,1\n2,north,5")
	s.run()
	s.put("a.csv", "1,south,1\n2,north,55\n3,north,6\n")
	r := s.run()
	equal(t, "the report", r.Counts, counts{Records: 2, Written: 2})
	equal(t, "superseded", r.Supersedes, []string{s.Out + "/south/0000000001_a.csv", s.Out + "/north/0000000001_a.csv"})
	equal(t, "the corrections", list(t, s.Corrections), []string{"north/0000000001_a.csv", "south/0000000001_a.csv", "supersedes/0000000001_a.txt"})
	equal(t, "the whole record", read(t, s.Corrections, "north/0000000001_a.csv"), "2,55\n")
	equal(t, "a further run", s.run(), Report{Skipped: 1})

	must(s.pass().Reprocess(t.Context(), "a.csv", false))
	s.expectStanding("south:1,1", "north:2,55", "north:3,6")
}

func TestACorrectionIsMadeOnceThroughAFailureAtAnyStep(t *testing.T) {
	t.Parallel()
	atEveryStep(t, func(t *testing.T, b *breaker) {
		s := newVolatileSite(t, sessions)
		s.put("a.csv", "s,1,0,1\ns,2,1,2")
		s.run()
		s.put("a.csv", "s,1,0,1\ns,2,1,22\n")
		_, _ = s.faulty(b.fault).Run(t.Context(), s.in, nil, false)
		s.run()
		s.expectStanding("all:s,23,complete,2")
		s.expectNothingStaged()
	})
}

func TestAFragmentIsCorrectedHoweverItsWholeComes(t *testing.T) {
	t.Parallel()
	const short, whole = "north,1,5\nnorth,2,7", "north,1,5\nnorth,2,77\n"
	for name, files := range map[string][]string{
		"under another name":          {"a", short, "b", whole},
		"under both names":            {"a", short, "b", whole, "a", whole},
		"in a copy":                   {"a", short, "b", short, "b", whole, "a", whole},
		"before a repeat that stalls": {"a", whole, "a", short, "a", whole},
	} {
		t.Run(name, func(t *testing.T) {
			s := newVolatileSite(t, idLast)
			for file := range slices.Chunk(append(files, "c", "north,3,7\n", "d", "north,4,7\n"), 2) {
				s.put(file[0], file[1])
				s.run()
			}
			s.expectStanding("north:5,1", "north:77,2", "north:7,3")
		})
	}
}

func TestAFragmentIsCorrectedByAWholeOfAnotherNameInTheSameRun(t *testing.T) {
	t.Parallel()
	for name, between := range map[string]int{"in one unit": 0, "in two units": unitFiles} {
		t.Run(name, func(t *testing.T) {
			s := newVolatileSite(t, calls)
			s.put("a.csv", "1,north,1\n2,north,5")
			for i := range between {
				s.put(fmt.Sprintf("b%d.csv", i), fmt.Sprintf("%d,north,0\n", 100+i))
			}
			s.put("c.csv", "1,north,1\n2,north,555\n3,north,3\n")
			equal(t, "files", s.run().Files, int64(between+2))
			s.expectStanding("north:1,1", "north:2,555", "north:3,3")
		})
	}
}

func TestThePiecesThatComeUnderOneNameGiveTheWholeBill(t *testing.T) {
	t.Parallel()
	const start, rest = "1,north,1\n2,north,5", "55\n3,north,3\n"
	for name, pieces := range map[string][]string{
		"empty at first":         {"", start, rest},
		"empty in between":       {start, "", rest},
		"sent again, and sooner": {start + "55\n3", "1,north,1\n", start + rest},
	} {
		t.Run(name, func(t *testing.T) {
			s := newVolatileSite(t, calls+"duplicates: {window: 0s}\n")
			for _, piece := range pieces {
				s.put("a.csv", piece)
				check(t, s.take(disk.Disk{}))
			}
			s.expectStanding("north:1,1", "north:2,555", "north:3,3")
		})
	}
}

func TestARestThatGrowsInTheArchiveIsJoinedAgain(t *testing.T) {
	t.Parallel()
	s := newVolatileSite(t, calls+"duplicates: {window: 0s}\n")
	s.put("a.csv", "1,north,1\n2,north,5")
	check(t, s.take(disk.Disk{}))
	s.put("a.csv", "55\n3,north,3")
	check(t, s.take(disk.Disk{}))
	rest := must(filepath.Glob(filepath.Join(s.State, "archive", "*", "done.2", "a.csv")))[0]
	check(t, os.WriteFile(rest, []byte("55\n3,north,33\n4,north,4\n"), 0o600))
	w, stop := s.watch(nil)
	await(t, "the second correction", func() bool { return w.Status().Corrected.Count == 2 })
	stop()
	s.expectStanding("north:1,1", "north:2,555", "north:3,33", "north:4,4")
}

func TestTwoUploadsThatGrowAtOnceKeepTheirSessionsWhole(t *testing.T) {
	t.Parallel()
	s := newVolatileSite(t, sessions)
	for _, rest := range []string{"", "0\n"} {
		s.put("a.csv", "s,1,0,1\nt,1,0,3"+rest)
		s.put("b.csv", "s,2,1,2\nt,2,1,4"+rest)
		s.run()
	}
	s.expectStanding("all:s,3,complete,2", "all:t,70,complete,2")
}

func TestARestWaitsAWhileForAStartThatWasHandedBack(t *testing.T) {
	t.Parallel()
	s, info := newSite(t, calls), ledger.NewInfo()
	info.Returned = filepath.Join(s.State, returnedDir)
	e := must(start(t.Context(), s.Place, info, nil))
	defer e.session.Close()
	check(t, os.WriteFile(filepath.Join(info.Returned, claimName("1", "a.csv", false)), []byte("1,north,5"), 0o600))
	s.put("a.csv", "55\n")
	w := &Watcher{Feed: Feed{Inbox: s.in, Settle: time.Hour}, inbox: newInbox()}
	readyAfter := func(wait time.Duration) (sizes []int64) {
		for _, c := range w.inbox.seen {
			c.since, c.notBefore = c.since.Add(-wait), c.notBefore.Add(-wait)
		}
		check(t, w.scan(e, s.rules))
		for _, c := range w.inbox.ready {
			sizes = append(sizes, c.size)
		}
		return slices.Sorted(slices.Values(sizes))
	}
	equal(t, "at first sight", readyAfter(0), nil)
	equal(t, "once the rest has settled", readyAfter(time.Hour), nil)
	equal(t, "once the start has", readyAfter((unendedFactor-1)*time.Hour), []int64{9})
	equal(t, "if the start is never finished", readyAfter(2*time.Hour), []int64{3, 9})
}

func TestAFragmentThatWasRecycledIsCorrected(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("a.csv", "1,north,2000")
	s.run()
	s.recycle(lenient)
	s.put("a.csv", "1,north,20000\n")
	s.run()
	s.expectStanding("north:1,20000")
}

func TestAFeedThatUsesOneNameIsNotJoinedUp(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	for _, content := range []string{"1,north,1", "2,north,2", "3,no", "4,north,4\n", "5", "6,north,6\n"} {
		s.put("a.csv", content)
		check(t, s.take(disk.Disk{}))
	}
	equal(t, "billed", s.standing(), []string{"north:1,1", "north:2,2", "north:4,4"})
	equal(t, "the last, which may be call 56", s.audit().Accounts[5].Note, ambiguous)
}

func TestADismissedFileIsNoLongerRecycled(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("a.csv", "1,north,1\n2,no")
	s.run()
	equal(t, "dismissed", must(s.pass().Dismiss(t.Context(), "a.csv")), 1)
	equal(t, "recycled", s.recycle(calls), Report{})
	equal(t, "kept", read(t, s.audit().Accounts[0].Kept), "1,north,1\n2,no")
	if _, err := s.pass().Dismiss(t.Context(), "a.csv"); err == nil {
		t.Error("it was dismissed twice")
	}
	s.expectStanding()
	s.put("a.csv", "1,north,1\n2,north,2\n")
	s.run()
	s.expectStanding("north:1,1", "north:2,2")
}

func TestReprocessingCorrectsTheSessionsThatAFileHasAPartIn(t *testing.T) {
	t.Parallel()
	s := newSite(t, sessions)
	s.put("a.csv", "billed,1,0,1\nheld,1,0,1\nspoilt,1,0,9\nother,1,0,5\n")
	s.put("b.csv", "billed,2,1,20\nspoilt,2,1,20\nstranger,1,0,1\nstranger,2,1,1\n")
	s.run()
	s.rules = compile(t, edit(sessions, "{from: seconds,", "{from: seconds, map: {1: 100, 9: x},"))
	for range 2 {
		must(s.pass().Reprocess(t.Context(), "a.csv", false))
	}
	s.rules = compile(t, sessions)
	s.put("c.csv", "held,2,1,2\n")
	s.run()
	s.wait(2 * time.Hour)
	s.run()
	s.expectStanding("all:billed,120,complete,2", "all:held,102,complete,2", "all:spoilt,20,incomplete,1", "all:stranger,2,complete,2", "all:other,5,incomplete,1")
	equal(t, "the ledger", s.audit().Counts, counts{Records: 9, Written: 5, Rejected: 1, Merged: 3})
}
