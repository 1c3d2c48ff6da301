package view

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
)

const (
	// movePatience is how long a lookup waits for a row that is between two keys. The mirror needs
	// milliseconds for that, unless it has stopped half-way.
	movePatience = 2 * time.Second
	maxMovePause = 20 * time.Millisecond
)

// A search finds the rows that have one value in a lookup column.
//
// The mirror adds pointers, then writes rows, then removes pointers, so a row that has the value
// throughout the search has a pointer at every moment. That pointer may be stale, leading to no row
// with the value, while the row moves to another key. But so is the pointer of a row that is not
// yet written or was just deleted, and the search must tell these apart. It follows no pointers while
// one is Leaving, or it could find one row under two primary keys.
type search struct {
	client *grid.Client
	view   *published
	column *Column
	prefix string
	value  []byte
	// fetches own the memory of the rows found.
	fetches []*fetch
	// rows may have a field twice, if its row was met both before and after a move.
	rows *rowSet
	// wait is the length of the next pause, and began the time of the first.
	wait  time.Duration
	began time.Time
}

func (r *Reader) byLookup(ctx context.Context, dst []byte, v *published, lookup int, value []byte) ([]byte, error) {
	column := &v.Lookups[lookup]
	s := search{client: r.client, view: v, column: column, prefix: v.pointerPrefixes[lookup], value: column.spell(value)}
	defer func() {
		for _, f := range s.fetches {
			f.release()
		}
	}()
	first := s.newFetch()
	s.rows = &first.rows
	hash, room, err := r.readHash(ctx, first, s.prefix, s.value)
	defer r.free(room)
	if err == nil {
		err = s.run(ctx, hash)
	}
	if err != nil {
		return dst, err
	}
	return s.rows.flush(dst), nil
}

func (s *search) run(ctx context.Context, hash resp.Value) error {
	pointers, err := s.pointersIn(hash)
	for err == nil && anyLeaving(pointers) {
		if err = s.pause(ctx); err == nil {
			pointers, err = s.readPointers(ctx, s.newFetch())
		}
	}
	if err != nil {
		return err
	}
	stale, err := s.follow(ctx, pointers)
	if err != nil || len(stale) == 0 {
		return err
	}
	return s.settle(ctx, pointers, stale)
}

// pause leaves the mirror time to finish a move, and fails once that has taken too long.
func (s *search) pause(ctx context.Context) error {
	if s.began.IsZero() {
		s.began = time.Now()
	}
	if !clock.Sleep(ctx, s.wait) || s.wait == maxMovePause && time.Since(s.began) > movePatience {
		return failure(ErrIncomplete, "a row of view %q is moving to another key", s.view.Name)
	}
	s.wait = min(2*s.wait+time.Millisecond/4, maxMovePause)
	return nil
}

// settle repeats the search for the rows that are still in doubt, and for no others, so that it ends
// however busy the value is. A stale pointer stops being in doubt when its row turns up, when it is
// removed, or when nothing changed around its reading and no other pointer could be the same row's.
func (s *search) settle(ctx context.Context, followed, stale []pointer) error {
	// If the key has a column of the primary key, a row that moves gets a new field too.
	newFields := slices.ContainsFunc(s.view.Key, func(k Column) bool {
		return slices.ContainsFunc(s.view.PrimaryKey, func(p Column) bool { return p.Name == k.Name })
	})
	met := map[string]bool{}
	for {
		for _, p := range followed {
			met[string(p.field)] = true
		}
		for _, p := range stale {
			met[string(p.field)] = false
		}
		if err := s.pause(ctx); err != nil {
			return err
		}
		before, err := s.readState(ctx)
		if err != nil {
			return err
		}
		pointers, err := s.readPointers(ctx, s.newFetch())
		if err != nil {
			return err
		}
		if anyLeaving(pointers) {
			continue
		}
		followed = s.inDoubt(pointers, met)
		if stale, err = s.follow(ctx, followed); err != nil || len(stale) == 0 {
			return err
		}
		if len(stale) > 1 && (newFields || len(fieldsOf(stale)) < len(stale)) {
			continue
		}
		if same, err := s.unchanged(ctx, pointers, before); same || err != nil {
			return err
		}
	}
}

// inDoubt returns the pointers to follow next. met says of each field so far whether it gave a row.
//
// If a field that gave none is gone, its row may have another primary key now, so the new fields are
// in doubt too. Those may as well lead to rows already found, which are then taken back.
func (s *search) inDoubt(pointers []pointer, met map[string]bool) []pointer {
	present, renamed := fieldsOf(pointers), false
	var gone []string
	for field, found := range met {
		if !present[field] {
			gone, renamed = append(gone, field), renamed || !found
		}
	}
	if renamed {
		s.rows.remove(s.view.Descriptor, gone)
		for _, field := range gone {
			delete(met, field)
		}
	}
	return slices.DeleteFunc(slices.Clone(pointers), func(p pointer) bool {
		found, known := met[string(p.field)]
		return found || !known && !renamed
	})
}

