package cdr

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/cdr/ledger"
)

type counts = ledger.Counts

func TestEveryOneOfTenLinesIsAccountedFor(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("a.csv", "1,north,5\n2,south,6\n3,north,x\n4,north,0\n1,north,5\n5,,7\n6,south\n7,north,2000\n8,north,1\n9,south,2")
	want := counts{Records: 10, Written: 5, Rejected: 3, Duplicates: 1, Filtered: 1}
	equal(t, "the report", s.run().Counts, want)
	s.expect(want, "north:1,5", "south:2,6", "unknown:5,7", "north:8,1", "south:9,2")

	rejects, err := Rejects(s.State, 10)
	check(t, err)
	var kept []string
	for _, r := range rejects {
		kept = append(kept, fmt.Sprint(r.File, " ", r.Record, " ", r.Offset, " ", r.Text, " ", r.Reason != ""))
	}
	equal(t, "the rejects", kept, []string{"a.csv 3 20 3,north,x true", "a.csv 7 55 6,south true", "a.csv 8 63 7,north,2000 true"})
	if kept := read(t, s.audit().Accounts[0].DuplicatesFiles[0]); !strings.Contains(kept, `"record":5,`) || !strings.Contains(kept, `"text":"1,north,5"`) {
		t.Errorf("the duplicate was kept as %s", kept)
	}
	equal(t, "the inbox", list(t, s.in), []string{"a.csv"})
	equal(t, "a second run", s.run(), Report{Skipped: 1})
}

func TestFilesAreDuplicatesByTheirWholeContentAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t, edit(calls, "routes:", "duplicates: {window: 0s}\nroutes:"))
	s.put("a.csv", "1,north,5\n2,north,5\n")
	s.put("b.csv", "1,north,5\n3,north,5\n") // the same first line
	s.put("c.csv", "1,north,5\n2,north,5\n")
	s.put("empty1.csv", "")
	s.put("empty2.csv", "")
	equal(t, "duplicate files", s.run().DuplicateFiles, 1)
	s.wait(400 * 24 * time.Hour)
	s.put("d.csv", "1,north,5\n3,north,5\n")
	r := s.run()
	equal(t, "a year later", []int64{r.Files, r.DuplicateFiles, r.Skipped}, []int64{1, 1, 5})
	s.expect(counts{Records: 8, Written: 4, Duplicates: 4}, "north:1,5", "north:1,5", "north:2,5", "north:3,5")
}

func TestARecordIsRememberedForTheWholeWindowAndThenForgotten(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("first.csv", "1,north,1\n")
	s.run()
	billed := []string{"north:1,1"}
	for i := range 40 { // enough runs for merges
		s.wait(4 * time.Hour)
		content, lines := numbered(10+i, 11+i)
		s.put(fmt.Sprintf("n%d.csv", i), content+"1,north,2\n")
		billed = append(billed, lines...)
		s.run()
	}
	if runs := list(t, filepath.Join(s.State, hashesDir)); len(runs) > 16 {
		t.Errorf("%d runs were left unmerged", len(runs))
	}
	s.wait(30 * time.Hour) // a week and an eighth
	s.put("last.csv", "1,north,3\n49,south,9\n")
	s.run()
	s.expect(counts{Records: 83, Written: 42, Duplicates: 41}, append(billed, "north:1,3")...)
}

func TestOfEqualRecordsInLargeFilesTheFirstByNameIsWritten(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	const size = 220_000 // more than a unit sorts in memory
	var billed []string
	for i := range 3 {
		content, lines := numbered(i*size, (i+1)*size)
		s.put(fmt.Sprintf("f%d.csv", i), fmt.Sprintf("shared,north,%d\n%sown%d,north,1\nown%[3]d,north,2\n", i+1, content, i))
		billed = append(append(billed, lines...), fmt.Sprintf("north:own%d,1", i))
	}
	s.run()
	if text := read(t, s.Out, "north/0000000001_f0.csv"); !strings.HasPrefix(text, "shared,1\n0,1\n3,4\n") || !strings.HasSuffix(text, "219999,400\nown0,1\n") {
		t.Error("the records lost their order")
	}
	s.collect()
	if slices.Sort(s.billed); !slices.Equal(s.billed, slices.Sorted(slices.Values(append(billed, "north:shared,1")))) {
		t.Errorf("billing got %d lines, and not the right ones", len(s.billed))
	}
	equal(t, "duplicates", s.audit().Duplicates, 5)
}

