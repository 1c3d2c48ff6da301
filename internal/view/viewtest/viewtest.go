// Package viewtest writes views into a grid without a mirror, for tests and benchmarks of readers.
package viewtest

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/view"
)

// Describe returns the descriptor of a ready view with a text key "owner", a numeric primary key
// "id" and a text lookup "card". Its source has the view's name, so that tests can share a grid.
func Describe(name string) *view.Descriptor {
	return &view.Descriptor{
		Format: view.Format, Name: name, Sources: []string{name}, Layout: "first", State: view.Ready,
		Key:        []view.Column{{Name: "owner", Kind: view.Text}},
		PrimaryKey: []view.Column{{Name: "id", Kind: view.Number}},
		Lookups:    []view.Column{{Name: "card", Kind: view.Text}},
	}
}

// A Writer gathers changes to one view, until Flush.
type Writer struct {
	*view.Descriptor
	Client *grid.Client
	calls  []grid.Call
}

// Send adds any command whose first argument is its key.
func (w *Writer) Send(args ...string) *Writer {
	w.calls = append(w.calls, grid.Call{Slot: grid.Slot(args[1]), Request: resp.AppendCommand(nil, args...)})
	return w
}

// Publish puts the descriptor in the directory.
func (w *Writer) Publish() *Writer {
	text, _ := json.Marshal(w.Descriptor) // It has only strings and numbers.
	return w.Send("HSET", view.Directory, w.Name, string(text))
}

// Mark sets one slot's mark, for every source. The empty layout makes the slot incomplete.
func (w *Writer) Mark(slot int, layout string) *Writer {
	var mark view.Mark
	if layout != "" {
		mark = view.NewMark(layout, "1")
	}
	for _, source := range w.Sources {
		w.Send("HSET", view.SlotKey(grid.Tag(slot), source), view.MarkField(w.Name), string(mark))
	}
	return w
}

// MarkAll makes every slot complete.
func (w *Writer) MarkAll() *Writer {
	for slot := range grid.Slots {
		w.Mark(slot, w.Layout)
	}
	return w
}

// RowKey names the hash of a key's rows.
func (w *Writer) RowKey(key string) string { return view.RowPrefix(w.Name) + key }

// Put writes a row.
func (w *Writer) Put(key, field, json string) *Writer {
	return w.Send("HSET", w.RowKey(key), field, json)
}

// Delete removes a row.
func (w *Writer) Delete(key, field string) *Writer { return w.Send("HDEL", w.RowKey(key), field) }

// PointerKey names the hash of pointers for a value of the view's first lookup.
func (w *Writer) PointerKey(value string) string {
	return view.PointerPrefix(w.Name, w.Lookups[0].Name) + value
}

// Point adds a pointer for the view's first lookup.
func (w *Writer) Point(value, key, field string) *Writer {
	return w.Send("HSET", w.PointerKey(value), string(view.AppendPointer(nil, []byte(key), []byte(field))), "")
}

// Leave says that a pointer's row is taking another primary key.
func (w *Writer) Leave(value, key, field string) *Writer {
	return w.Send("HSET", w.PointerKey(value), string(view.AppendPointer(nil, []byte(key), []byte(field))), view.Leaving)
}

// Unpoint removes a pointer. Like the mirror, it changes the state of the pointer's slot at once.
func (w *Writer) Unpoint(value, key, field string) *Writer {
	const script = `redis.call('HDEL', KEYS[1], ARGV[1]) return redis.call('HINCRBY', KEYS[2], 'removals', 1)`
	slot := grid.Slot(w.PointerKey(value))
	request := resp.AppendCommand(nil, "EVAL", script, "2", w.PointerKey(value), view.SlotKey(grid.Tag(slot), w.Sources[0]),
		string(view.AppendPointer(nil, []byte(key), []byte(field))))
	w.calls = append(w.calls, grid.Call{Slot: slot, Request: request})
	return w
}

// Flush makes the gathered changes.
func (w *Writer) Flush(ctx context.Context) error {
	calls := w.calls
	w.calls = nil
	err := w.Client.Do(ctx, calls)
	for i := 0; err == nil && i < len(calls); i++ {
		err = calls[i].Reply.Err()
	}
	if err != nil {
		return fmt.Errorf("write view %q: %w", w.Name, err)
	}
	return nil
}
