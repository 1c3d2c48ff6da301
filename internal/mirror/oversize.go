package mirror

import "fmt"

// defaultRowLimit is just below the 512 MiB at which a server drops the connection that sends an argument.
// The applier would send such a row again for ever, and no other change would get past it.
const defaultRowLimit = 500 << 20

// checkSize refuses a row that the grid cannot take. It names no key, since any viewer may see the error.
func (r *Row) checkSize(limit int) error {
	if r == nil {
		return nil
	}
	size := len(r.Key) + len(r.Field) + len(r.JSON)
	for _, value := range r.Lookups {
		size += len(value)
	}
	if size <= limit {
		return nil
	}
	return fmt.Errorf("a row takes %d bytes with its key and lookup values, and the grid takes %d; "+
		"shorten it, or list the view's columns without its largest", size, limit)
}
