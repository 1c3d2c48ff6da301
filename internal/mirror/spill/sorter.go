package spill

import (
	"cmp"
	"hash/maphash"
	"slices"
)

const (
	// Runs start small, so that a modest table needs little memory, and grow, so that a huge one
	// does not need too many read buffers for its merge.
	firstRunSize = 4 << 20
	maxRunSize   = 32 << 20

	// An entry of a run's index is the record's rank above its number. The rank is the slot above
	// a hash of the key: sorting by it groups keys without comparing them, except on a tie.
	numberBits = 26
	hashBits   = 24
)

// A Sorter takes records in any order and gives them back in order of slot, with those of one key
// together. Its memory does not depend on how many there are, nor on how many share a key.
type Sorter struct {
	// ByField has a key's records come in order of field, and those of a field in order of kind. It
	// must be set before any is added.
	ByField bool

	seed    maphash.Seed
	runSize int
	filling *run
	// spare holds the other run. While it is being written out, its writer owns file and runs.
	spare chan *run
	file  file
	runs  []extent
	// long holds the long values.
	long file
}

// A run is as many records as are sorted at once.
type run struct {
	data, sorted   []byte
	index, scratch []uint64
	// starts says where in data each record starts, and places where it goes in sorted.
	starts, places []uint32
	err            error
}

// NewSorter returns a Sorter that spills into dir.
func NewSorter(dir string) *Sorter {
	s := &Sorter{seed: maphash.MakeSeed(), runSize: firstRunSize, filling: &run{}, spare: make(chan *run, 1), file: file{dir: dir}, long: file{dir: dir}}
	s.spare <- &run{}
	return s
}

func (s *Sorter) rank(r *Record) uint64 {
	return uint64(r.Slot)<<hashBits | maphash.Bytes(s.seed, r.Key)>>(64-hashBits)
}

// Add copies a record.
func (s *Sorter) Add(r *Record) (err error) {
	if len(r.Value) >= LongValue {
		if r, err = s.setApart(r); err != nil {
			return err
		}
	}
	if n := len(s.filling.data); n > 0 && n+r.size() > s.runSize {
		if err := s.spill(); err != nil {
			return err
		}
	}
	run := s.filling
	if r.size() > cap(run.data)-len(run.data) {
		// append's smaller steps would leave four times the first run behind as garbage.
		run.data = append(make([]byte, 0, min(2*cap(run.data), s.runSize)+r.size()), run.data...)
	}
	run.index = append(run.index, s.rank(r)<<numberBits|uint64(len(run.index)))
	run.starts = append(run.starts, uint32(len(run.data)))
	run.data = r.appendTo(run.data)
	return nil
}

// spill writes the full run in the background, so that the source is not kept waiting.
func (s *Sorter) spill() error {
	next := <-s.spare
	if next.err != nil {
		s.spare <- next
		return next.err
	}
	if len(s.runs)%64 == 63 {
		s.runSize = min(2*s.runSize, maxRunSize)
	}
	next.data, next.index, next.starts = slices.Grow(next.data[:0], s.runSize), next.index[:0], next.starts[:0]
	full := s.filling
	s.filling = next
	go func() {
		full.err = s.write(full)
		s.spare <- full
	}()
	return nil
}

func (s *Sorter) write(r *run) error {
	from := s.file.size
	if err := s.file.write(r.arrange(s.ByField)); err != nil {
		return err
	}
	s.runs = append(s.runs, extent{from, s.file.size})
	return nil
}

// arrange returns the run's records in order. It reads them in turn and writes each to its place,
// since a scattered write, unlike a scattered read, does not stall the processor.
func (r *run) arrange(byField bool) []byte {
	r.sort(byField)
	r.starts = append(r.starts, uint32(len(r.data)))
	r.places = slices.Grow(r.places[:0], len(r.index))[:len(r.index)]
	var place uint32
	for _, entry := range r.index {
		n := entry % (1 << numberBits)
		r.places[n], place = place, place+r.starts[n+1]-r.starts[n]
	}
	r.sorted = slices.Grow(r.sorted[:0], cap(r.data))[:len(r.data)]
	for n, place := range r.places {
		copy(r.sorted[place:], r.data[r.starts[n]:r.starts[n+1]])
	}
	return r.sorted
}

func (r *run) record(entry uint64) []byte { return r.data[r.starts[entry%(1<<numberBits)]:] }

// sort orders the index by rank, with a radix sort, and then each tie by its records.
func (r *run) sort(byField bool) {
	const digitBits = 10
	r.scratch = slices.Grow(r.scratch[:0], len(r.index))[:len(r.index)]
	for shift := numberBits; shift < 64; shift += digitBits {
		var starts [1 << digitBits]int
		for _, entry := range r.index {
			starts[entry>>shift%(1<<digitBits)]++
		}
		total := 0
		for digit, n := range starts {
			starts[digit], total = total, total+n
		}
		for _, entry := range r.index {
			digit := entry >> shift % (1 << digitBits)
			r.scratch[starts[digit]] = entry
			starts[digit]++
		}
		r.index, r.scratch = r.scratch, r.index
	}
	for from, to := 0, 1; from < len(r.index); from, to = to, to+1 {
		for to < len(r.index) && r.index[to]>>numberBits == r.index[from]>>numberBits {
			to++
		}
		if to-from > 1 {
			slices.SortFunc(r.index[from:to], func(a, b uint64) int {
				var x, y Record
				x.decode(r.record(a))
				y.decode(r.record(b))
				return cmp.Or(x.compare(&y, byField), cmp.Compare(a, b))
			})
		}
	}
}

// Close frees the Sorter's files.
func (s *Sorter) Close() {
	<-s.spare
	s.file.close()
	s.long.close()
}
