package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/mirror"
)

// ErrDown means that no process serves the admin API for a configuration.
var ErrDown = errors.New("siding up is not running")

// AdminClient finds the admin API of the process that runs a configuration, or returns ErrDown.
// It goes by the data directory's locks, so that the token is never sent to whatever has since taken
// a dead process's port.
func AdminClient(c *config.Config) (*admin.Client, error) {
	record, err := DataDir(c.DataDir).Running(ConsoleRole)
	if err != nil {
		return nil, err
	}
	if record == nil {
		return nil, fmt.Errorf("%w on the data directory %s", ErrDown, c.DataDir)
	}
	token := c.Console.Token
	if token == "" {
		if token, err = admin.ReadToken(string(c.DataDir)); err != nil {
			return nil, err
		}
	}
	return admin.NewClient(Reachable(record.Addr), token, certificateOf(c.Console.TLS)), nil
}

// certificateOf returns a listener's certificate in DER form, or nil without TLS.
func certificateOf(t *config.ServerTLS) []byte {
	if t == nil {
		return nil
	}
	return t.Config().Certificates[0].Certificate[0]
}

// agentClient returns a client of one of a center's agents.
func agentClient(agents *config.Agents, host string) *admin.Client {
	return admin.NewClient(host, agents.Token, certificateOf(agents.TLS))
}

// peerClient returns a client of a registered process's admin API. That is nil unless it has one that
// this host can reach, and console.token, which both share, is set.
func peerClient(c *config.Config, m coord.Member) *admin.Client {
	addr := m.Roles[ConsoleRole]
	if addr == "" || c.Console.Token == "" {
		return nil
	}
	host, port, _ := net.SplitHostPort(addr)
	switch hostname, _ := os.Hostname(); {
	case m.Host == hostname:
		addr = Reachable(addr)
	case config.IsLoopback(addr):
		return nil
	case net.ParseIP(host).IsUnspecified():
		addr = net.JoinHostPort(m.Host, port)
	}
	return admin.NewClient(addr, c.Console.Token, certificateOf(c.Console.TLS))
}

// leads reports whether a process has a role and, if that is the mirror, leads it in a center.
func leads(s ops.Status, role, center string) bool {
	if role == MirrorRole {
		return slices.ContainsFunc(s.Mirrors, func(m mirror.Status) bool { return m.Center == center && m.Phase != mirror.Standby })
	}
	return slices.ContainsFunc(s.Roles, func(r ops.Role) bool { return r.Name == role })
}

// findLeader looks among the registry's members for the one that leads a role in a center, or in any if that is empty.
func findLeader(ctx context.Context, c *config.Config, members []coord.Member, role, center string) (*admin.Client, error) {
	for _, m := range members {
		_, hasRole := m.Roles[role]
		_, inCenter := m.Routing[center]
		if client := peerClient(c, m); client != nil && hasRole && (inCenter || center == "") {
			asking, cancel := context.WithTimeout(ctx, coord.LeaseTTL)
			status, err := ops.GetStatus.Call(asking, client, admin.None{})
			if cancel(); err == nil && leads(status, role, center) {
				return client, nil
			}
		}
	}
	if center != "" {
		role += " of " + center
	}
	return nil, fmt.Errorf("no process within reach runs the %s; one on another host needs an external coordinator, "+
		"console.token, and a console.listen that this host can reach", role)
}

// reach returns a client of the process that leads a role, which acts with the caller's name and right.
func (n *Node) reach(ctx context.Context, by admin.Caller, role, center string) (*admin.Client, error) {
	center = cmp.Or(center, n.config.Home)
	if role == CDRRole {
		center = ""
	}
	if (center == "" || slices.Contains(n.config.OwnCenters(), center)) && leads(n.report(), role, center) {
		return n.admin.Client(by), nil
	}
	client, err := findLeader(ctx, n.config, n.monitor.Snapshot().Members, role, center)
	if err != nil {
		return nil, err
	}
	return client.For(by), nil
}

// MirrorClient finds the admin API of the process that mirrors a center: the one on the data directory
// if it does, and otherwise one in the coordinator's registry. Failing both, it is as AdminClient, whose
// process can say what is amiss.
func MirrorClient(ctx context.Context, c *config.Config, center string) (*admin.Client, error) {
	local, localErr := AdminClient(c)
	if c.Console.Token == "" {
		return local, localErr
	}
	ctx, cancel := context.WithTimeout(ctx, 2*coord.LeaseTTL)
	defer cancel()
	if localErr == nil {
		if status, err := ops.GetStatus.Call(ctx, local, admin.None{}); err == nil && leads(status, MirrorRole, center) {
			return local, nil
		}
	}
	if session, err := Coordinator(c)(ctx); err == nil {
		defer session.Close()
		members, _ := coord.Members(ctx, session) // Without them, none is found.
		if client, err := findLeader(ctx, c, members, MirrorRole, center); err == nil {
			return client, nil
		}
	}
	return local, localErr
}
