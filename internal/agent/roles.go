package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sidingdb/siding/internal/admin"
)

// A Role is a Siding role that a host may be told to run, in a process of its own.
type Role struct {
	Command []string
	// Addr returns where the running role listens, or "" until it does.
	Addr func() string
}

func (r Role) prepare(context.Context, func(string)) ([]string, error) { return r.Command, nil }
func (Role) replaceable() bool                                         { return false }
func (Role) close()                                                    {}

// probe takes any reaction for an answer, so that it suits every protocol and needs no
// credentials. The kernel accepts the connection of a hung process, but does not react to data.
func (r Role) probe(ctx context.Context) State {
	addr := r.Addr()
	if addr == "" {
		return Starting
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return Silent
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err = io.WriteString(conn, "GET /readyz HTTP/1.0\r\n\r\n"); err == nil {
		_, err = conn.Read(make([]byte, 1024))
	}
	if err != nil && ctx.Err() != nil {
		return Silent
	}
	return Up
}

func (h *Host) roleDir(name string) string { return filepath.Join(h.config.Dir, rolesDir, name) }

func (h *Host) watchRole(name string) {
	log := h.config.Log.With("role", name)
	role, configured := h.config.Roles[name]
	if err := os.MkdirAll(h.roleDir(name), 0o700); err != nil || !configured {
		log.Error("cannot run a role that this host was given; is it still in the configuration?", "error", err)
		return
	}
	h.roles[name] = watch(daemon(h.roleDir(name)), role, log)
}

func (h *Host) startRole(ctx context.Context, name string) error {
	if _, configured := h.config.Roles[name]; !configured {
		known := strings.Join(slices.Sorted(maps.Keys(h.config.Roles)), ", ")
		return admin.RequestError(fmt.Sprintf("this agent cannot run a role %q; its configuration has: %s", name, cmp.Or(known, "none")))
	}
	w, err := h.assignRole(name)
	if err != nil {
		return err
	}
	return awaitUp(ctx, w)
}

func (h *Host) assignRole(name string) (*watcher, error) {
	h.changing.Lock()
	defer h.changing.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Contains(h.state.Roles, name) {
		if err := h.save(func(s *state) { s.Roles = append(s.Roles, name) }); err != nil {
			return nil, err
		}
		h.watchRole(name)
	}
	return h.roles[name], nil
}

// stopRole lets the role finish the requests that it has taken.
func (h *Host) stopRole(name string) error {
	h.changing.Lock()
	defer h.changing.Unlock()
	h.mu.Lock()
	w, assigned := h.roles[name], slices.Contains(h.state.Roles, name)
	h.mu.Unlock()
	if !assigned {
		return nil
	}
	if w != nil {
		w.release()
	}
	err := daemon(h.roleDir(name)).end(syscall.SIGTERM, stopGrace)
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.roles, name)
	return errors.Join(err, h.save(func(s *state) {
		s.Roles = slices.DeleteFunc(s.Roles, func(role string) bool { return role == name })
	}))
}

func (h *Host) roleHealth() map[string]Health {
	h.mu.Lock()
	defer h.mu.Unlock()
	health := map[string]Health{}
	for _, name := range h.state.Roles {
		health[name] = Health{State: Failed, Problem: "the agent's configuration does not have it"}
		if w := h.roles[name]; w != nil {
			health[name] = w.status()
		}
	}
	return health
}
