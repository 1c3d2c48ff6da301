package mysql

import (
	"errors"
	"fmt"
	"slices"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
)

// A serverError is the server's refusal of a command.
type serverError struct {
	code    uint16
	message string
}

func (e *serverError) Error() string { return fmt.Sprintf("%s (error %d)", e.message, e.code) }

func isRefusal(err error) bool {
	_, ok := errors.AsType[*serverError](err)
	return ok
}

func hasCode(err error, codes ...uint16) bool {
	raised, ok := errors.AsType[*serverError](err)
	return ok && slices.Contains(codes, raised.code)
}

func isDenied(err error) bool {
	return hasCode(err, protocol.ER_TABLEACCESS_DENIED_ERROR, protocol.ER_COLUMNACCESS_DENIED_ERROR, protocol.ER_DBACCESS_DENIED_ERROR,
		protocol.ER_SPECIFIC_ACCESS_DENIED_ERROR, protocol.ER_ACCESS_DENIED_ERROR)
}

func isMissing(err error) bool {
	return hasCode(err, protocol.ER_NO_SUCH_TABLE, protocol.ER_BAD_DB_ERROR)
}
