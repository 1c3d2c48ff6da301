package coord

import (
	"context"
	"encoding/json"
	"fmt"
)

// recordFormat is the version of every record's layout.
const recordFormat = 1

type envelope[T any] struct {
	Format int `json:"format"`
	Record T   `json:"record"`
}

// MaxRecord is the size of the largest value. ZooKeeper hangs up on a request of a megabyte, and etcd
// refuses one of one and a half.
const MaxRecord = 1_000_000

// Encode returns a record as it is stored.
func Encode[T any](record T) ([]byte, error) {
	value, err := json.Marshal(envelope[T]{recordFormat, record})
	if len(value) > MaxRecord {
		return nil, fmt.Errorf("a record of %d bytes is too large for a coordinator, which takes %d", len(value), MaxRecord)
	}
	return value, err
}

// Decode reads a stored record. A key that does not exist gives the zero record.
func Decode[T any](entry Entry) (T, error) {
	var e envelope[T]
	if entry.Version != 0 && (json.Unmarshal(entry.Value, &e) != nil || e.Format != recordFormat) {
		return e.Record, fmt.Errorf("the coordinator's key %s was written by another version of Siding", entry.Key)
	}
	return e.Record, nil
}

// Read returns a key's record and version.
func Read[T any](ctx context.Context, s Session, key string) (record T, version int64, err error) {
	entry, err := s.Get(ctx, key)
	if err == nil {
		record, err = Decode[T](entry)
	}
	return record, entry.Version, err
}

// Write is CompareAndSet for a record.
func Write[T any](ctx context.Context, s Session, key string, record T, version int64) (int64, error) {
	value, err := Encode(record)
	if err != nil {
		return 0, err
	}
	return s.CompareAndSet(ctx, key, value, version)
}

// Lease is a session's Lease for a record.
func Lease[T any](ctx context.Context, s Session, key string, record T) error {
	value, err := Encode(record)
	if err != nil {
		return err
	}
	return s.Lease(ctx, key, value)
}

// ReadAll returns the records in a directory, in the order of their keys.
func ReadAll[T any](ctx context.Context, s Session, dir string) ([]T, error) {
	entries, err := s.List(ctx, dir)
	if err != nil {
		return nil, err
	}
	records := make([]T, len(entries))
	for i, entry := range entries {
		if records[i], err = Decode[T](entry); err != nil {
			return nil, err
		}
	}
	return records, nil
}
