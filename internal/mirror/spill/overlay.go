package spill

import (
	"bytes"
	"sync"
)

const (
	// An Overlay has one of its parts in memory at a time, and a block of each of the others.
	overlayParts = 256
	blockSize    = 32 << 10
)

// An Overlay collects the changes that are streamed while a snapshot is being used, for one pass
// over the slots in rising order. It is safe for concurrent use.
type Overlay struct {
	mu    sync.Mutex
	slots int
	file  file
	parts [overlayParts]struct {
		blocks []extent
		tail   []byte
	}
	// keys holds the net changes of part number current. Earlier parts are forgotten.
	current int
	keys    map[string]map[string]netChange
	// err is the first failure to store a change. It spoils the pass, not the stream.
	err error
}

type netChange struct {
	kind  Kind
	value []byte
}

// NewOverlay returns an Overlay for a grid with the given number of slots, which spills into dir.
func NewOverlay(dir string, slots int) *Overlay {
	return &Overlay{slots: slots, file: file{dir: dir}, current: -1}
}

func (o *Overlay) part(slot int) int { return slot * overlayParts / o.slots }

// Add copies a change, which is Present or Absent.
func (o *Overlay) Add(r *Record) {
	o.mu.Lock()
	defer o.mu.Unlock()
	n := o.part(r.Slot)
	if n == o.current {
		o.net(r)
	}
	if n <= o.current || o.err != nil {
		return
	}
	part := &o.parts[n]
	if part.tail = r.appendTo(part.tail); len(part.tail) >= blockSize {
		from := o.file.size
		o.err = o.file.write(part.tail)
		part.blocks, part.tail = append(part.blocks, extent{from, o.file.size}), nil
	}
}

func (o *Overlay) net(r *Record) {
	fields := o.keys[string(r.Key)]
	if fields == nil {
		fields = map[string]netChange{}
		o.keys[string(r.Key)] = fields
	}
	fields[string(r.Field)] = netChange{r.Kind, bytes.Clone(r.Value)}
}

// Changes returns the latest change of each field of a key. Its slot must not be lower than that
// of an earlier call.
func (o *Overlay) Changes(slot int, key []byte) ([]Record, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	var changes []Record
	for field, change := range o.fields(slot, key) {
		changes = append(changes, Record{slot, change.kind, key, []byte(field), change.value})
	}
	return changes, o.err
}

// Touches reports whether a field has changed. Slots must rise as for Changes, and the answer holds
// only if Err then returns nil.
func (o *Overlay) Touches(slot int, key, field []byte) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, changed := o.fields(slot, key)[string(field)]
	return changed
}

// Err returns the first failure to keep a change.
func (o *Overlay) Err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.err
}

func (o *Overlay) fields(slot int, key []byte) map[string]netChange {
	if n := o.part(slot); n != o.current && o.err == nil {
		o.err = o.load(n)
	}
	return o.keys[string(key)]
}

func (o *Overlay) load(n int) error {
	o.current, o.keys = n, map[string]map[string]netChange{}
	part := &o.parts[n]
	for _, block := range part.blocks {
		b := make([]byte, block.to-block.from)
		if err := o.file.readAt(b, block.from); err != nil {
			return err
		}
		o.netAll(b)
	}
	o.netAll(part.tail)
	part.blocks, part.tail = nil, nil
	return nil
}

func (o *Overlay) netAll(b []byte) {
	for r := (Record{}); len(b) > 0; {
		b = b[r.decode(b):]
		o.net(&r)
	}
}

// Close frees the Overlay's file. Changes that come later are dropped.
func (o *Overlay) Close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.current = overlayParts
	o.file.close()
}
