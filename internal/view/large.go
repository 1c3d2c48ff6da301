package view

import (
	"context"
	"strconv"

	"github.com/sidingdb/siding/internal/resp"
)

const (
	// smallRows is the most entries that a read takes from a hash without asking for room.
	smallRows = 1000
	// roomRows is how many rows all larger reads may have in memory at once, in the grid's buffers
	// and here. A read of more waits until it is the only one.
	roomRows = 500_000
)

// getSmall ends a command that gives a small hash whole, at the cost of HGETALL, and of any other
// only enough to tell.
var getSmall = resp.AppendBulk(resp.AppendBulk(nil, strconv.Itoa(smallRows+1)), "WITHVALUES")

// readHash returns a whole hash, and the room that the caller must free when it is done with that.
func (r *Reader) readHash(ctx context.Context, f *fetch, prefix string, key []byte) (hash resp.Value, room int64, err error) {
	call := f.read("*4\r\n$10\r\nHRANDFIELD\r\n", prefix, key)
	call.Request = append(call.Request, getSmall...)
	hashes, err := f.run(ctx, r.client)
	if err != nil {
		return nil, 0, err
	}
	if hashes[0].Reply.Len() <= 2*smallRows {
		return hashes[0].Reply, 0, nil
	}
	rows, err := countFields(ctx, r.client, []string{prefix + string(key)})
	if err == nil {
		room, err = r.reserve(ctx, rows)
	}
	if err != nil {
		return nil, 0, err
	}
	if rows >= pagedRows {
		if hash := r.readPaged(ctx, f.view, prefix, key, int(rows)); hash != nil {
			return hash, room, nil
		}
	}
	f.clear()
	f.getAll(prefix, key)
	if hashes, err = f.run(ctx, r.client); err != nil {
		return nil, room, err
	}
	return hashes[0].Reply, room, nil
}

// reserve waits until there is room for a read of so many rows, and returns how much it took.
func (r *Reader) reserve(ctx context.Context, rows int64) (int64, error) {
	if rows <= smallRows {
		return 0, nil
	}
	room := min(rows, roomRows)
	if r.room.Acquire(ctx, room) != nil {
		return 0, failure(ErrBusy, "a read of %d rows did not get its turn among other large reads", rows)
	}
	return room, nil
}

func (r *Reader) free(room int64) {
	if room > 0 {
		r.room.Release(room)
	}
}
