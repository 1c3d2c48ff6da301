package mirror

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"github.com/sidingdb/siding/internal/view"
)

var (
	// ErrLocked means that another process is following the source.
	ErrLocked = errors.New("another process is following this source")
	// ErrSchemaChanged means that a table is no longer as it was described.
	ErrSchemaChanged = errors.New("the table's definition changed")
)

// A Source is a database whose tables can be mirrored.
type Source interface {
	// Open takes the lock that makes this process the source's only follower, or returns ErrLocked.
	// If the source's bookmark in its log is missing or unusable, Open makes a new one at the end
	// of the log.
	Open(ctx context.Context) (Session, error)
}

// A Session is one period of following a source. Its methods may be called concurrently, and any of
// them may fail for a lost connection. The session is over when Stream returns.
type Session interface {
	// Start says where Stream begins.
	Start() Start

	// Stream delivers the log from Start().Acknowledged until ctx ends or the connection or the lock
	// is lost. It keeps the connection alive however long a call of h blocks.
	Stream(ctx context.Context, h Handler) error

	// Acknowledge lets the source forget the log before commit. The source keeps any transaction
	// that a new snapshot cannot see yet, and all after it, until a later call. It fails if the
	// session no longer has the lock.
	Acknowledge(ctx context.Context, commit uint64) error

	// Describe reads the table behind each view, in the order of the views.
	Describe(ctx context.Context) ([]Table, error)

	// Marker returns a commit position after every transaction that any earlier snapshot could see.
	// Those transactions are then durable, and the stream will reach the position promptly even if
	// nothing else is written.
	Marker(ctx context.Context) (uint64, error)

	// Read passes rows of one view to emit, all from one snapshot. That snapshot sees every
	// transaction that Stream had begun to deliver before the call. The row is valid until emit
	// returns. Read returns ErrSchemaChanged if the table's Build is not the query's.
	Read(ctx context.Context, q Query, emit func(*Row) error) error

	// Log reports the state of the source's log.
	Log(ctx context.Context) (Log, error)

	// Close ends the session and gives up the lock.
	Close()
}

// Start describes a source's log at the opening of a session.
type Start struct {
	// Generation names the history that positions belong to, without spaces. Positions of two
	// generations cannot be compared.
	Generation string
	// Acknowledged is the commit position from which the log is delivered.
	Acknowledged uint64
	// End is the end of the log. No transaction delivered earlier ends after it.
	End uint64
	// Gap says why the session has a new bookmark, or is empty if it resumes an old one.
	Gap string
}

// Log is the state of a source's log.
type Log struct {
	// End is the commit position that the source has reached.
	End uint64
	// HeldBytes is the size of the log that the source keeps for Siding.
	HeldBytes int64
}

// BinlogOffsetBits is how many low bits of a commit position hold the offset, if the log is a binlog.
const BinlogOffsetBits = 40

// A Position orders the changes of one generation. Position{Commit: c} comes after every
// transaction that ends at or before c, and before every change of any other.
type Position struct {
	// Commit is the same for all changes of a transaction.
	Commit uint64
	// Ordinal rises from 1 or more within the transaction. It does not depend on which views exist, and a
	// replay gives the same number.
	Ordinal uint64
}

// Compare returns -1, 0 or 1 as p is before, equal to or after q.
func (p Position) Compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Commit, q.Commit), cmp.Compare(p.Ordinal, q.Ordinal))
}

// A Handler receives a source's log in order, from one goroutine.
type Handler interface {
	// Change receives one change of one view. A table with several views gives a change for each,
	// one after another and with the same position. The change is valid until the call returns.
	Change(c *Change) error
	// Reached says that every transaction that ends at or before commit has been delivered. It
	// follows each transaction, also comes while the tables are idle, and never comes inside one.
	Reached(commit uint64) error
	// Executed gives the GTID set of all that has been delivered, by which readers wait for their
	// writes. It comes from sources that have such sets, between transactions: first of all, before
	// Idle, and now and then while the stream is busy.
	Executed(set string) error
	// Idle says that the stream is about to wait for the source: nothing more is at hand.
	Idle() error
}

// A Change is one event in the log, as one view sees it.
type Change struct {
	// View indexes the views that the source was made with.
	View     int
	Position Position
	// Transaction is the source's own number for the transaction.
	Transaction uint64
	// Old is nil for an insert, and its JSON is not filled. New is nil for a delete.
	Old, New *Row
	// Shape is the Table.Shape that New was encoded under.
	Shape uint64
	// Lost says why rows changed in a way that the log does not spell out, such as TRUNCATE or an
	// update without its old row. Old and New are then nil, and the view must be read again.
	Lost string
}

// A Row is a table's row as one view stores it. Key values are spelled as view.Column says and
// joined by view.AppendKey.
type Row struct {
	// Key is nil if one of its columns is NULL. An empty key is not nil.
	Key []byte
	// Field is the primary key.
	Field []byte
	JSON  []byte
	// Lookups holds a value for each of the view's lookup columns, nil for NULL.
	Lookups [][]byte
}

// Clone returns a copy that shares nothing with r, or nil for nil.
func (r *Row) Clone() *Row {
	if r == nil {
		return nil
	}
	clone := &Row{Key: bytes.Clone(r.Key), Field: bytes.Clone(r.Field), JSON: bytes.Clone(r.JSON)}
	for _, value := range r.Lookups {
		clone.Lookups = append(clone.Lookups, bytes.Clone(value))
	}
	return clone
}

// A Table describes the table behind a view.
type Table struct {
	// Problem says why the view cannot be followed and how to mend that. The fields below are then
	// not filled.
	Problem string
	// Warning names something that will stop the view unless it is mended.
	Warning string

	Key, PrimaryKey, Lookups []view.Column
	// Shape changes with the names, types and set of columns in a row's JSON.
	Shape uint64
	// Build changes whenever rows may have changed with no event in the log: with Shape, a rewrite,
	// a partition attached or detached, an enum label renamed.
	Build uint64
	// Extends lists earlier Builds that the log alone brings up to this one: a partition was created
	// empty since.
	Extends []uint64
	// Identity changes when changes may have gone unseen altogether: the name now means another
	// table, or the table was out of the log for a time.
	Identity uint64
	// Rows is an estimate.
	Rows int64
}

// A Query asks for rows of a view.
type Query struct {
	View int
	// Build is the Table.Build that the caller expects.
	Build uint64
	// Keys limits the rows to those with exactly these keys. Nil means the whole table.
	Keys [][]byte
}
