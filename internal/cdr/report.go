package cdr

import (
	"errors"
	"fmt"

	"github.com/sidingdb/siding/internal/cdr/ledger"
)

const maxNotes = 100

// A Report is the outcome of one command. Its counts are of what the command itself did.
type Report struct {
	ledger.Totals
	// Reasons counts the rejected records by the kind of their fault.
	Reasons map[string]int64 `json:"reasons,omitempty"`
	// Skipped counts the files that an earlier run had finished.
	Skipped int64 `json:"skipped"`
	Outputs int64 `json:"outputs"`
	// Notes has a line for each file that was set aside, left alone or otherwise unusual, up to a hundred.
	Notes []string `json:"notes,omitempty"`
	// Failed counts the files that could not be dealt with at all.
	Failed int64        `json:"failed"`
	Gaps   []ledger.Gap `json:"gaps,omitempty"`
	// Corrections and Supersedes are the outputs that replace others, and those others.
	Corrections []string `json:"corrections,omitempty"`
	Supersedes  []string `json:"supersedes,omitempty"`
}

func (r *Report) note(format string, args ...any) {
	if len(r.Notes) < maxNotes {
		r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
	}
}

func (r *Report) add(done result) {
	for _, j := range done.jobs {
		r.addJob(j)
	}
	if done.refused != nil {
		r.note("some sessions stay held: %v", done.refused)
	}
	if done.commit == nil {
		return
	}
	for _, released := range done.commit.Released {
		r.Counts.Add(released, 1)
	}
	for _, e := range done.commit.Entries {
		r.Supersedes = append(r.Supersedes, e.Supersedes...)
		r.addOutputs(e.Outputs)
	}
	for _, b := range done.commit.Merged {
		r.addOutputs(b.Outputs)
	}
}

func (r *Report) addOutputs(outputs []ledger.Output) {
	for _, o := range outputs {
		if r.Outputs++; o.Corrects {
			r.Corrections = append(r.Corrections, o.Path)
		}
	}
}

func (r *Report) addJob(j *job) {
	switch {
	case errors.Is(j.failure, errLater):
	case errors.Is(j.failure, errMoving):
		r.note("%s was left for the next run: %v", j.name, j.failure)
	case j.failure != nil:
		r.Failed++
		r.note("%s: %v", j.name, j.failure)
	case j.cut != nil:
		if j.entry != nil {
			r.note("%s: %s", j.name, j.entry.Note)
		}
	case j.entry == nil:
		r.Skipped++
	default:
		r.Count(ledger.Balance{Status: j.entry.Status, Counts: j.counts}, 1)
		if j.entry.Status == ledger.Done && j.entry.Note != "" {
			r.note("%s: %s", j.name, j.entry.Note)
		} else if j.entry.Note != "" {
			r.note("%s was set aside: %s", j.name, j.entry.Note)
		}
		for reason, n := range j.entry.Reasons {
			if r.Reasons == nil {
				r.Reasons = map[string]int64{}
			}
			r.Reasons[reason] += n
		}
	}
}
