// Package supply keeps workers supplied with the latest whole version of the rules: from local files,
// from what was published in the grid, or from mirrored tables.
package supply

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/rules"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/view"
)

// gridPatience bounds one short exchange with the grid, whose client otherwise tries for ever.
const gridPatience = 10 * time.Second

// Options say where the rules are. With neither File nor View, they are the published ones.
type Options struct {
	File string
	// Tables names files, by table, in place of what File says.
	Tables map[string]string
	// View is a mirrored view whose rows are the rules.
	View string
	// Shelf is the directory of the published versions, and Product their name in the grid.
	Shelf, Product string
	// Connect is nil where there is no grid.
	Connect func(context.Context) (*grid.Client, error)
}

// A Source loads rules. It must not be used concurrently.
type Source struct {
	Options
	client *grid.Client
	views  *view.Reader
	scans  map[string]*scan
	// viewSum is the checksum of the rows of View.
	viewSum uint64

	// stamp identifies the state of the files or the publication that spec and tables were made from, or
	// that they could not be made from because of fault. moving is the files' state at the last look.
	stamp, moving string
	parsed
	fromFile map[string]bool
	// set is the last whole version. It is out of date if changed is set.
	set     *rules.Set
	changed bool
}

// parsed is rules and their tables, or why they cannot be used.
type parsed struct {
	spec   *rules.Spec
	tables map[string]rules.Loaded
	fault  error
}

func parse(file string, text []byte, contents map[string]*io.SectionReader) (p parsed) {
	p.tables = map[string]rules.Loaded{}
	p.spec, p.fault = rules.Parse(file, text)
	for name, content := range contents {
		if p.fault == nil {
			p.tables[name], p.fault = p.spec.Load(name, content)
		}
	}
	return p
}

// New returns a source that has loaded nothing yet.
func New(o Options) *Source { return &Source{Options: o, scans: map[string]*scan{}} }

// Close ends any connection to the grid.
func (s *Source) Close() {
	if s.client != nil {
		s.client.Close()
	}
}

func (s *Source) connect(ctx context.Context) (err error) {
	if s.Connect == nil {
		return rules.Error{Err: errors.New("these rules need the grid; name them as cdr.rules in a siding.yaml that has `views` or `grid`, or give each table with --table NAME=FILE")}
	}
	if s.client == nil {
		if s.client, err = s.Connect(ctx); err == nil {
			s.views = view.NewReader(s.client)
		}
	}
	return err
}

// Load looks for a change, and returns the last whole version, which is nil if there has been none. With
// it may come an error that says why it may not be the latest.
func (s *Source) Load(ctx context.Context) (*rules.Set, error) {
	var err error
	switch {
	case s.File != "":
		err = s.loadFiles()
	case s.View != "":
		err = s.loadView(ctx)
	default:
		err = s.loadPublished(ctx)
	}
	if s.stamp == "" {
		return nil, err
	}
	set, fault := s.compile(ctx)
	return set, cmp.Or(err, fault)
}

// compile brings the mirrored tables up to date, and makes a new version if anything has changed.
func (s *Source) compile(ctx context.Context) (*rules.Set, error) {
	if s.fault != nil {
		return s.set, s.fault
	}
	for name, t := range s.spec.Tables {
		if t.View != "" && !s.fromFile[name] {
			if err := s.loadTable(ctx, name, t); err != nil {
				return s.set, fmt.Errorf("table %s: %w", name, err)
			}
		}
	}
	if s.changed {
		set, err := s.spec.Compile(s.tables)
		if err != nil {
			return s.set, err
		}
		s.set, s.changed = set, false
	}
	return s.set, nil
}

// adopt makes rules and the tables from their files the ones to compile.
func (s *Source) adopt(stamp string, p parsed) {
	s.stamp, s.parsed, s.changed, s.fromFile = stamp, p, true, map[string]bool{}
	clear(s.scans)
	for name := range p.tables {
		s.fromFile[name] = true
	}
}

func (s *Source) loadFiles() error {
	text, files, err := listFiles(s.File, s.Tables)
	if err != nil {
		return err
	}
	stamp, writing := stampOf(s.File, files)
	// A file that is being saved is not read until it has stood still from one look to the next.
	still := stamp == s.moving || s.stamp == ""
	if s.moving = stamp; stamp == s.stamp || !still {
		return nil
	}
	contents := map[string]*io.SectionReader{}
	for name, path := range files {
		file, err := os.Open(path)
		if err == nil {
			defer file.Close()
			contents[name], err = contentOf(file)
		}
		if err != nil {
			return rules.Unreadable(name, err)
		}
	}
	p := parse(s.File, text, contents)
	if after, _ := stampOf(s.File, files); writing || after != stamp {
		return fmt.Errorf("%s or one of its tables is still being written", s.File)
	}
	s.adopt(stamp, p)
	return nil
}

// contentOf leaves a plain file on disk, and reads anything else, such as a pipe.
func contentOf(file *os.File) (*io.SectionReader, error) {
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		return io.NewSectionReader(file, 0, info.Size()), nil
	}
	content, err := io.ReadAll(file)
	return inMemory(content), err
}

func inMemory(content []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content)))
}

func listFiles(file string, given map[string]string) (text []byte, files map[string]string, err error) {
	if text, err = os.ReadFile(file); err != nil {
		return nil, nil, rules.Error{Err: fmt.Errorf("read the rules: %w", err)}
	}
	spec, err := rules.Parse(file, text)
	if err == nil {
		files, err = spec.Files(given)
	}
	return text, files, err
}

func stampOf(file string, tables map[string]string) (stamp string, writing bool) {
	for _, path := range append(slices.Sorted(maps.Values(tables)), file) {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() { // reading it says what is wrong
			stamp += fmt.Sprintln(path, info.Size(), info.ModTime().UnixNano())
			writing = writing || disk.BeingWritten(path)
		}
	}
	return stamp, writing
}
