// Package database holds what the mirror's sources have in common, whichever database they follow:
// the interface by which they are checked, prepared and dropped, and the parts that they are built of.
package database

import (
	"context"
	"errors"
	"hash/fnv"
	"log/slog"
	"time"

	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/view"
)

// LockTimeout is how long the server keeps the lock of a silent follower, and so how long a standby
// waits for one that is frozen or cut off. A follower speaks every second.
const LockTimeout = 8 * time.Second

// Config describes one follower of one source.
type Config struct {
	// Product and Name together name the follower's lock and all that it keeps in the source.
	Product, Name string
	// Siblings names the source's other followers.
	Siblings []string
	URL      string
	Views    []view.Definition
	// Prepare lets a session make the changes that Source.Prepare makes.
	Prepare bool
	// UnlimitedLog accepts a server that keeps any amount of log for a follower that has stopped.
	UnlimitedLog bool
	// Log may be nil.
	Log *slog.Logger
}

// ErrRemains means that Source.Drop removed the follower's place in the log, but not all the rest.
var ErrRemains = errors.New("the source no longer keeps its log for Siding, but something remains")

// A Source is a database and the views of its tables. It holds no connection between calls.
type Source interface {
	mirror.Source

	// Check says whether the server and the views' tables can be followed. It changes nothing. The
	// fixes are meant to be run in the order of the findings.
	Check(ctx context.Context) ([]Finding, error)
	// Prepare mends the findings that are Preparable.
	Prepare(ctx context.Context) error
	// Estimate sizes each view, in order, from the server's statistics and a small sample.
	Estimate(ctx context.Context) ([]Estimate, error)
	// Slot reads the follower's place in the log. It takes no lock.
	Slot(ctx context.Context) (Slot, error)
	// Drop removes what the follower keeps in the source. It returns mirror.ErrLocked while a session
	// is open.
	Drop(ctx context.Context) error
}

// A Slot is a follower's place in a source's log: a replication slot in PostgreSQL, and a bookmark
// in MySQL.
type Slot struct {
	// Name is empty if there is none.
	Name string `json:"name"`
	// Active says that a process is streaming from it.
	Active bool `json:"active"`
	// Lost says that the log can no longer be delivered from it.
	Lost bool `json:"lost"`
	// Acknowledged is the position from which it delivers the log.
	Acknowledged uint64 `json:"acknowledged"`
	// HeldBytes is the size of the log that the server keeps for it.
	HeldBytes int64 `json:"held_bytes"`
}

// A TableInfo describes a table to someone who is choosing what to mirror.
type TableInfo struct {
	// Name is spelled as in SQL, with its schema unless that is on the search path.
	Name    string   `json:"name"`
	Columns []string `json:"columns"`
	// PrimaryKey may be a unique index that stands in for one.
	PrimaryKey []string `json:"primary_key"`
	// Indexed lists the columns that lead an index and can be a key or a lookup.
	Indexed []string `json:"indexed"`
	// Rows is an estimate.
	Rows int64 `json:"rows"`
	// Problem says why the table cannot be mirrored, or is empty.
	Problem string `json:"problem,omitempty"`
}

// Fingerprint hashes a list of strings. Its results are stored in the grid and in the source's
// catalog, so they must never change.
func Fingerprint(parts ...string) uint64 {
	h := fnv.New64a()
	for _, part := range parts {
		_, _ = h.Write(append([]byte(part), 0))
	}
	return h.Sum64()
}
