package mirror

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// A chunk is handed over at the end of a transaction once it has chunkSize bytes, and inside
	// one at maxChunkSize: the changes that a smaller transaction makes to a key appear together.
	chunkSize    = 768 << 10
	maxChunkSize = 1536 << 10
	// changeOverhead stands for the memory that a change takes beside its bytes.
	changeOverhead = 128
	// chunksInFlight lets the stream be read while the grid works on a full batch.
	chunksInFlight = 20
	// bytesInFlight bounds them too when single rows are larger than a chunk should be.
	bytesInFlight = chunksInFlight * maxChunkSize
)

// A chunk is a stretch of the log, copied so that the stream can go on.
type chunk struct {
	changes []Change
	// end is the position after the chunk, and reached that of its last whole transaction.
	end     Position
	reached uint64
	// executed is the latest GTID set at or before reached.
	executed string

	arena   arena
	rows    []Row
	lookups [][]byte
}

func (c *chunk) size() int { return c.arena.size + changeOverhead*len(c.changes) }

// weight is the room that the chunk takes in flight.
func (c *chunk) weight() int64 { return int64(min(c.size(), bytesInFlight)) }

func (c *chunk) keep(r *Row) *Row {
	if r == nil {
		return nil
	}
	c.rows, c.lookups = withRoom(c.rows, 1), withRoom(c.lookups, len(r.Lookups))
	from := len(c.lookups)
	for _, value := range r.Lookups {
		c.lookups = append(c.lookups, c.arena.keep(value))
	}
	c.rows = append(c.rows, Row{c.arena.keep(r.Key), c.arena.keep(r.Field), c.arena.keep(r.JSON), c.lookups[from:]})
	return &c.rows[len(c.rows)-1]
}

// withRoom returns s if n more fit in it, and otherwise a larger, empty slice. What points into s keeps
// it alive, so a copy would only add to that.
func withRoom[T any](s []T, n int) []T {
	if len(s)+n <= cap(s) {
		return s
	}
	return make([]T, 0, cap(s)*3/2+n)
}

// An intake is the Handler that cuts the log into chunks for the applier.
type intake struct {
	ctx    context.Context
	chunks chan *chunk
	room   *semaphore.Weighted
	pool   sync.Pool

	// open is nil when there is nothing to hand over.
	open     *chunk
	end      Position
	reached  uint64
	executed string
}

func newIntake(ctx context.Context, from uint64) *intake {
	return &intake{
		ctx: ctx, chunks: make(chan *chunk, chunksInFlight), room: semaphore.NewWeighted(bytesInFlight),
		end: Position{Commit: from}, reached: from,
	}
}

func (in *intake) chunk() *chunk {
	if in.open == nil {
		if in.open, _ = in.pool.Get().(*chunk); in.open == nil {
			in.open = &chunk{}
		}
	}
	return in.open
}

// recycle takes back a chunk that the applier has read.
func (in *intake) recycle(c *chunk) {
	in.room.Release(c.weight())
	c.arena.reset()
	clear(c.rows)
	c.changes, c.rows, c.lookups = c.changes[:0], c.rows[:0], c.lookups[:0]
	in.pool.Put(c)
}

func (in *intake) handOver() error {
	c := in.open
	c.end, c.reached, c.executed, in.open = in.end, in.reached, in.executed, nil
	if in.room.Acquire(in.ctx, c.weight()) != nil {
		return context.Cause(in.ctx)
	}
	return offer(in.ctx, in.chunks, c)
}

func (in *intake) Change(change *Change) error {
	// The views' changes at one position stay together: a slot at a position has all of them.
	if change.Position != in.end && in.chunk().size() >= maxChunkSize {
		if err := in.handOver(); err != nil {
			return err
		}
	}
	c := in.chunk()
	kept := *change
	kept.Old, kept.New = c.keep(change.Old), c.keep(change.New)
	c.changes, in.end = append(c.changes, kept), change.Position
	return nil
}

func (in *intake) Reached(commit uint64) error {
	if commit <= in.reached {
		return nil
	}
	in.end, in.reached = Position{Commit: commit}, commit
	if in.chunk().size() >= chunkSize {
		return in.handOver()
	}
	return nil
}

func (in *intake) Executed(set string) error {
	if set != in.executed {
		in.chunk()
		in.executed = set
	}
	return nil
}

func (in *intake) Idle() error {
	if in.open == nil || in.end.Ordinal != 0 {
		return nil
	}
	return in.handOver()
}
