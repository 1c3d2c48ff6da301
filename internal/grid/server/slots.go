package server

import "iter"

// HashSlots is the number of hash slots in a cluster.
const HashSlots = 16384

// Range is the hash slots from First to Last, both included.
type Range struct {
	First int `json:"first"`
	Last  int `json:"last"`
}

// Count returns the number of hash slots in ranges.
func Count(ranges []Range) int {
	n := 0
	for _, r := range ranges {
		n += r.Last - r.First + 1
	}
	return n
}

// Each yields the hash slots in ranges.
func Each(ranges []Range) iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, r := range ranges {
			for slot := r.First; slot <= r.Last; slot++ {
				if !yield(slot) {
					return
				}
			}
		}
	}
}

// Extend adds a hash slot that is above all in ranges.
func Extend(ranges []Range, slot int) []Range {
	if last := len(ranges) - 1; last >= 0 && ranges[last].Last == slot-1 {
		ranges[last].Last = slot
		return ranges
	}
	return append(ranges, Range{slot, slot})
}

// Where returns the hash slots that match.
func Where(match func(slot int) bool) []Range {
	var ranges []Range
	for slot := range HashSlots {
		if match(slot) {
			ranges = Extend(ranges, slot)
		}
	}
	return ranges
}
