package node

import (
	"context"
	"fmt"
	"slices"

	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/yamlfile"
)

// roles lists every role in the order of starting. They stop in the opposite order, so a role can
// rely on those above it for all its life.
func roles() []role {
	return []role{
		gridRole(),
		captureRole(),
		mirrorRole(),
		apiRole(),
		proxyRole(),
		cdrRole(),
		controllerRole(),
		consoleRole(),
	}
}

// A role is a part of a process that can be started and stopped.
type role struct {
	name string
	// needs names the roles that run in the same process as this one, if they are configured.
	needs []string
	// configured reports whether a configuration asks for the role.
	configured func(*config.Config) bool
	// start readies the role and opens its listener. ctx bounds the starting only.
	start func(ctx context.Context, n *Node) (service, error)
}

// A service is a role that has started.
type service struct {
	// run is always called. It works until ctx ends, and then releases all that start took.
	// If it returns earlier, the process stops.
	run func(ctx context.Context) error
	// addr is the host:port that the role listens on, if any.
	addr string
	tls  bool
}

// RoleNames lists the names of all roles, in the order of starting.
func RoleNames() []string {
	var names []string
	for _, r := range roles() {
		names = append(names, r.name)
	}
	return names
}

// SelectRoles returns the roles that run when the given ones are asked for: those and the ones that
// they need. Asking for none means all that are configured.
func SelectRoles(c *config.Config, asked []string) ([]string, error) {
	all, names := roles(), RoleNames()
	wanted := slices.Clone(asked)
	for _, name := range asked {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("there is no role %q; %s", name, yamlfile.Suggest(name, names))
		}
		if !all[i].configured(c) {
			return nil, fmt.Errorf("the configuration has nothing for the role %s to do; add its section", name)
		}
		wanted = append(wanted, all[i].needs...)
	}
	var selected []string
	for _, r := range all {
		if r.configured(c) && (len(asked) == 0 || slices.Contains(wanted, r.name)) {
			selected = append(selected, r.name)
		}
	}
	return selected, nil
}

func (s service) describe(name string) ops.Role {
	return ops.Role{Name: name, Addr: s.addr, TLS: s.tls}
}