func TestATruncatedFileIsSetAsideWholeUntilItComesWhole(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	content, billed := numbered(0, 60_000)
	whole := packed(content)
	s.put("a.csv.gz", whole[:len(whole)-100])
	s.put("b.csv", "7,south,8\n") // in the same unit, and not a duplicate of what was set aside
	equal(t, "set aside", s.run().SetAsideFiles, 1)
	s.expect(counts{Records: 1, Written: 1}, "south:7,8")
	equal(t, "the copy", len(must(os.ReadFile(s.audit().Accounts[0].Kept))), len(whole)-100)
	equal(t, "recycled in vain", s.recycle(calls).Failed, 1)

	s.put("a.csv.gz", whole)
	s.run()
	s.expect(counts{Records: 60_001, Written: 60_000, Duplicates: 1}, billed...)
	equal(t, "still set aside", s.audit().SetAsideFiles, 0)
	equal(t, "left to recycle", s.recycle(calls), Report{})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAFileThatNoFormatReadIsRecycledOnceOneDoes(t *testing.T) {
	t.Parallel()
	s := newSite(t, edit(calls, "type: voice", "type: voice\n    match: {name: '*.cdr'}"))
	s.put("a.csv", "1,north,5\n2,north,x\n")
	s.run()
	check(t, os.Remove(filepath.Join(s.in, "a.csv")))
	s.recycle(calls)
	s.recycle(calls)
	s.expect(counts{Records: 2, Written: 1, Rejected: 1}, "north:1,5")
}

func TestRecyclingWritesEachMendedRecordOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("a.csv", "1,north,2000\n2,north,x\n3,north,3000\n4,north,4\n")
	s.put("b.csv", "1,north,2000\n3,north,3\n")
	s.run()
	equal(t, "with no fix", s.recycle(calls).Counts, counts{Records: 4, Rejected: 4})
	equal(t, "with a fix", s.recycle(lenient).Counts, counts{Records: 4, Written: 1, Rejected: 1, Duplicates: 2})
	s.expect(counts{Records: 6, Written: 3, Rejected: 1, Duplicates: 2}, "north:1,2000", "north:3,3", "north:4,4")

	kept := s.audit().Accounts[0].RejectsFile
	line := read(t, kept)
	check(t, os.WriteFile(kept, []byte(line+line), 0o600))
	equal(t, "with a line added", s.recycle(lenient).Failed, 1)
	check(t, os.WriteFile(kept, []byte(edit(line, "2,north,x", "2,north,2")), 0o600))
	s.recycle(lenient)
	s.expect(counts{Records: 6, Written: 4, Duplicates: 2}, "north:1,2000", "north:2,2", "north:3,3", "north:4,4")
	equal(t, "rejects", list(t, filepath.Join(s.State, rejectedDir)), nil)
}

