// Package agent starts and watches the grid servers of one host.
//
// It restarts what exits or hangs, and promotes a replica before it restarts a primary. Servers
// outlive the agent, and the next agent on the same directory adopts them.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/freeport"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/programs"
)

const (
	// maxServers keeps a mistake from filling a host with processes.
	maxServers = 128
	// busOffset is the customary distance from a server's port to its cluster bus.
	busOffset = 10000
)

// serverName keeps a name from being anything but one directory.
var serverName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,39}$`)

// HostConfig says how a host runs its servers.
type HostConfig struct {
	Dir string
	// IP is the address that servers bind and announce.
	IP string
	// Port is the lowest that a server may get. Zero means any free ports.
	Port int
	Auth server.Auth
	TLS  *server.TLSFiles
	// Settings replace or add to the servers' own.
	Settings map[string]string
	Log      *slog.Logger
}

// Server describes one of a host's servers.
type Server struct {
	Name string `json:"name"`
	Addr string `json:"addr"`
	Health
}

// A Host keeps the servers assigned to it running, from OpenHost until Close or Stop.
type Host struct {
	config HostConfig
	lock   *flock.Flock

	// changing serializes changes, which may wait long for a process. It is taken before mu.
	changing sync.Mutex
	mu       sync.Mutex
	state    state
	watchers map[string]*watcher // by server name
	ports    []*freeport.Port
}

// OpenHost adopts or starts the servers recorded in the directory.
func OpenHost(config HostConfig) (*Host, error) {
	h, err := lockHost(config)
	if err != nil {
		return nil, err
	}
	h.watchAll()
	return h, nil
}

func lockHost(config HostConfig) (h *Host, err error) {
	if _, err := programs.Grid("server"); err != nil {
		return nil, err
	}
	if config.Dir, err = filepath.Abs(config.Dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, err
	}
	h = &Host{config: config, lock: flock.New(filepath.Join(config.Dir, "agent.lock")), watchers: map[string]*watcher{}}
	if locked, err := h.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another process watches the servers in %s; stop it, or use another data directory", config.Dir)
	}
	if h.state, err = readState(config.Dir); err != nil && !errors.Is(err, os.ErrNotExist) {
		h.Close()
		return nil, err
	}
	return h, nil
}

func (h *Host) watchAll() {
	for _, a := range h.state.Servers {
		for _, number := range []int{a.Port, a.BusPort} {
			if port := freeport.Claim(number); port != nil {
				h.ports = append(h.ports, port)
			}
		}
		h.watchServer(a)
	}
}

func (h *Host) watchServer(a assignment) {
	log := h.config.Log.With("server", h.addr(a))
	s := &gridServer{auth: h.config.Auth, conn: server.NewConn(h.addr(a), h.config.Auth), log: log, config: server.Config{
		Dir: h.serverDir(a.Name), Host: h.config.IP, Port: a.Port, BusPort: a.BusPort,
		Password: h.config.Auth.Password, TLS: h.config.TLS, Settings: serverSettings(),
	}}
	maps.Copy(s.config.Settings, h.config.Settings)
	h.watchers[a.Name] = watch(daemon(s.config.Dir), s, log)
}

func (h *Host) serverDir(name string) string { return filepath.Join(h.config.Dir, "servers", name) }
func (h *Host) addr(a assignment) string     { return net.JoinHostPort(h.config.IP, strconv.Itoa(a.Port)) }

// Servers lists the host's servers, oldest first.
func (h *Host) Servers() []Server {
	h.mu.Lock()
	defer h.mu.Unlock()
	servers := make([]Server, len(h.state.Servers))
	for i, a := range h.state.Servers {
		servers[i] = Server{Name: a.Name, Addr: h.addr(a), Health: h.watchers[a.Name].status()}
	}
	return servers
}

// StartServer makes sure that a server of this name exists, and waits until it answers.
func (h *Host) StartServer(ctx context.Context, name string) (Server, error) {
	if err := h.assign(name); err != nil {
		return Server{}, fmt.Errorf("start a server: %w", err)
	}
	return h.awaitServer(ctx, name)
}

func (h *Host) awaitServer(ctx context.Context, name string) (Server, error) {
	for {
		servers := h.Servers()
		i := slices.IndexFunc(servers, func(s Server) bool { return s.Name == name })
		switch {
		case i < 0:
			return Server{}, fmt.Errorf("this host has no server named %q", name)
		case servers[i].State == Up:
			return servers[i], nil
		case servers[i].State == Failed:
			return Server{}, servers[i].failure()
		case !pause(ctx, exitPoll):
			return Server{}, ctx.Err()
		}
	}
}

func (s Server) failure() error {
	return fmt.Errorf("the server at %s does not start: %s", s.Addr, s.Problem)
}

func (h *Host) assign(name string) error {
	if !serverName.MatchString(name) {
		return errors.New("a server's name is up to 40 lower-case letters, digits and hyphens")
	}
	h.changing.Lock()
	defer h.changing.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.watchers[name] != nil {
		return nil
	}
	if len(h.state.Servers) >= maxServers {
		return fmt.Errorf("a host takes up to %d servers", maxServers)
	}
	a, err := h.pickPorts(name)
	if err != nil {
		return err
	}
	if err := h.save(func(s *state) { s.Servers = append(s.Servers, a) }); err != nil {
		return err
	}
	h.watchServer(a)
	return nil
}

// save changes the state on disk, and then in memory. The caller holds mu.
func (h *Host) save(change func(*state)) error {
	next := h.state
	next.Servers = slices.Clone(next.Servers)
	change(&next)
	if err := next.write(h.config.Dir); err != nil {
		return err
	}
	h.state = next
	return nil
}

func (h *Host) pickPorts(name string) (a assignment, err error) {
	a = assignment{Name: name, Port: h.config.Port}
	if a.Port == 0 {
		if a.Port, err = h.anyPort(); err != nil {
			return a, err
		}
	}
	for slices.ContainsFunc(h.state.Servers, func(o assignment) bool { return o.Port == a.Port || o.BusPort == a.Port }) {
		a.Port++
	}
	// A firewall between hosts needs to know the bus port. On loopback, any will do.
	if a.BusPort = a.Port + busOffset; h.config.Port == 0 || net.ParseIP(h.config.IP).IsLoopback() {
		a.BusPort, err = h.anyPort()
	}
	return a, err
}

func (h *Host) anyPort() (int, error) {
	port, err := freeport.Reserve()
	if err != nil {
		return 0, err
	}
	h.ports = append(h.ports, port)
	return port.Number, nil
}

// RemoveServer stops a server and deletes its files. It refuses one that owns slots, and does
// nothing if there is none of that name.
func (h *Host) RemoveServer(name string) error {
	h.changing.Lock()
	defer h.changing.Unlock()
	w := h.watcher(name)
	if w == nil {
		return nil
	}
	if ownsSlots(h.serverDir(name)) {
		return fmt.Errorf("the server %s owns slots; move them or fail over first", name)
	}
	if err := errors.Join(w.stop(), os.RemoveAll(h.serverDir(name))); err != nil {
		return fmt.Errorf("remove the server %s: %w", name, err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	err := h.save(func(s *state) {
		s.Servers = slices.DeleteFunc(s.Servers, func(a assignment) bool { return a.Name == name })
	})
	if err == nil {
		delete(h.watchers, name)
	}
	return err
}

func (h *Host) watcher(name string) *watcher {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.watchers[name]
}

func ownsSlots(dir string) bool {
	view, _ := savedView(dir) // a server whose view is unreadable cannot serve anything
	return len(view.Myself().Slots) > 0
}

// Close stops watching, and leaves the servers running.
func (h *Host) Close() {
	h.changing.Lock()
	defer h.changing.Unlock()
	h.releaseAll()
	for _, port := range h.ports {
		port.Release()
	}
	_ = h.lock.Close()
}

func (h *Host) releaseAll() {
	for _, w := range h.watchers {
		w.release()
	}
}

// Stop is Close that also stops the servers. Primaries go first, while their replicas can still
// take their last writes.
func (h *Host) Stop() error {
	defer h.Close()
	h.changing.Lock()
	defer h.changing.Unlock()
	h.releaseAll()
	var err error
	for _, all := range []bool{false, true} {
		var stopping errgroup.Group
		for _, w := range h.watchers {
			if all || ownsSlots(string(w.daemon)) {
				stopping.Go(w.stop)
			}
		}
		err = errors.Join(err, stopping.Wait())
	}
	return err
}
