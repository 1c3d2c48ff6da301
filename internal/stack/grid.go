package stack

import (
	"context"
	"crypto/tls"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/grid/server"
)

// GridConfig describes a grid. The zero value is one standalone server that saves nothing.
type GridConfig struct {
	Groups   int // of a cluster, which needs two seconds to start; 0 means a standalone server
	Replicas int // in each group, or of the standalone server
	Password string
	TLS      bool
	// Settings are directives for every server. "cluster-node-timeout" keeps its default of 15 s,
	// so that a busy machine causes no failover.
	Settings map[string]string
}

// Grid is a set of throwaway Valkey or Redis servers.
type Grid struct {
	Cert *Cert // nil without TLS

	config GridConfig
	dir    *scratch

	mu      sync.Mutex
	servers []*Server
}

// StartGrid starts the servers and waits until they serve. The context bounds the start only; call Close.
func StartGrid(ctx context.Context, config GridConfig) (_ *Grid, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	g := &Grid{config: config}
	defer closeIfFailed(g, "the grid", &err)
	if g.dir, err = newScratch("", "grid"); err != nil {
		return nil, err
	}
	if config.TLS {
		if g.Cert, err = NewCert(g.dir.path); err != nil {
			return nil, err
		}
	}
	size := 1 + config.Replicas
	servers, err := g.StartServers(ctx, max(1, config.Groups)*size)
	if err != nil {
		return nil, err
	}
	if config.Groups == 0 {
		err = follow(ctx, servers[0], servers[1:])
	} else {
		err = server.Form(ctx, slices.Collect(slices.Chunk(conns(servers), size)))
	}
	if err != nil {
		return nil, err
	}
	return g, g.Settle(ctx)
}

// StartServers starts n more servers with the grid's settings, and joins them to nothing.
func (g *Grid) StartServers(ctx context.Context, n int) ([]*Server, error) {
	servers := make([]*Server, n)
	var starting errgroup.Group
	for i := range servers {
		var err error
		if servers[i], err = g.newServer(); err != nil {
			return nil, err
		}
	}
	for _, s := range servers {
		starting.Go(func() error { return s.Restart(ctx) })
	}
	return servers, starting.Wait()
}

func (g *Grid) newServer() (*Server, error) {
	s := &Server{}
	port, err := s.reservePort()
	if err != nil {
		return nil, err
	}
	s.Conn = server.NewConn(port.Addr(), server.Auth{Password: g.Password(), TLS: g.TLSConfig()})
	s.config = server.Config{
		Dir: filepath.Join(g.dir.path, strconv.Itoa(port.Number)), Host: "127.0.0.1", Port: port.Number,
		Password: g.Password(), Settings: map[string]string{"save": `""`, "enable-debug-command": "local"},
	}
	maps.Copy(s.config.Settings, g.config.Settings)
	if g.Cert != nil {
		s.config.TLS = &server.TLSFiles{Cert: g.Cert.CertFile, Key: g.Cert.KeyFile, CA: g.Cert.CertFile}
	}
	if g.config.Groups > 0 {
		bus, err := s.reservePort()
		if err != nil {
			port.Release()
			return nil, err
		}
		s.config.BusPort = bus.Number
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.servers = append(g.servers, s)
	return s, nil
}

// follow makes standalone servers replicas of primary, through restarts too.
func follow(ctx context.Context, primary *Server, replicas []*Server) error {
	port := strconv.Itoa(primary.config.Port)
	for _, r := range replicas {
		r.config.Settings["replicaof"] = primary.config.Host + " " + port
		if err := r.Run(ctx, "REPLICAOF", primary.config.Host, port); err != nil {
			return err
		}
	}
	return nil
}

// Servers lists every server in the order of starting: group by group, the first primary first.
func (g *Grid) Servers() []*Server {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.servers)
}

// Addrs lists the addresses to give a client: all of a cluster, or the standalone primary.
func (g *Grid) Addrs() []string {
	var addrs []string
	for _, s := range g.Servers() {
		addrs = append(addrs, s.Addr)
	}
	if g.config.Groups == 0 {
		return addrs[:1]
	}
	return addrs
}

// Password is the servers' password, if any.
func (g *Grid) Password() string { return g.config.Password }

// TLSConfig is what a client needs to trust the servers, or nil without TLS.
func (g *Grid) TLSConfig() *tls.Config { return g.Cert.ClientConfig() }

// Flush removes every key.
func (g *Grid) Flush(ctx context.Context) error {
	primaries, err := g.Primaries(ctx)
	if err != nil {
		return err
	}
	for _, s := range primaries {
		if err := s.Run(ctx, "FLUSHALL"); err != nil {
			return err
		}
	}
	return nil
}

// Close kills the servers and removes their files.
func (g *Grid) Close() {
	for _, s := range g.Servers() {
		s.Kill()
		for _, port := range s.ports {
			port.Release()
		}
	}
	g.dir.remove()
}

// live lists the servers that are neither dead nor frozen.
func (g *Grid) live() []*Server {
	return slices.DeleteFunc(g.Servers(), func(s *Server) bool { return !s.answers() })
}

func conns(servers []*Server) []*server.Conn {
	list := make([]*server.Conn, len(servers))
	for i, s := range servers {
		list[i] = s.Conn
	}
	return list
}
