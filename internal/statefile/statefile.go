// Package statefile keeps a small value in a JSON file that names its format.
package statefile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/google/renameio/v2"
)

// A File holds one value, and is private to its user.
type File[Value any] struct {
	Path string
	// Format is the version of the value's layout.
	Format int
	// Remedy tells the user what to do about a file that cannot be read, if deleting it will not do.
	Remedy string
}

type envelope[Value any] struct {
	Format int   `json:"format"`
	Value  Value `json:"value"`
}

// Read returns the value, which is zero if the file does not exist. A Value that is a pointer tells
// the two apart.
func (f File[Value]) Read() (none Value, _ error) {
	text, err := os.ReadFile(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return none, nil
	} else if err != nil {
		return none, err
	}
	var e envelope[Value]
	if json.Unmarshal(text, &e) != nil || e.Format != f.Format {
		return none, fmt.Errorf("%s is damaged, or was written by another version of Siding; %s", f.Path, cmp.Or(f.Remedy, "use that version, or delete the file"))
	}
	return e.Value, nil
}

// Write replaces the file in one step.
func (f File[Value]) Write(value Value) error {
	text, err := json.Marshal(envelope[Value]{f.Format, value})
	if err == nil {
		err = renameio.WriteFile(f.Path, append(text, '\n'), 0o600)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", f.Path, err)
	}
	return nil
}
