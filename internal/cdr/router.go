package cdr

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/route"
)

const (
	// maxPlaces stops a route by a field with too many values before it fills the disk with files.
	maxPlaces = 4096
	// lineHead is what a router gives with each line: the index of its place, and its length.
	lineHead = 2 + 4
)

var errTooManyPlaces = fmt.Errorf("its records go to more than %d directories; route by a field with fewer values", maxPlaces)

// A place is a directory as one route writes to it.
type place struct {
	route *route.Route
	dir   string
}

// places numbers the places of one file's records.
type places struct {
	mu      sync.Mutex
	list    []place
	indexes map[place]uint16
}

func (ps *places) index(p place) (uint16, error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	i, known := ps.indexes[p]
	if known {
		return i, nil
	}
	if len(ps.list) == maxPlaces {
		return 0, errTooManyPlaces
	}
	if ps.indexes == nil {
		ps.indexes = map[place]uint16{}
	}
	i = uint16(len(ps.list))
	ps.indexes[p], ps.list = i, append(ps.list, p)
	return i, nil
}

func (ps *places) at(index int) place {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.list[index]
}

// A router writes records for their routes, on one goroutine.
type router struct {
	routes *route.Table
	places *places
	// known finds a place by its route, its pattern and its key, without building its path or taking a lock.
	known [][]map[string]uint16
	// recent spares most short keys the map.
	recent [1 << recentBits]recentPlace
	key    []byte
	// taking has the indexes of the routes of the record in hand.
	taking []int
	// text has the lines that have been written.
	text []byte
}

const recentBits = 9

// A recentPlace is that of a pattern and a key of up to sixteen bytes.
type recentPlace struct {
	dir    *route.Dir
	key    [2]uint64
	length uint8
	index  uint16
}

func (r *router) reset(routes *route.Table, ps *places) {
	r.routes, r.places, r.known = routes, ps, make([][]map[string]uint16, len(routes.Routes))
	clear(r.recent[:])
}

// appendLines adds a line to r.text for each place that a record goes to, and appends their heads. After
// an error it has added none.
func (r *router) appendLines(heads []byte, rec record.Record) (_ []byte, err error) {
	if r.taking, err = r.routes.AppendTaking(r.taking[:0], rec); err != nil {
		return heads, err
	}
	text := r.text
	for _, i := range r.taking {
		to, first := r.routes.Routes[i], len(heads)
		for d := range to.Dirs {
			index, err := r.place(i, d, rec)
			if err != nil {
				return heads, err
			}
			if d > 0 && hasPlace(heads[first:], index) { // two patterns have given one directory
				continue
			}
			at := len(text)
			if text, err = to.AppendLine(text, rec); err != nil {
				return heads, err
			}
			heads = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint16(heads, index), uint32(len(text)-at))
		}
	}
	r.text = text
	return heads, nil
}

func hasPlace(heads []byte, index uint16) bool {
	for head := range slices.Chunk(heads, lineHead) {
		if place, _ := nextLine(head); place == int(index) {
			return true
		}
	}
	return false
}

func (r *router) place(i, d int, rec record.Record) (uint16, error) {
	dir := &r.routes.Routes[i].Dirs[d]
	key := dir.Key(rec, &r.key)
	if len(key) > 16 || cap(key) < 16 {
		return r.find(i, d, key, rec)
	}
	// Whole words are read and cut to size, since a branch by the key's length could not be foreseen.
	size, order := uint(8*len(key)), binary.LittleEndian
	low, high := order.Uint64(key[:8])&(1<<size-1), order.Uint64(key[8:16])&(1<<(max(size, 64)-64)-1)
	recent := &r.recent[(low+high*31+uint64(i*8+d))*0x9e3779b97f4a7c15>>(64-recentBits)]
	if recent.dir == dir && recent.key[0] == low && recent.key[1] == high && int(recent.length) == len(key) {
		return recent.index, nil
	}
	index, err := r.find(i, d, key, rec)
	if err == nil {
		*recent = recentPlace{dir, [2]uint64{low, high}, uint8(len(key)), index}
	}
	return index, err
}

func (r *router) find(i, d int, key []byte, rec record.Record) (uint16, error) {
	to := r.routes.Routes[i]
	if r.known[i] == nil {
		for range to.Dirs {
			r.known[i] = append(r.known[i], map[string]uint16{})
		}
	}
	if index, known := r.known[i][d][string(key)]; known {
		return index, nil
	}
	path, err := to.Dirs[d].Path(rec)
	if err != nil {
		return 0, err
	}
	index, err := r.places.index(place{to, path})
	if err == nil {
		r.known[i][d][string(key)] = index
	}
	return index, err
}
