package node

import (
	"context"
	"net"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/proxy"
	"github.com/sidingdb/siding/internal/traffic"
)

// ProxyRole names the role that serves the grid to Redis clients.
const ProxyRole = "proxy"

func proxyRole() role {
	return role{name: ProxyRole, configured: func(c *config.Config) bool { return c.Proxy != nil }, start: startProxy}
}

func startProxy(ctx context.Context, n *Node) (service, error) {
	router, err := n.awaitGrids(ctx)
	if err != nil {
		return service{}, err
	}
	c := n.config.Proxy
	options := proxy.Options{
		Traffic: router, Views: n.config.ViewNames(), TLS: c.TLS.Config(), Threads: c.Threads,
		SkipReplicaWait: !c.WaitForReplicas, ReplicaReads: c.ReadFromReplicas,
		MaxClients: c.MaxClients, MaxArgs: c.MaxArguments, MaxValue: int(c.MaxValue), MaxOutput: int(c.MaxOutput),
		FailoverWait: c.FailoverWait, ReplyTimeout: c.ReplyTimeout, DrainTimeout: c.DrainTimeout, SlowerThan: c.SlowerThan,
		Metrics: n.metrics, Log: n.log,
	}
	if options.Grid, err = GridOptions(n.config); err != nil {
		return service{}, err
	}
	for name, user := range c.Users {
		options.Users = append(options.Users, proxy.User{Name: name, Password: user.Password, ReadOnly: user.ReadOnly, Keys: user.Keys})
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.Listen)
	if err != nil {
		return service{}, listenError(err, "proxy.listen")
	}
	p, err := proxy.New(ctx, listener, options)
	if err != nil {
		return service{}, err
	}
	n.refreshers[n.config.Home] = append(n.refreshers[n.config.Home], p.Refresh)
	n.reporter.Insights[ProxyRole] = p.Insight
	return service{run: p.Serve, addr: listener.Addr().String(), tls: c.TLS != nil}, nil
}

// awaitGrids waits for a grid as other roles do, though the proxy makes its own connections. It returns
// the router, or nil if there is one center.
func (n *Node) awaitGrids(ctx context.Context) (*traffic.Router, error) {
	if len(n.config.Centers) > 1 {
		return n.traffic.forServing(ctx)
	}
	client, err := n.connectGrid(ctx)
	if err == nil {
		client.Close()
	}
	return nil, err
}
