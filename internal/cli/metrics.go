package cli

import (
	"context"
	"fmt"
	"log/slog"
	"net"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/monitor"
)

// serveMetrics serves a new registry at the address that --metrics gives, until stop is called.
func serveMetrics(ctx context.Context, addr string, log *slog.Logger) (registry *prometheus.Registry, stop func(), err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return nil, nil, fmt.Errorf("%w; change --metrics", err)
	}
	registry = monitor.ProcessMetrics()
	log.Info("listening", "role", "metrics", "addr", listener.Addr().String())
	return registry, admin.ServeMetrics(listener, registry), nil
}
