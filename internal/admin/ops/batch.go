package ops

import (
	"net/http"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/admin"
)

// The operations on batch jobs.
var (
	GetJob   = admin.Operation[JobID, Job]{Method: http.MethodPost, Path: "/admin/v1/batch/job"}
	SteerJob = admin.Operation[JobOrder, admin.None]{Method: http.MethodPost, Path: "/admin/v1/batch/steer"}
)

// A JobID names a job in a source, or in one of batch.databases.
type JobID struct {
	Database string `json:"database"`
	Job      string `json:"job"`
}

// A Job is a report, from which a viewer gets no errors, keys or totals.
type Job struct {
	batch.Report
	// Map has the first letter of each chunk's state, in the order of the plan.
	Map string `json:"map"`
}

// A JobOrder pauses, resumes or cancels a job.
type JobOrder struct {
	JobID
	Verb string `json:"verb"`
}

func (o JobOrder) Deed() string { return o.Verb + " the job " + o.Job + " in " + o.Database }
