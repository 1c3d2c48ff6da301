package step

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/table"
)

// A Program makes the records of one kind. Any number of goroutines may run it, each with its State.
type Program struct {
	// Inputs and HeaderInputs are what the program wants from each record and once a file.
	Inputs, HeaderInputs []Input
	HeaderMaps           []HeaderMap
	// Fields lists the fields that it sets.
	Fields []record.Field

	// once makes the fields that are the same throughout a file, and each makes the others. Both put
	// a field after those that it is made from.
	once, each []op
	lookups    int
	// search, if set, is the table of the first look-up, by is its key, and early the number of ops in
	// each that come before it.
	search *table.Table
	by     record.Field
	early  int
}

// An op makes one field, or tests whether the record is dropped.
type op struct {
	field record.Field
	name  string
	// input is the index of the one input that is the source, or -1.
	input  int
	source change
	// texts run on a value that is not empty. Then fallback takes the place of an empty one, and the
	// conversions and checks in steps run on the result.
	texts    []change
	fallback record.Value
	steps    []change
	required bool

	drop Test
	// bare is the field's kind if it takes one input with no step but to become text, or an integer
	// that may be 0 or more. Most fields do, and are spared the calls.
	bare record.Kind
}

// A change sets or alters a value. One that fails leaves the value as it was, for the reason to show.
type change func(s *State, v *record.Value) error

// A File holds what a Program has worked out from a file's name and header.
type File struct {
	// Record has the fields that are the same in all the file's records.
	Record record.Record
	name   []byte
	maps   []map[string][]byte
}

// A State is the memory of a Program that runs on the records of one file.
type State struct {
	Record record.Record
	// Inputs is to be filled before each Begin.
	Inputs [][]byte

	file *File
	// rows holds the outcome of each look-up, which several fields may share.
	rows []table.Row
	// buffer holds the texts that steps have made for this record.
	buffer []byte
}

// Start works out the fields that come from a file's name and header. The values are those of
// HeaderInputs and HeaderMaps.
func (p *Program) Start(schema *record.Schema, name string, header [][]byte, maps []map[string][]byte) (*File, error) {
	f := &File{Record: make(record.Record, schema.Len()), name: []byte(name), maps: maps}
	f.Record[record.File] = record.TextValue(f.name)
	s := State{Record: f.Record, Inputs: header, file: f, rows: make([]table.Row, p.lookups)}
	_, err := s.run(p.once)
	return f, err
}

// Reset prepares s for the records of a file.
func (p *Program) Reset(s *State, f *File) {
	s.file, s.Record = f, append(s.Record[:0], f.Record...)
	s.Inputs = slices.Grow(s.Inputs[:0], len(p.Inputs))[:len(p.Inputs)]
	s.rows = slices.Grow(s.rows[:0], p.lookups)[:p.lookups]
}

// Begin, Search and Finish make s.Record from s.Inputs, unless the record is dropped on the way. An error
// is the reason to reject it.
func (p *Program) Begin(s *State, position int64) (dropped bool, err error) {
	s.buffer = s.buffer[:0]
	s.Record[record.Position].SetInt(position)
	return s.run(p.each[:p.early])
}

// Search looks up to table.Together records up in the first table, which is quicker than one by one.
func (p *Program) Search(states []*State) {
	if p.search == nil {
		return
	}
	var keys [table.Together][]byte
	var rows [table.Together]table.Row
	for i, s := range states {
		keys[i] = s.text(&s.Record[p.by])
	}
	p.search.FindAll(keys[:len(states)], rows[:len(states)])
	for i, s := range states {
		s.rows[0] = rows[i]
	}
}

// Finish follows Search.
func (p *Program) Finish(s *State) (dropped bool, err error) { return s.run(p.each[p.early:]) }

var errMissing = errors.New("is missing")

func (s *State) run(ops []op) (dropped bool, err error) {
	fields, inputs := s.Record, s.Inputs
	for i := range ops {
		o := &ops[i]
		v := &fields[o.field]
		switch {
		case o.input >= 0:
			text := inputs[o.input]
			if o.bare == record.Integer {
				if n, ok := record.Digits(text); ok {
					v.SetInt(n)
					continue
				}
			}
			if v.SetText(text); o.bare == record.Text && len(text) > 0 {
				continue
			}
		case o.drop != nil:
			if dropped, err := o.drop(fields); dropped || err != nil {
				return dropped, err
			}
			continue
		default:
			if err := o.source(s, v); err != nil {
				return false, &FieldError{Field: o.name, Cause: err}
			}
		}
		for _, step := range o.texts {
			if v.Kind != record.Empty {
				if err := step(s, v); err != nil {
					return false, &FieldError{o.name, v.String(), err}
				}
			}
		}
		if v.Kind == record.Empty {
			if *v = o.fallback; o.required && o.fallback.Kind == record.Empty {
				return false, &FieldError{Field: o.name, Cause: errMissing}
			}
			continue
		}
		for _, step := range o.steps {
			if err := step(s, v); err != nil {
				return false, &FieldError{o.name, v.String(), err}
			}
		}
	}
	return false, nil
}

// A FieldError is the reason why a field could not be made.
type FieldError struct {
	Field, Value string
	Cause        error
}

func (f *FieldError) Error() string {
	if f.Value == "" {
		return fmt.Sprintf("%s %v", f.Field, f.Cause)
	}
	return fmt.Sprintf("%s %.60q %v", f.Field, f.Value, f.Cause)
}

// Summary returns the reason without any text of the record.
func (f *FieldError) Summary() string {
	if _, quotes := errors.AsType[exprError](f.Cause); quotes {
		return f.Field + " fails"
	}
	return fmt.Sprintf("%s %v", f.Field, f.Cause)
}

// keep makes v the text that has been appended to the buffer since start.
func (s *State) keep(v *record.Value, start int) { v.SetText(s.buffer[start:]) }

// text returns a value as text.
func (s *State) text(v *record.Value) []byte {
	if v.Kind == record.Text {
		return v.Text
	}
	start := len(s.buffer)
	s.buffer = v.Append(s.buffer)
	return s.buffer[start:]
}
