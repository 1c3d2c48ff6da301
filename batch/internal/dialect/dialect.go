// Package dialect is all that the batch engine asks of a kind of database, and what the kinds share.
package dialect

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/sidingdb/siding/batch/internal/sqltext"
)

// A Dialect is one kind of server at one URL.
type Dialect interface {
	driver.Connector
	Syntax() sqltext.Syntax

	// Control spells a statement on the control tables. In it, ? is a parameter, @ stands before a
	// table's name, {now} is the server's time, and {now+?} adds a parameter of milliseconds.
	Control(sql string) string
	// Schema returns the statements that make the control tables. They can be repeated.
	Schema() []string
	// Grants returns the statements that let a role run jobs.
	Grants(role string) []string
	// Classify says what kind of fault an error is.
	Classify(err error) Fault

	// Enter sets up a new session, and marks it with its token.
	Enter(ctx context.Context, s *Session, limits Limits) error
	// Terminate ends the session with a token, if it still exists.
	Terminate(ctx context.Context, q Querier, token string) error
	// Awaited returns those of some sessions' tokens for whose locks another program may be waiting.
	Awaited(ctx context.Context, q Querier, tokens []string) ([]string, error)
	// TryLock takes a named lock until the session ends, and reports false if another has it.
	TryLock(ctx context.Context, s *Session, name string) (bool, error)
	// Zone returns the session's time zone.
	Zone(ctx context.Context, q Querier) (string, error)
	// Bind spells a text that has no {{chunk}}, with its arguments.
	Bind(text sqltext.Text, args Args) (string, []any)

	// Describe looks up a job's table. With no key, it picks the best one. It returns a RefusalError if the
	// table will not do.
	Describe(ctx context.Context, q Querier, table string, key []string) (Table, error)
	// Resolve returns the Name that Describe would give to the table that SQL calls name. It returns a
	// RefusalError if there is none, or if changes to it cannot be rolled back.
	Resolve(ctx context.Context, q Querier, name string) (string, error)
	// CheckWrites returns a RefusalError if a statement reaches, besides its target, a table whose changes
	// cannot be rolled back.
	CheckWrites(ctx context.Context, q Querier, statement string) error

	// Lags measures the followers that the server itself knows of.
	Lags(ctx context.Context, q Querier) (Lags, error)
	// OwnLag says how far this server, a replica, is behind.
	OwnLag(ctx context.Context, q Querier) (time.Duration, error)

	// Indexes lists those of a table's indexes that can be dropped and built again as they were.
	Indexes(ctx context.Context, q Querier, table string) ([]Index, error)
	// DropIndex drops an index if it exists, unless the server needs it. It waits for no lock for long.
	DropIndex(ctx context.Context, s *Session, index Index) error
	// BuildIndex builds an index unless it exists.
	BuildIndex(ctx context.Context, s *Session, index Index) error
}

// Limits are the settings of a session.
type Limits struct {
	// Zone is the time zone, or empty for the server's.
	Zone string
	// Yielding makes the session give up at once, or nearly, when it meets a lock.
	Yielding bool
	// Idle is how long the server lets a transaction wait for its client, or 0 for ever.
	Idle time.Duration
}

// A Table is a job's table with its key.
type Table interface {
	// Name is qualified and quoted, as far as it needs to be.
	Name() string
	Key() []string
	// Stride is the number of chunks among which neighboring rows are dealt out.
	Stride() int
	// UsualRows is the largest chunk unless the job says otherwise.
	UsualRows() int
	// MostRows is the largest chunk for statements that use {{chunk}} up to so many times.
	MostRows(uses int) int
	Open(s *Session, job Job) Cursor
}

// A Job is what a Cursor knows of its job.
type Job struct {
	Where sqltext.Text
	Args  Args
	// Size is the most rows of a chunk.
	Size int
	// AllowWaitsIn holds the places of the Waits that the user has accepted.
	AllowWaitsIn []string
}

// A Cursor works on one chunk after another in one session.
type Cursor interface {
	// Scan reads the keys of all rows, or of the eligible ones, from one snapshot and in the order in
	// which they are stored. The key's bytes are valid during the call only.
	Scan(ctx context.Context, eligibleOnly bool, visit func(key []byte, addr Addr) error) error
	// Prepare readies a statement outside any transaction, and finds what is wrong with it. Like every
	// call that takes or makes a statement, it returns a WaitsError for one that could cost a customer a transaction.
	Prepare(ctx context.Context, text sqltext.Text, args Args) error

	// Begin starts a transaction. Unless it is careful, the dialect may rely on a snapshot in place of
	// locks, and a statement that meets another transaction's change then fails with a Conflict.
	Begin(ctx context.Context, careful bool) error
	// Take finds out the fate of each row, and makes the Ready ones what {{chunk}} stands for.
	Take(ctx context.Context, rows []Row) ([]Fate, error)
	// Bind spells a statement for the rows taken, with its arguments. The statement must be run next.
	Bind(ctx context.Context, text sqltext.Text, args Args) (string, []any, error)
	// Exec is given the statements that are left, of which the first returns no rows. It runs that one and
	// perhaps more, and counts the rows that each matched. An error belongs to the first that has no count.
	Exec(ctx context.Context, texts []sqltext.Text, args Args) ([]int64, error)
	// Read returns the key and the given columns of the rows taken, with the names of those columns.
	Read(ctx context.Context, columns string) ([]string, []Record, error)
	// Insert adds rows to any table.
	Insert(ctx context.Context, table string, columns []string, rows [][]driver.Value) error
	// Update sets columns in rows that were taken, and returns how many it found.
	Update(ctx context.Context, columns []string, rows []Record) (int64, error)
}

// A Record is a row's key, as AppendField spells it, with some values.
type Record struct {
	Key    string
	Values []driver.Value
}

// A Fate is what has become of a planned row.
type Fate int

// The fates.
const (
	Missing Fate = iota
	Ineligible
	// Held is locked by another transaction.
	Held
	Ready
)

// Lags holds the worst lag of each kind, with the name of the follower.
type Lags struct {
	Replica     string
	ReplicaTime time.Duration
	// Hidden says that there are replicas whose lag the role may not see.
	Hidden    bool
	Slot      string
	SlotBytes int64
}

// An Index is what it takes to drop an index and build it again.
type Index struct {
	Table, Name, Definition string
	Unique                  bool
}

// A Fault is a kind of error, which decides what is tried next.
type Fault int

// The faults.
const (
	// BadData may be the fault of a single row.
	BadData Fault = iota
	// Conflict is another transaction in the way.
	Conflict
	// Lost is a connection or server that has gone.
	Lost
	// NoTable is a table that does not exist.
	NoTable
	// BadStatement fails whatever the rows.
	BadStatement
	// Fatal is the server's own trouble, such as a full disk.
	Fatal
)

// IsBroken reports whether err says that a connection has failed, whatever the driver.
func IsBroken(err error) bool {
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, driver.ErrBadConn) || errors.Is(err, sql.ErrConnDone) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// A RefusalError says why a job cannot run as it is written.
type RefusalError struct{ error }

func (e RefusalError) Unwrap() error { return e.error }

// Refusef returns a RefusalError.
func Refusef(format string, args ...any) error { return RefusalError{fmt.Errorf(format, args...)} }
