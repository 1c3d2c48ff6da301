// Package spell puts quantities into words, so that commands, checks and pages agree.
package spell

import "github.com/dustin/go-humanize"

// Count spells a number with its noun.
func Count(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return humanize.Comma(n) + " " + many
}

// Size spells a number of bytes. Less than none is none.
func Size(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
