package mirror

const (
	// Blocks double from the first size to the largest, since most arenas hold only a row.
	firstArenaBlock = 256
	arenaDoublings  = 8
	maxArenaBlock   = firstArenaBlock << arenaDoublings
	// A longer string has memory of its own, which a reset does not keep.
	maxArenaString = maxArenaBlock / 4
)

// An arena holds many short byte strings that are freed together. It grows by blocks, since a
// buffer that grew by copying would have all its earlier selves kept alive by the strings in them.
type arena struct {
	blocks [][]byte
	arenaLevel
}

// An arenaLevel says how full an arena is. Putting back an earlier one frees what came after.
type arenaLevel struct {
	// size counts the bytes handed out, begun the blocks in use, and rest is what the last has left.
	size, begun int
	rest        []byte
}

// take returns an empty string with room for n bytes.
func (a *arena) take(n int) []byte {
	if a.size += n; n > maxArenaString {
		return make([]byte, 0, n)
	}
	for n > len(a.rest) || a.rest == nil {
		if a.begun == len(a.blocks) {
			a.blocks = append(a.blocks, make([]byte, firstArenaBlock<<min(a.begun, arenaDoublings)))
		}
		a.rest = a.blocks[a.begun]
		a.begun++
	}
	taken := a.rest[:0:n]
	a.rest = a.rest[n:]
	return taken
}

// keep copies b into the arena. Nil stays nil, and empty stays empty.
func (a *arena) keep(b []byte) []byte {
	if len(b) == 0 {
		return b[:0:0]
	}
	return append(a.take(len(b)), b...)
}

// join copies two strings into the arena as one.
func (a *arena) join(first, second []byte) []byte {
	return append(append(a.take(len(first)+len(second)), first...), second...)
}

func (a *arena) reset() { a.arenaLevel = arenaLevel{} }
