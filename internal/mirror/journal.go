package mirror

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/mirror/store"
)

// journalSize entries take 13 MB.
const journalSize = 1 << 17

type operation uint8

const (
	inserted operation = iota
	updated
	deleted
	differed
	refreshed
)

func (o operation) String() string {
	return [...]string{"insert", "update", "delete", "differed", "refreshed"}[o]
}

// A journal remembers what last happened to which keys. Its entries have a fixed size and no
// pointers, so that keeping it costs the stream almost nothing.
type journal struct {
	seed maphash.Seed

	mu  sync.Mutex
	now int64
	// entries is a ring that fills up to size, and written counts all entries ever made. It is allocated
	// whole at the first, so that the heap does not go on growing for as long as the ring takes to fill.
	entries       []journalEntry
	size, written int
}

type journalEntry struct {
	// hash stands for the key's name.
	hash, commit, transaction uint64
	time                      int64
	operation                 operation
	// field holds the start of a field, of fieldSize bytes.
	fieldSize uint8
	field     [64]byte
}

func newJournal(size int) *journal { return &journal{seed: maphash.MakeSeed(), size: size} }

// begin and end enclose calls of change.
func (j *journal) begin() {
	j.mu.Lock()
	j.now = time.Now().UnixNano()
}

func (j *journal) end() { j.mu.Unlock() }

func (j *journal) add(hash []byte, op operation) *journalEntry {
	if j.entries == nil {
		j.entries = make([]journalEntry, 0, j.size)
	}
	j.entries = j.entries[:min(j.written+1, j.size)]
	e := &j.entries[j.written%j.size]
	*e = journalEntry{hash: maphash.Bytes(j.seed, hash), time: j.now, operation: op}
	j.written++
	return e
}

// change records what a change did to one hash.
func (j *journal) change(hash, field []byte, c *Change, action store.Action) {
	op := updated
	if action == store.Delete {
		op = deleted
	} else if c.Old == nil {
		op = inserted
	}
	e := j.add(hash, op)
	e.commit, e.transaction, e.fieldSize = c.Position.Commit, c.Transaction, uint8(copy(e.field[:], field))
}

// note records what a check or a refresh did.
func (j *journal) note(hash []byte, op operation) {
	j.begin()
	defer j.end()
	j.add(hash, op)
}

// history returns the latest entries about a hash, oldest first.
func (j *journal) history(hash []byte, limit int) []JournalEntry {
	want := maphash.Bytes(j.seed, hash)
	j.mu.Lock()
	defer j.mu.Unlock()
	var found []*journalEntry
	for n := j.written - len(j.entries); n < j.written; n++ {
		if e := &j.entries[n%j.size]; e.hash == want {
			found = append(found, e)
		}
	}
	history := []JournalEntry{}
	for _, e := range found[max(0, len(found)-limit):] {
		history = append(history, JournalEntry{time.Unix(0, e.time), e.operation.String(), string(e.field[:e.fieldSize]), e.commit, e.transaction})
	}
	return history
}
