package mirror

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// stateFormat is the version of the text of a slot's state.
const stateFormat = "1"

// A slotState is what one hash slot holds of a source's log. It is stored as text, because Lua
// would lose the low bits of its numbers, and every write to the slot names the text that it expects.
type slotState struct {
	// epoch names the applier that wrote last. It only fences: no decision rests on its value.
	epoch uint64
	// calls counts the applier's writes, so that no two leave the same state. One that is delayed
	// or repeated can therefore do nothing.
	calls uint64
	// The slot has every change to its rows up to rows, and to its pointers up to pointers.
	rows, pointers Position
}

func (s slotState) appendTo(dst []byte) []byte {
	const usualSize = 48
	dst = append(slices.Grow(dst, usualSize), stateFormat...)
	for _, n := range [...]uint64{s.epoch, s.calls, s.rows.Commit, s.rows.Ordinal, s.pointers.Commit, s.pointers.Ordinal} {
		dst = strconv.AppendUint(append(dst, ' '), n, 16)
	}
	return dst
}

// parseState reads what appendTo wrote. Anything else is the zero state, that of a slot that has
// nothing, unless it comes from a later version of Siding.
func parseState(text string) (slotState, error) {
	words := strings.Split(text, " ")
	if version, err := strconv.Atoi(words[0]); err == nil && words[0] != stateFormat && len(words) > 1 {
		return slotState{}, refusal{fmt.Errorf("the grid holds positions in format %d, which this version of Siding cannot read; upgrade Siding", version)}
	}
	var n [6]uint64
	if len(words) != 1+len(n) {
		return slotState{}, nil
	}
	for i := range n {
		var err error
		if n[i], err = strconv.ParseUint(words[1+i], 16, 64); err != nil {
			return slotState{}, nil
		}
	}
	return slotState{n[0], n[1], Position{n[2], n[3]}, Position{n[4], n[5]}}, nil
}

func later(p, q Position) Position {
	if p.Compare(q) < 0 {
		return q
	}
	return p
}

// A cause says why slots are rebuilt.
type cause struct {
	// label is one of a few words, for metrics.
	label string
	text  string
}

// lossOf returns why the log cannot bring a slot up to date, or the zero cause if it can. furthest
// is the latest position of any slot: if the log ends before that, it has been rolled back for all.
func lossOf(s slotState, generation string, furthest Position, start Start) cause {
	acknowledged := Position{Commit: start.Acknowledged}
	switch {
	case s.epoch == 0:
		return cause{"grid_emptied", "the grid lost slots: a group was flushed or restarted empty"}
	case start.Gap != "":
		return cause{"log_gap", start.Gap}
	case generation != start.Generation || furthest.Commit > start.End:
		return cause{"new_history", "the database failed over or was restored, so its log is another"}
	case s.rows.Compare(acknowledged) < 0 || s.pointers.Compare(acknowledged) < 0:
		return cause{"grid_behind", "slots are behind the source's log: a group came back from an old snapshot, the replication slot was moved on, or the queue was purged or overflowed"}
	}
	return cause{}
}
