package view

import (
	"errors"
	"fmt"
)

// The errors of a Reader wrap one of these, or ErrFormat, or else come from the grid.
var (
	// ErrUnknown means that the grid has no view of that name.
	ErrUnknown = errors.New("unknown view")
	// ErrQuery means that the question does not fit the view's columns or sources.
	ErrQuery = errors.New("bad query")
	// ErrIncomplete means that the grid cannot give the whole answer now.
	ErrIncomplete = errors.New("incomplete")
	// ErrTooLarge means that a read of many keys is past MaxKeys, MaxRows or MaxBytes.
	ErrTooLarge = errors.New("too large")
	// ErrBusy means that other large reads left no room for this one in time.
	ErrBusy = errors.New("busy")
	// ErrBehind means that a position was not reached in time.
	ErrBehind = errors.New("behind")
)

// errMark means that a slot's mark is not that of the descriptor that the read went by.
var errMark = errors.New("a slot's mark does not match")

// A readError is of one of the kinds above, without having that kind's words in its message.
type readError struct {
	kind    error
	message string
}

func (e *readError) Error() string { return e.message }
func (e *readError) Unwrap() error { return e.kind }

func failure(kind error, format string, args ...any) error {
	return &readError{kind, fmt.Sprintf(format, args...)}
}

// incomplete explains why a view, or one of its slots, cannot be read.
func (d *Descriptor) incomplete() error {
	state := "is " + string(d.State)
	if d.State == Ready {
		state = "is incomplete in the grid"
	}
	if d.Reason != "" {
		state += ": " + d.Reason
	}
	return failure(ErrIncomplete, "view %q %s", d.Name, state)
}