func TestReprocessingSupersedesAFilesOutputs(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("a.csv", "1,north,1\n9,north,9\n")
	s.put("b.csv", "1,north,1\n2,north,200\n3,south,3\n4,north,2000\n5,south,0\n9,south,0\n")
	s.run()
	s.wait(time.Hour)

	// Today's rules reject a call that was billed, and take some that were not.
	today := edit(calls, ", max: 1000", ", max: 100", "{from: seconds,", "{from: seconds, map: {2000: 20, 200: 200, 3: 3, 0: 0, 1: 1},", "    drop: {field: duration, is: 0}\n", "")
	p := &Pass{Place: s.Place, Rules: compile(t, today)}
	r, err := p.Reprocess(t.Context(), "b.csv", false)
	check(t, err)
	superseded := []string{filepath.Join(s.Out, "north/0000000002_b.csv"), filepath.Join(s.Out, "south/0000000001_b.csv")}
	equal(t, "superseded", r.Supersedes, superseded)
	equal(t, "their list", read(t, p.Out, "supersedes/0000000001_b.txt"), strings.Join(superseded, "\n")+"\n")
	equal(t, "corrections", read(t, p.Out, "north/0000000001_b.csv")+read(t, p.Out, "south/0000000001_b.csv"), "4,20\n3,3\n5,0\n")
	equal(t, "the balance", s.audit().Accounts[1].Counts, counts{Records: 6, Written: 3, Rejected: 1, Duplicates: 2})

	// The rejected call is no duplicate of its superseded self, and the corrections are remembered.
	equal(t, "recycled", s.recycle(lenient).Counts, counts{Records: 1, Written: 1})
	s.put("c.csv", "4,north,4\n5,south,5\n")
	equal(t, "duplicates of corrections", s.run().Duplicates, 2)

	p = s.pass()
	again, err := p.Reprocess(t.Context(), filepath.Join(s.in, "b.csv"), true)
	check(t, err)
	equal(t, "superseded next", again.Supersedes, append(r.Corrections, filepath.Join(s.Out, "north/0000000003_b.csv")))

	s.put("b.csv", "something else\n")
	p = s.pass()
	equal(t, "with its input changed", must(p.Reprocess(t.Context(), "b.csv", false)).Failed, 1)
}

func TestGapsAreReportedUntilTheirFilesCome(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls+"sequence: {highest: 9999}\n")
	arrive := func(names ...string) (gaps []string) {
		for _, name := range names {
			s.put(name, name+",north,1\n")
		}
		for _, g := range s.run().Gaps {
			gaps = append(gaps, fmt.Sprint(g.Element, " ", g.From, "-", g.To))
		}
		return gaps
	}
	equal(t, "gaps", arrive("x/c_9995.csv", "x/c_9999.csv", "y/c_0007.csv", "y/c_0008.csv"), []string{"x/calls 9996-9998"})
	equal(t, "after the wrap", arrive("x/c_0001.csv", "x/c_0003.csv", "x/c_9997.csv"), []string{"x/calls 2-2", "x/calls 9996-9996", "x/calls 9998-9998"})
	equal(t, "at last", arrive("x/c_0002.csv", "x/c_9996.csv", "x/c_9998.csv", "y/c_0006.csv"), nil)
}

func TestNoValueSteersAPathOutOfItsDirectory(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("caf\xe9.csv", "1,..,1\n2,../../x,1\n3,/etc,1\n4,.,1\n5,a\\b,1\n6,-rf,1\n7,北京,1\n8,"+strings.Repeat("x", 300)+",1\n")
	s.run()
	s.expect(counts{Records: 8, Written: 7, Rejected: 1},
		"%2E.:1,1", "%2E.%2F..%2Fx:2,1", "%2Fetc:3,1", "%2E:4,1", "a%5Cb:5,1", "%2Drf:6,1", "北京:7,1")
	equal(t, "a second run", s.run().Skipped, 1)
}

func TestAFileThatWouldMakeTooManyDirectoriesIsSetAside(t *testing.T) {
	t.Parallel()
	s := newSite(t, edit(calls, "{region}", "{id}"))
	content, _ := numbered(0, maxPlaces+1)
	s.put("a.csv", content)
	equal(t, "set aside", s.run().SetAsideFiles, 1)
	s.expect(counts{})
}

