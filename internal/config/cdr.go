package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sidingdb/siding/internal/cdr"
	"github.com/sidingdb/siding/internal/cdr/format"
	"github.com/sidingdb/siding/internal/pool"
	"github.com/sidingdb/siding/internal/yamlfile"
)

// CDR describes the feed that the cdr role works on.
type CDR struct {
	// With neither Rules nor RulesView, the rules are the published ones.
	Rules     Path   `yaml:"rules"`
	RulesView string `yaml:"rules_view"`

	Inbox       Path `yaml:"inbox"`
	Out         Path `yaml:"out"`
	Corrections Path `yaml:"corrections"`
	Archive     Path `yaml:"archive"`
	State       Path `yaml:"state"`

	Types   []string      `yaml:"types"`
	Ignore  []string      `yaml:"ignore"`
	Settle  time.Duration `yaml:"settle"`
	Silence time.Duration `yaml:"silence"`
	Workers CDRWorkers    `yaml:"workers"`
}

// CDRWorkers describes the pool of the cdr role.
type CDRWorkers struct {
	Min     int `yaml:"min"`
	Max     int `yaml:"max"`
	Backlog int `yaml:"backlog"`
	// Surge is a multiple of the usual volume, in percent.
	Surge       int           `yaml:"surge_percent"`
	ShrinkAfter time.Duration `yaml:"shrink_after"`
	HungAfter   time.Duration `yaml:"hung_after"`
}

// maxCDRWorkers keeps their open files within the usual limit.
const maxCDRWorkers = 256

// DefaultCDR returns the settings of a feed for which none is given.
func DefaultCDR() *CDR {
	p := pool.Elastic()
	return &CDR{
		Ignore: cdr.DefaultIgnore(), Settle: 5 * time.Second, Silence: 30 * time.Minute,
		Workers: CDRWorkers{Min: p.Min, Max: p.Max, Backlog: p.Backlog, Surge: int(p.Surge * 100), ShrinkAfter: p.Settle, HungAfter: 5 * time.Minute},
	}
}

// Policy returns the settings as the pool takes them.
func (w CDRWorkers) Policy() pool.Policy {
	p := pool.Elastic()
	p.Min, p.Max, p.Backlog, p.Surge, p.Settle = w.Min, w.Max, w.Backlog, float64(w.Surge)/100, w.ShrinkAfter
	return p
}

// CDRState returns the directory of the ledger.
func (c *Config) CDRState() string {
	if c.CDR != nil && c.CDR.State != "" {
		return string(c.CDR.State)
	}
	return filepath.Join(string(c.DataDir), "cdr")
}

// CorrectionsDir returns the directory of corrections, which by default lies beside that of the outputs.
func (f *CDR) CorrectionsDir() string {
	return cmp.Or(string(f.Corrections), filepath.Clean(string(f.Out))+"-corrections")
}

func orDefault[Value any](p *yamlfile.Problems, path string, setting *Value, usual Value) {
	if !p.Has(path) {
		*setting = usual
	}
}

func (c *Config) validateCDR(p *yamlfile.Problems) {
	f, usual := c.CDR, DefaultCDR()
	if f == nil {
		return
	}
	orDefault(p, "cdr.ignore", &f.Ignore, usual.Ignore)
	orDefault(p, "cdr.settle", &f.Settle, usual.Settle)
	orDefault(p, "cdr.silence", &f.Silence, usual.Silence)
	f.Workers.validate(p, usual.Workers)
	if f.Rules != "" && f.RulesView != "" {
		p.Add("cdr.rules_view", "give rules or rules_view, not both")
	}
	if f.Inbox != "" && f.Out == "" {
		p.Add("cdr.out", "name the directory of the outputs")
	}
	if err := c.CheckFeed(); err != nil {
		p.Add("cdr", "%v", err)
	}
	for _, pattern := range f.Ignore {
		if _, err := filepath.Match(pattern, ""); err != nil {
			p.Add("cdr.ignore", "must list patterns of names, such as \"*.tmp\"")
		}
	}
}

func (w *CDRWorkers) validate(p *yamlfile.Problems, usual CDRWorkers) {
	orDefault(p, "cdr.workers.min", &w.Min, min(usual.Min, cmp.Or(w.Max, usual.Max)))
	orDefault(p, "cdr.workers.max", &w.Max, max(usual.Max, w.Min))
	orDefault(p, "cdr.workers.backlog", &w.Backlog, usual.Backlog)
	orDefault(p, "cdr.workers.surge_percent", &w.Surge, usual.Surge)
	orDefault(p, "cdr.workers.shrink_after", &w.ShrinkAfter, usual.ShrinkAfter)
	orDefault(p, "cdr.workers.hung_after", &w.HungAfter, usual.HungAfter)
	if w.Min < 1 || w.Max < w.Min || w.Max > maxCDRWorkers {
		p.Add("cdr.workers", "min must be at least 1, and max from min to %d", maxCDRWorkers)
	}
	if w.Surge != 0 && w.Surge <= 100 {
		p.Add("cdr.workers.surge_percent", "must be above 100, or 0 to go by the backlog alone")
	}
}

// CheckFeed checks the settings of the feed that flags may change.
func (c *Config) CheckFeed() error {
	if c.CDR.Inbox != "" && c.CDR.State == "" && c.Coordinator.Kind != Embedded {
		return errors.New("set cdr.state to a directory that all hosts of the inbox share, or they would not see each other's duplicates")
	}
	for _, t := range c.CDR.Types {
		if types := format.BusinessTypes(); !slices.Contains(types, t) {
			return fmt.Errorf("the types must be among %s", strings.Join(types, ", "))
		}
	}
	return nil
}

// onlyLocalFeed reports whether the configuration asks for call records by local rules, and for nothing that needs a grid.
func (c *Config) onlyLocalFeed(p *yamlfile.Problems) bool {
	return c.CDR != nil && c.CDR.Rules != "" && !slices.ContainsFunc([]string{"grid", "agents", "views", "api", "proxy"}, p.Has)
}

// HasGrid reports whether the configuration has a grid. All do, but for one that only works on call
// records by local rules.
func (c *Config) HasGrid() bool { return c.Grid.Local != nil || len(c.Grid.Addrs) > 0 }
