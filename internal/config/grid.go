package config

import "github.com/sidingdb/siding/internal/yamlfile"

// Grid says where the grid is: at Addrs, or in servers that Siding starts.
type Grid struct {
	Addrs    []string   `yaml:"addrs"`
	Username string     `yaml:"username"`
	Password string     `yaml:"password"`
	TLS      *ClientTLS `yaml:"tls"`
	// Local is set exactly when Addrs is empty.
	Local *LocalGrid `yaml:"local"`
}

// LocalGrid describes servers that Siding starts and watches.
type LocalGrid struct {
	Groups int `yaml:"groups"`
	// Replicas counts the replicas of each group.
	Replicas int `yaml:"replicas"`
	// Port is the first server's. Zero means free ports.
	Port int `yaml:"port"`
}

// maxLocalServers keeps a slip of the finger from filling a host with processes.
const maxLocalServers = 128

func (g *Grid) validate(p *yamlfile.Problems, path string) {
	if !p.Has(path + ".addrs") {
		g.validateLocal(p, path)
		return
	}
	if g.Local != nil {
		p.Add(path+".local", "a grid is either local or at addrs; keep one of the two")
	}
	if len(g.Addrs) == 0 {
		p.Add(path+".addrs", "is empty; give a server's host:port, or remove it for a local grid")
	}
	for _, addr := range g.Addrs {
		if !isServerAddr(addr) {
			p.Add(path+".addrs", "each address must be host:port, such as 127.0.0.1:6379; a password goes in grid.password")
		}
	}
	if g.Username != "" && g.Password == "" {
		p.Add(path+".username", "needs grid.password too")
	}
	g.TLS.load(p, path+".tls")
}

func (g *Grid) validateLocal(p *yamlfile.Problems, path string) {
	for _, setting := range []string{path + ".username", path + ".password", path + ".tls"} {
		if p.Has(setting) {
			p.Add(setting, "applies to an existing grid only; add grid.addrs, or remove it")
		}
	}
	if g.Local == nil {
		g.Local = &LocalGrid{}
	}
	local := g.Local
	if !p.Has(path + ".local.groups") {
		local.Groups = 1
	}
	servers := min(local.Groups, maxLocalServers+1) * (min(local.Replicas, maxLocalServers) + 1)
	switch {
	case local.Groups == 0:
		p.Add(path+".local.groups", "must be 1 or more")
	case servers > maxLocalServers:
		p.Add(path+".local", "a local grid takes up to %d servers; use fewer groups or replicas", maxLocalServers)
	case local.Port > 65536-servers:
		p.Add(path+".local.port", "must leave a port up to 65535 for each server")
	}
}
