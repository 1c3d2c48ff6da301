// Package config reads and validates siding.yaml.
package config

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/sidingdb/siding/internal/yamlfile"
)

// The addresses that listeners use unless they are configured otherwise.
const (
	DefaultAPI     = "127.0.0.1:8080"
	DefaultConsole = "127.0.0.1:8090"
	DefaultProxy   = "127.0.0.1:6380"
)

// Config is a whole configuration. A section that is a pointer is nil when the file leaves it out.
type Config struct {
	Product        string               `yaml:"product"`
	DataDir        Path                 `yaml:"data_dir"`
	Coordinator    Coordinator          `yaml:"coordinator"`
	CoordinatorTLS *ClientTLS           `yaml:"coordinator_tls"`
	Sources        map[string]SourceURL `yaml:"sources"`
	Views          map[string]View      `yaml:"views"`
	Mirror         Mirror               `yaml:"mirror"`
	Queue          QueueURL             `yaml:"queue"`
	// Centers has at least one. Grid and Agents are those of the Home center.
	Centers map[string]Center `yaml:"centers"`
	Grid    Grid              `yaml:"grid"`
	Agents  *Agents           `yaml:"agents"`
	Traffic Traffic           `yaml:"traffic"`
	Batch   Batch             `yaml:"batch"`
	CDR     *CDR              `yaml:"cdr"`
	Alerts  Alerts            `yaml:"alerts"`
	Proxy   *Proxy            `yaml:"proxy"`
	API     *API              `yaml:"api"`
	Console Console           `yaml:"console"`
	Log     Log               `yaml:"log"`

	// Home is the center that holds applications' own keys for this process: the first, or that of At.
	Home        string
	centerNames []string
	pinned      bool
}

// Log says how a process logs.
type Log struct {
	Level string `yaml:"level"`
	// Format is "text" or "json".
	Format string `yaml:"format"`

	level slog.Level
}

// Threshold returns the lowest level that is logged.
func (l Log) Threshold() slog.Level { return l.level }

// A Path names a file. A relative path in a configuration starts at the configuration's folder.
type Path = yamlfile.Path

// Load reads the configuration in a file.
func Load(file string) (*Config, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	return Parse(file, text, os.LookupEnv)
}

// Parse reads the text of the configuration called file, and looks up its variables with env.
func Parse(file string, text []byte, env func(string) (string, bool)) (*Config, error) {
	dir, err := filepath.Abs(filepath.Dir(file))
	if err != nil {
		return nil, fmt.Errorf("find the folder of %s: %w", file, err)
	}
	c := &Config{
		Product: "siding",
		DataDir: Path(filepath.Join(dir, "data")),
		Mirror:  Mirror{RollingCheck: 0.3, RollingPeriod: time.Minute, FullCheck: Window{From: 2 * time.Hour, To: 5 * time.Hour}},
		Log:     Log{Level: "info", Format: "text"},
	}
	p := yamlfile.Decode(file, text, env, c)
	if p.Err() == nil {
		c.validate(p)
	}
	if err := p.Err(); err != nil {
		return nil, err
	}
	return c, nil
}

// validate checks what the types alone do not, and fills in the defaults that depend on other settings.
func (c *Config) validate(p *yamlfile.Problems) {
	validateName(p, "product", c.Product)
	c.validateCoordinator(p)
	c.validateMirror(p)
	c.validateCenters(p)
	c.validateQueue(p)
	c.validateTraffic(p)
	c.validateBatch(p)
	c.validateCDR(p)
	c.validateAlerts(p)
	if c.API == nil && len(c.Views) > 0 {
		c.API = &API{}
	}
	if c.API != nil {
		c.API.validate(p)
	}
	if c.Proxy != nil {
		c.Proxy.validate(p)
	}
	c.Console.validate(p)
	c.Log.validate(p)
}

func (l *Log) validate(p *yamlfile.Problems) {
	if l.level.UnmarshalText([]byte(l.Level)) != nil {
		p.Add("log.level", "must be debug, info, warn or error")
	}
	if l.Format != "text" && l.Format != "json" {
		p.Add("log.format", "must be text or json")
	}
}
