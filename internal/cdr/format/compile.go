package format

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/step"
	"github.com/sidingdb/siding/internal/cdr/table"
	"github.com/sidingdb/siding/internal/cdr/text"
)

// BusinessTypes lists the values of a record's type.
func BusinessTypes() []string { return []string{"voice", "sms", "data", "vas"} }

// A Set is compiled formats with their tables. Any number of goroutines may use it.
type Set struct {
	schema *record.Schema
	// formats is in the order of their names.
	formats []*Format
}

// Schema returns the fields of the records of all the formats.
func (s *Set) Schema() *record.Schema { return s.schema }

// Format finds a format by its name, or returns nil.
func (s *Set) Format(name string) *Format {
	if i := slices.IndexFunc(s.formats, func(f *Format) bool { return f.name == name }); i >= 0 {
		return s.formats[i]
	}
	return nil
}

// A Format is a compiled Spec.
type Format struct {
	name    string
	family  string
	spec    Spec
	schema  *record.Schema
	matcher matcher
	syntax  syntax
	types   []string

	encoding   text.Encoding
	maxRecord  int
	maxContent int64

	kinds []*kind
	// byValue holds indexes in kinds, and otherwise that of the kind for other values, or -1.
	byValue   map[string]int
	otherwise int
	// totals are the fields whose sums the trailer gives.
	totals []record.Field
}

func (f *Format) Name() string { return f.name }

// Types lists the business types that the format's records may have.
func (f *Format) Types() []string { return f.types }

// path returns the dotted path of one of the format's settings.
func (f *Format) path(setting ...string) string {
	return strings.Join(append([]string{"formats", f.name}, setting...), ".")
}

type kind struct {
	name  string
	shape Shape
	// program is nil if the kind's records are filtered out.
	program  *step.Program
	identity []record.Field
	// path gives the path of a field's setting.
	path func(field string) string
}

// Compile checks and prepares formats. Its error joins a step.Problem for each fault.
func Compile(specs map[string]Spec, tables map[string]*table.Table) (*Set, error) {
	s := &Set{schema: record.NewSchema()}
	var errs []error
	var unmatched []string
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		f := &Format{name: name, family: cmp.Or(specs[name].Family, name), schema: s.schema, byValue: map[string]int{}, otherwise: -1}
		s.formats, errs = append(s.formats, f), append(errs, f.compile(specs[name], tables))
		if f.matcher.tests() == 0 {
			unmatched = append(unmatched, name)
		}
	}
	if len(specs) == 0 {
		errs = append(errs, step.Problemf("formats", "needs at least one format"))
	}
	if len(unmatched) > 1 && errors.Join(errs...) == nil {
		errs = append(errs, step.Problemf("formats."+unmatched[1], "needs a match, such as `match: {name: \"*.csv\"}`: %s already takes the files that no format matches", unmatched[0]))
	}
	if err := errors.Join(distinct(nil, errs)...); err != nil {
		return nil, err
	}
	return s, nil
}

// distinct flattens errors and drops repeats: a fault in a field is met again by each that needs it.
func distinct(found, errs []error) []error {
	for _, err := range errs {
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			found = distinct(found, joined.Unwrap())
		} else if err != nil && !slices.Contains(found, err) {
			found = append(found, err)
		}
	}
	return found
}

func (f *Format) compile(spec Spec, tables map[string]*table.Table) (err error) {
	if f.spec, err = spec.expand(); err != nil {
		return step.Problemf(f.path("use"), "%v", err)
	}
	if f.encoding, err = text.FindEncoding(f.spec.Encoding); err != nil {
		return step.Problemf(f.path("encoding"), "%v", err)
	}
	if f.matcher, err = f.spec.Match.compile(); err != nil {
		return step.Problemf(f.path("match"), "%v", err)
	}
	if err := f.setLimits(); err != nil {
		return err
	}
	if err := f.setSyntax(); err != nil {
		return err
	}
	if err := f.addKinds(tables); err != nil {
		return err
	}
	if err := f.setTotals(); err != nil {
		return err
	}
	slices.Sort(f.types)
	f.types = slices.Compact(f.types)
	// The places of values are checked by finding them in a file that is yet to come.
	_, err = f.locate(nil)
	return err
}

func (f *Format) setLimits() error {
	limits := cmp.Or(f.spec.Limits, &Limits{})
	length, err := humanize.ParseBytes(cmp.Or(limits.Record, "64KiB"))
	if err != nil || length < 64 || length > 16<<20 {
		return step.Problemf(f.path("limits", "record"), "must be a size from 64B to 16MiB")
	}
	size, err := humanize.ParseBytes(cmp.Or(limits.Decompressed, "1GiB"))
	if err != nil || size < 64<<10 || size > 1<<50 {
		return step.Problemf(f.path("limits", "decompressed"), "must be a size of at least 64KiB, such as 4GiB")
	}
	f.maxRecord, f.maxContent = int(length), int64(size)
	return nil
}