func TestRoutesWriteEachFormWithCapsAndGzip(t *testing.T) {
	t.Parallel()
	s := newSite(t, `
formats:
  sms:
    type: sms
    zone: "-03:30"
    delimited: {columns: [id, at, text]}
    fields:
      id: {from: id, as: integer}
      start: {from: at, time: yyyyMMddHHmm}
      text: {from: text}
routes:
  csv: {when: {field: id, max: 3}, dir: [a, "day/{start:yyyyMMdd}"], columns: [id, text, start], header: true, max_records: 2}
  json: {when: {field: id, is: 2}, dir: j, as: jsonl, gzip: true, columns: [id, text, other, start], time: unix}
  fixed: {otherwise: true, when: {field: id, max: 9}, dir: ., as: fixed, columns: [id, text], widths: {id: 3, text: 4}, zeros: true, name: "{route}.{sequence}"}
`)
	s.put("m.csv", "1,202403010815,\"a,b\"\n2,202403010816,\"say \"\"hi\"\"\nbye\"\n3,202403010817,\n4,202403010818,ok\n5,202403010819,too long\n6,202403010820,\"a\nb\"\n10,202403010821,lost\n")
	r := s.run()
	first := "id,text,start\n1,\"a,b\",2024-03-01T08:15:00-03:30\n2,\"say \"\"hi\"\"\nbye\",2024-03-01T08:16:00-03:30\n"
	second := "id,text,start\n3,,2024-03-01T08:17:00-03:30\n"
	got := map[string]string{}
	for _, name := range list(t, s.Out) {
		got[name] = read(t, s.Out, name)
	}
	equal(t, "the outputs", got, map[string]string{
		"a/0000000001_m.csv": first, "a/0000000002_m.csv": second, "day/20240301/0000000001_m.csv": first, "day/20240301/0000000002_m.csv": second,
		"j/0000000001_m.jsonl.gz": `{"id":2,"text":"say \"hi\"\u000abye","other":null,"start":"1709293560"}` + "\n",
		"fixed.0000000001":        "004ok  \n",
	})
	equal(t, "the reasons", r.Reasons, map[string]int64{
		"no route takes it": 1, "text: wider than the 4 bytes of its column": 1, "text: a line break cannot be written at fixed width": 1,
	})
}

func TestAnotherLedgersOutputIsNeverOverwritten(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("a.csv", "1,north,5\n")
	s.run()
	s.put("a.csv", "2,north,6\n")
	s.State += "-other"
	if _, err := s.pass().Run(t.Context(), s.in, nil, false); err == nil || !strings.Contains(err.Error(), "is in the way") {
		t.Errorf("the run gave %v", err)
	}
	equal(t, "the output", read(t, s.Out, "north/0000000001_a.csv"), "1,5\n")
}

func TestDirectoriesThatWouldMixAreRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	for _, p := range []Place{{State: s.State, Out: s.in}, {State: filepath.Join(s.Out, "state"), Out: s.Out}} {
		_, err := (&Pass{Place: p, Rules: s.rules}).Run(t.Context(), s.in, nil, false)
		if _, refused := errors.AsType[UsageError](err); !refused {
			t.Errorf("%+v gave %v", p, err)
		}
	}
}

// The limit is the whole process's, so this test runs alone.
func TestABacklogNeedsFewOpenFiles(t *testing.T) {
	s := newSite(t, calls)
	var billed []string
	for i := range 600 {
		content, lines := numbered(i, i+1)
		s.put(fmt.Sprintf("f%d.csv", i), content)
		billed = append(billed, lines...)
	}
	var limit syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 200, Max: limit.Max}))
	defer func() { check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()
	s.run()
	s.expect(counts{Records: 600, Written: 600}, billed...)
}

