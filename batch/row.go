package batch

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/sidingdb/siding/batch/internal/dialect"
)

// A Row holds the values of a job's Columns, or of a query's.
type Row struct {
	key string
	// planned says that the row is one of the chunk's, and has a key.
	planned bool
	values  []driver.Value
}

// Key returns the key of a row that the job's function was given.
func (r Row) Key() Key { return keyOf(r.key) }

// Scan copies the row's values into dest. Each is a pointer to a string, []byte, int, int64, float64,
// bool or time.Time, or an sql.Scanner such as sql.Null, which a column that can be NULL needs.
func (r Row) Scan(dest ...any) error {
	if len(dest) != len(r.values) {
		return dialect.Refusef("Scan has %d places for %d columns", len(dest), len(r.values))
	}
	for i, value := range r.values {
		if err := scanValue(dest[i], value); err != nil {
			return fmt.Errorf("scan column %d: %w", i+1, err)
		}
	}
	return nil
}

func scanValue(dest any, value driver.Value) error {
	switch d := dest.(type) {
	case sql.Scanner:
		return d.Scan(value)
	case *string:
		return scanInto(d, value)
	case *[]byte:
		return scanInto(d, value)
	case *int:
		return scanInto(d, value)
	case *int64:
		return scanInto(d, value)
	case *float64:
		return scanInto(d, value)
	case *bool:
		return scanInto(d, value)
	case *time.Time:
		return scanInto(d, value)
	}
	return dialect.Refusef("Scan cannot fill a %T", dest)
}

func scanInto[T any](dest *T, value driver.Value) error {
	if same, ok := value.(T); ok {
		*dest = same
		return nil
	}
	if value == nil {
		return errors.New("it is NULL")
	}
	var converted sql.Null[T]
	err := converted.Scan(value)
	*dest = converted.V
	return err
}
