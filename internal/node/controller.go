package node

import (
	"context"
	"sync"

	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/control"
)

// ControllerRole names the role that carries out grid operations, and holds the embedded coordinator.
const ControllerRole = "controller"

func controllerRole() role {
	return role{
		name: ControllerRole, needs: []string{GridRole, ConsoleRole},
		configured: (*config.Config).HasGrid, start: startController,
	}
}

// startController runs one controller a center. It waits for neither the coordinator nor the
// grids, which it may have yet to create.
func startController(_ context.Context, n *Node) (service, error) {
	var controllers []*control.Controller
	for _, center := range n.config.OwnCenters() {
		g, err := n.controlledGrid(center)
		if err != nil {
			return service{}, err
		}
		log := n.log
		if !g.Alone {
			log = log.With("center", center)
		}
		controllers = append(controllers, control.New(g, n.coordinator, coord.Self(n.status.Version, nil), log))
	}
	control.Handle(n.admin, controllers)
	return service{run: func(ctx context.Context) error {
		var running sync.WaitGroup
		for _, controller := range controllers {
			running.Go(func() { controller.Run(ctx) })
		}
		running.Wait()
		return nil
	}}, nil
}

// controlledGrid says how to reach a center's grid and agents. It needs no controller in this process.
func (n *Node) controlledGrid(center string) (control.Grid, error) {
	c := n.config.At(center)
	options, err := GridOptions(c)
	g := control.Grid{Center: center, Alone: len(c.Centers) == 1, Options: options}
	if local := n.locals[center]; local != nil {
		g.Agents = []control.Agent{{Name: "local", Obey: local.Obey}}
	}
	if agents := c.Agents; agents != nil {
		for _, host := range agents.Hosts {
			g.Agents = append(g.Agents, control.Agent{Name: host, Obey: agent.Remote(agentClient(agents, host))})
		}
	}
	return g, err
}
