package batch

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/sidingdb/siding/batch/internal/dialect"
)

// A State is where a job stands.
type State string

// The states of a job. Running the job again goes on from Stopped, Interrupted and Failed.
const (
	Planning State = "planning"
	Running  State = "running"
	Paused   State = "paused"
	// Stopped is unfinished, with no runner: the last one was asked to stop.
	Stopped State = "stopped"
	// Interrupted is unfinished, with no runner: the last one fell silent.
	Interrupted State = "interrupted"
	Failed      State = "failed"
	Cancelled   State = "cancelled"
	Done        State = "done"
)

// Status describes a job as the control tables have it.
type Status struct {
	Name  string `json:"name"`
	Table string `json:"table"`
	State State  `json:"state"`
	// Version counts from 1, and rises with each amendment.
	Version int `json:"version"`
	// Error says why the job failed.
	Error   string    `json:"error,omitempty"`
	Created time.Time `json:"created"`
	// Ended is zero unless the job is done, failed or cancelled.
	Ended  time.Time   `json:"ended,omitzero"`
	Rows   RowCounts   `json:"rows"`
	Chunks ChunkCounts `json:"chunks"`
	// Later counts the eligible rows that the plan does not cover. It is nil until the last chunk has ended.
	Later *int64 `json:"later"`
	// Runners lists the processes that work on the job now.
	Runners []Runner `json:"runners"`
}

// RowCounts accounts for every planned row: Planned is the sum of the others.
type RowCounts struct {
	Planned   int64 `json:"planned"`
	Processed int64 `json:"processed"`
	// Ineligible rows no longer met the job's condition when their turn came.
	Ineligible int64 `json:"ineligible"`
	// Missing rows had vanished or changed key when their turn came.
	Missing int64 `json:"missing"`
	Failed  int64 `json:"failed"`
	Pending int64 `json:"pending"`
}

// Settled counts the rows that need no more work. Failed rows are not among them.
func (c RowCounts) Settled() int64 { return c.Processed + c.Ineligible + c.Missing }

// ChunkCounts counts a job's chunks by their state.
type ChunkCounts struct {
	Done    int64 `json:"done"`
	Failed  int64 `json:"failed"`
	Pending int64 `json:"pending"`
}

// A Runner is one process at work on a job.
type Runner struct {
	// Name is host:pid:tag.
	Name    string `json:"name"`
	Workers int    `json:"workers"`
	// Phase is what the runner does: starting, planning, working, rebuilding indexes or checking.
	Phase string `json:"phase"`
	// Waiting says what holds the runner up or slows it, or is empty.
	Waiting string `json:"waiting,omitempty"`
	// RowsPerSecond is the recent rate of the whole job, as this runner sees it.
	RowsPerSecond float64 `json:"rows_per_second"`
}

// OffHours reports whether the runner waits for its window to open.
func (r Runner) OffHours() bool { return strings.HasPrefix(r.Waiting, offHours) }

// Rate returns the job's recent rows a second.
func (s Status) Rate() (rate float64) {
	for _, r := range s.Runners {
		rate = max(rate, r.RowsPerSecond)
	}
	return rate
}

// Left estimates the time that the pending rows need. It is 0 if the job does not move.
func (s Status) Left() time.Duration {
	if s.Rate() < 0.01 {
		return 0
	}
	return time.Duration(min(float64(s.Rows.Pending)/s.Rate(), 1e9) * float64(time.Second))
}

// A ChunkState is where a chunk stands. A chunk in flight is pending until it commits.
type ChunkState string

// The states of a chunk.
const (
	ChunkPending ChunkState = "pending"
	ChunkDone    ChunkState = "done"
	ChunkFailed  ChunkState = "failed"
)

// A Chunk is a part of a job that commits in one transaction.
type Chunk struct {
	// ID is the place in the plan of the chunk's first row, from 1. The next chunk's is ID + Planned.
	ID         int64      `json:"id"`
	State      ChunkState `json:"state"`
	Planned    int        `json:"planned"`
	Processed  int        `json:"processed"`
	Ineligible int        `json:"ineligible"`
	Missing    int        `json:"missing"`
	// Attempts is above 0 in a pending chunk that was put off or is being halved.
	Attempts int `json:"attempts"`
	// Version is that of the job's definition with which the chunk last ran.
	Version   int     `json:"version,omitempty"`
	Worker    string  `json:"worker,omitempty"`
	Seconds   float64 `json:"seconds"`
	LastError string  `json:"last_error,omitempty"`
}

// Totals holds control totals by name, with every digit.
type Totals map[string]json.Number

// A Report is a Status with the details that take longer to read.
type Report struct {
	Status
	Totals Totals `json:"totals"`
	// MissingKeys and Failures hold up to ReportedKeys entries each. The control tables have all.
	MissingKeys []Key     `json:"missing_keys"`
	Failures    []Failure `json:"failures"`
	// ProcessedByVersion counts the processed rows by the version of the job that they got.
	ProcessedByVersion map[int]int64 `json:"processed_by_version"`
	// DroppedIndexes names the indexes that are still to be rebuilt.
	DroppedIndexes []string `json:"dropped_indexes"`
	// ByThisRun counts the rows that the call of Run which returns the report has processed.
	ByThisRun int64 `json:"-"`
}

// ReportedKeys is the most keys that a Report lists of one kind.
const ReportedKeys = 1000

// A Key holds the values of a row's key columns, as text.
type Key []string

// keyOf reads a key as the plan stores it.
func keyOf(stored string) Key { return dialect.Fields(nil, stored) }

func (k Key) String() string {
	if len(k) == 1 {
		return k[0]
	}
	return "(" + strings.Join(k, ", ") + ")"
}

// A Failure is a row on which the job fails. It has a chunk to itself.
type Failure struct {
	Chunk int64  `json:"chunk"`
	Key   Key    `json:"key"`
	Error string `json:"error"`
}
