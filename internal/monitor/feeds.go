package monitor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/cdr"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/monitor/figure"
)

// newsLasts is how long a file that was set aside, or a correction, counts as news.
const newsLasts = time.Hour

// A Feed is a directory of call records, as one process that watches it reports.
type Feed struct {
	cdr.Status
	Host string
	// Rate is in records a second.
	Rate float64
}

// addFeeds takes the figures of a feed that several hosts share from the first, since each has the whole ledger.
func (s *Snapshot) addFeeds() {
	for host, r := range s.reports {
		if r.CDR == nil {
			continue
		}
		f, name := Feed{*r.CDR, host, r.RecordRate}, r.CDR.Inbox
		s.Feeds = append(s.Feeds, f)
		age := func(t time.Time) float64 { return r.Time.Sub(t).Truncate(time.Second).Seconds() }
		last, silence := cmp.Or(f.LastFile, r.Started), f.silence(r)
		s.add(
			figure.FeedRecords.Of(r.RecordRate, name), figure.FeedRejects.Of(r.RejectRate, name),
			figure.FeedWaiting.Of(float64(f.Waiting), name), figure.FeedOldest.Of(age(cmp.Or(f.Oldest, r.Time)), name),
			figure.FeedSilence.Of(age(last), name), figure.FeedSilent.When(silence != "", silence, name),
			figure.FeedBlocked.When(f.Problem != "", f.Problem, name, host), figure.FeedRules.When(f.RulesProblem != "", f.RulesProblem, name, host),
			f.gaps(), f.setAside(r.Time),
			figure.FeedCorrected.When(r.Time.Sub(f.Corrected.Time) < newsLasts, fmt.Sprintf("the latest is of %q", f.Corrected.File), name),
		)
	}
}

// silence says who has sent nothing for longer than the feed allows, if anybody.
func (f Feed) silence(r Report) string {
	tooLong := func(last time.Time) bool { return f.Silence > 0 && f.Waiting == 0 && r.Time.Sub(last) > f.Silence }
	if tooLong(cmp.Or(f.LastFile, r.Started)) {
		return fmt.Sprint("no file has come for more than ", f.Silence)
	}
	silent := slices.DeleteFunc(slices.Sorted(maps.Keys(f.Elements)), func(name string) bool { return !tooLong(f.Elements[name]) })
	if len(silent) == 0 {
		return ""
	}
	return fmt.Sprintf("no file for more than %v from %q", f.Silence, silent[:min(len(silent), 10)])
}

func (f Feed) gaps() figure.Figure {
	missing := figure.FeedGaps.Of(0, f.Inbox)
	for _, g := range f.Gaps {
		missing.Value += float64(max(g.To-g.From+1, 1))
		missing.Note = fmt.Sprintf("the latest gap is %d to %d of %q", g.From, g.To, g.Element)
	}
	return missing
}

func (f Feed) setAside(now time.Time) figure.Figure {
	files := figure.FeedSetAside.Of(0, f.Inbox)
	for _, file := range f.Latest {
		if file.Status == ledger.SetAside && now.Sub(file.Time) < newsLasts {
			files.Value, files.Note = files.Value+1, fmt.Sprintf("the latest is %q", file.Name)
		}
	}
	return files
}