// unchanged reports whether the pointers have stayed as they were. Finding the same ones again
// would not prove it, as a row may have moved away and back; but the mirror never removes a
// pointer without changing the state of its slot.
func (s *search) unchanged(ctx context.Context, pointers []pointer, state string) (bool, error) {
	f := newFetch(s.view)
	defer f.release()
	again, err := s.readPointers(ctx, f)
	if err != nil || !slices.EqualFunc(pointers, again, pointer.equal) {
		return false, err
	}
	after, err := s.readState(ctx)
	return after == state, err
}

// readState returns all that the sources keep in the pointers' slot, for comparison only.
func (s *search) readState(ctx context.Context) (string, error) {
	slot := grid.Slot(s.prefix + string(s.value))
	var state strings.Builder
	for _, source := range s.view.Sources {
		reply, err := s.client.Command(ctx, slot, "HGETALL", SlotKey(grid.Tag(slot), source))
		if err != nil {
			return "", fmt.Errorf("read the state of slot %d: %w", slot, err)
		}
		state.Write(reply)
	}
	return state.String(), nil
}

func (s *search) newFetch() *fetch {
	f := newFetch(s.view)
	s.fetches = append(s.fetches, f)
	return f
}

type pointer struct {
	key, field []byte
	leaving    bool
}

func anyLeaving(pointers []pointer) bool {
	return slices.ContainsFunc(pointers, func(p pointer) bool { return p.leaving })
}

func (p pointer) equal(q pointer) bool {
	return bytes.Equal(p.key, q.key) && bytes.Equal(p.field, q.field) && p.leaving == q.leaving
}

func fieldsOf(pointers []pointer) map[string]bool {
	fields := make(map[string]bool, len(pointers))
	for _, p := range pointers {
		fields[string(p.field)] = true
	}
	return fields
}

func (s *search) readPointers(ctx context.Context, f *fetch) ([]pointer, error) {
	f.getAll(s.prefix, s.value)
	hashes, err := f.run(ctx, s.client)
	if err != nil {
		return nil, err
	}
	return s.pointersIn(hashes[0].Reply)
}

func (s *search) pointersIn(hash resp.Value) ([]pointer, error) {
	pointers := make([]pointer, 0, hash.Len()/2)
	for rest := hash.Body(); len(rest) > 0; {
		var text, value []byte
		text, value, rest = cutEntry(rest)
		key, field, ok := SplitPointer(text)
		if !ok {
			return nil, fmt.Errorf("a hash under %s has a field that is not a pointer; something else writes to Siding's keys", s.prefix)
		}
		pointers = append(pointers, pointer{key, field, string(value) == Leaving})
	}
	return pointers, nil
}

// follow adds the rows that have the value, and returns the pointers of the fields that gave none.
func (s *search) follow(ctx context.Context, pointers []pointer) (stale []pointer, err error) {
	if len(pointers) == 0 {
		return nil, nil
	}
	f := s.newFetch()
	for _, p := range pointers {
		f.get(s.view.rowPrefix, p.key, p.field)
	}
	rows, err := f.run(ctx, s.client)
	if err != nil {
		return nil, err
	}
	// Most searches have few pointers, all live, and then this stays on the stack.
	live := make([]pointer, 0, 8)
	for i, p := range pointers {
		if value := s.column.ValueIn(rows[i].Reply.Bytes()); value != nil && bytes.Equal(value, s.value) {
			s.rows.add(s.view.Descriptor, p.field, rows[i].Reply.Bytes())
			live = append(live, p)
		} else {
			stale = append(stale, p)
		}
	}
	if len(stale) == 0 {
		return nil, nil
	}
	found := fieldsOf(live)
	return slices.DeleteFunc(stale, func(p pointer) bool { return found[string(p.field)] }), nil
}

// ValueIn returns the column's value in a row's JSON, spelled as in a key, or nil for NULL.
func (c *Column) ValueIn(row []byte) []byte {
	switch got := gjson.GetBytes(row, gjson.Escape(c.Name)); {
	case got.Type == gjson.Null:
		return nil
	case got.Type != gjson.String:
		return c.spell([]byte(got.Raw))
	case c.Kind == Padded:
		return []byte(strings.TrimRight(got.Str, " "))
	default:
		return []byte(got.Str)
	}
}
