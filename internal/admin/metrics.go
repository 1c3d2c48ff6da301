package admin

import (
	"net"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// ServeMetrics answers /metrics alone, with no token, for a command that has no admin API. It does so
// in the background, until stop is called.
func ServeMetrics(l net.Listener, metrics prometheus.Gatherer) (stop func()) {
	mux := http.NewServeMux()
	mux.Handle("GET "+metricsPath, promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: headerTimeout}
	go func() { _ = server.Serve(l) }() // The command's work does not depend on it.
	return func() { _ = server.Close() }
}
