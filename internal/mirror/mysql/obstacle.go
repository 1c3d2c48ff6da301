package mysql

import (
	"errors"
	"fmt"
	"sync"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
)

// An obstacle is the place in the binlog where a source's last session failed to read on, as at an
// event that a crash or a full disk has torn. No later session would get past it.
type obstacle struct {
	mu         sync.Mutex
	generation string
	position   uint64
	// confirmed is the error of a second failure there. The first may have been the network's doing.
	confirmed error
}

// note takes any error that ends a stream, and returns it.
func (o *obstacle) note(generation string, position uint64, err error) error {
	if !hasCode(err, protocol.ER_MASTER_FATAL_ERROR_READING_BINLOG) && !isDamage(err) {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.confirmed = nil; o.generation == generation && o.position == position {
		o.confirmed = err
	}
	o.generation, o.position = generation, position
	return err
}

// gap says why a generation's log cannot be followed any further, or is empty.
func (o *obstacle) gap(generation string) string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.confirmed == nil || o.generation != generation {
		return ""
	}
	return fmt.Sprintf("binlog %d cannot be read past offset %d: %v", fileOf(o.position), offsetOf(o.position), o.confirmed)
}

func isDamage(err error) bool {
	return errors.Is(err, errChecksum) || errors.Is(err, errMalformed) || errors.Is(err, errCompressed)
}
