package yamlfile

import (
	"encoding"
	"errors"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// A decoder fills a struct from YAML nodes. The library's own decoder will not do: it repeats values
// in its errors, keeps no lines for later checks, and reads 0123 or 1e3 as something else.
type decoder struct {
	*Problems
	dir string
	env Env
}

var plainName = regexp.MustCompile(`^[\w-]{1,64}$`)

// IsPlainName reports whether a name can be the key of a map. Such names are safe to repeat in an error.
func IsPlainName(name string) bool { return plainName.MatchString(name) }

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func (d *decoder) decode(n *yaml.Node, path string, v reflect.Value) {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if n.Style&yaml.TaggedStyle != 0 || n.Anchor != "" && isNull(n) {
		d.addAt(n.Line, path, "a value that starts with ! or & must be put in quotes")
		return
	}
	_, isText := v.Addr().Interface().(encoding.TextUnmarshaler)
	switch kind := v.Kind(); {
	case isText:
		d.scalar(n, path, v)
	case kind == reflect.Pointer:
		d.optional(n, path, v)
	case kind == reflect.Struct:
		d.section(n, path, v)
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		keyType := v.Type().Key()
		d.entries(n, path, keyType == reflect.TypeFor[string](), func(key, value *yaml.Node, path string) {
			item := reflect.New(v.Type().Elem()).Elem()
			d.decode(value, path, item)
			v.SetMapIndex(reflect.ValueOf(key.Value).Convert(keyType), item)
		})
	case kind == reflect.Slice:
		d.list(n, path, v)
	default:
		d.scalar(n, path, v)
	}
}

// optional decodes a setting that may be absent. A section may also be given as true, for its
// defaults, or false, which leaves it out.
func (d *decoder) optional(n *yaml.Node, path string, v reflect.Value) {
	switched := v.Type().Elem().Kind() == reflect.Struct && n.Tag == "!!bool"
	if switched && strings.EqualFold(n.Value, "false") {
		return
	}
	v.Set(reflect.New(v.Type().Elem()))
	if !switched {
		d.decode(n, path, v.Elem())
	}
}

func (d *decoder) section(n *yaml.Node, path string, v reflect.Value) {
	names, fields := Settings(v.Type())
	// A single value is the short form of a section whose first setting is tagged short.
	if len(fields) > 0 && fields[0].Tag.Get("short") != "" && n.Kind == yaml.ScalarNode {
		d.decode(n, path, v.FieldByIndex(fields[0].Index))
		return
	}
	d.entries(n, path, true, func(key, value *yaml.Node, path string) {
		if i := slices.Index(names, key.Value); i >= 0 {
			d.decode(value, path, v.FieldByIndex(fields[i].Index))
		} else {
			d.Add(path, "unknown setting; %s", Suggest(key.Value, names))
		}
	})
}

// Settings lists the settings of a section, those of embedded structs included.
func Settings(section reflect.Type) (names []string, fields []reflect.StructField) {
	for _, field := range reflect.VisibleFields(section) {
		if name := field.Tag.Get("yaml"); name != "" {
			names, fields = append(names, name), append(fields, field)
		}
	}
	return names, fields
}

// entries passes each well-formed entry of a mapping to visit, with the entry's own path.
func (d *decoder) entries(n *yaml.Node, path string, plain bool, visit func(key, value *yaml.Node, path string)) {
	if isNull(n) {
		return
	}
	if n.Kind != yaml.MappingNode {
		d.addAt(n.Line, path, "expected `name: value` pairs here, with a space after each colon")
		return
	}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := pair[0], pair[1]
		inner := strings.TrimPrefix(path+"."+key.Value, ".")
		switch {
		case n.Style&yaml.FlowStyle != 0 && isNull(value) && value.Value == "":
			// In {password: a,b} the name b is a part of the password.
			d.addAt(key.Line, path, "an entry between { } has no value; put a space after each colon, and quotes around a value with a comma")
		case key.Tag == "!!merge":
			d.addAt(key.Line, path, "YAML's << merges are not supported; write the settings out")
		case key.Kind != yaml.ScalarNode || plain && !IsPlainName(key.Value):
			d.addAt(key.Line, path, "a name here takes up to 64 ASCII letters, digits, _ and -, and no other characters or special spaces")
		case d.Has(inner):
			d.addAt(key.Line, inner, "already set on line %d; keep one of the two", d.lines[inner])
		default:
			d.note(inner, key.Line)
			visit(key, value, inner)
		}
	}
}

// list decodes a list, of which a single value is the short form.
func (d *decoder) list(n *yaml.Node, path string, v reflect.Value) {
	items := []*yaml.Node{n}
	if n.Kind == yaml.SequenceNode {
		items = n.Content
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		inner := path
		if item.Kind == yaml.MappingNode || item.Kind == yaml.AliasNode {
			inner += "." + strconv.Itoa(i+1)
			d.note(inner, item.Line)
		}
		d.decode(item, inner, v.Index(i))
	}
}

func (d *decoder) scalar(n *yaml.Node, path string, v reflect.Value) {
	if n.Kind != yaml.ScalarNode {
		d.addAt(n.Line, path, "expected a single value here; put it in quotes if it has [ ], { } or a colon")
		return
	}
	if isNull(n) {
		d.addAt(n.Line, path, "has no value; give one, or remove the line")
		return
	}
	text, escape := n.Value, verbatim
	if e, ok := v.Addr().Interface().(Escaper); ok {
		escape = e.Escape
	}
	var err error
	if d.env != nil {
		text, err = expand(text, d.env, escape)
	}
	if err == nil {
		err = d.set(v, text)
	}
	if err != nil {
		d.addAt(n.Line, path, "%v", err)
	}
}

func (d *decoder) set(v reflect.Value, text string) error {
	var err error
	switch target := v.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *Path:
		if text == "" || text[0] == '~' {
			return errors.New("must be a path; write ${HOME} in place of ~")
		}
		if !filepath.IsAbs(text) {
			text = filepath.Join(d.dir, text)
		}
		*target = Path(text)
	case *time.Duration:
		if *target, err = time.ParseDuration(text); err != nil || *target < 0 {
			return errors.New("must be a duration with its unit, such as 500ms or 30s")
		}
	case *int:
		if *target, err = strconv.Atoi(strings.ReplaceAll(text, "_", "")); err != nil || *target < 0 {
			return errors.New("must be a whole number, 0 or more, with no unit or separator")
		}
	case *bool:
		if *target, err = strconv.ParseBool(text); err != nil {
			return errors.New("must be true or false")
		}
	default:
		v.SetString(text)
	}
	return nil
}
