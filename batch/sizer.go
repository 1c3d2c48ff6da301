package batch

import "time"

// A sizer finds the number of rows that fits a chunk's target time. A chunk's time is taken to be a
// fixed part, which no cutting can shorten, and a part for each row.
type sizer struct {
	target time.Duration
	most   int

	size  int
	fixed time.Duration
	// last is the latest chunk that was large enough to tell anything.
	lastRows int
	lastTook time.Duration
}

// firstGuess is the cost of a row until one has been measured. It is high, since customers wait for the
// rows of a slow chunk, and a size that is too small doubles with each chunk.
const firstGuess = 400 * time.Microsecond

func newSizer(target time.Duration, most int) sizer {
	return sizer{target: target, most: most, size: min(max(int(target/firstGuess), 1), most)}
}

// take says how many of a chunk's rows to work on. It cuts into equal parts, to leave no tiny rest.
func (s sizer) take(rows int) int {
	parts := (rows + s.size - 1) / s.size
	return (rows + parts - 1) / parts
}

// after returns the sizer once a chunk of so many rows has taken so long.
func (s sizer) after(rows int, took time.Duration) sizer {
	if rows < s.size/2 && took <= s.goal() {
		return s
	}
	if s.lastRows > 0 && rows*3 <= s.lastRows*2 {
		perRow := max(s.lastTook-took, 0) / time.Duration(s.lastRows-rows)
		s.fixed = max(took-perRow*time.Duration(rows), 0)
	}
	s.lastRows, s.lastTook, s.fixed = rows, took, min(s.fixed, took)
	fit := int(float64(rows) * float64(s.goal()) / float64(max(took, 1)))
	switch {
	case took > s.goal()*5/4:
		s.size = min(s.size, fit)
	case fit > s.size:
		s.size = min(fit, 2*s.size)
	}
	s.size = min(max(s.size, 1), s.most)
	return s
}

// cut returns the sizer once a chunk of so many rows has been ended for taking too long.
func (s sizer) cut(rows int) sizer {
	s.size = max(min(s.size, rows/4), 1)
	return s
}

// goal gives up on a target that the fixed part makes hopeless, in place of cutting down to single rows.
func (s sizer) goal() time.Duration { return max(s.target, 2*s.fixed) }
