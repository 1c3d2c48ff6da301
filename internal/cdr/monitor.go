package cdr

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sidingdb/siding/internal/cdr/ledger"
)

// The topics of problems that are not a chore's.
const (
	rulesTopic   = "rules"
	sessionTopic = "session"
	claimTopic   = "claims"
	workTopic    = "work"
	fileTopic    = "file"
	heldTopic    = "held"
)

const (
	// problemFor is how long a problem is shown if it does not come again. All are retried sooner.
	problemFor = 3 * time.Minute
	// gapFor is how long the status shows a gap. An audit always does.
	gapFor = 7 * 24 * time.Hour
)

type problem struct {
	text string
	at   time.Time
}

// note records how the last try at something went, and logs a problem when it is new.
func (w *Watcher) note(topic string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old, had := w.problems[topic]
	if err == nil {
		delete(w.problems, topic)
		return
	}
	p := problem{err.Error(), time.Now()}
	// The names of staged files differ at each try, so only rules are worth a line for each change.
	if !had || p.at.Sub(old.at) > problemFor || topic == rulesTopic && p.text != old.text {
		w.Log.Error("call records: "+topic+" failed, and will be tried again", "error", err)
	}
	w.problems[topic] = p
}

func (w *Watcher) track(t *task, busy bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.tasks[t] = true; !busy {
		delete(w.tasks, t)
	}
}

// Status may be called at any time, and never waits for the disk.
func (w *Watcher) Status() Status {
	s := Status{Inbox: w.Inbox, Silence: w.Silence}
	s.Waiting, s.Oldest = w.inbox.backlog()
	if set := w.set.Load(); set != nil {
		s.Rules = set.Version
	}
	if l := w.ledger.Load(); l != nil {
		s.Summary, s.Workers = l.Summary(), w.pool.Load().Status().Workers
		s.Gaps = slices.DeleteFunc(s.Gaps, func(g ledger.Gap) bool { return w.now().Sub(g.Since) > gapFor })
		maps.DeleteFunc(s.Elements, func(_ string, seen time.Time) bool { return w.now().Sub(seen) > gapFor })
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	var problems []string
	for topic, p := range w.problems {
		if topic == rulesTopic {
			s.RulesProblem = p.text
		} else if time.Since(p.at) < problemFor {
			problems = append(problems, p.text)
		}
	}
	slices.Sort(problems)
	s.Problem = strings.Join(slices.Compact(problems), "; ")
	for t := range w.tasks {
		s.Working = append(s.Working, t.work())
	}
	slices.SortFunc(s.Working, func(a, b Work) int { return a.Started.Compare(b.Started) })
	return s
}

// Describe makes a Watcher a prometheus.Collector.
func (w *Watcher) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(w, out) }

// Collect gives the Status as metrics. Recycling and merging move records between outcomes, so all are gauges.
func (w *Watcher) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value int64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("siding_cdr_"+name, help, nil, labels), prometheus.GaugeValue, float64(value))
	}
	s := w.Status()
	t := s.Totals
	for outcome, n := range map[string]int64{
		"written": t.Written, "rejected": t.Rejected, "duplicate": t.Duplicates, "filtered": t.Filtered, "merged": t.Merged, "held": t.Held,
	} {
		gauge("records", "Records in the ledger, by what became of them.", n, prometheus.Labels{"outcome": outcome})
	}
	for status, n := range map[string]int64{"done": t.Files - t.DuplicateFiles - t.SetAsideFiles, "duplicate": t.DuplicateFiles, "set_aside": t.SetAsideFiles} {
		gauge("files", "Files in the ledger, by what became of them.", n, prometheus.Labels{"status": status})
	}
	for kind, text := range map[string]string{"rules": s.RulesProblem, "work": s.Problem} {
		gauge("problem", "1 while the status shows a problem.", int64(min(len(text), 1)), prometheus.Labels{"kind": kind})
	}
	gauge("waiting_files", "Files that are ready and that no worker has.", int64(s.Waiting), nil)
	gauge("workers", "The size of the pool.", int64(s.Workers), nil)
	gauge("busy_workers", "Workers that have a file.", int64(len(s.Working)), nil)
	gauge("gaps", "Open gaps in the elements' file sequences.", int64(len(s.Gaps)), nil)
	gauge("corrections", "Corrections written because a file grew after its last line was billed.", s.Corrected.Count, nil)
	gauge("hashes", "Records remembered for finding duplicates.", s.Hashes, nil)
	gauge("last_file_timestamp_seconds", "When the last file was finished.", max(s.LastFile.Unix(), 0), nil)
}
