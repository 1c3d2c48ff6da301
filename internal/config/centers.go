package config

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sidingdb/siding/internal/yamlfile"
)

// OnlyCenter names the center of a configuration that has no `centers`.
const OnlyCenter = "main"

// A Center is a data center with a grid of its own.
type Center struct {
	Grid   Grid    `yaml:"grid"`
	Agents *Agents `yaml:"agents"`
	// Queue, if set, stands in for that of the configuration.
	Queue QueueURL `yaml:"queue"`
}

func (c *Config) validateCenters(p *yamlfile.Problems) {
	if !p.Has("centers") {
		only := Center{Grid: c.Grid, Agents: c.Agents}
		if !c.onlyLocalFeed(p) {
			only.validate(p, "")
		}
		c.Centers, c.centerNames = map[string]Center{OnlyCenter: only}, []string{OnlyCenter}
		c.settle(OnlyCenter)
		return
	}
	for _, setting := range []string{"grid", "agents"} {
		if p.Has(setting) {
			p.Add(setting, "with centers, each center has its own; move it under centers.NAME")
		}
	}
	if len(c.Centers) == 0 {
		p.Add("centers", "is empty; add `NAME: {grid: {addrs: [host:port]}}`, or remove it")
		return
	}
	c.centerNames = slices.SortedFunc(maps.Keys(c.Centers), func(a, b string) int {
		return cmp.Compare(p.Order("centers."+a), p.Order("centers."+b))
	})
	var addrs []string
	for _, name := range c.centerNames {
		center, path := c.Centers[name], "centers."+name
		validateName(p, path, name)
		center.validate(p, path+".")
		if slices.ContainsFunc(center.Grid.Addrs, func(addr string) bool { return slices.Contains(addrs, addr) }) {
			p.Add(path+".grid.addrs", "another center has this server too; each center needs a grid of its own")
		}
		c.Centers[name], addrs = center, append(addrs, center.Grid.Addrs...)
	}
	c.settle(c.centerNames[0])
}

// validate checks a center whose settings' paths start with prefix.
func (c *Center) validate(p *yamlfile.Problems, prefix string) {
	c.Grid.validate(p, prefix+"grid")
	c.Agents.validate(p, prefix+"agents", c.Grid)
}

func (c *Config) settle(home string) {
	c.Home, c.Grid, c.Agents = home, c.Centers[home].Grid, c.Centers[home].Agents
}

// CenterNames lists all centers in the file's order.
func (c *Config) CenterNames() []string { return slices.Clone(c.centerNames) }

// OwnCenters lists the centers that this process works for: all, unless the configuration came from At.
func (c *Config) OwnCenters() []string {
	if c.pinned {
		return []string{c.Home}
	}
	return c.CenterNames()
}

// At returns the configuration of a process that works for one of CenterNames alone.
func (c *Config) At(center string) *Config {
	at := *c
	at.settle(center)
	at.pinned = true
	return &at
}

// A Follower reads one source's log, and has its own lock and bookmark there.
type Follower struct {
	Source string `json:"source"`
	// Center is the one that it feeds, or empty if it feeds them all through the queue.
	Center string `json:"center,omitempty"`
}

// Name tells the follower from all others of the product.
func (f Follower) Name() string {
	if f.Center == "" || f.Center == OnlyCenter {
		return f.Source
	}
	return f.Source + "@" + f.Center
}

// Followers lists those that feed the given centers. Without a queue each center follows each
// source by itself, so that none can hold up another.
func (c *Config) Followers(centers []string) (all []Follower) {
	if c.Queued() {
		centers = []string{""}
	}
	for _, center := range centers {
		for _, source := range c.SourceNames() {
			all = append(all, Follower{Source: source, Center: center})
		}
	}
	return all
}
