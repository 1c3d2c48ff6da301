package node

import (
	"context"
	"slices"

	"github.com/sidingdb/siding/internal/api"
	"github.com/sidingdb/siding/internal/config"
)

// APIRole names the role that serves views over HTTP.
const APIRole = "api"

func apiRole() role {
	return role{name: APIRole, configured: func(c *config.Config) bool { return c.API != nil }, start: startAPI}
}

func startAPI(ctx context.Context, n *Node) (service, error) {
	c := n.config.API
	server, release, err := n.newAPI(ctx, api.Config{
		Listen: c.Listen, Tokens: c.Tokens, TLS: c.TLS.Config(),
		Center: n.config.Home, Views: n.config.ViewNames(), Log: n.log, Metrics: n.metrics,
	})
	if err != nil {
		return service{}, err
	}
	n.reporter.Insights[APIRole] = server.Insight
	run := func(ctx context.Context) error {
		defer release()
		return server.Run(ctx)
	}
	return service{run: run, addr: server.Addr().String(), tls: c.TLS != nil}, nil
}

// newAPI returns a server, and what to call once it has stopped.
func (n *Node) newAPI(ctx context.Context, c api.Config) (server *api.Server, release func(), err error) {
	if len(n.config.Centers) > 1 {
		router, err := n.traffic.forServing(ctx)
		if err != nil {
			return nil, nil, err
		}
		for _, center := range router.Centers() {
			if slices.Contains(n.config.OwnCenters(), center.Name) {
				n.route(center.Name, center.Client)
			}
		}
		server, err = api.NewAcross(c, router)
		return server, func() {}, listenError(err, "api.listen")
	}
	client, err := n.connectGrid(ctx)
	if err != nil {
		return nil, nil, err
	}
	if server, err = api.New(c, client); err != nil {
		client.Close()
		return nil, nil, listenError(err, "api.listen")
	}
	n.route(n.config.Home, client)
	return server, client.Close, nil
}
