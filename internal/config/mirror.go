package config

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/view"
	"github.com/sidingdb/siding/internal/yamlfile"
)

// A View says how one table is mirrored.
type View struct {
	Table   string   `yaml:"table"`
	Key     []string `yaml:"key"`
	Lookups []string `yaml:"lookups"`
	Columns []string `yaml:"columns"`
}

// Mirror holds the settings of loading and checking.
type Mirror struct {
	// LoadRate limits passes over whole tables, in rows a second. Zero is no limit.
	LoadRate      int           `yaml:"load_rate"`
	RollingCheck  Share         `yaml:"rolling_check"`
	RollingPeriod time.Duration `yaml:"rolling_period"`
	FullCheck     Window        `yaml:"full_check"`
	// UnlimitedLog accepts a PostgreSQL server without max_slot_wal_keep_size.
	UnlimitedLog bool `yaml:"unlimited_log"`
}

func (c *Config) validateMirror(p *yamlfile.Problems) {
	switch {
	case len(c.Sources) == 0 && len(c.Views) > 0:
		p.Add("views", "views need a source; add `sources: {main: postgres://...}`")
	case len(c.Sources) > 0 && len(c.Views) == 0:
		p.Add("sources", "no view uses the source; add `views: {NAME: {table: TABLE}}`")
	}
	if c.Mirror.RollingPeriod < 100*time.Millisecond {
		p.Add("mirror.rolling_period", "must be 100ms or more; set rolling_check to off for no check")
	}
	named := map[SourceURL]string{}
	for _, name := range c.SourceNames() {
		validateName(p, "sources."+name, name)
		if other, twice := named[c.Sources[name]]; twice {
			p.Add("sources."+name, "is the same database as %s, so each row would be served twice", other)
		}
		named[c.Sources[name]] = name
	}
	for name, v := range c.Views {
		path := "views." + name
		if err := CheckViewName(name); err != nil {
			p.Add(path, "%v", err)
		}
		if v.Table == "" && p.Has(path+".table") {
			p.Add(path+".table", "is empty; name a table")
		}
		validateColumns(p, path+".key", v.Key)
		validateColumns(p, path+".lookups", v.Lookups)
		validateColumns(p, path+".columns", v.Columns)
	}
}

func validateColumns(p *yamlfile.Problems, path string, columns []string) {
	if slices.Contains(columns, "") {
		p.Add(path, "a column's name is empty")
	}
	if len(slices.Compact(slices.Sorted(slices.Values(columns)))) != len(columns) {
		p.Add(path, "a column is named twice; keep one")
	}
}

// SourceNames lists the sources in the order of their names.
func (c *Config) SourceNames() []string { return slices.Sorted(maps.Keys(c.Sources)) }

// ViewNames lists the views in the order of their names.
func (c *Config) ViewNames() []string { return slices.Sorted(maps.Keys(c.Views)) }

// Definitions returns the views in the order of their names.
func (c *Config) Definitions() []view.Definition {
	definitions := make([]view.Definition, 0, len(c.Views))
	for _, name := range c.ViewNames() {
		v := c.Views[name]
		definitions = append(definitions, view.Definition{
			Name: name, Table: cmp.Or(v.Table, name), Key: v.Key, Lookups: v.Lookups, Columns: v.Columns,
		})
	}
	return definitions
}

// ViewNamesIn lists the views that a file names, however wrong the rest of it is. It serves shell
// completion, which runs without the variables that hold passwords.
func ViewNamesIn(text []byte) []string {
	var c Config
	yamlfile.Decode("", text, func(string) (string, bool) { return "", true }, &c)
	return c.ViewNames()
}
