package cli

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/preflight"
)

// The exit statuses.
const (
	exitDone    = 0
	exitFailed  = 1
	exitUsage   = 2
	exitStopped = 3
)

// errReported fails a command whose report has already said what is wrong.
var errReported = errors.New("see the report")

// A usageError is a fault in the command line or the configuration.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// urlPassword matches all that may be the password of a URL, which a usage error may quote.
var urlPassword = regexp.MustCompile(`(://[^:/\s]*:).*(@)|(password=)\S*`)

func hidePasswords(message string) string {
	return urlPassword.ReplaceAllString(message, "${1}${3}PASSWORD${2}")
}

// exit prints a command's error and returns its exit status.
func (a *app) exit(ctx context.Context, err error) int {
	_, usage := errors.AsType[usageError](err)
	_, misconfigured := errors.AsType[preflight.ConfigError](err)
	_, refused := errors.AsType[admin.RequestError](err)
	status := exitFailed
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errReported):
		return exitFailed
	case usage || misconfigured || refused:
		status = exitUsage
	case errors.Is(err, batch.ErrStopped):
		status = exitStopped
	case ctx.Err() != nil:
		status, err = exitStopped, errors.New("stopped as asked; the command can be run again")
	}
	fmt.Fprintln(a.stderr, "siding:", printableLines(hidePasswords(err.Error())))
	return status
}

// verdict is the result of a command that has tried to print a report, which may be of a failure.
func verdict(ok bool, printErr error) error {
	if printErr == nil && !ok {
		return errReported
	}
	return printErr
}