func TestPartialRecordsAreMergedAcrossFilesAndRuns(t *testing.T) {
	t.Parallel()
	s := newSite(t, sessions)
	s.put("a.csv", "s,3,1,4\nt,1,0,10\nalone,,,7\nu,1,0,100\nu,2,1,200\n")
	s.run()
	s.expect(counts{Records: 5, Written: 2, Merged: 1, Held: 2}, "all:alone,7,,", "all:u,300,complete,2")

	s.wait(50 * time.Minute)
	s.put("b.csv", "s,1,0,1\ns,1,0,1\nt,3,1,30\nu,3,0,5\n")
	s.put("c.csv", "s,2,0,2\n")
	s.run()
	s.wait(50 * time.Minute) // t's last part has put off its time-out
	s.run()
	billed := []string{"all:alone,7,,", "all:u,300,complete,2", "all:u,5,late,1", "all:s,7,complete,3"}
	s.expect(counts{Records: 10, Written: 4, Duplicates: 1, Merged: 3, Held: 2}, billed...)

	s.wait(11 * time.Minute)
	s.run()
	s.put("d.csv", "t,2,0,20\nv,1,0,9\n")
	_, err := s.pass().Run(t.Context(), s.in, nil, true)
	check(t, err)
	s.expect(counts{Records: 12, Written: 7, Duplicates: 1, Merged: 4}, append(billed, "all:t,40,incomplete,2", "all:t,20,late,1", "all:v,9,incomplete,1")...)
}

func TestHeldPartsOutliveTheirRouteAndTheirRule(t *testing.T) {
	t.Parallel()
	s := newSite(t, edit(sessions, "dir: all,", "dir: all, merge: complete,"))
	s.put("a.csv", "s,1,0,1\ns,2,0,2\n")
	s.run()
	s.wait(2 * time.Hour)
	equal(t, "notes", s.run().Notes, []string{"some sessions stay held: no route takes it"})
	s.expect(counts{Records: 2, Held: 2})

	s.wait(2 * time.Minute)
	s.rules = compile(t, edit(sessions, "  data: {key", "  other: {key"))
	s.run()
	s.expect(counts{Records: 2, Written: 2}, "all:s,1,incomplete,1", "all:s,2,incomplete,1")
}

func TestASessionOfAFixedNumberOfPartsNeedsNoNumbering(t *testing.T) {
	t.Parallel()
	s := newSite(t, edit(sessions, "close: {field: last, is: 1}", "parts: 2", "[session, duration,", "[session, part, last, duration,"))
	s.put("a.csv", "s,1700000060,1,60\n")
	s.put("b.csv", "s,1700000000,0,0\n")
	s.run()
	s.expect(counts{Records: 2, Written: 1, Merged: 1}, "all:s,1700000000,1,60,complete,2")
}

func TestDuplicatesAreSiftedOutOfCappedAndPackedOutputs(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls+"  copy: {dir: all, columns: [id, duration], max_records: 1000, gzip: true}\n")
	var first, second strings.Builder
	var billed []string
	const size = 40_000 // several buffers, and many gaps, in each output
	for id := range size {
		line, bill := numbered(id, id+1)
		if second.WriteString(line); id%7 < 3 || id > size-2000 {
			first.WriteString(line)
		}
		_, columns, _ := strings.Cut(bill[0], ":")
		billed = append(billed, bill[0], "all:"+columns)
	}
	s.put("a.csv", first.String())
	s.put("b.csv", second.String())
	s.run()
	repeated := int64(strings.Count(first.String(), "\n"))
	s.expect(counts{Records: size + repeated, Written: size, Duplicates: repeated}, billed...)
}

func TestRoutesThatArePickedByOneFieldLeaveOutNoOther(t *testing.T) {
	t.Parallel()
	s := newSite(t, edit(calls, `  billing: {dir: "{region}", columns: [id, duration]}`, `
  a: {when: {field: region, is: [north, south, north]}, dir: a, columns: id}
  b: {when: [{field: region, is: north}, {field: duration, min: 5}], dir: b, columns: id}
  c: {when: {field: id, is: [2, 4]}, dir: c, columns: id}
  rest: {otherwise: true, dir: rest, columns: id}`))
	s.put("a.csv", "1,north,1\n2,north,5\n3,south,5\n4,east,1\n5,,1\n")
	s.run()
	s.expect(counts{Records: 5, Written: 5}, "a:1", "a:2", "b:2", "c:2", "a:3", "c:4", "rest:5")
}
