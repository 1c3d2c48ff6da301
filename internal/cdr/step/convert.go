package step

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/text"
)

// wanted returns the kind that a field ends as.
func (c *compiler) wanted(d *draft) (record.Kind, error) {
	var said []record.Kind
	if d.As != "" {
		kinds := []record.Kind{record.Text, record.Integer, record.Decimal, record.Time}
		i := slices.IndexFunc(kinds, func(k record.Kind) bool { return k.String() == d.As })
		if i < 0 {
			return 0, errors.New("as must be text, integer, decimal or time")
		}
		said = append(said, kinds[i])
	}
	if d.Time != nil || d.Zone != "" || d.ZoneField != "" || d.ToZone != "" {
		said = append(said, record.Time)
	}
	if d.Number != "" {
		said = append(said, record.Text)
	}
	if f, ok := c.schema.Field(d.name); ok && f < record.Standard {
		said = append(said, c.schema.Kind(f))
	}
	if said = slices.Compact(said); len(said) > 1 {
		return 0, fmt.Errorf("cannot be both %s and %s", said[0], said[1])
	}
	if said == nil && (d.Take == "sum" || d.Take == "count") && d.op.texts == nil {
		return record.Integer, nil
	}
	return append(said, d.kind)[0], nil
}

// convert compiles the step that gives a field its kind.
func (c *compiler) convert(d *draft) error {
	want, err := c.wanted(d)
	if err != nil {
		return err
	}
	add := func(step change) { d.op.steps = append(d.op.steps, step) }
	if d.kind != record.Text && (d.kind != want || d.Time != nil) {
		add(toText)
		d.kind = record.Text
	}
	switch {
	case want == record.Time:
		err = c.time(d)
	case want == record.Text:
		err = c.telephone(d)
	case d.kind == want:
	case want == record.Integer:
		add(toInteger)
	default:
		add(toDecimal)
	}
	d.kind, d.number = want, d.number && want == record.Text
	return err
}

func toInteger(_ *State, v *record.Value) error { return v.SetInteger(text.Trim(v.Text)) }
func toDecimal(_ *State, v *record.Value) error { return v.SetDecimal(text.Trim(v.Text)) }

var (
	errNoZone  = errors.New("has no UTC offset; give the format a `zone`")
	errBadZone = errors.New("has no valid UTC offset in its zone_field")
)

func (c *compiler) time(d *draft) error {
	if d.kind == record.Text {
		if err := c.parseTime(d); err != nil {
			return err
		}
	} else if d.Zone != "" || d.ZoneField != "" {
		return errors.New("already has a zone; to_zone moves it to another")
	}
	if d.ToZone == "" {
		return nil
	}
	z, err := findZone(d.ToZone)
	d.op.steps = append(d.op.steps, func(_ *State, v *record.Value) error {
		v.Offset = z.offsetAt(v.Int)
		return nil
	})
	return err
}

func (c *compiler) parseTime(d *draft) error {
	place, err := c.placer(d)
	if err != nil {
		return err
	}
	names := d.Time
	if len(names) == 0 {
		names = []string{"iso"}
	}
	var layouts []*record.Layout
	for _, name := range names {
		layout, err := record.NewLayout(name)
		switch {
		case err != nil:
			return err
		case !layout.Readable():
			return fmt.Errorf("the layout %s must have one year, month (MM) and day, and hours (HH) before minutes (mm)", name)
		case layout.Local() && place == nil:
			return fmt.Errorf("times in the layout %s have no zone; give the format one, such as `zone: Asia/Shanghai` or `zone: \"+08:00\"`", name)
		}
		layouts = append(layouts, layout)
	}
	d.op.steps = append(d.op.steps, func(s *State, v *record.Value) error {
		written := text.Trim(v.Text)
		var first error
		for _, layout := range layouts {
			zoned, err := layout.Parse(v, written)
			switch {
			case err != nil:
			case place != nil && (!zoned || layout.Absolute()):
				err = place(s, v, zoned)
			case !zoned:
				err = errNoZone
			}
			if err == nil {
				return nil
			}
			first = cmp.Or(first, err)
		}
		v.SetText(written)
		return first
	})
	return nil
}

// A placer puts a time into a field's zone. Unless it is an instant, it is a clock's reading taken as UTC.
type placer func(s *State, v *record.Value, instant bool) error

// placer returns nil if the field has no zone.
func (c *compiler) placer(d *draft) (placer, error) {
	if d.ZoneField == "" {
		name := cmp.Or(d.Zone, c.Zone)
		if name == "" {
			return nil, nil
		}
		z, err := findZone(name)
		if err != nil {
			return nil, err
		}
		z.takesFirst = c.RepeatedTime == "first"
		return func(_ *State, v *record.Value, instant bool) error { return z.place(v, instant) }, nil
	}
	if d.Zone != "" {
		return nil, errors.New("takes zone or zone_field, not both")
	}
	m, err := c.need(d.ZoneField)
	if err == nil && d.once && !m.once {
		err = errors.New("is the same throughout a file, and its zone_field is not")
	}
	return func(s *State, v *record.Value, instant bool) error {
		offset, ok := record.ParseOffset(s.Record[m.field].Text)
		if !ok {
			return errBadZone
		}
		return (&zone{fixed: offset}).place(v, instant)
	}, err
}
