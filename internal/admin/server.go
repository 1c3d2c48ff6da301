package admin

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const metricsPath = "/metrics"

// A Server answers the operations that have been given a handler, and /metrics.
type Server struct {
	mux *http.ServeMux
	log *slog.Logger
}

// NewServer returns a server with no operations.
func NewServer(metrics prometheus.Gatherer, log *slog.Logger) *Server {
	s := &Server{mux: http.NewServeMux(), log: log}
	s.mux.Handle("GET "+metricsPath, promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	s.mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusNotFound, failure{"no role of this process has that operation; see `siding up --roles`"})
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
		ReadHeaderTimeout: 10 * time.Second,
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

func (s *Server) guard(token string, openMetrics bool) http.HandlerFunc {
	want := sha256.Sum256([]byte(token))
	return func(w http.ResponseWriter, r *http.Request) {
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		got := sha256.Sum256([]byte(given))
		allowed := strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(got[:], want[:]) == 1
		if allowed || openMetrics && r.URL.Path == metricsPath {
			s.mux.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.Header().Set("Connection", "close")
		reply(w, http.StatusUnauthorized, failure{"the admin API needs `Authorization: Bearer TOKEN`, with console.token or the token in the data directory's " + TokenFile})
	}
}
