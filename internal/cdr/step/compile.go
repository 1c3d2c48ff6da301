package step

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/table"
	"github.com/sidingdb/siding/internal/yamlfile"
)

// A Plan is all that a Program is made from.
type Plan struct {
	Fields map[string]Field
	// Drop lists conditions, of which any one filters a record out.
	Drop []Condition
	// Totalled lists the fields that even a dropped record must have.
	Totalled []string
	Zone     string
	// RepeatedTime is reject, the default, or first.
	RepeatedTime string
	Numbers      *Numbers
	Tables       map[string]*table.Table
	// Path returns the path of a field's setting, for errors, and Root is that of the format.
	Path func(field string) string
	Root string
}

type compiler struct {
	Plan
	schema  *record.Schema
	program *Program
	numbers *dialPlan

	// made holds the fields that have their op, and making the chain of those that wait for others.
	made   map[string]made
	making []string
	// lookups holds the place in State.rows of each search.
	lookups map[search]int
}

// made describes a compiled field.
type made struct {
	field record.Field
	kind  record.Kind
	// once is set if the field is the same throughout a file.
	once bool
	// number is set if it is a normalized telephone number.
	number bool
	// absent is set for a standard field that the plan leaves empty.
	absent bool
}

var fieldName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// Compile checks a plan, adds its fields to the schema, and returns its program. Errors are Problems.
func Compile(plan Plan, schema *record.Schema) (*Program, error) {
	c := &compiler{Plan: plan, schema: schema, program: &Program{}, lookups: map[search]int{}, made: map[string]made{
		"file":     {field: record.File, kind: record.Text, once: true},
		"position": {field: record.Position, kind: record.Integer},
	}}
	var err error
	if plan.Numbers != nil {
		if c.numbers, err = plan.Numbers.compile(); err != nil {
			return nil, Problemf(plan.Root+".numbers", "%v", err)
		}
	}
	if plan.Zone != "" {
		if _, err := findZone(plan.Zone); err != nil {
			return nil, Problemf(plan.Root+".zone", "%v", err)
		}
	}
	if plan.RepeatedTime != "" && plan.RepeatedTime != "reject" && plan.RepeatedTime != "first" {
		return nil, Problemf(plan.Root+".repeated_time", "must be reject or first")
	}
	var errs []error
	for _, name := range plan.Totalled {
		if _, listed := plan.Fields[name]; listed || name == "volume" {
			_, err := c.need(name)
			errs = append(errs, err)
		}
	}
	// Filters come first, so that a record that is dropped need not be valid.
	for _, condition := range plan.Drop {
		test, err := condition.compile(c.need)
		errs = append(errs, placed(plan.Root+".drop", err))
		c.program.each = append(c.program.each, op{input: -1, drop: test})
	}
	for _, name := range append(record.NewSchema().Names(), slices.Sorted(maps.Keys(plan.Fields))...) {
		_, listed := plan.Fields[name]
		if listed && (name == "file" || name == "position") {
			errs = append(errs, Problemf(plan.Path(name), "is set by Siding; give the field another name"))
		} else {
			_, err := c.need(name)
			errs = append(errs, err)
		}
	}
	return c.program, errors.Join(errs...)
}

// placed gives an error a path, unless it has one.
func placed(path string, err error) error {
	if _, ok := errors.AsType[Problem](err); ok || err == nil {
		return err
	}
	return Problemf(path, "%v", err)
}

// need compiles a field, after those that it is made from.
func (c *compiler) need(name string) (made, error) {
	if m, ok := c.made[name]; ok {
		return m, nil
	}
	spec, listed := c.Fields[name]
	if f, ok := c.schema.Field(name); !listed && ok && f < record.Standard {
		return c.standard(f)
	}
	switch {
	case !listed:
		names := append(record.NewSchema().Names(), slices.Sorted(maps.Keys(c.Fields))...)
		return made{}, fmt.Errorf("there is no field %s; %s", name, yamlfile.Suggest(name, names))
	case slices.Contains(c.making, name):
		return made{}, fmt.Errorf("is made from itself, by way of %s", strings.Join(c.making, ", "))
	case !fieldName.MatchString(name):
		return made{}, Problemf(c.Path(name), "a field's name takes letters, digits and _, and starts with no digit")
	}
	c.making = append(c.making, name)
	m, err := c.field(name, spec)
	c.making = c.making[:len(c.making)-1]
	if err == nil {
		c.made[name] = m
	}
	return m, placed(c.Path(name), err)
}

// standard makes a standard field that the plan does not list: volume is a sum, and others are empty.
func (c *compiler) standard(f record.Field) (made, error) {
	m := made{field: f, kind: c.schema.Kind(f), once: true, absent: true}
	if f != record.Volume {
		return m, nil
	}
	up, errUp := c.need("up")
	down, errDown := c.need("down")
	if err := errors.Join(errUp, errDown); err != nil || up.absent && down.absent {
		return m, err
	}
	m.once, m.absent = false, false
	c.add("volume", m, op{input: -1, source: func(s *State, v *record.Value) (err error) {
		up, down := &s.Record[record.Up], &s.Record[record.Down]
		if up.Kind == record.Integer && up.Int|down.Int|(up.Int+down.Int) >= 0 {
			v.SetInt(up.Int + down.Int)
			return nil
		}
		*v, err = record.Add(*up, *down)
		return err
	}})
	c.made["volume"] = m
	return m, nil
}

func (c *compiler) add(name string, m made, o op) {
	o.field, o.name = m.field, name
	c.program.Fields = append(c.program.Fields, m.field)
	if m.once {
		c.program.once = append(c.program.once, o)
	} else {
		c.program.each = append(c.program.each, o)
	}
}

// A draft is a field being compiled.
type draft struct {
	Field
	name string
	op   op
	// made describes the value as the steps so far leave it.
	made
}

func (c *compiler) field(name string, spec Field) (made, error) {
	d := &draft{Field: spec, name: name, op: op{input: -1, required: spec.Required}, made: made{kind: record.Text, once: true}}
	for _, stage := range []func(*draft) error{c.source, c.texts, c.convert, c.checks, c.fallback} {
		if err := stage(d); err != nil {
			return made{}, err
		}
	}
	unbounded := d.OneOf == nil && d.Max == "" && (d.Min == "" || d.Min == "0")
	if d.op.texts == nil && (d.op.steps == nil || d.kind == record.Integer && unbounded) {
		d.op.bare = d.kind
	}
	var err error
	if d.field, err = c.schema.Add(name, d.kind); err != nil {
		return made{}, err
	}
	c.add(name, d.made, d.op)
	return d.made, nil
}

// uses compiles a field that d is made from.
func (c *compiler) uses(d *draft, name string) (made, error) {
	m, err := c.need(name)
	d.once = d.once && m.once
	return m, err
}

// fallback compiles the default, which is written in the field's final form.
func (c *compiler) fallback(d *draft) (err error) {
	if d.op.fallback, err = record.Parse(d.kind, []byte(d.Default)); err != nil {
		return fmt.Errorf("the default %w", err)
	}
	return nil
}
