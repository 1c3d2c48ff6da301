package batch

import (
	"database/sql"
	"sync"
	"time"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/internal/clock"
)

// A remedy is what to do with a chunk that has been rolled back.
type remedy int

const (
	retry remedy = iota
	putOff
	// halveLater narrows down which rows need something that another transaction holds.
	halveLater
	// isolate halves the rows that were tried, or gives up on a single one.
	isolate
)

// maxRetries is how often in a row a chunk may lose its connection before it is taken to be the cause.
const maxRetries = 10

// A trouble is a failed attempt at a chunk. Its transaction could record nothing, so it is kept until
// one of this runner's workers next has the chunk locked. Losing it only means another attempt.
type trouble struct {
	// rows is the size of the chunk, by which a change since then shows. tried were its first rows.
	rows, tried int
	attempts    int
	remedy      remedy
	message     string
}

type troubles struct {
	mu      sync.Mutex
	byChunk map[int64]trouble
}

func (t *troubles) add(chunk int64, next trouble) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byChunk == nil {
		t.byChunk = map[int64]trouble{}
	}
	if next.attempts = t.byChunk[chunk].attempts + 1; next.remedy == retry && next.attempts > maxRetries {
		next.remedy = isolate
	}
	t.byChunk[chunk] = next
}

// of returns what is known against a claim. The zero trouble asks for a plain attempt.
func (t *troubles) of(c *claim) trouble {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.byChunk[c.id]; known.rows == len(c.rows) {
		return known
	}
	return trouble{}
}

func (t *troubles) forget(chunk int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byChunk, chunk)
}

func note(text string) sql.NullString { return sql.NullString{String: text, Valid: true} }

// postponed is a piece that is tried again after a delay that grows with its attempts.
func postponed(rows []dialect.Row, attempts int, why string) piece {
	return piece{state: ChunkPending, rows: rows, attempts: attempts, lastError: note(why), delay: clock.Backoff(25*time.Millisecond, attempts, 2*time.Second)}
}

// pieces returns what the remedy makes of a claim, whose attempts include the trouble's.
func (t trouble) pieces(c *claim) []piece {
	tried, rest := c.rows[:t.tried], piece{state: ChunkPending, rows: c.rows[t.tried:]}
	first, second := tried[:len(tried)/2], tried[len(tried)/2:]
	switch {
	case t.remedy == putOff:
		return []piece{postponed(c.rows, c.attempts, t.message)}
	case t.remedy == halveLater && len(tried) == 1:
		return []piece{postponed(tried, c.attempts, t.message), rest}
	case t.remedy == halveLater:
		// The halves start their attempts afresh, since only one of them is likely to be held up.
		return []piece{postponed(first, 1, t.message), postponed(second, 1, t.message), rest}
	case len(tried) == 1:
		return []piece{{state: ChunkFailed, rows: tried, attempts: c.attempts, lastError: note(t.message)}, rest}
	}
	half := func(rows []dialect.Row) piece {
		return piece{state: ChunkPending, rows: rows, attempts: c.attempts, lastError: note(t.message)}
	}
	return []piece{half(first), half(second), rest}
}
