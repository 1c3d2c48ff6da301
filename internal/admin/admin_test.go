package admin

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sidingdb/siding/internal/stack/stacktest"
)

const token = "right"

type target struct {
	View string `json:"view"`
}

var (
	look   = Operation[None, None]{Method: http.MethodGet, Path: "/admin/v1/look"}
	reload = Operation[target, None]{Method: http.MethodPost, Path: "/admin/v1/reload"}
)

func newServer() *Server { return NewServer(prometheus.NewRegistry(), slog.New(slog.DiscardHandler)) }

func serve(t *testing.T, s *Server, config *tls.Config) (addr string) {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	if config != nil {
		l = tls.NewListener(l, config)
	}
	served := make(chan error)
	go func() { served <- s.Serve(t.Context(), l, token) }()
	t.Cleanup(func() {
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	return l.Addr().String()
}

func TestOnlyMetricsOnLoopbackNeedNoToken(t *testing.T) {
	s := newServer()
	reload.Handle(s, func(context.Context, target) (None, error) { return None{}, nil })
	for _, c := range []struct {
		request, authorization, body string
		loopback                     bool
		want                         int
	}{
		{"GET /metrics", "", "", true, http.StatusOK},
		{"GET /metrics", "", "", false, http.StatusUnauthorized},
		{"GET /metrics", "Bearer right", "", false, http.StatusOK},
		{"POST " + reload.Path, "", "", true, http.StatusUnauthorized},
		{"POST " + reload.Path, "Bearer righ", "", true, http.StatusUnauthorized},
		{"POST " + reload.Path, "Basic right", "", true, http.StatusUnauthorized},
		{"POST " + reload.Path, "bearer right", `{"view":"a"}`, true, http.StatusOK},
		{"POST " + reload.Path, "Bearer right", `{"veiw":"a"}`, true, http.StatusBadRequest},
		{"POST " + reload.Path, "Bearer right", `{"view":"` + strings.Repeat("a", maxRequest) + `"}`, true, http.StatusBadRequest},
		{"GET " + reload.Path, "Bearer right", "", true, http.StatusNotFound},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		request := httptest.NewRequestWithContext(t.Context(), method, "http://localhost"+path, strings.NewReader(c.body))
		request.Header.Set("Authorization", c.authorization)
		response := httptest.NewRecorder()
		s.guard(token, c.loopback)(response, request)
		if response.Code != c.want {
			t.Errorf("%s with %q, loopback %v: got %d, want %d", c.request, c.authorization, c.loopback, response.Code, c.want)
		}
	}
}

func TestKeysAndErrorsCrossIntact(t *testing.T) {
	s := newServer()
	reload.Handle(s, func(_ context.Context, r target) (None, error) { return None{}, RequestError(r.View) })
	echo := Operation[[][]byte, [][]byte]{Method: http.MethodPost, Path: "/echo"}
	echo.Handle(s, func(_ context.Context, keys [][]byte) ([][]byte, error) { return keys, nil })
	client := NewClient(serve(t, s, nil), token, nil)

	if keys, err := echo.Call(t.Context(), client, [][]byte{[]byte("\xff\x00")}); err != nil || string(keys[0]) != "\xff\x00" {
		t.Errorf("got %q, %v", keys, err)
	}
	if _, err := reload.Call(t.Context(), client, target{View: "no"}); !errors.Is(err, RequestError("no")) {
		t.Errorf("got %v", err)
	}
}

func TestWorkEndsWhenItsCallerLeaves(t *testing.T) {
	s := newServer()
	ctx, leave := context.WithCancel(t.Context())
	ended := make(chan struct{})
	reload.Handle(s, func(ctx context.Context, _ target) (None, error) {
		defer close(ended)
		leave()
		<-ctx.Done()
		return None{}, ctx.Err()
	})
	if _, err := reload.Call(ctx, NewClient(serve(t, s, nil), token, nil), target{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	<-ended
}

func TestClientTrustsOnlyTheConfiguredCertificate(t *testing.T) {
	s := newServer()
	look.Handle(s, func(context.Context, None) (None, error) { return None{}, nil })
	ours, other := stacktest.Cert(t).ServerConfig(), stacktest.Cert(t).ServerConfig()
	addr := serve(t, s, ours)
	if _, err := look.Call(t.Context(), NewClient(addr, token, ours.Certificates[0].Certificate[0]), None{}); err != nil {
		t.Error(err)
	}
	_, err := look.Call(t.Context(), NewClient(addr, token, other.Certificates[0].Certificate[0]), None{})
	if err == nil || !strings.Contains(err.Error(), "not the one in console.tls") {
		t.Errorf("got %v", err)
	}
}

func TestGeneratedTokenIsPrivateAndKept(t *testing.T) {
	dir := t.TempDir()
	first, err1 := EnsureToken(dir)
	second, err2 := EnsureToken(dir)
	elsewhere, err3 := EnsureToken(t.TempDir())
	info, err4 := os.Stat(filepath.Join(dir, TokenFile))
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		t.Fatal(err)
	}
	if first != second || first == elsewhere || info.Mode().Perm() != 0o600 {
		t.Errorf("got %q, then %q, and elsewhere %q, with mode %v", first, second, elsewhere, info.Mode())
	}
}
