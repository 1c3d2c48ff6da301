// Package agent starts and watches the grid servers and Siding roles of one host.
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
	"syscall"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/freeport"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/programs"
)

const (
	// maxServers keeps a mistake from filling a host with processes.
	maxServers = 128
	// busOffset is the customary distance from a server's port to its cluster bus.
	busOffset = 10000

	serversDir = "servers"
	rolesDir   = "roles"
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
	// Roles are those that the host may be told to run.
	Roles map[string]Role
	Log   *slog.Logger
}

// Server describes one of a host's servers.
type Server struct {
	Name string `json:"name"`
	Addr string `json:"addr"`
	// Member is whether its files say that it belongs to a cluster. Only a Report has it.
	Member bool `json:"member,omitempty"`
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
	roles    map[string]*watcher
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
	h = &Host{config: config, lock: flock.New(filepath.Join(config.Dir, "agent.lock")), watchers: map[string]*watcher{}, roles: map[string]*watcher{}}
	if locked, err := h.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another process watches the servers in %s; stop it, or use another data directory", config.Dir)
	}
	if h.state, err = stateIn(config.Dir).Read(); err != nil {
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
		h.watchServer(a, false)
	}
	for _, name := range h.state.Roles {
		h.watchRole(name)
	}
}

func (h *Host) watchServer(a assignment, restored bool) {
	log := h.config.Log.With("server", h.addr(a))
	s := &gridServer{auth: h.config.Auth, conn: server.NewConn(h.addr(a), h.config.Auth), log: log, restored: restored, config: server.Config{
		Dir: h.serverDir(a.Name), Host: h.config.IP, Port: a.Port, BusPort: a.BusPort, Witness: a.Name == server.WitnessName,
		Password: h.config.Auth.Password, TLS: h.config.TLS, Settings: serverSettings(),
	}}
	maps.Copy(s.config.Settings, h.config.Settings)
	s.memo = newMemoFile(h.memoPath(a.Name), s.config.Dir)
	logged, _ := s.memo.recall() // a start fails with the same error
	s.logged.Store(logged)
	s.stopChores = s.startChores()
	h.watchers[a.Name] = watch(daemon(s.config.Dir), s, log)
}

func (h *Host) serverDir(name string) string { return filepath.Join(h.config.Dir, serversDir, name) }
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

