package view

import (
	"slices"
	"strings"
)

// A Descriptor tells readers how a view is keyed. The mirror of each source publishes one in the
// Directory, and readers go by their sum.
type Descriptor struct {
	Format  int    `json:"format"`
	Product string `json:"product"`
	Name    string `json:"name"`
	// Sources feed the view. A slot is complete when it has the view's Mark for each.
	Sources []string `json:"sources"`
	// Source is the one that a descriptor speaks for, if there are several.
	Source string `json:"source,omitempty"`
	// Layout changes with the meaning of keys, fields or pointers. A slot can be read by this
	// descriptor only if its Mark has the same layout. It is empty until the table has been found.
	Layout     string   `json:"layout"`
	Key        []Column `json:"key"`
	PrimaryKey []Column `json:"primary_key"`
	Lookups    []Column `json:"lookups"`
	// State and Reason are for people and for readiness probes. Reads go by the slots' marks.
	State  State  `json:"state"`
	Reason string `json:"reason,omitempty"`
	// Relisted says that the source's rows await a load because the list of sources has changed.
	Relisted bool `json:"relisted,omitempty"`
}

// By returns the descriptor as one of the given sources would publish it.
func (d Descriptor) By(source string, sources []string) Descriptor {
	if d.Source, d.Sources = source, sources; len(sources) == 1 {
		d.Source = ""
	}
	return d
}

// Author names the source whose mirror published the descriptor.
func (d Descriptor) Author() string {
	if len(d.Sources) == 1 {
		return d.Sources[0]
	}
	return d.Source
}

// Field returns the descriptor's place in the Directory.
func (d Descriptor) Field() string { return strings.TrimSuffix(d.Name+":"+d.Source, ":") }

// sum returns the descriptor of a view from those of its sources. It is as bad as the worst.
func sum(parts []Descriptor) *Descriptor {
	d := parts[0]
	if len(parts) == 1 && d.Source == "" {
		return &d
	}
	d.Source, d.State, d.Reason = "", Ready, ""
	worsen := func(state State, reason string) {
		if d.State == Ready || d.State == Loading && state == Stopped {
			d.State, d.Reason = state, reason
		}
	}
	for _, p := range parts {
		switch {
		case !slices.Equal(p.Sources, d.Sources):
			d.Layout = ""
			worsen(Loading, "its list of sources is changing")
		case p.State != Ready:
			worsen(p.State, "source "+p.Source+": "+p.Reason)
		}
		if first := parts[0]; p.Layout != first.Layout && p.Layout != "" && first.Layout != "" && p.State == Ready && first.State == Ready {
			worsen(Stopped, "the sources "+first.Source+" and "+p.Source+" differ in the names or types of its key, primary key or lookup columns")
		}
	}
	for _, source := range d.Sources {
		if !slices.ContainsFunc(parts, func(p Descriptor) bool { return p.Author() == source }) {
			worsen(Loading, "source "+source+" has not been reached yet")
		}
	}
	return &d
}

// A Column is a column whose values stand in key names or fields. A value is spelled there as in
// the row's JSON: a string without its quotes and escapes, anything else as its JSON text.
type Column struct {
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// Labels lists the values of an Enum in their order.
	Labels []string `json:"labels,omitempty"`
	// Scale is the number of digits that zeros fill the fraction of a Number up to. Keys and fields
	// have no zeros past those, even if the JSON does, so that equal numbers are spelled alike.
	Scale int `json:"scale,omitempty"`
}

// A Kind says how a column's values compare.
type Kind string

// The kinds of column.
const (
	// Text values are ordered by their bytes.
	Text Kind = "text"
	// Padded values are Text whose trailing spaces mean nothing. Keys and fields leave them out.
	Padded Kind = "padded"
	// Number values are ordered by magnitude.
	Number Kind = "number"
	// UUID values are Text in lower case.
	UUID Kind = "uuid"
	// Enum values are ordered as the column's Labels.
	Enum Kind = "enum"
)

// A State says whether a view can be served.
type State string

// The states of a view.
const (
	// Loading means that some slots are incomplete and are being filled.
	Loading State = "loading"
	// Ready means that every slot is complete.
	Ready State = "ready"
	// Stopped means that the table cannot be followed until a person acts.
	Stopped State = "stopped"
)
