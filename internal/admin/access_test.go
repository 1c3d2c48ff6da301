package admin

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
)

func TestRightsAndHostNames(t *testing.T) {
	s := newServer()
	s.Identify = func(token string) (Caller, bool) { return Caller{"grafana", Viewer}, token == "viewer" }
	s.Pages = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })
	s.Hosts = []string{"Console.example"}
	look.Handle(s, func(context.Context, None) (None, error) { return None{}, nil })
	look.Share(s)
	reload.Handle(s, func(context.Context, target) (None, error) { return None{}, nil })
	for _, c := range []struct {
		method, host, path, token string
		want                      int
	}{
		{"GET", "any.example", look.Path, "viewer", http.StatusOK},
		{"GET", "any.example", metricsPath, "viewer", http.StatusOK},
		{"POST", "localhost", reload.Path, "viewer", http.StatusForbidden},
		{"GET", "localhost", "/admin/v1/nothing", "", http.StatusUnauthorized},
		{"GET", "rebound.example:8090", metricsPath, "", http.StatusMisdirectedRequest},
		{"GET", "rebound.example", "/", "", http.StatusMisdirectedRequest},
		{"GET", "console.example:8090", "/", "", http.StatusTeapot},
		{"GET", "[::1]:8090", "/grid", "", http.StatusTeapot},
	} {
		request := httptest.NewRequestWithContext(t.Context(), c.method, "http://"+c.host+c.path, nil)
		request.Header.Set("Authorization", "Bearer "+c.token)
		response := httptest.NewRecorder()
		if s.guard(token, true)(response, request); response.Code != c.want {
			t.Errorf("%+v: got %d", c, response.Code)
		}
	}
}

type claim struct{ By string }

func (c *claim) Sign(name string) { c.By = name }
func (c claim) Deed() string      { return "claim" }

func TestAKnownCallerCannotActUnderAnotherName(t *testing.T) {
	s := newServer()
	var log []string
	s.Audit = func(by Caller, deed string) { log = append(log, by.String()+": "+deed) }
	echo := Operation[claim, string]{Method: http.MethodPost, Path: "/admin/echo"}
	echo.Handle(s, func(_ context.Context, c claim) (string, error) { return c.By, nil })
	for caller, want := range map[Caller]string{{"ann", Operator}: "ann", {"", Operator}: "bob", {"eve", Viewer}: ""} {
		if got, _ := echo.Call(t.Context(), s.Client(caller), claim{"bob"}); got != want {
			t.Errorf("%v acted as %q", caller, got)
		}
	}
	if slices.Sort(log); !slices.Equal(log, []string{"admin token: claim", "ann: claim"}) {
		t.Errorf("audited %q", log)
	}
	if _, err := reload.Call(t.Context(), s.Client(Caller{Right: Operator}), target{}); !errors.Is(err, ErrNoRole) {
		t.Errorf("got %v", err)
	}
}

func TestARequestThatIsPassedOnKeepsItsCaller(t *testing.T) {
	s := newServer()
	s.Identify = func(token string) (Caller, bool) { return Caller{"grafana", Viewer}, token == "viewer" }
	who := Operation[None, string]{Method: http.MethodPost, Path: "/admin/who"}
	who.Handle(s, func(ctx context.Context, _ None) (string, error) { return CallerOf(ctx).String(), nil })
	server := httptest.NewServer(s.guard(token, true))
	defer server.Close()
	for _, c := range []struct {
		token string
		by    Caller
		want  string
	}{{token, Caller{}, "admin token"}, {token, Caller{"ann", Operator}, "ann"}, {token, Caller{"eve", Viewer}, ""}, {"viewer", Caller{"ann", Operator}, ""}} {
		if got, _ := who.Call(t.Context(), NewClient(server.Listener.Addr().String(), c.token, nil).For(c.by), None{}); got != c.want {
			t.Errorf("%+v acted as %q", c, got)
		}
	}
}

func TestMetricsNeedATokenBehindAReverseProxy(t *testing.T) {
	for fronted, want := range map[bool]int{false: http.StatusOK, true: http.StatusUnauthorized} {
		s, response := newServer(), httptest.NewRecorder()
		s.Fronted = fronted
		s.guard(token, true)(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://127.0.0.1"+metricsPath, nil))
		if response.Code != want {
			t.Errorf("fronted %v: got %d", fronted, response.Code)
		}
	}
}
