package monitor

import (
	"math"

	"github.com/sidingdb/siding/internal/grid/control"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/monitor/figure"
)

func (s *Snapshot) addCenter(c Center) {
	s.Centers = append(s.Centers, c)
	if !c.Seen {
		return
	}
	s.add(figure.CenterDown.When(c.Problem != "", c.Problem, c.Name))
	if op := c.Operation; op != nil {
		s.add(figure.GridOperationFailed.When(op.Phase == control.Failed, op.Request.String()+": "+op.Error, c.Name))
	}
	total := 0.0
	for _, g := range c.Groups {
		for i, server := range g.Members() {
			// Every server has every flag, so that an alert ends at once when a failover changes its part.
			down, serves, info := server.Problem != "", i == 0 && len(g.Slots) > 0, c.Info[server.Addr]
			s.add(
				figure.PrimaryDown.When(down && serves, server.Problem, c.Name, server.Addr),
				figure.ReplicaDown.When(down && !serves, server.Problem, c.Name, server.Addr),
				figure.ReplicaUnlinked.When(i > 0 && !down && !server.Linked, "", c.Name, server.Addr),
				figure.ServerMemory.Of(100*float64(info.Int("used_memory"))/float64(info.Int("maxmemory")), c.Name, server.Addr),
			)
			total += c.rates[server.Addr]
		}
		if g.Primary.Problem == "" {
			s.addGroup(c, g)
		}
	}
	if len(c.rates) > 0 {
		s.add(figure.GridCommands.Of(total, c.Name))
	}
}

func (s *Snapshot) addGroup(c Center, g plan.Group) {
	var latency Spread
	clients, lag := int64(0), math.NaN()
	for i, server := range g.Members() {
		for _, r := range s.reports {
			if seen := r.Servers[server.Addr]; seen != nil {
				latency = latency.plus(seen, 1)
			}
		}
		clients += c.Info[server.Addr].Int("connected_clients")
		if behind := float64(max(g.Primary.Offset-server.Offset, 0)); i > 0 && server.Linked && (math.IsNaN(lag) || behind > lag) {
			lag = behind
		}
	}
	commands, measured := c.rates[g.Primary.Addr]
	if !measured {
		commands = math.NaN()
	}
	labels := []string{c.Name, GroupName(g)}
	s.add(
		figure.GroupCommands.Of(commands, labels...), figure.GroupClients.Of(float64(clients), labels...), figure.GroupLag.Of(lag, labels...),
		figure.GroupP50.Of(latency.quantile(0.5), labels...), figure.GroupP99.Of(latency.quantile(0.99), labels...),
		figure.GroupMemory.Of(float64(g.Primary.Bytes), labels...), figure.GroupKeys.Of(float64(g.Primary.Keys), labels...),
	)
}

func (s *Snapshot) addTraffic() {
	if s.Traffic == nil {
		return
	}
	for _, c := range s.Traffic.Centers {
		s.add(figure.TrafficShare.Of(c.Actual, c.Name), figure.TrafficRefused.When(!c.State.Ready(), "it is "+string(c.State)+": "+c.Reason, c.Name))
		if c.ReadsPerSecond > 0 {
			s.add(figure.TrafficResponse.Of(c.P99Seconds, c.Name))
		}
	}
}
