package batch

import (
	"cmp"
	"log/slog"
	"runtime"
	"time"
)

// Off, as a limit on lag, sets none.
const Off = -1

// The bounds of Options.
const (
	MaxWorkers   = 256
	MaxChunkRows = 10_000
)

// Options says how one runner goes about a job. The zero value is safe. Options are no part of the
// job's identity, and may differ from one run to the next.
type Options struct {
	// Workers is the number of chunks in flight. The default is the CPUs less one, and at least one.
	Workers int
	// ChunkRows is the most rows in a transaction; by default 2,000 on PostgreSQL, and 1,000 on MySQL and MariaDB.
	ChunkRows int
	// ChunkTime is the time that chunks are cut to fit; 50 ms by default. A chunk that has taken twice as
	// long, and at least 200 ms, is rolled back as soon as another transaction waits for it.
	ChunkTime time.Duration
	// HungAfter is how long a chunk may take before its worker is replaced; 30 s by default.
	HungAfter time.Duration
	// MaxFailures is the number of failed rows at which the job stops; 100 by default.
	MaxFailures int
	// Patience is how long the database may be out of reach; 5 minutes by default.
	Patience time.Duration
	// AllowWaitsIn names the tables, indexes, triggers and functions in which a chunk may wait for a lock
	// on MySQL, although a deadlock would roll an online transaction back. A refusal gives the names.
	AllowWaitsIn []string

	// Rate is the most rows a second, which the job's runners share. 0 is no limit.
	Rate int
	// Window is the part of each day in which the job may work. The zero Window is always open.
	Window Window
	// WaitWhile is a query or a condition. The job waits while it is true.
	WaitWhile string
	// MaxReplicaLag is the lag at which the job waits; 10 s by default. It slows from half of that.
	MaxReplicaLag time.Duration
	// Replicas holds the URLs of replicas to ask for their lag. PostgreSQL also knows its own.
	Replicas []string
	// MaxSlotLag is MaxReplicaLag for PostgreSQL's replication slots, in bytes; 1 GiB by default.
	MaxSlotLag int64

	// Until, if set, is when the run stops.
	Until time.Time
	// MaxChunks, if set, stops the run after so many chunks.
	MaxChunks int
	// Amend lets a changed definition apply to the rows that are not finished.
	Amend bool
	// CatchUp adds to the plan the eligible rows that it does not cover.
	CatchUp bool
	// TrustKeys lets CatchUp go ahead although processed rows are gone from the table. If one of them
	// has only changed its key, it is then processed a second time.
	TrustKeys bool

	// Progress, if set, is called about twice a second, from one goroutine.
	Progress func(Progress)
	// Log gets the run's events. The default discards them.
	Log *slog.Logger
}

// Progress is a job's status with what one runner is doing.
type Progress struct {
	Status
	Runner Runner
	// Scanned counts the eligible rows that this runner has met while planning.
	Scanned int64
	// Replaced counts this runner's hung workers.
	Replaced int
}

// A Window is a part of each day, as times on the local clock. It spans midnight if To is before From.
type Window struct{ From, To time.Duration }

func (w Window) isOpen(now time.Time) bool {
	hour, minute, second := now.Clock()
	at := time.Duration(hour)*time.Hour + time.Duration(minute)*time.Minute + time.Duration(second)*time.Second
	if w.From < w.To {
		return w.From <= at && at < w.To
	}
	return w.From <= at || at < w.To
}

func (w Window) String() string {
	return time.Time{}.Add(w.From).Format("15:04") + "-" + time.Time{}.Add(w.To).Format("15:04")
}

func (o Options) withDefaults() (Options, error) {
	switch {
	case o.Workers < 0 || o.Workers > MaxWorkers:
		return o, invalidf("workers: must be from 1 to %d", MaxWorkers)
	case o.ChunkRows < 0 || o.ChunkRows > MaxChunkRows:
		return o, invalidf("chunk_rows: must be from 1 to %d; larger chunks hold up online transactions", MaxChunkRows)
	case min(o.MaxFailures, o.Rate, o.MaxChunks) < 0 || min(o.ChunkTime, o.HungAfter, o.Patience) < 0:
		return o, invalidf("a count, a rate or a time must not be negative")
	}
	o.Workers = cmp.Or(o.Workers, min(max(runtime.GOMAXPROCS(0)-1, 1), MaxWorkers))
	o.ChunkTime = cmp.Or(o.ChunkTime, 50*time.Millisecond)
	o.HungAfter = cmp.Or(o.HungAfter, 30*time.Second)
	o.MaxFailures = cmp.Or(o.MaxFailures, 100)
	o.Patience = cmp.Or(o.Patience, 5*time.Minute)
	o.MaxReplicaLag = cmp.Or(o.MaxReplicaLag, 10*time.Second)
	o.MaxSlotLag = cmp.Or(o.MaxSlotLag, 1<<30)
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	return o, nil
}
