package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

// formTimeout is how long a request without a token may take to send its body.
const formTimeout = 30 * time.Second

// A Right says what a caller may do.
type Right string

// The rights. A viewer sees figures and states, but no key and no row, and changes nothing.
const (
	Viewer   Right = "viewer"
	Operator Right = "operator"
)

// A Caller is whoever makes a request.
type Caller struct {
	// Name is empty for the admin token, which anybody on the host may share.
	Name  string
	Right Right
}

// With these, whoever has the admin token passes on the request of another.
const (
	nameHeader  = "Siding-User"
	rightHeader = "Siding-Role"
)

type callerKey struct{}

// CallerOf returns who has made the request that a handler is answering.
func CallerOf(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}

// String names the caller for a record.
func (c Caller) String() string {
	if c.Name == "" {
		return "admin token"
	}
	return c.Name
}

// A Signed request says who makes it. If the server knows the caller's name, that replaces the claim.
type Signed interface{ Sign(name string) }

// An Audited request is recorded by the server. Its deed must hold no secret, key or row.
type Audited interface{ Deed() string }

func (s *Server) audit(by Caller, prefix, deed string) {
	if deed != "" && s.Audit != nil {
		s.Audit(by, prefix+deed)
	}
}

func (s *Server) guard(token string, openMetrics bool) http.HandlerFunc {
	want := sha256.Sum256([]byte(token))
	identify := func(r *http.Request) (Caller, bool) {
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		got := sha256.Sum256([]byte(given))
		switch {
		case !strings.EqualFold(scheme, "Bearer"):
		case subtle.ConstantTimeCompare(got[:], want[:]) == 1:
			return Caller{r.Header.Get(nameHeader), cmp.Or(Right(r.Header.Get(rightHeader)), Operator)}, true
		case s.Identify != nil:
			return s.Identify(given)
		}
		return Caller{}, false
	}
	return func(w http.ResponseWriter, r *http.Request) {
		_, pattern := s.mux.Handler(r)
		isPage := s.Pages != nil && pattern == "/" && !strings.HasPrefix(r.URL.Path, "/admin/")
		caller, known := identify(r)
		if (isPage || !known) && r.ContentLength != 0 {
			// The server lifts the deadline at the body's end, so it does not bound the answer.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(formTimeout)) // It fails only without a connection.
		}
		switch {
		case known && !isPage:
			s.answer(w, r, caller)
		case !isPage && (!openMetrics || s.Fronted || r.URL.Path != metricsPath):
			w.Header().Set("WWW-Authenticate", "Bearer")
			w.Header().Set("Connection", "close")
			reply(w, http.StatusUnauthorized, failure{"the admin API needs `Authorization: Bearer TOKEN`, with console.token or the token in the data directory's " + TokenFile})
		case !s.answersTo(r.Host):
			http.Error(w, "The console does not answer to this name. Add it to console.hosts, or use the address.", http.StatusMisdirectedRequest)
		case isPage:
			s.Pages.ServeHTTP(w, r)
		default:
			s.answer(w, r, Caller{Right: Viewer})
		}
	}
}

// answersTo keeps out pages whose own name has been pointed at this host. An address is safe: a page
// from elsewhere does not share its origin.
func (s *Server) answersTo(hostPort string) bool {
	host := strings.ToLower((&url.URL{Host: hostPort}).Hostname())
	_, err := netip.ParseAddr(host)
	return err == nil || host == "localhost" || slices.ContainsFunc(s.Hosts, func(name string) bool { return strings.EqualFold(name, host) })
}

func (s *Server) answer(w http.ResponseWriter, r *http.Request, caller Caller) {
	if _, pattern := s.mux.Handler(r); caller.Right != Operator && pattern != "/" && !s.shared[pattern] {
		reply(w, http.StatusForbidden, failure{"only an operator may do that, and you are a viewer"})
		return
	}
	s.mux.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)))
}
