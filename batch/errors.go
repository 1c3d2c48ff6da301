package batch

import (
	"errors"
	"fmt"

	"github.com/sidingdb/siding/batch/internal/dialect"
)

var (
	// ErrStopped ends a run that was asked to stop: by its context, Options.Until or Options.MaxChunks.
	ErrStopped = errors.New("stopped as asked; run the job again to go on")
	// ErrCancelled ends a run of a job that has been cancelled.
	ErrCancelled = errors.New("the job was cancelled")
	// ErrFailed is wrapped by the error of a job that has failed. Running it again tries the rest.
	ErrFailed = errors.New("the job failed")
	// ErrNoJob says that the database has no job of a name.
	ErrNoJob = errors.New("there is no such job")

	errAmended = errors.New("the job has been amended since this runner started; run it with the new definition")
)

// An InvalidError refuses a job or a request before anything has changed.
type InvalidError struct{ Err error }

func (e *InvalidError) Error() string { return e.Err.Error() }
func (e *InvalidError) Unwrap() error { return e.Err }

func invalidf(format string, args ...any) error { return &InvalidError{fmt.Errorf(format, args...)} }

// classify says what kind of fault an error is.
func (db *DB) classify(err error) dialect.Fault {
	_, refused := errors.AsType[dialect.RefusalError](err)
	if _, waits := errors.AsType[dialect.WaitsError](err); refused || waits {
		return dialect.BadStatement
	}
	return db.dialect.Classify(err)
}

// blame makes an InvalidError of what the server says against a part of a job.
func (db *DB) blame(part string, err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s: %w", part, err)
	if fault := db.classify(err); fault == dialect.BadStatement || fault == dialect.NoTable || fault == dialect.BadData {
		return &InvalidError{err}
	}
	return err
}
