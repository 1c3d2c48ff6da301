package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/google/renameio/v2"

	"github.com/sidingdb/siding/internal/config"
)

// startedFile holds a start, from the first complete one until the mirror is dropped.
const startedFile = "started.json"

const startedFormat = 1

// A start records the names that a data directory has run under. The replication slot is named after
// them, so a rename would leave it behind, holding WAL with nobody to report it.
type start struct {
	Format  int    `json:"format"`
	Product string `json:"product"`
	// Source is empty until there is one.
	Source string `json:"source"`
}

// lastStart returns the recorded start, or nil. It refuses a configuration that has other names.
func (d DataDir) lastStart(c *config.Config) (*start, error) {
	file := d.path(startedFile)
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the data directory: %w", err)
	}
	var last start
	if json.Unmarshal(text, &last) != nil || last.Format != startedFormat {
		return nil, fmt.Errorf("%s is damaged, or was written by another version of Siding; use that version, or delete the file", file)
	}
	if source, _ := c.Source(); source != "" && last.Source != "" && (source != last.Source || c.Product != last.Product) {
		return nil, fmt.Errorf("this data directory has run as the product %s with the source %s, whose replication slot would be left "+
			"holding WAL; run `siding mirror drop` under those names first, or delete %s if the slot is gone", last.Product, last.Source, file)
	}
	return &last, nil
}

// recordStart records a complete start, unless last says all that it would.
func (d DataDir) recordStart(c *config.Config, last *start) error {
	if last != nil && last.Source != "" {
		return nil
	}
	source, _ := c.Source()
	return writeJSON(d.path(startedFile), start{Format: startedFormat, Product: c.Product, Source: source})
}

func writeJSON[Value any](file string, value Value) error {
	text, err := json.Marshal(value)
	if err == nil {
		err = renameio.WriteFile(file, append(text, '\n'), 0o600)
	}
	if err != nil {
		return fmt.Errorf("write to the data directory: %w", err)
	}
	return nil
}
