package node

import (
	"context"
	"crypto/tls"
	"slices"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/coord/etcd"
	"github.com/sidingdb/siding/internal/coord/zookeeper"
	"github.com/sidingdb/siding/internal/grid"
)

const coordinatorDir = "coordinator"

// Coordinator returns the way to a configuration's coordinator. An embedded one is reached through the
// data directory, while a process runs the controller there; otherwise dialling gives coord.ErrAbsent.
func Coordinator(c *config.Config) coord.Dialer {
	return CoordinatorAt(c.Coordinator, c.CoordinatorTLS.Config(), DataDir(c.DataDir), c.Product)
}

// CoordinatorAt is Coordinator for a process without a configuration.
func CoordinatorAt(where config.Coordinator, trust *tls.Config, dir DataDir, product string) coord.Dialer {
	switch where.Kind {
	case config.Etcd:
		return etcd.Options{Addrs: where.Addrs, Username: where.Username, Password: where.Password, TLS: trust}.Dialer(product)
	case config.ZooKeeper:
		return zookeeper.Options{Addrs: where.Addrs, Username: where.Username, Password: where.Password}.Dialer(product)
	}
	return etcd.SocketDialer(dir.path(coordinatorDir), product)
}

// openCoordinator sets n.coordinator for a process that has claimed the given roles. The one with the
// controller, or where there is no grid the console, holds the embedded coordinator until release is called.
func (n *Node) openCoordinator(roles []string) (release func()) {
	holder := ControllerRole
	if !n.config.HasGrid() {
		holder = ConsoleRole
	}
	if n.config.Coordinator.Kind != config.Embedded || !slices.Contains(roles, holder) {
		n.coordinator = Coordinator(n.config)
		return func() {}
	}
	embedded := &etcd.Embedded{Dir: n.dir.path(coordinatorDir)}
	n.coordinator = embedded.Dialer(n.config.Product)
	return embedded.Close
}

// register keeps the process in the coordinator's registry until ctx ends.
func (n *Node) register(ctx context.Context) {
	roles := map[string]string{}
	for _, r := range n.status.Roles {
		roles[r.Name] = r.Addr
	}
	coord.Register(ctx, n.coordinator, coord.Self(n.status.Version, roles, n.config.OwnCenters()...), n.reroute, n.log)
}

// reroute has the roles read the topology of a center's grid again.
func (n *Node) reroute(ctx context.Context, center string) error {
	for _, refresh := range n.refreshers[center] {
		if err := refresh(ctx); err != nil {
			return err
		}
	}
	return nil
}

// route has a client follow a center's routing table, if that is one of the process's own.
func (n *Node) route(center string, client *grid.Client) {
	n.refreshers[center] = append(n.refreshers[center], func(ctx context.Context) error {
		_, err := client.Refresh(ctx)
		return err
	})
}
