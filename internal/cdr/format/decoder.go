package format

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/step"
	"github.com/sidingdb/siding/internal/cdr/table"
	"github.com/sidingdb/siding/internal/cdr/text"
)

// An Outcome is what becomes of a record.
type Outcome uint8

// The outcomes.
const (
	undecided Outcome = iota
	Accepted
	Rejected
	Filtered
)

func (o Outcome) String() string {
	return [...]string{"undecided", "accepted", "rejected", "filtered"}[o]
}

// A Rejection is a record kept whole, with its place in its file.
type Rejection struct {
	// Position counts records from 1, and Line a text file's lines. Offset counts decompressed bytes from 0.
	Position int64  `json:"position"`
	Line     int64  `json:"line,omitempty"`
	Offset   int64  `json:"offset"`
	Reason   string `json:"reason,omitempty"`
	Data     []byte `json:"data"`
}

// A Decoder turns the records of blocks into standard records. It is for one goroutine, and its zero
// value is ready for Reset.
type Decoder struct {
	block *Block
	file  *file
	// at is the index of the current record, and slot its place in slots.
	at int
	*slot
	slots [together]slot
}

// together is how many records are decoded at once, for the sake of step.Program.Search.
const together = table.Together

// A slot holds one record while it is decoded and used.
type slot struct {
	raw raw
	// states has one for each of the file's kinds, which keeps that kind's constants in its record.
	states []step.State
	// kind is the index of the record's kind, or -1.
	kind    int
	outcome Outcome
	reason  error
	chosen  [1][]byte
}

// Reset starts on a block, which must not change while the decoder is in use.
func (d *Decoder) Reset(b *Block) {
	ascii, plain := text.IsASCII(b.data), false
	if ascii && b.file != nil {
		syntax, isDelimited := b.file.format.syntax.(*delimited)
		plain = isDelimited && syntax.dialect.Plain(b.data)
	}
	for i := range d.slots {
		if d.slots[i].raw.ascii, d.slots[i].raw.plain = ascii, plain; d.file != b.file && b.file != nil {
			d.slots[i].reset(b.file)
		}
	}
	d.block, d.file, d.at = b, cmp.Or(b.file, d.file), -1
}

func (s *slot) reset(f *file) {
	s.raw.converter = f.format.converter(&f.head)
	s.states = slices.Grow(s.states[:0], len(f.kinds))[:len(f.kinds)]
	for i, k := range f.kinds {
		if k.program != nil {
			k.program.Reset(&s.states[i], k.constants)
		}
	}
}

// Next moves to the next record, and reports whether there is one.
func (d *Decoder) Next() bool {
	if d.at+1 >= len(d.block.records) {
		return false
	}
	if d.at++; d.at%together == 0 {
		for i := range d.ahead() {
			s := &d.slots[i]
			s.raw.load(d.block.bytes(d.at + i))
			s.outcome, s.reason, s.kind = undecided, nil, -1
		}
		if d.block.tally != nil {
			d.count(d.ahead())
		}
	}
	d.slot = &d.slots[d.at%together]
	return true
}

// count decodes records for the trailer's totals, whether or not they are asked for.
func (d *Decoder) count(slots []slot) {
	for i := range slots {
		slots[i].forgetTotals(d.file)
	}
	d.decode(slots)
	d.block.tally.add(d.file, slots)
}

// ahead returns the slots of the current record and of those that are loaded after it.
func (d *Decoder) ahead() []slot {
	slots := d.slots[d.at%together:]
	return slots[:min(len(slots), len(d.block.records)-d.at)]
}

// Raw returns the record's bytes, without a line break or a container's header.
func (d *Decoder) Raw() []byte { return d.raw.data }

// Position returns the record's place in its file, from 1.
func (d *Decoder) Position() int64 { return d.block.records[d.at].position }

// Offset returns where the record starts in the decompressed file.
func (d *Decoder) Offset() int64 { return d.block.Offset(d.at) }

// Outcome decodes the record, if that has not been done.
func (d *Decoder) Outcome() Outcome {
	if d.outcome == undecided {
		d.decode(d.ahead())
	}
	return d.outcome
}

func (d *Decoder) decode(slots []slot) {
	for i := range slots {
		slots[i].settle(slots[i].begin(d.file, d.block.records[d.at+i].position))
	}
	var begun [together]*step.State
	for k := range d.file.kinds {
		states := begun[:0]
		for i := range slots {
			if s := &slots[i]; s.outcome == Accepted && s.kind == k {
				states = append(states, &s.states[k])
			}
		}
		if len(states) > 0 {
			d.file.kinds[k].program.Search(states)
		}
	}
	for i := range slots {
		if s := &slots[i]; s.outcome == Accepted {
			s.settle(d.file.kinds[s.kind].program.Finish(&s.states[s.kind]))
		}
	}
}

