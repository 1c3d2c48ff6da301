package view

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
)

// Scan passes each row of a view to use, in no order, with a name that no other row has. It fails unless
// every slot was complete, and on the same server, both before and after. It is no snapshot: a row that changes
// meanwhile may come in either state, and a row may come twice. The bytes are valid only during the call.
func (r *Reader) Scan(ctx context.Context, view string, use func(name, row []byte) error) error {
	views, err := r.reload(ctx)
	if err != nil {
		return err
	}
	v := views[view]
	if v == nil {
		return absent(view)
	}
	if v.State != Ready {
		return v.incomplete()
	}
	f := newFetch(v)
	defer f.release()
	if err = r.checkAllSlots(ctx, f); err == nil {
		err = r.client.Scan(ctx, []string{"MATCH", v.rowPrefix + "*", "COUNT", "5000"}, func(keys resp.Value) error {
			return r.scanKeys(ctx, f, keys.Body(), use)
		})
	}
	if err == nil {
		err = r.checkAllSlots(ctx, f)
	}
	if errors.Is(err, errMark) {
		return v.incomplete()
	}
	return err
}

func (r *Reader) checkAllSlots(ctx context.Context, f *fetch) error {
	f.clear()
	for slot := range grid.Slots {
		f.slots = append(f.slots, slot)
	}
	_, err := f.run(ctx, r.client)
	return err
}

// scanKeys reads hashes without their marks, which Scan reads for all slots at once.
func (r *Reader) scanKeys(ctx context.Context, f *fetch, list []byte, use func(name, row []byte) error) error {
	f.clear()
	var keys [][]byte
	for len(list) > 0 {
		var key []byte
		key, list = cutBulk(list)
		f.getAll("", key)
		keys = append(keys, key)
	}
	if err := r.client.Do(ctx, f.calls); err != nil {
		return err
	}
	for i, key := range keys {
		if err := f.calls[i].Reply.Err(); err != nil {
			return fmt.Errorf("read view %q: %w", f.view.Name, err)
		}
		for rest := f.calls[i].Reply.Body(); len(rest) > 0; {
			var field, row []byte
			field, row, rest = cutEntry(rest)
			f.name = AppendPointer(f.name[:0], key, field)
			if err := use(f.name, row); err != nil {
				return err
			}
		}
	}
	return nil
}

// Applied returns a text that changes whenever one of a view's sources has written to the grid. It
// fails unless the view is Ready and its sources are being followed.
func (r *Reader) Applied(ctx context.Context, view string) (string, error) {
	if err := r.Ready(ctx, []string{view}); err != nil {
		return "", err
	}
	v := r.directory.Load().views[view]
	if v == nil {
		return "", absent(view)
	}
	parts := []string{v.Layout}
	for _, source := range slices.Sorted(slices.Values(v.Sources)) {
		reply, err := r.client.Command(ctx, grid.Slot(AppliedKey(source)), "GET", AppliedKey(source))
		if err != nil {
			return "", fmt.Errorf("read the position of source %q: %w", source, err)
		}
		parts = append(parts, string(reply.Bytes()))
	}
	return strings.Join(parts, " "), nil
}
