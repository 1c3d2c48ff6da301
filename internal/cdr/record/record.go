// Package record is the standard call record: what every input format is turned into, and what every
// output picks its columns from.
package record

import (
	"fmt"
	"slices"
)

// A Field is a place in a Record. The standard fields have the same places in every Schema.
type Field int

// The standard fields.
const (
	Type Field = iota
	Subtype
	Served
	Other
	IMSI
	IMEI
	Start
	Duration
	Up
	Down
	Volume
	Region
	Element
	FileSequence
	File
	Position

	// Standard is the number of standard fields.
	Standard
)

// A Record holds a value for each field of a Schema.
type Record []Value

// A Schema names the fields of records: the standard ones, and then those that formats add.
type Schema struct {
	names []string
	kinds []Kind
}

// NewSchema returns a schema of the standard fields.
func NewSchema() *Schema {
	standard := [Standard]struct {
		name string
		kind Kind
	}{
		Type:         {"type", Text},
		Subtype:      {"subtype", Text},
		Served:       {"served", Text},
		Other:        {"other", Text},
		IMSI:         {"imsi", Text},
		IMEI:         {"imei", Text},
		Start:        {"start", Time},
		Duration:     {"duration", Integer},
		Up:           {"up", Integer},
		Down:         {"down", Integer},
		Volume:       {"volume", Integer},
		Region:       {"region", Text},
		Element:      {"element", Text},
		FileSequence: {"file_sequence", Integer},
		File:         {"file", Text},
		Position:     {"position", Integer},
	}
	s := &Schema{}
	for _, field := range standard {
		s.names, s.kinds = append(s.names, field.name), append(s.kinds, field.kind)
	}
	return s
}

// Add returns the field of a name, and adds it if it is new. A name has one kind.
func (s *Schema) Add(name string, kind Kind) (Field, error) {
	f, ok := s.Field(name)
	if !ok {
		s.names, s.kinds = append(s.names, name), append(s.kinds, kind)
		return Field(len(s.names) - 1), nil
	}
	if s.kinds[f] != kind {
		return f, fmt.Errorf("is %s here and %s elsewhere; give both the same `as`, or one another name", kind, s.kinds[f])
	}
	return f, nil
}

// Field finds a field by its name.
func (s *Schema) Field(name string) (Field, bool) {
	i := slices.Index(s.names, name)
	return Field(i), i >= 0
}

func (s *Schema) Name(f Field) string { return s.names[f] }

// Kind returns the kind of a field's values, where they are not empty.
func (s *Schema) Kind(f Field) Kind { return s.kinds[f] }

// Names lists the fields in their order.
func (s *Schema) Names() []string { return slices.Clone(s.names) }

func (s *Schema) Len() int { return len(s.names) }
