package batch

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/batch/internal/dialect"
)

const (
	// spread is the number of chunks between two that share pages. By the time the second starts, no
	// worker's snapshot keeps the old rows of the first, so their room can be used again.
	spread = 8
	// maxDealt bounds the bytes of keys that wait to be dealt out.
	maxDealt = 4 << 20
	// A statement stores up to so many chunks, and stops adding them at so many bytes.
	storedAtOnce, storedBytes = 16, 1 << 20
)

// A dealer turns rows, in the order in which they are stored, into chunks. A chunk gets every
// stride-th row of a run.
type dealer struct {
	size, stride int
	emit         func(packed) error

	keys  []byte
	ends  []int
	addrs []dialect.Addr
}

func (d *dealer) add(key []byte, addr dialect.Addr) error {
	d.keys = append(d.keys, key...)
	d.ends, d.addrs = append(d.ends, len(d.keys)), append(d.addrs, addr)
	if len(d.ends) < d.size*d.stride*spread && len(d.keys) < maxDealt {
		return nil
	}
	return d.flush()
}

func (d *dealer) flush() error {
	var chunk packed
	left := len(d.ends)
	for first := range d.stride {
		for i := first; i < len(d.ends); i += d.stride {
			if chunk.rows == 0 {
				rows := min(d.size, left)
				chunk.keys, chunk.hints = make([]byte, 0, rows*(len(d.keys)/len(d.ends)+2)), make([]byte, 0, rows*dialect.AddrSize)
			}
			start := 0
			if i > 0 {
				start = d.ends[i-1]
			}
			pack(&chunk, d.keys[start:d.ends[i]], d.addrs[i])
			if left--; chunk.rows == d.size || left == 0 {
				if err := d.emit(chunk); err != nil {
					return err
				}
				chunk = packed{}
			}
		}
	}
	d.keys, d.ends, d.addrs = d.keys[:0], d.ends[:0], d.addrs[:0]
	return nil
}

// scan reads the keys of the table's rows, or of its eligible ones, in a session of its own.
func (t *task) scan(ctx context.Context, eligibleOnly bool, visit func(key []byte, addr dialect.Addr) error) error {
	return t.db.withSession(ctx, t.limits(), func(s *dialect.Session) error {
		if err := t.open(s).Scan(ctx, eligibleOnly, visit); err != nil {
			return fmt.Errorf("read %s: %w", t.table.Name(), err)
		}
		return nil
	})
}

// deal reads the eligible rows, and emits as chunks those for which keep holds, or all if it is nil.
func (t *task) deal(ctx context.Context, keep func(key []byte) bool, emit func(packed) error) error {
	d := dealer{size: t.chunkRows, stride: t.table.Stride(), emit: emit}
	err := t.scan(ctx, true, func(key []byte, addr dialect.Addr) error {
		if keep != nil && !keep(key) {
			return nil
		}
		return d.add(key, addr)
	})
	if err != nil {
		return err
	}
	return d.flush()
}

// plan adds chunks to the job in one transaction, so that a crash leaves all of them or none. The
// session must have the job's lock.
func (r *run) plan(ctx context.Context, s *dialect.Session, j jobRow, keep func(key []byte) bool) error {
	r.board.enter(phasePlanning)
	r.board.scanned.Store(0)
	l, planned := r.db.on(s), j.planned.Int64
	return l.atomically(ctx, func() error {
		batches := make(chan []packed, 3)
		group, reading := errgroup.WithContext(ctx)
		group.Go(func() error {
			defer close(batches)
			return r.dealInBatches(reading, keep, batches)
		})
		group.Go(func() error {
			for batch := range batches {
				if err := l.addChunks(ctx, r.Name, planned+1, batch); err != nil {
					return fmt.Errorf("store the plan: %w", err)
				}
				for _, chunk := range batch {
					planned += int64(chunk.rows)
				}
				r.board.scanned.Store(planned - j.planned.Int64)
				if err := r.board.verdict(); err != nil {
					return err
				}
			}
			return nil
		})
		if err := group.Wait(); err != nil {
			return err
		}
		current, err := l.matches(ctx, `UPDATE @jobs SET planned = ?, later = NULL, summary = NULL, ended_at = NULL,
			state = CASE state WHEN 'done' THEN 'open' ELSE state END WHERE job = ? AND version = ? AND state <> 'cancelled'`, planned, r.Name, r.version)
		if err == nil && !current {
			err = r.superseded(ctx)
		}
		return err
	})
}

func (r *run) dealInBatches(ctx context.Context, keep func(key []byte) bool, batches chan<- []packed) error {
	var batch []packed
	size := 0
	send := func() error {
		select {
		case batches <- batch:
			batch, size = nil, 0
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	err := r.deal(ctx, keep, func(chunk packed) error {
		if batch, size = append(batch, chunk), size+len(chunk.keys); len(batch) < storedAtOnce && size < storedBytes {
			return nil
		}
		return send()
	})
	if err != nil || len(batch) == 0 {
		return err
	}
	return send()
}