func (h *Host) assign(name string) error {
	if !serverName.MatchString(name) {
		return admin.RequestError("a server's name is up to 40 lower-case letters, digits and hyphens")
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
	h.watchServer(a, false)
	return nil
}

// save changes the state on disk, and then in memory. The caller holds mu.
func (h *Host) save(change func(*state)) error {
	next := h.state
	next.Servers, next.Roles = slices.Clone(next.Servers), slices.Clone(next.Roles)
	change(&next)
	if err := stateIn(h.config.Dir).Write(next); err != nil {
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
	for h.taken(a.Port) {
		a.Port++
	}
	// A firewall between hosts needs to know the bus port. On loopback, any will do.
	if a.BusPort = a.Port + busOffset; h.config.Port == 0 || net.ParseIP(h.config.IP).IsLoopback() {
		a.BusPort, err = h.anyPort()
	}
	return a, err
}

// taken reports whether a new server must pass a port by. Another program there may be a server
// with the same password, which would be taken for the new one. A local grid has a password of its
// own, and fails on the port that its user chose.
func (h *Host) taken(port int) bool {
	if slices.ContainsFunc(h.state.Servers, func(o assignment) bool { return o.Port == port || o.BusPort == port }) {
		return true
	}
	if h.config.Port == 0 || h.state.Local != nil && !h.state.Local.Formed {
		return false
	}
	l, err := net.Listen("tcp", h.addr(assignment{Port: port}))
	if err == nil {
		_ = l.Close()
	}
	return errors.Is(err, syscall.EADDRINUSE)
}

func (h *Host) anyPort() (int, error) {
	port, err := freeport.Reserve()
	if err != nil {
		return 0, err
	}
	h.ports = append(h.ports, port)
	return port.Number, nil
}

// removeServer stops a server and deletes its files. It refuses one that owns slots, and does
// nothing if there is none of that name.
func (h *Host) removeServer(name string) error {
	h.changing.Lock()
	defer h.changing.Unlock()
	w := h.watcher(name)
	if w == nil {
		return nil
	}
	if ownsSlots(h.serverDir(name)) {
		return fmt.Errorf("the server %s owns slots; move them or fail over first", name)
	}
	if err := errors.Join(w.stop(), h.wipe(name)); err != nil {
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

// wipe kills a server that is not being watched, and deletes its files.
func (h *Host) wipe(name string) error {
	if err := daemon(h.serverDir(name)).end(syscall.SIGKILL, stopGrace); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(h.memoPath(name)), os.RemoveAll(h.serverDir(name)))
}

func (h *Host) watcher(name string) *watcher {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.watchers[name]
}

func (h *Host) existing(name string) (*watcher, error) {
	if w := h.watcher(name); w != nil {
		return w, nil
	}
	return nil, noSuchServer(name)
}

func noSuchServer(name string) error {
	return admin.RequestError(fmt.Sprintf("this host has no server named %q", name))
}

func (h *Host) killServer(ctx context.Context, name string) error {
	w, err := h.existing(name)
	if err != nil {
		return err
	}
	return w.kill(ctx)
}

// setGate acts for the controller, since a server takes that command only from its own host.
func (h *Host) setGate(ctx context.Context, name string, gate server.Gate, shut bool) error {
	servers := h.Servers()
	i := slices.IndexFunc(servers, func(s Server) bool { return s.Name == name })
	if i < 0 {
		return noSuchServer(name)
	}
	conn := server.NewLocalConn(servers[i].Addr, h.config.Auth)
	defer conn.Close()
	err := conn.SetGate(ctx, gate, shut)
	if errors.Is(err, server.ErrNoGate) {
		return admin.RequestError(err.Error())
	}
	return err
}

func ownsSlots(dir string) bool {
	view, _ := server.SavedView(dir) // a server whose view is unreadable cannot serve anything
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
	for _, w := range h.roles {
		w.release()
	}
}

// Stop is Close that also stops the roles and the servers.
func (h *Host) Stop() error {
	defer h.Close()
	h.changing.Lock()
	defer h.changing.Unlock()
	h.releaseAll()
	return endAll(h.config.Dir, syscall.SIGTERM)
}

// StopAll cleanly stops what an agent has left running in a directory. It refuses while one is watching.
func StopAll(dir string) error {
	h, err := lockHost(HostConfig{Dir: dir})
	if err != nil {
		return err
	}
	return h.Stop()
}

// KillAll ends every process that was started from a directory, and keeps the files. It is for
// throwaway directories whose agent was itself killed.
func KillAll(dir string) error { return endAll(dir, syscall.SIGKILL) }

// endAll ends roles first, and primaries while their replicas can still take their last writes.
func endAll(dir string, sig syscall.Signal) (err error) {
	roles, servers := daemonsIn(filepath.Join(dir, rolesDir)), daemonsIn(filepath.Join(dir, serversDir))
	primaries := slices.DeleteFunc(slices.Clone(servers), func(d daemon) bool { return !ownsSlots(string(d)) })
	for _, round := range [][]daemon{roles, primaries, servers} {
		var ending errgroup.Group
		for _, d := range round {
			ending.Go(func() error { return d.end(sig, stopGrace) })
		}
		err = errors.Join(err, ending.Wait())
	}
	return err
}

func daemonsIn(dir string) []daemon {
	entries, _ := os.ReadDir(dir) // it is made with its first process
	var daemons []daemon
	for _, entry := range entries {
		if entry.IsDir() {
			daemons = append(daemons, daemon(filepath.Join(dir, entry.Name())))
		}
	}
	return daemons
}