func (f *Format) addKinds(tables map[string]*table.Table) error {
	kinds := f.spec.Kinds
	switch {
	case len(kinds) == 0 && f.spec.Choose != "":
		return step.Problemf(f.path("choose"), "needs kinds to choose from")
	case len(kinds) == 0:
		kinds = map[string]Kind{"": {}}
	case f.spec.Choose == "" && f.spec.BER == nil:
		return step.Problemf(f.path("kinds"), "needs `choose`, the place in a record whose value the kinds list under `when`")
	}
	var errs []error
	for i, name := range slices.Sorted(maps.Keys(kinds)) {
		spec := kinds[name]
		if len(spec.When) == 0 {
			if f.otherwise >= 0 {
				errs = append(errs, step.Problemf(f.path("kinds", name), "needs `when`: %s already takes the records that no kind lists", f.kinds[f.otherwise].name))
			}
			f.otherwise = i
		}
		for _, value := range spec.When {
			if other, taken := f.byValue[value]; taken && other != i {
				errs = append(errs, step.Problemf(f.path("kinds", name, "when"), "%s also picks the kind %s", value, f.kinds[other].name))
			}
			f.byValue[value] = i
		}
		k := &kind{name: name, shape: spec.Shape, path: func(field string) string {
			if _, own := spec.Fields[field]; own {
				return f.path("kinds", name, "fields", field)
			}
			return f.path("fields", field)
		}}
		if f.kinds = append(f.kinds, k); !spec.Skip {
			errs = append(errs, f.program(k, Mapping{Subtype: name}.under(f.spec.Mapping).under(spec.Mapping), tables))
		}
	}
	return errors.Join(errs...)
}

// fields returns the mapping's fields, with its type and subtype among them.
func (m Mapping) fields() map[string]step.Field {
	fields := map[string]step.Field{}
	for name, value := range map[string]string{"type": m.Type, "subtype": m.Subtype} {
		if value != "" {
			fields[name] = step.Field{Value: value}
		}
	}
	maps.Copy(fields, m.Fields)
	return fields
}

// under returns m with top laid over it. A field is replaced whole, and filters add up.
func (m Mapping) under(top Mapping) Mapping {
	both := Mapping{Fields: m.fields(), Drop: slices.Concat(m.Drop, top.Drop), Identity: m.Identity}
	maps.Copy(both.Fields, top.fields())
	if top.Identity != nil {
		both.Identity = top.Identity
	}
	return both
}

func (f *Format) program(k *kind, m Mapping, tables map[string]*table.Table) (err error) {
	business, given := m.Fields["type"]
	if business.Value != "" {
		business.OneOf = []string{business.Value}
	} else if business.OneOf == nil {
		business.OneOf = possibleTypes(business)
	}
	if !given || slices.ContainsFunc(business.OneOf, func(t string) bool { return !slices.Contains(BusinessTypes(), t) }) {
		return step.Problemf(f.path("type"), "every record needs a business type: %s", strings.Join(BusinessTypes(), ", "))
	}
	business.Required = true
	m.Fields["type"], f.types = business, append(f.types, business.OneOf...)

	plan := step.Plan{
		Fields: m.Fields, Drop: m.Drop, Totalled: f.totalled(), Zone: f.spec.Zone, RepeatedTime: f.spec.RepeatedTime,
		Numbers: f.spec.Numbers, Tables: tables, Path: k.path, Root: f.path(),
	}
	if k.program, err = step.Compile(plan, f.schema); err != nil {
		return err
	}
	for _, name := range m.Identity {
		field, ok := f.schema.Field(name)
		if !ok || !slices.Contains(k.program.Fields, field) {
			return step.Problemf(f.path("identity"), "%s is not among the fields%s", name, k.of())
		}
		k.identity = append(k.identity, field)
	}
	return nil
}

// of names the kind at the end of a message.
func (k *kind) of() string {
	if k.name == "" {
		return ""
	}
	return fmt.Sprintf(" of the kind %s", k.name)
}

// possibleTypes lists the business types that a field can give.
func possibleTypes(field step.Field) []string {
	if field.Map == nil {
		return BusinessTypes()
	}
	types := append(slices.Collect(maps.Values(field.Map)), field.Otherwise, field.Default)
	return slices.Compact(slices.DeleteFunc(slices.Sorted(slices.Values(types)), func(t string) bool { return t == "" }))
}
