package spill

import "encoding/binary"

// LongValue is the size from which a Sorter keeps a value out of its runs. There it would be copied
// twice, and the merge, which holds a record of every run, could have a whole table in memory.
const LongValue = 32 << 10

// setApart writes a record's value to a file, and returns the record that stands for it.
func (s *Sorter) setApart(r *Record) (*Record, error) {
	place := binary.LittleEndian.AppendUint64(nil, uint64(s.long.size))
	place = binary.LittleEndian.AppendUint32(place, uint32(len(r.Value)))
	return &Record{Slot: r.Slot, Kind: r.Kind | apart, Key: r.Key, Field: r.Field, Value: place}, s.long.write(r.Value)
}

// bringBack undoes setApart.
func (s *Sorter) bringBack(r *Record) (*Record, error) {
	value := make([]byte, binary.LittleEndian.Uint32(r.Value[8:]))
	err := s.long.readAt(value, int64(binary.LittleEndian.Uint64(r.Value)))
	return &Record{Slot: r.Slot, Kind: r.Kind &^ apart, Key: r.Key, Field: r.Field, Value: value}, err
}
