package cdr

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/cdr/disk"
)

// The last call of cutAt7 is number 77, and so far looks like number 7.
const cutAt7, wholeOf77 = "north,1,5\nnorth,2,7", "north,1,5\nnorth,2,77\n"

func TestARecordIsNotLostBecauseAFragmentHadItsIdentity(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		others []string
		want   counts
	}{
		"alone":                {[]string{"south,3,7\n"}, counts{Records: 4, Written: 3, Duplicates: 1}},
		"among true repeats":   {[]string{"south,4,5\nsouth,3,7\nsouth,5,7\n", "south,6,7\n"}, counts{Records: 7, Written: 3, Duplicates: 4}},
		"ahead of some reject": {[]string{"south,3,7\nsouth,5,7\nsouth,x,8\n"}, counts{Records: 6, Written: 3, Rejected: 1, Duplicates: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newVolatileSite(t, idLast)
			s.put("a.csv", cutAt7)
			for i, content := range c.others {
				s.put(fmt.Sprintf("b%d.csv", i), content)
			}
			s.run()
			s.put("a.csv", wholeOf77)
			equal(t, "written", s.run().Written, 2)
			equal(t, "a further run", s.run(), Report{Skipped: int64(1 + len(c.others))})
			s.recycle(idLast)
			must(s.pass().Reprocess(t.Context(), "b0.csv", false))
			s.expectStanding("north:5,1", "north:77,2", "south:7,3")
			equal(t, "the ledger", s.audit().Counts, c.want)
		})
	}
}

func TestARecordWithAFragmentsIdentityIsFreedOnceThroughAFailureAtAnyStep(t *testing.T) {
	t.Parallel()
	atEveryStep(t, func(t *testing.T, b *breaker) {
		s := newVolatileSite(t, idLast)
		s.put("a.csv", cutAt7)
		s.put("b.csv", "north,3,7\n")
		s.run()
		s.put("a.csv", wholeOf77)
		_, _ = s.faulty(b.fault).Run(t.Context(), s.in, nil, false)
		s.run()
		s.expectStanding("north:5,1", "north:77,2", "north:7,3")
		s.expectNothingStaged()
	})
}

func TestARecordIsNoDuplicateOfAFragmentThatAnotherUnitIsWithdrawing(t *testing.T) {
	t.Parallel()
	s := newVolatileSite(t, idLast)
	s.put("a.csv", cutAt7)
	s.run()
	s.put("a.csv", wholeOf77)
	for i := range unitFiles {
		s.put(fmt.Sprintf("b%d.csv", i), fmt.Sprintf("north,0,%d\n", 100+i))
	}
	s.put("c.csv", "south,3,7\n")
	s.run()
	s.expectStanding("north:5,1", "north:77,2", "south:7,3")
}

func TestAWatcherFreesAPartThatWasTakenForADuplicateOfAFragment(t *testing.T) {
	t.Parallel()
	s := newVolatileSite(t, edit(sessions, "[session, part, last, seconds]", "[part, last, seconds, session]"))
	for _, file := range [][2]string{{"a.csv", "1,0,1,s"}, {"b.csv", "1,0,20,s\n2,1,4000,st\n"}, {"a.csv", "1,0,1,st\n"}} {
		s.put(file[0], file[1])
		check(t, s.take(disk.Disk{}))
	}
	_, stop := s.watch(nil)
	await(t, "the freed part", func() bool { return s.audit().Duplicates == 1 })
	s.put("c.csv", "2,1,300,s\n")
	s.awaitRecords(5)
	stop()
	s.expectStanding("all:s,320,complete,2", "all:st,4001,complete,2")
}

func TestDuplicatesThatCannotBeReadStayInDoubtUntilTheyArePruned(t *testing.T) {
	t.Parallel()
	s := newVolatileSite(t, idLast)
	s.put("a.csv", cutAt7)
	s.put("b.csv", "south,3,7\n")
	s.run()
	kept := s.audit().Accounts[1].DuplicatesFiles[0]
	check(t, os.WriteFile(kept, []byte("spoilt"), 0o600))
	s.put("a.csv", wholeOf77)
	for range 2 {
		if r := s.run(); r.Failed != 1 || !strings.Contains(strings.Join(r.Notes, "\n"), kept) {
			t.Fatalf("%+v", r)
		}
	}
	check(t, os.Remove(kept))
	equal(t, "the run after", s.run(), Report{Skipped: 2})
}
