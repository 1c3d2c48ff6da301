package node

import (
	"context"
	"net"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/proxy"
)

// ProxyRole names the role that serves the grid to Redis clients.
const ProxyRole = "proxy"

func proxyRole() role {
	return role{name: ProxyRole, configured: func(c *config.Config) bool { return c.Proxy != nil }, start: startProxy}
}

func startProxy(ctx context.Context, n *Node) (service, error) {
	// The proxy makes its own connections. This one only waits for the grid, as other roles do.
	client, err := n.connectGrid(ctx)
	if err != nil {
		return service{}, err
	}
	client.Close()
	c := n.config.Proxy
	options := proxy.Options{
		Views: n.config.ViewNames(), TLS: c.TLS.Config(), Threads: c.Threads,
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
	n.routers = append(n.routers, p.Refresh)
	return service{run: p.Serve, addr: listener.Addr().String(), tls: c.TLS != nil}, nil
}
