package node

import (
	"context"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/coord/etcd"
	"github.com/sidingdb/siding/internal/coord/zookeeper"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/control"
)

// ControllerRole names the role that carries out grid operations, and holds the embedded coordinator.
const ControllerRole = "controller"

const coordinatorDir = "coordinator"

func controllerRole() role {
	return role{
		name: ControllerRole, needs: []string{GridRole, ConsoleRole},
		configured: func(*config.Config) bool { return true }, start: startController,
	}
}

// startController waits for neither the coordinator nor the grid, which it may have yet to create.
func startController(_ context.Context, n *Node) (service, error) {
	embedded := &etcd.Embedded{Dir: n.dir.path(coordinatorDir)}
	if n.coordinator == nil {
		n.coordinator = embedded.Dialer(n.config.Product)
	}
	g, err := n.controlledGrid()
	if err != nil {
		return service{}, err
	}
	controller := control.New(g, n.coordinator, coord.Self(n.status.Version, nil), n.log)
	controller.Handle(n.admin)
	return service{run: func(ctx context.Context) error {
		defer embedded.Close()
		controller.Run(ctx)
		return nil
	}}, nil
}

func (n *Node) controlledGrid() (control.Grid, error) {
	options, err := GridOptions(n.config)
	g := control.Grid{Options: options}
	if n.local != nil {
		g.Agents = []control.Agent{{Name: "local", Obey: n.local.Obey}}
	}
	if agents := n.config.Agents; agents != nil {
		for _, host := range agents.Hosts {
			client := admin.NewClient(host, agents.Token, certificateOf(agents.TLS))
			g.Agents = append(g.Agents, control.Agent{Name: host, Obey: func(ctx context.Context, o agent.Order) (agent.Report, error) {
				return agent.Instruct.Call(ctx, client, o)
			}})
		}
	}
	return g, err
}

// externalCoordinator returns nil if the coordinator is embedded.
func externalCoordinator(c *config.Config) coord.Dialer {
	switch where := c.Coordinator; where.Kind {
	case config.Etcd:
		return etcd.Options{Addrs: where.Addrs, Username: where.Username, Password: where.Password, TLS: c.CoordinatorTLS.Config()}.Dialer(c.Product)
	case config.ZooKeeper:
		return zookeeper.Options{Addrs: where.Addrs, Username: where.Username, Password: where.Password}.Dialer(c.Product)
	}
	return nil
}

// register keeps the process in the coordinator's registry until ctx ends, if it can reach one.
func (n *Node) register(ctx context.Context) {
	if n.coordinator == nil {
		return
	}
	roles := map[string]string{}
	for _, r := range n.status.Roles {
		roles[r.Name] = r.Addr
	}
	coord.Register(ctx, n.coordinator, coord.Self(n.status.Version, roles), n.reroute, n.log)
}

// reroute has the roles read the grid's topology again.
func (n *Node) reroute(ctx context.Context) error {
	for _, refresh := range n.routers {
		if err := refresh(ctx); err != nil {
			return err
		}
	}
	return nil
}

// route has a client follow the routing table.
func (n *Node) route(client *grid.Client) {
	n.routers = append(n.routers, func(ctx context.Context) error {
		_, err := client.Refresh(ctx)
		return err
	})
}
