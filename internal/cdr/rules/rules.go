// Package rules reads a rules file, and compiles it with its tables into one version that never changes.
package rules

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sidingdb/siding/internal/cdr/format"
	"github.com/sidingdb/siding/internal/cdr/merge"
	"github.com/sidingdb/siding/internal/cdr/route"
	"github.com/sidingdb/siding/internal/cdr/step"
	"github.com/sidingdb/siding/internal/cdr/table"
	"github.com/sidingdb/siding/internal/yamlfile"
)

// DefaultWindow is how long a record is remembered unless the rules say otherwise.
const DefaultWindow = 7 * 24 * time.Hour

// A Spec is a rules file.
type Spec struct {
	Tables     map[string]table.Spec  `yaml:"tables"`
	Formats    map[string]format.Spec `yaml:"formats"`
	Routes     map[string]route.Spec  `yaml:"routes"`
	Merge      map[string]merge.Spec  `yaml:"merge"`
	Duplicates Duplicates             `yaml:"duplicates"`
	Sequence   Sequence               `yaml:"sequence"`

	file string
	text []byte
}

// Duplicates says how repeated records are found.
type Duplicates struct {
	// Window is how long a record is remembered. Zero turns the search off.
	Window time.Duration `yaml:"window"`
}

// Sequence describes the numbers that network elements give their files.
type Sequence struct {
	// Highest is the number after which they start again.
	Highest int `yaml:"highest"`
}

// A Set is one version of the rules, ready for use by any number of workers.
type Set struct {
	// Version is a checksum of the rules and of their tables.
	Version string
	Formats *format.Set
	Routes  *route.Table
	Merge   *merge.Rules
	Window  time.Duration
	Highest int64
}

// An Error is a fault in the rules or in a table, which only a change to them can mend.
type Error struct{ Err error }

func (e Error) Error() string { return e.Err.Error() }
func (e Error) Unwrap() error { return e.Err }

// Parse reads the text of the rules file so named.
func Parse(file string, text []byte) (*Spec, error) {
	s := &Spec{file: file, text: text, Duplicates: Duplicates{Window: DefaultWindow}}
	p := yamlfile.Decode(file, text, nil, s)
	for name, t := range s.Tables {
		if t.File != "" && t.View != "" {
			p.Add("tables."+name, "give a file or a view, not both")
		}
	}
	if err := p.Err(); err != nil {
		return nil, Error{err}
	}
	return s, nil
}

// Files returns the file of each table that is not mirrored, by the table's name. given has those that
// the command line names, which come first.
func (s *Spec) Files(given map[string]string) (map[string]string, error) {
	files := map[string]string{}
	for name, file := range given {
		if _, known := s.Tables[name]; !known {
			return nil, Error{fmt.Errorf("%s has no table %q; %s", s.file, name, yamlfile.Suggest(name, slices.Sorted(maps.Keys(s.Tables))))}
		}
		files[name] = file
	}
	for name, t := range s.Tables {
		switch {
		case given[name] != "" || t.View != "":
		case t.File == "":
			return nil, Error{fmt.Errorf("%s: table %s has no file or view; add one, or give --table %s=FILE", s.file, name, name)}
		case filepath.IsAbs(t.File):
			files[name] = t.File
		default:
			files[name] = filepath.Join(filepath.Dir(s.file), t.File)
		}
	}
	return files, nil
}

// Unreadable is the error of a table whose file cannot be read.
func Unreadable(name string, err error) error {
	return Error{fmt.Errorf("read table %s: %w; put it there, or name it with --table %s=FILE", name, err, name)}
}

// A Loaded table has a checksum of its rows.
type Loaded struct {
	Table *table.Table
	Sum   uint64
}

// Load reads a table from the content of its file.
func (s *Spec) Load(name string, content *io.SectionReader) (Loaded, error) {
	t, err := table.Parse(content, s.Tables[name])
	if err != nil {
		return Loaded{}, Error{fmt.Errorf("table %s: %w", name, err)}
	}
	return Loaded{t, t.Sum()}, nil
}

// Compile checks the rules against their tables, all of which must be given.
func (s *Spec) Compile(loaded map[string]Loaded) (*Set, error) {
	sum, tables := xxh3.Hash(s.text), map[string]*table.Table{}
	for _, name := range slices.Sorted(maps.Keys(s.Tables)) {
		t := loaded[name]
		if t.Table == nil || t.Table.Len() == 0 {
			return nil, Error{fmt.Errorf("table %s is missing or has no rows", name)}
		}
		sum, tables[name] = xxh3.HashString(fmt.Sprint(sum, t.Sum)), t.Table
	}
	p := yamlfile.Decode(s.file, s.text, nil, new(Spec)) // a fresh list of problems, which knows the lines
	set := &Set{Version: fmt.Sprintf("%016x", sum), Window: s.Duplicates.Window, Highest: int64(s.Sequence.Highest)}
	var err error
	if set.Formats, err = format.Compile(s.Formats, tables); err != nil {
		addProblems(p, err)
	} else {
		set.Routes = route.Compile(s.Routes, set.Formats.Schema(), len(s.Merge) > 0, p)
		set.Merge = merge.Compile(s.Merge, set.Formats.Schema(), p)
	}
	if err := p.Err(); err != nil {
		return nil, Error{err}
	}
	return set, nil
}

func addProblems(p *yamlfile.Problems, err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			addProblems(p, err)
		}
	} else if problem, ok := errors.AsType[step.Problem](err); ok {
		p.Add(problem.Path, "%s", problem.Text)
	} else {
		p.Add("formats", "%v", err)
	}
}
