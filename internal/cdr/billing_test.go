package cdr

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// idLast is calls with the id in the last cell, where a cut leaves a valid record of another identity.
var idLast = edit(calls, "[id, region, seconds]", "[region, seconds, id]")

func TestARecordIsNotLostBecauseItsFragmentWasADuplicate(t *testing.T) {
	t.Parallel()
	s := newSite(t, idLast)
	s.put("a.csv", "north,1,7\nnorth,2,7")
	s.run()
	s.put("a.csv", "north,1,7\nnorth,2,77\n")
	s.run()
	s.expect(counts{Records: 3, Written: 2, Duplicates: 1}, "north:7,1", "north:77,2")
}

func TestReprocessingCoversAllThePiecesOfAFileThatGrew(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	for _, content := range []string{"9,north,9\n", "1,north,1\n", "1,north,1\n2,north,2\n", "1,north,1\n2,north,2\n3,north,3\n"} {
		s.put("a.csv", content)
		s.run()
	}
	p := s.pass()
	r, err := p.Reprocess(t.Context(), "a.csv", false)
	check(t, err)
	var corrected string
	for _, path := range r.Corrections {
		corrected += read(t, path)
	}
	equal(t, "corrections", corrected, "1,1\n2,2\n3,3\n")
	north := filepath.Join(s.Out, "north")
	equal(t, "superseded", r.Supersedes, []string{north + "/0000000002_a.csv", north + "/0000000003_a.csv", north + "/0000000004_a.csv"})
}

func TestCorrectionsNeverGoAmongTheOutputs(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("a.csv", "1,north,1\n")
	s.run()
	s.collect()
	s.Corrections = s.Out
	_, err := s.pass().Reprocess(t.Context(), "a.csv", false)
	if _, refused := errors.AsType[UsageError](err); !refused {
		t.Errorf("it gave %v", err)
	}
	s.expect(counts{Records: 1, Written: 1}, "north:1,1")
}

func TestNoOutputReplacesAnotherWhereTwoDirectoriesAreOne(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	check(t, os.MkdirAll(filepath.Join(s.Out, "north"), 0o700))
	check(t, os.Symlink("north", filepath.Join(s.Out, "south")))
	s.put("a.csv", "1,north,1\n2,south,2\n")
	if _, err := s.pass().Run(t.Context(), s.in, nil, false); err == nil || !strings.Contains(err.Error(), "is in the way") {
		t.Fatalf("the run gave %v", err)
	}
	check(t, os.Remove(filepath.Join(s.Out, "south")))
	s.run()
	s.expect(counts{Records: 2, Written: 2}, "north:1,1", "south:2,2")
}

func TestARenamedFormatRemembersTheRecordsOfItsFamily(t *testing.T) {
	t.Parallel()
	s := newSite(t, calls)
	s.put("a.csv", "1,north,1\n")
	s.run()
	s.rules = compile(t, edit(calls, "  calls:", "  voice:\n    family: calls"))
	s.put("b.csv", "1,north,1\n2,north,2\n")
	s.run()
	s.expect(counts{Records: 3, Written: 2, Duplicates: 1}, "north:1,1", "north:2,2")
}

// usage reads lines of session,part,last,imsi,up,down.
const usage = `
formats:
  parts:
    type: data
    delimited: {width: 6}
    fields:
      session: {from: 1}
      part: {from: 2, as: integer}
      last: {from: 3, as: integer}
      imsi: {from: 4}
      up: {from: 5}
      down: {from: 6}
      duration: {value: 10}
merge:
  data: {key: session, order: part, SETTING close: {field: last, is: 1}, timeout: 1h}
routes:
  billing: {dir: all, columns: [imsi, duration, up, down, volume, merge, parts]}
`

func TestAMergedRecordHasTheUsageOfAllItsParts(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]string{
		"":                    "all:a,20,4,60,64,complete,2",
		"sum: [up, down],":    "all:a,20,4,60,64,complete,2",
		"latest: [up, down],": "all:a,20,3,40,43,complete,2",
	} {
		s := newSite(t, edit(usage, "SETTING", setting))
		s.put("a.csv", "s,1,0,a,1,20\ns,2,1,,3,40\n")
		s.run()
		s.expect(counts{Records: 2, Written: 1, Merged: 1}, want)
	}
}

func TestNoSubscriberIsBilledForAnothersPart(t *testing.T) {
	t.Parallel()
	s := newSite(t, edit(usage, "SETTING", ""))
	s.put("a.csv", "s,1,0,a,1,20\ns,2,1,b,3,40\n")
	s.run()
	s.expect(counts{Records: 2, Written: 2}, "all:a,10,1,20,21,incomplete,1", "all:b,10,3,40,43,incomplete,1")
}

func TestASessionOfOnePartIsNotHeldAndCanBeCorrected(t *testing.T) {
	t.Parallel()
	s := newSite(t, edit(usage, "SETTING", ""))
	s.put("a.csv", "s,1,1,a,1,20\n")
	s.run()
	s.expect(counts{Records: 1, Written: 1}, "all:a,10,1,20,21,complete,1")
	equal(t, "sessions", list(t, filepath.Join(s.State, sessionsDir)), nil)

	p := &Pass{Place: s.Place, Rules: compile(t, edit(usage, "SETTING", "", "value: 10", "value: 11"))}
	must(p.Reprocess(t.Context(), "a.csv", false))
	equal(t, "the correction", read(t, p.Out, "all/0000000001_a.csv"), "a,11,1,20,21,complete,1\n")
}
