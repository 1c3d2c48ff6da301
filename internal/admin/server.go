package admin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	metricsPath   = "/metrics"
	headerTimeout = 10 * time.Second
)

// ErrNoRole means that an operation has no handler in the process that was called.
var ErrNoRole = errors.New("no role of this process has that operation; see `siding up --roles`")

// A Server answers the operations that have been given a handler, and /metrics.
// Its fields are optional, and are set before it serves.
type Server struct {
	// Identify recognizes tokens other than the one that Serve is given.
	Identify func(token string) (Caller, bool)
	// Audit is told of each Audited request, before it is carried out, and again if it fails.
	Audit func(by Caller, deed string)
	// Pages answers every path outside the API, and does its own login.
	Pages http.Handler
	// Hosts lists the names, besides localhost, under which requests without a token may come.
	Hosts []string
	// Fronted says that a reverse proxy may bring strangers to a listener on loopback.
	Fronted bool
	// Figures joins the process's own metrics on /metrics.
	Figures prometheus.Gatherer

	mux *http.ServeMux
	// shared holds the patterns that are open to viewers.
	shared map[string]bool
	log    *slog.Logger
}

// NewServer returns a server with no operations.
func NewServer(metrics prometheus.Gatherer, log *slog.Logger) *Server {
	s := &Server{mux: http.NewServeMux(), shared: map[string]bool{"GET " + metricsPath: true}, log: log}
	s.mux.HandleFunc("GET "+metricsPath, func(w http.ResponseWriter, r *http.Request) {
		all := prometheus.Gatherers{metrics}
		if s.Figures != nil {
			all = append(all, s.Figures)
		}
		promhttp.HandlerFor(all, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
	s.mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusNotFound, failure{ErrNoRole.Error()})
	})
	return s
}

// Serve answers callers that have the token until ctx ends. Loopback is no credential, since every
// user of the host and every page in a browser can reach it; only /metrics is open there.
func (s *Server) Serve(ctx context.Context, l net.Listener, token string) error {
	addr, isTCP := l.Addr().(*net.TCPAddr)
	server := &http.Server{
		Handler:           s.guard(token, isTCP && addr.IP.IsLoopback()),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    16 << 10,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(l) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve the admin API: %w", err)
	case <-ctx.Done():
	}
	// Handlers have been cancelled with ctx, and need only a moment to say so.
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close()
	}
	<-failed
	return nil
}
