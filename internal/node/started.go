package node

import (
	"fmt"
	"os"
	"slices"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/statefile"
)

// A start records the names that a data directory has run under. The replication slot is named after
// them, so a rename would leave it behind, holding WAL with nobody to report it.
type start struct {
	Product string `json:"product"`
	// Followers lists those that may have a slot.
	Followers []config.Follower `json:"followers"`
}

// started holds a start, from the first complete one until the mirror is dropped.
func (d DataDir) started() statefile.File[*start] {
	return statefile.File[*start]{Path: d.path("started.json"), Format: 1}
}

// lastStart returns the recorded start, or nil. It refuses a configuration that has other names.
func (d DataDir) lastStart(c *config.Config) (*start, error) {
	last, err := d.started().Read()
	if last == nil {
		return nil, err
	}
	for _, f := range last.Followers {
		if _, kept := c.Sources[f.Source]; len(c.Sources) > 0 && (!kept || c.Product != last.Product) {
			return nil, fmt.Errorf("this data directory has run as the product %s with the source %s, whose replication slot would be left "+
				"holding WAL; run `siding mirror drop --source %[2]s` under those names first, or delete %s if the slot is gone", last.Product, f.Source, d.started().Path)
		}
	}
	return last, nil
}

// with returns the record after a start with the configuration. s may be nil.
func (s *start) with(c *config.Config) *start {
	next := &start{Product: c.Product}
	if s != nil && len(s.Followers) > 0 {
		next.Product, next.Followers = s.Product, slices.Clone(s.Followers)
	}
	for _, f := range c.Followers(c.CenterNames()) {
		if !slices.Contains(next.Followers, f) {
			next.Followers = append(next.Followers, f)
		}
	}
	return next
}

// recordStart records a complete start.
func (d DataDir) recordStart(c *config.Config, last *start) error {
	return d.started().Write(last.with(c))
}

// forget takes followers that have been dropped out of a record, which may be nil. With the last of
// them the record goes.
func (d DataDir) forget(s *start, dropped func(config.Follower) bool) error {
	if s == nil {
		return nil
	}
	if s.Followers = slices.DeleteFunc(s.Followers, dropped); len(s.Followers) == 0 {
		return os.RemoveAll(d.started().Path)
	}
	return d.started().Write(s)
}
