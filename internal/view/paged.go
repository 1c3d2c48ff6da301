package view

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
)

// pagedRows is the size from which one command for a whole hash would keep its server from all other
// clients for over 10 ms. A page of pageRows takes under one, and with usual rows fits the buffer of a
// connection.
const (
	pagedRows = 10_000
	pageRows  = 1000
)

// readPaged reads a hash of so many fields page by page, under WATCH, which proves that the pages are
// of one instant. It returns nil if the hash changed or anything went wrong: the one command that
// the caller then sends settles the matter.
func (r *Reader) readPaged(ctx context.Context, v *published, prefix string, key []byte, fields int) resp.Value {
	if deadline, ok := ctx.Deadline(); ok {
		half, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
		ctx = half
	}
	client, err := r.client.Another(ctx)
	if err != nil {
		return nil
	}
	defer client.Close()
	name := prefix + string(key)
	slot := grid.Slot(name)
	watch := []grid.Call{{Slot: slot, Request: resp.AppendCommand(nil, "WATCH", name)}}
	if client.Do(ctx, watch) != nil || watch[0].Reply.IsError() {
		return nil
	}

	f := newFetch(v)
	defer f.release()
	hash, elements := resp.AppendArray(nil, 2*fields), 0
	for cursor := []byte("0"); ; f.clear() {
		call := f.read("*5\r\n$5\r\nHSCAN\r\n", prefix, key)
		call.Request = resp.AppendBulk(resp.AppendBulk(resp.AppendBulk(call.Request, cursor), "COUNT"), strconv.Itoa(pageRows))
		pages, err := f.run(ctx, client)
		if err != nil || pages[0].Connection != watch[0].Connection {
			return nil
		}
		page := pages[0].Reply.Index(1)
		if elements == 0 && page.Len() > 0 {
			// The first page tells about how large the whole is.
			hash = slices.Grow(hash, min(len(page)/page.Len()*2*fields*17/16, MaxBytes))
		}
		hash, elements = append(hash, page.Body()...), elements+page.Len()
		if cursor = append(cursor[:0], pages[0].Reply.Index(0).Bytes()...); string(cursor) == "0" {
			break
		}
	}

	var end []grid.Call
	for _, command := range [][]string{{"MULTI"}, {"HLEN", name}, {"EXEC"}} {
		end = append(end, grid.Call{Slot: slot, Request: resp.AppendCommand(nil, command...)})
	}
	// A scan can give a field twice, so the counts must agree too.
	unchanged := resp.AppendInt(resp.AppendArray(nil, 1), int64(fields))
	if client.Do(ctx, end) != nil || end[2].Connection != watch[0].Connection || string(end[2].Reply) != string(unchanged) || elements != 2*fields {
		return nil
	}
	return hash
}
