package format

import (
	"errors"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/step"
)

// totalled lists the names of the fields whose sums the trailer gives.
func (f *Format) totalled() []string {
	t := f.spec.Trailer
	if t == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(t.Totals))
}

func (f *Format) setTotals() error {
	for _, name := range f.totalled() {
		field, known := f.schema.Field(name)
		made := slices.ContainsFunc(f.kinds, func(k *kind) bool { return k.program != nil && slices.Contains(k.program.Fields, field) })
		if !known || !made || !f.schema.Kind(field).IsNumber() {
			return step.Problemf(f.path("trailer", "totals", name), "must be one of the format's fields, and a number")
		}
		f.totals = append(f.totals, field)
	}
	return nil
}

func (f *Format) trailerInputs() (inputs []step.Input) {
	t, decode := f.spec.Trailer, ""
	if f.spec.BER != nil {
		decode = "integer"
	}
	if t != nil && t.Count != "" {
		inputs = append(inputs, step.Input{Address: t.Count, Decode: decode, Field: "count"})
	}
	for _, name := range f.totalled() {
		inputs = append(inputs, step.Input{Address: t.Totals[name], Decode: decode, Field: name})
	}
	return inputs
}

// end checks a file that has ended against its trailer's count, and notes the totals.
func (r *Reader) end(err error) error {
	if !errors.Is(err, io.EOF) || r.file.trailer == nil {
		return classify(err)
	}
	f := r.file.format
	figures := make([][]byte, r.file.figures)
	if err := r.file.trailer(&raw{data: r.framer.trailer(), converter: f.converter(&r.file.head)}, figures); err != nil {
		return faultf(Malformed, "the trailer %v", err)
	}
	if len(figures[0]) == 0 && r.records == 0 && f.spec.BER != nil && f.spec.BER.Empty != "" {
		return io.EOF
	}
	if r.tally.stated = figures[len(figures)-len(f.totals):]; f.spec.Trailer.Count == "" {
		return io.EOF
	}
	switch count, err := record.Parse(record.Integer, figures[0]); {
	case err != nil || count.Kind == record.Empty:
		return faultf(WrongCount, "the trailer has %.40q where its count should be", figures[0])
	case count.Int != r.records+int64(f.spec.Trailer.Plus):
		return faultf(WrongCount, "the trailer counts %d records, and the file has %d", count.Int-int64(f.spec.Trailer.Plus), r.records)
	}
	return io.EOF
}

// A tally adds up a file's records for the totals in its trailer. Decoders share it.
type tally struct {
	// stated has the totals as the trailer writes them.
	stated [][]byte

	mu   sync.Mutex
	sums map[record.Field]sum
}

type sum struct {
	record.Value
	// short says that some record's share is not known.
	short bool
}

// add counts records that have been decoded.
func (t *tally) add(f *file, slots []slot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sums == nil {
		t.sums = map[record.Field]sum{}
	}
	for _, field := range f.format.totals {
		total := t.sums[field]
		for i := range slots {
			share, known := slots[i].share(f, field)
			if more, err := record.Add(total.Value, share); known && err == nil {
				total.Value = more
			} else {
				total.short = true
			}
		}
		t.sums[field] = total
	}
}

// forgetTotals empties the totalled fields, so that a record which is rejected on the way to them does
// not show those of the last.
func (s *slot) forgetTotals(f *file) {
	for i, k := range f.kinds {
		for _, field := range f.format.totals {
			if k.program != nil {
				s.states[i].Record[field] = k.constants.Record[field]
			}
		}
	}
}

func (s *slot) share(f *file, field record.Field) (share record.Value, known bool) {
	if s.kind < 0 || f.kinds[s.kind].program == nil {
		return share, false
	}
	share = s.states[s.kind].Record[field]
	return share, s.outcome != Rejected || share.Kind.IsNumber()
}

// verify lets a sum fall short of its total only by the records that cannot be read.
func (t *tally) verify(f *Format) error {
	for i, written := range t.stated {
		name, found := f.schema.Name(f.totals[i]), t.sums[f.totals[i]]
		stated, err := record.Parse(record.Decimal, written)
		if err != nil || stated.Kind == record.Empty {
			return faultf(WrongCount, "the trailer has %.40q where its total of %s should be", written, name)
		}
		if found.Kind == record.Empty {
			found.Value = record.IntValue(0)
		}
		if excess := record.Compare(found.Value, stated); excess > 0 || excess < 0 && !found.short {
			return faultf(WrongCount, "the trailer's total of %s is %s, and the records add up to %s; to take the file all the same, take %[1]s out of its format's `trailer.totals`", name, &stated, &found.Value)
		}
	}
	return nil
}