func (s *slot) settle(dropped bool, reason error) {
	switch {
	case reason != nil:
		s.outcome, s.reason = Rejected, reason
	case dropped:
		s.outcome = Filtered
	default:
		s.outcome = Accepted
	}
}

var errUnlisted = errors.New("is not one that the format lists")

func (s *slot) begin(f *file, position int64) (dropped bool, err error) {
	s.kind = f.format.otherwise
	if f.choose != nil {
		if err := f.choose(&s.raw, s.chosen[:]); err != nil {
			s.kind = -1
			return false, err
		}
		if i, ok := f.format.byValue[string(s.chosen[0])]; ok {
			s.kind = i
		} else if s.kind < 0 {
			return false, &step.FieldError{Field: "the kind", Value: string(s.chosen[0]), Cause: errUnlisted}
		}
	}
	k, state := &f.kinds[s.kind], &s.states[s.kind]
	if k.program == nil {
		return true, nil
	}
	if err := k.pick(&s.raw, state.Inputs); err != nil {
		clear(state.Inputs)
		return false, err
	}
	return k.program.Begin(state, position)
}

// Record returns a record that was accepted. It must not be changed, and is valid until Next.
func (d *Decoder) Record() record.Record { return d.states[d.kind].Record }

// Rejection returns a copy of the record, with the reason if it was rejected.
func (d *Decoder) Rejection() Rejection {
	r := d.block.Rejection(d.at)
	if d.reason != nil {
		r.Reason = d.reason.Error()
	}
	return r
}

// Misshapen reports whether a record was rejected before any field was made of it.
func (d *Decoder) Misshapen() bool {
	if d.Outcome() != Rejected {
		return false
	}
	_, inField := errors.AsType[*step.FieldError](d.reason)
	return !inField || d.kind < 0
}

// Fault returns why a record was rejected, in one of a few forms that have none of its text.
func (d *Decoder) Fault() string {
	if fault, ok := errors.AsType[*step.FieldError](d.reason); ok {
		return fault.Summary()
	}
	if fault, ok := errors.AsType[separatorError](d.reason); ok {
		return "has the wrong width" + fault.hint
	}
	if _, ok := errors.AsType[widthError](d.reason); ok {
		return "has the wrong width"
	}
	return "is not in the format's syntax or encoding"
}

// AppendIdentity appends bytes that are equal for two accepted records only if one repeats the other:
// the format's family and the values of its identity. If it has none, or one of them is empty, the whole
// record stands in. Hashes of these bytes are stored, so their form must not change.
func (d *Decoder) AppendIdentity(dst []byte) []byte {
	dst = append(append(dst, d.file.format.family...), 0)
	start, r := len(dst), d.Record()
	for _, f := range d.file.kinds[d.kind].identity {
		switch v := &r[f]; v.Kind {
		case record.Empty:
			return append(append(dst[:start], 'r'), d.raw.data...)
		case record.Text:
			dst = append(binary.AppendUvarint(append(dst, 't'), uint64(len(v.Text))), v.Text...)
		case record.Time:
			dst = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(append(dst, 'w'), uint64(v.Int)), uint32(v.Nanos))
		default:
			dst = binary.LittleEndian.AppendUint64(append(dst, 'n', v.Scale), uint64(v.Int))
		}
	}
	if len(dst) == start {
		return append(append(dst, 'r'), d.raw.data...)
	}
	return dst
}

// A Reading is how one field of a record was read.
type Reading struct {
	Field string `json:"field"`
	// From is the place in the record that the field has its value from, and Input what stood there.
	From  string `json:"from,omitempty"`
	Input string `json:"input,omitempty"`
	// Value is only given for a record that was accepted.
	Value string `json:"value,omitempty"`
}

// Explain returns the name of the record's kind, and how its fields were read.
func (d *Decoder) Explain() (kind string, readings []Reading) {
	accepted := d.Outcome() == Accepted
	if d.kind < 0 {
		return "", nil
	}
	k, s := d.file.kinds[d.kind], &d.states[d.kind]
	if k.program == nil {
		return k.name, nil
	}
	for _, f := range slices.Sorted(slices.Values(k.program.Fields)) {
		r := Reading{Field: d.file.format.schema.Name(f)}
		for i, input := range k.program.Inputs {
			if input.Field == r.Field && r.Input == "" {
				r.From, r.Input = input.Address, string(s.Inputs[i])
			}
		}
		if accepted {
			r.Value = s.Record[f].String()
		}
		if accepted || r.Input != "" {
			readings = append(readings, r)
		}
	}
	return k.name, readings
}
