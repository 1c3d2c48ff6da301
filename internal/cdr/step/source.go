package step

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/cdr/record"
)

func (c *compiler) source(d *draft) error {
	var chosen []func(*draft) error
	for _, source := range []struct {
		given   bool
		compile func(*draft) error
	}{
		{d.From != nil, c.fromRecord}, {d.Header != nil, c.fromHeader}, {d.Name != "", fromName},
		{d.Value != "", fromValue}, {d.Field.Field != nil, c.fromFields}, {d.Template != "", c.fromTemplate},
		{d.Lookup != "", c.fromTable}, {d.Calc != "", c.fromCalc}, {d.Expr != "", c.fromExpr},
	} {
		if source.given {
			chosen = append(chosen, source.compile)
		}
	}
	switch {
	case len(chosen) != 1:
		return errors.New("needs exactly one of from, header, name, value, field, template, lookup, calc and expr")
	case d.From == nil && d.Header == nil && (d.Decode != "" || d.Take != "" || d.Optional):
		return errors.New("decode, take and optional go with from or header")
	case (d.Lookup == "") != (d.By == ""):
		return errors.New("lookup and by go together, as in {lookup: prefixes.province, by: served}")
	}
	return chosen[0](d)
}

func (c *compiler) fromRecord(d *draft) error {
	d.once = false
	return d.read(&c.program.Inputs, d.From)
}

func (c *compiler) fromHeader(d *draft) error { return d.read(&c.program.HeaderInputs, d.Header) }

func (d *draft) read(inputs *[]Input, addresses []string) error {
	first := len(*inputs)
	for _, address := range addresses {
		*inputs = append(*inputs, Input{Address: address, Decode: d.Decode, Take: d.Take, Optional: d.Optional, Field: d.name})
	}
	end := len(*inputs)
	switch len(addresses) {
	case 0:
		return errors.New("the list of places to read is empty")
	case 1:
		d.op.input = first
	}
	d.op.source = func(s *State, v *record.Value) error {
		for _, text := range s.Inputs[first:end] {
			if v.SetText(text); len(text) > 0 {
				break
			}
		}
		return nil
	}
	return nil
}

// compileGroup returns a function that finds the first group of an expression, or all that it matches.
func compileGroup(expression string) (func([]byte) []byte, error) {
	pattern, err := regexp.Compile(expression)
	if err != nil {
		return nil, err
	}
	group := 2 * min(pattern.NumSubexp(), 1)
	return func(text []byte) []byte {
		if at := pattern.FindSubmatchIndex(text); at != nil && at[group] >= 0 {
			return text[at[group]:at[group+1]]
		}
		return nil
	}, nil
}

func fromName(d *draft) error {
	find, err := compileGroup(d.Name)
	d.op.source = func(s *State, v *record.Value) error {
		v.SetText(find(s.file.name))
		return nil
	}
	return err
}

func fromValue(d *draft) error {
	text := []byte(d.Value)
	d.op.source = func(_ *State, v *record.Value) error {
		v.SetText(text)
		return nil
	}
	return nil
}

func (c *compiler) fromFields(d *draft) error {
	var fields []record.Field
	d.number = true
	for i, name := range d.Field.Field {
		m, err := c.uses(d, name)
		if err != nil {
			return err
		}
		if i > 0 && m.kind != d.kind {
			return fmt.Errorf("%s is %s, and the field before it is %s", name, m.kind, d.kind)
		}
		fields, d.kind, d.number = append(fields, m.field), m.kind, d.number && m.number
	}
	if fields == nil {
		return errors.New("the list of fields is empty")
	}
	d.op.source = func(s *State, v *record.Value) error {
		for _, f := range fields {
			if *v = s.Record[f]; v.Kind != record.Empty {
				break
			}
		}
		return nil
	}
	return nil
}

var placeholder = regexp.MustCompile(`\{[^{}]*\}`)

func (c *compiler) fromTemplate(d *draft) error {
	between := placeholder.Split(d.Template, -1)
	var fields []record.Field
	for _, name := range placeholder.FindAllString(d.Template, -1) {
		m, err := c.uses(d, strings.Trim(name, "{ }"))
		if err != nil {
			return err
		}
		fields = append(fields, m.field)
	}
	d.op.source = func(s *State, v *record.Value) error {
		start := len(s.buffer)
		for i, f := range fields {
			s.buffer = s.Record[f].Append(append(s.buffer, between[i]...))
		}
		s.buffer = append(s.buffer, between[len(fields)]...)
		s.keep(v, start)
		return nil
	}
	return nil
}

// A search is a table and the field that a row of it is found by.
type search struct{ table, by string }

func (c *compiler) fromTable(d *draft) error {
	name, columnName, ok := strings.Cut(d.Lookup, ".")
	t := c.Tables[name]
	switch {
	case !ok:
		return errors.New("lookup must be TABLE.COLUMN, such as prefixes.province")
	case t == nil:
		return fmt.Errorf("there is no table %s among [%s]; add it under tables", name, strings.Join(slices.Sorted(maps.Keys(c.Tables)), ", "))
	}
	column, err := t.Column(columnName)
	if err != nil {
		return fmt.Errorf("in the table %s, %w", name, err)
	}
	key, err := c.uses(d, d.By)
	if err != nil {
		return err
	}
	if t.HoldsNumbers() && !key.number && !key.absent {
		return fmt.Errorf("the table %s has a country, so %s must be a normalized number; give the format `numbers`, and the field `number`", name, d.By)
	}
	// Ops run in the order they are compiled in, so the first to want a row finds it for the others.
	// That op must then run as often as they do.
	d.once = false
	slot, found := c.lookups[search{name, d.By}]
	if !found {
		slot = c.program.lookups
		c.lookups[search{name, d.By}] = slot
		c.program.lookups++
	}
	if c.program.search == nil {
		c.program.search, c.program.by, c.program.early, found = t, key.field, len(c.program.each), true
	}
	var noRow error
	if d.Required && d.Default == "" {
		noRow = fmt.Errorf("is missing: the table %s has no row for this %s", name, d.By)
	}
	d.op.source = func(s *State, v *record.Value) error {
		if !found {
			s.rows[slot] = t.Find(s.text(&s.Record[key.field]))
		}
		if s.rows[slot] == 0 {
			v.SetText(nil)
			return noRow
		}
		v.SetText(t.Cell(s.rows[slot], column))
		return nil
	}
	return nil
}
