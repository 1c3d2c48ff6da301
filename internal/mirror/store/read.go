package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"unique"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/view"
)

// pageSize is the COUNT of a scan: large enough to hide the round trip, and small enough not to
// hold up the server's other clients for more than a millisecond or two.
const pageSize = "2000"

// A Slot is what the grid says about one source in one hash slot.
type Slot struct {
	State, Generation string
	// Marks must not be changed: slots with equal marks may share them.
	Marks map[string]view.Mark
}

// slotsAtOnce bounds the memory of the replies, each of which has a field for every view.
const slotsAtOnce = 1024

// ReadSlots returns every slot.
func (s *Store) ReadSlots(ctx context.Context) ([]Slot, error) {
	slots := make([]Slot, grid.Slots)
	lookups := make([]Lookup, slotsAtOnce)
	var marks markReader
	for from := 0; from < len(slots); from += len(lookups) {
		for i := range lookups {
			lookups[i].Key = s.slotKeys[from+i]
		}
		err := s.Fetch(ctx, lookups, func(i int, f Field) {
			slot := &slots[from+i]
			if name, isMark := bytes.CutPrefix(f.Name, []byte(view.MarkPrefix)); isMark {
				marks.add(slot, name, f.Value)
			} else if string(f.Name) == stateField {
				slot.State = string(f.Value)
			} else if string(f.Name) == generationField {
				slot.Generation = string(f.Value)
			}
		})
		if marks.finish(); err != nil {
			return nil, err
		}
	}
	return slots, nil
}

// A markReader gives slots their marks. Nearly all have the same, and then share one map.
type markReader struct {
	// last is the latest map given out.
	last map[string]view.Mark
	// slot is being read. It has the marks in fields so far, and differs says whether last lacks any.
	slot    *Slot
	fields  []Field
	differs bool
}

// add takes a mark that stays valid until the slot is finished.
func (r *markReader) add(slot *Slot, name, mark []byte) {
	if slot != r.slot {
		r.finish()
	}
	known, ok := r.last[string(name)]
	r.slot, r.fields, r.differs = slot, append(r.fields, Field{name, mark}), r.differs || !ok || string(known) != string(mark)
}

func (r *markReader) finish() {
	if r.slot == nil {
		return
	}
	if r.differs || len(r.fields) != len(r.last) {
		r.last = make(map[string]view.Mark, len(r.fields))
		for _, f := range r.fields {
			r.last[unique.Make(string(f.Name)).Value()] = unique.Make(view.Mark(f.Value)).Value()
		}
	}
	r.slot.Marks = r.last
	r.slot, r.fields, r.differs = nil, r.fields[:0], false
}

// A Lookup asks for fields of a hash.
type Lookup struct {
	Key []byte
	// Names lists the fields wanted. Nil means all.
	Names [][]byte
	// Large has all fields read page by page. One that changes meanwhile may come twice.
	Large bool
}

// Fetch passes each field that is found to visit, lookup after lookup, with the lookup's index. The
// field is never overwritten. A key that is not a hash gives one field with no name.
func (s *Store) Fetch(ctx context.Context, lookups []Lookup, visit func(int, Field)) error {
	calls := make([]grid.Call, len(lookups))
	size := 0
	for i := range lookups {
		size += 64 + len(lookups[i].Key) + 32*len(lookups[i].Names)
	}
	out := make([]byte, 0, size)
	for i := range lookups {
		from := len(out)
		out = lookups[i].appendRequest(out, "0")
		calls[i] = grid.Call{Slot: grid.Slot(lookups[i].Key), Request: out[from:]}
	}
	if err := s.reader.Do(ctx, calls); err != nil {
		return err
	}
	for i := range calls {
		err := s.finish(ctx, &lookups[i], calls[i:i+1], func(f Field) { visit(i, f) })
		if refusal, ok := errors.AsType[resp.Error](err); ok && refusal.Code() == "WRONGTYPE" {
			visit(i, Field{})
		} else if err != nil {
			return fmt.Errorf("read %q: %w", lookups[i].Key, err)
		}
	}
	return nil
}

func (l *Lookup) appendRequest(dst []byte, cursor string) []byte {
	switch {
	case l.Names != nil:
		dst = resp.AppendBulk(resp.AppendBulk(resp.AppendArray(dst, 2+len(l.Names)), "HMGET"), l.Key)
		for _, name := range l.Names {
			dst = resp.AppendBulk(dst, name)
		}
		return dst
	case l.Large:
		return resp.AppendCommand(dst, "HSCAN", string(l.Key), cursor, "COUNT", pageSize)
	default:
		return resp.AppendBulk(resp.AppendBulk(resp.AppendArray(dst, 2), "HGETALL"), l.Key)
	}
}

// errOtherServer means that a hash cannot be read on: a cursor would skip fields on any other
// server, or on one that has restarted.
var errOtherServer = errors.New("the key has changed servers between two of its pages")

// finish reads the reply to a lookup's one call, and asks for any further pages.
func (s *Store) finish(ctx context.Context, l *Lookup, call []grid.Call, visit func(Field)) error {
	for {
		reply, cursor := call[0].Reply, "0"
		if err := reply.Err(); err != nil {
			return err
		}
		if l.Names == nil && l.Large {
			reply, cursor = reply.Index(1), string(reply.Index(0).Bytes())
		}
		for f := range fields(reply, l.Names) {
			visit(f)
		}
		if cursor == "0" {
			return nil
		}
		connection := call[0].Connection
		call[0].Request, call[0].Reply = l.appendRequest(nil, cursor), nil
		if err := s.reader.Do(ctx, call); err != nil {
			return err
		}
		if call[0].Connection != connection {
			return errOtherServer
		}
	}
}

// fields yields the fields in a reply that has names and values in turn, or the values of the
// given names.
func fields(reply resp.Value, names [][]byte) iter.Seq[Field] {
	return func(yield func(Field) bool) {
		var name []byte
		i := 0
		for element := range reply.Elements() {
			if names != nil {
				name = names[i]
			}
			if i++; names == nil && i%2 == 1 {
				name = element.Bytes()
			} else if !element.IsNull() && !yield(Field{name, element.Bytes()}) {
				return
			}
		}
	}
}

// Scan passes to visit the name of every key that has one of the prefixes for the whole of the
// scan, perhaps more than once, and perhaps of other keys with them. Calls of visit do not overlap.
func (s *Store) Scan(ctx context.Context, prefixes []string, visit func(key []byte) error) error {
	return scan(ctx, s.reader, prefixes, visit)
}

func scan(ctx context.Context, client *grid.Client, prefixes []string, visit func(key []byte) error) error {
	wanted := newPrefixSet(prefixes)
	return client.Scan(ctx, []string{"COUNT", pageSize}, func(keys resp.Value) error { return wanted.visitMatches(keys, visit) })
}

// A prefixSet matches keys in a time that does not grow with the number of views.
type prefixSet struct {
	all     map[string]bool
	lengths []int
}

func newPrefixSet(prefixes []string) prefixSet {
	s := prefixSet{all: map[string]bool{}}
	for _, prefix := range prefixes {
		if s.all[prefix] = true; !slices.Contains(s.lengths, len(prefix)) {
			s.lengths = append(s.lengths, len(prefix))
		}
	}
	return s
}

func (s *prefixSet) visitMatches(keys resp.Value, visit func(key []byte) error) error {
	for element := range keys.Elements() {
		key := element.Bytes()
		if slices.ContainsFunc(s.lengths, func(n int) bool { return n <= len(key) && s.all[string(key[:n])] }) {
			if err := visit(key); err != nil {
				return err
			}
		}
	}
	return nil
}
