package api

import (
	"bytes"
	"strings"

	"github.com/valyala/fasthttp"
)

type routeID int

const (
	routeKey routeID = iota
	routeLookup
	routeKeys
	routeReady
	routeHealth
	routeOpenAPI
	routeOther
)

// routes are named as the operations of openapi.json.
var routes = [...]struct{ name, method, path string }{
	routeKey:     {"key", fasthttp.MethodGet, "/v1/{view}/{key}"},
	routeLookup:  {"lookup", fasthttp.MethodGet, "/v1/{view}"},
	routeKeys:    {"keys", fasthttp.MethodPost, "/v1/{view}"},
	routeReady:   {"ready", fasthttp.MethodGet, "/readyz"},
	routeHealth:  {"health", fasthttp.MethodGet, "/healthz"},
	routeOpenAPI: {"openapi", fasthttp.MethodGet, "/openapi.json"},
	routeOther:   {name: "other"},
}

// A target is the parts of a request's URL, still percent-encoded. They are cut from the URL as it
// was sent, because cleaning its path would change keys.
type target struct {
	// pattern is the path of a route, or empty.
	pattern          string
	view, key, query []byte
}

func parseTarget(url []byte) (t target) {
	if len(url) > 0 && url[0] != '/' { // The absolute form, as sent to a proxy.
		_, url, _ = bytes.Cut(url, []byte("://"))
		url = url[max(bytes.IndexByte(url, '/'), 0):]
	}
	var path []byte
	path, t.query, _ = bytes.Cut(url, []byte("?"))
	if rest, ok := bytes.CutPrefix(path, []byte("/v1/")); ok {
		t.pattern = routes[routeLookup].path
		if t.view, t.key, ok = bytes.Cut(rest, []byte("/")); ok {
			t.pattern = routes[routeKey].path
		}
		return t
	}
	for _, route := range &routes {
		if route.path == string(path) {
			t.pattern = route.path
		}
	}
	return t
}

var errPath = &problem{fasthttp.StatusNotFound, "not_found", "no such path; read rows at /v1/VIEW/KEY, and see /openapi.json"}

// findRoute treats HEAD as GET.
func findRoute(request *fasthttp.RequestCtx, pattern string) (routeID, error) {
	if pattern == "" {
		return routeOther, errPath
	}
	var allowed []string
	method := request.Method()
	for id := range routeOther {
		route := &routes[id]
		if route.path != pattern {
			continue
		}
		if route.method == string(method) || route.method == fasthttp.MethodGet && request.IsHead() {
			return id, nil
		}
		allowed = append(allowed, route.method)
	}
	list := strings.Join(append(allowed, fasthttp.MethodHead), ", ")
	request.Response.Header.Set(fasthttp.HeaderAllow, list)
	return routeOther, &problem{fasthttp.StatusMethodNotAllowed, "method_not_allowed", "this path takes " + list}
}
