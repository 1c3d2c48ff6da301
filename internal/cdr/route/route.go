// Package route decides which directories a standard record goes to, and writes it in the form that
// each of them wants.
package route

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/cdr/record"
	"github.com/sidingdb/siding/internal/cdr/step"
	"github.com/sidingdb/siding/internal/yamlfile"
)

// The columns that merging adds after the last field of a record. Other records lack them.
const (
	// StateColumn holds one of the States.
	StateColumn = "merge"
	// PartsColumn holds the number of partial records.
	PartsColumn = "parts"
)

// The states of a merged record.
const (
	Complete   = "complete"
	Incomplete = "incomplete"
	Late       = "late"
)

// A Spec is one route, as the rules give it.
type Spec struct {
	When []step.Condition `yaml:"when"`
	// Merge, if set, limits the route to merged records in these states.
	Merge []string `yaml:"merge"`
	// Otherwise makes the route take only the records that no route without it has taken.
	Otherwise  bool           `yaml:"otherwise"`
	Dir        []string       `yaml:"dir"`
	Name       string         `yaml:"name"`
	As         string         `yaml:"as"`
	Columns    []string       `yaml:"columns"`
	Header     bool           `yaml:"header"`
	Separator  string         `yaml:"separator"`
	Widths     map[string]int `yaml:"widths"`
	Zeros      bool           `yaml:"zeros"`
	Time       string         `yaml:"time"`
	MaxRecords int            `yaml:"max_records"`
	Gzip       bool           `yaml:"gzip"`
}

// A Route is a compiled Spec. It never changes.
type Route struct {
	Name string
	// Header starts each file.
	Header []byte
	// MaxRecords is the most that a file holds, or zero.
	MaxRecords int64
	Gzip       bool
	Dirs       []Dir

	tests []step.Test
	// only, if it has values, says that the first test is for a text to be one of them.
	only      choice
	states    []string
	state     record.Field
	otherwise bool
	fileName  string
	form      form
}

// Compile checks routes, and adds what is wrong with them to p. merging says that the rules merge sessions.
func Compile(specs map[string]Spec, schema *record.Schema, merging bool, p *yamlfile.Problems) *Table {
	if len(specs) == 0 {
		p.Add("routes", "name at least one, such as `routes: {billing: {dir: \"{region}\"}}`")
	}
	var first, last []*Route
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		c := compiler{Spec: specs[name], schema: schema, merging: merging, problems: p, path: "routes." + name}
		if r := c.route(name); r.otherwise {
			last = append(last, r)
		} else {
			first = append(first, r)
		}
	}
	return newTable(append(first, last...))
}

type compiler struct {
	Spec
	schema   *record.Schema
	merging  bool
	problems *yamlfile.Problems
	path     string
}

func (c *compiler) fault(setting, format string, args ...any) {
	c.problems.Add(c.path+"."+setting, format, args...)
}

func (c *compiler) field(setting, name string) record.Field {
	names := append(c.schema.Names(), StateColumn, PartsColumn)
	i := slices.Index(names, name)
	if i < 0 {
		c.fault(setting, "no format has a field %q; %s", name, yamlfile.Suggest(name, names))
	}
	return record.Field(max(i, 0))
}

func (c *compiler) route(name string) *Route {
	r := &Route{
		Name: name, MaxRecords: int64(c.MaxRecords), Gzip: c.Gzip, otherwise: c.Otherwise,
		states: c.Merge, state: record.Field(c.schema.Len()), tests: Tests(c.When, c.schema, c.problems, c.path+".when"),
	}
	if len(c.When) > 0 {
		if f, known := c.schema.Field(c.When[0].Field); known && c.schema.Kind(f) == record.Text {
			r.only = choice{f, c.When[0].Is}
		}
	}
	for _, state := range c.Merge {
		if state != Complete && state != Incomplete && state != Late {
			c.fault("merge", "must be %s, %s or %s", Complete, Incomplete, Late)
		}
	}
	if len(c.Dir) == 0 {
		c.fault("dir", "name the directory, such as billing/{region}, or . for the output directory itself")
	}
	for i, dir := range c.Dir {
		if slices.Contains(c.Dir[:i], dir) {
			c.fault("dir", "lists a directory twice, which would bill its records twice")
		}
		r.Dirs = append(r.Dirs, c.dir(dir))
	}
	var extension string
	r.form, r.Header, extension = c.form()
	r.fileName = c.fileName(name, extension)
	return r
}

// Tests compiles the conditions at a path of the rules.
func Tests(conditions []step.Condition, schema *record.Schema, p *yamlfile.Problems, path string) (tests []step.Test) {
	for i, condition := range conditions {
		test, err := condition.Compile(schema)
		if err != nil {
			p.Add(fmt.Sprintf("%s.%d", path, i+1), "%v", err)
		}
		tests = append(tests, test)
	}
	return tests
}

// Passes reports whether a record meets all the tests.
func Passes(tests []step.Test, rec record.Record) (bool, error) {
	for _, test := range tests {
		if ok, err := test(rec); !ok || err != nil {
			return false, err
		}
	}
	return true, nil
}

// A Refusal says why a record cannot be written. Its Fault holds no text of the record.
type Refusal struct { //nolint:errname // It is a verdict on a record more than a failure.
	Fault string
	Cause error
}

func (r *Refusal) Error() string {
	if r.Cause == nil {
		return r.Fault
	}
	return r.Fault + ": " + r.Cause.Error()
}

var nothing record.Value

// at returns a record's value, which is empty for a column of merging that the record lacks.
func at(rec record.Record, f record.Field) *record.Value {
	if int(f) >= len(rec) {
		return &nothing
	}
	return &rec[f]
}

// AppendLine appends a record, with its line break. Its error is a Refusal.
func (r *Route) AppendLine(dst []byte, rec record.Record) ([]byte, error) { return r.form(dst, rec) }

func (c *compiler) fileName(route, extension string) string {
	name := c.Name
	if name == "" {
		name = "{sequence}_{source}" + extension
	}
	name = strings.ReplaceAll(name, "{route}", route)
	if rest := strings.NewReplacer("{sequence}", "0", "{source}", "s").Replace(name); !strings.Contains(name, "{sequence}") || Segment([]byte(rest)) != rest || len(rest) > maxSegment/2 {
		c.fault("name", "must have {sequence} in it, may have {source} and {route}, and otherwise takes up to %d letters, digits, _, - and dots", maxSegment/2)
	}
	if c.Gzip && !strings.HasSuffix(name, ".gz") {
		name += ".gz"
	}
	return name
}

// FileName names an output by its number in its directory, and by the file that its records came from.
func (r *Route) FileName(sequence int64, source string) string {
	return Name(r.fileName, sequence, source)
}

// Name fills in a pattern of file names.
func Name(pattern string, sequence int64, source string) string {
	return strings.ReplaceAll(strings.ReplaceAll(pattern, "{sequence}", fmt.Sprintf("%010d", sequence)), "{source}", Stem(source))
}
