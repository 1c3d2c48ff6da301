package monitor

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/monitor/figure"
	"github.com/sidingdb/siding/internal/monitor/history"
)

func (s *Snapshot) addDatabases(databases map[string]Database) {
	for _, name := range slices.Sorted(maps.Keys(databases)) {
		d := databases[name]
		s.Databases = append(s.Databases, d)
		s.add(figure.BatchUnreadable.When(d.Problem != "", d.Problem, name))
		for _, job := range d.Jobs {
			if job.State != batch.Failed && !job.Ended.IsZero() && s.Time.Sub(job.Ended) > history.Span {
				continue
			}
			s.addJob(d, job)
		}
	}
}

// addJob leaves the job's own error out of its notes, since that may quote a row.
func (s *Snapshot) addJob(d Database, job batch.Status) {
	idle := figure.JobIdle.Of(0, d.Name, job.Name)
	if last, running := d.moved[job.Name]; running {
		idle.Value = s.Time.Sub(last.time).Truncate(time.Second).Seconds()
	}
	for _, r := range job.Runners {
		idle.Note = cmp.Or(idle.Note, Obstacle(r))
	}
	note := map[batch.State]string{batch.Failed: "its page in the console has the error", batch.Interrupted: "its last runner fell silent"}[job.State]
	s.add(
		figure.JobDone.Of(100*float64(job.Rows.Settled())/float64(job.Rows.Planned), d.Name, job.Name),
		figure.JobRows.Of(job.Rate(), d.Name, job.Name), figure.JobFailed.When(note != "", note, d.Name, job.Name), idle,
	)
}

// Obstacle says what holds a runner up, without the database's error after the colon, which may quote a row.
func Obstacle(r batch.Runner) string {
	obstacle, _, _ := strings.Cut(r.Waiting, ": ")
	return obstacle
}
