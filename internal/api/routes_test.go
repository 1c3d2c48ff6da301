package api

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"github.com/valyala/fasthttp"

	"github.com/sidingdb/siding/internal/view"
)

func TestOpenAPIDescribesExactlyTheRoutes(t *testing.T) {
	t.Parallel()
	document := gjson.ParseBytes(openAPI)
	described := map[string]bool{}
	for path, methods := range document.Get("paths").Map() {
		for method, operation := range methods.Map() {
			var request fasthttp.RequestCtx
			request.Request.Header.SetMethod(strings.ToUpper(method))
			id, err := findRoute(&request, parseTarget([]byte(strings.NewReplacer("{", "", "}", "").Replace(path))).pattern)
			if err != nil || routes[id].path != path || routes[id].name != operation.Get("operationId").Str {
				t.Errorf("%s %s leads to route %q, %v", method, path, routes[id].name, err)
			}
			described[routes[id].name] = true
		}
	}
	if len(described) != int(routeOther) {
		t.Errorf("of %d routes, only %v are described", routeOther, slices.Sorted(maps.Keys(described)))
	}
	references := document.Get("@dig:$ref").Array()
	for _, reference := range references {
		if !document.Get(strings.ReplaceAll(strings.TrimPrefix(reference.Str, "#/"), "/", ".")).Exists() {
			t.Errorf("%s is not defined", reference.Str)
		}
	}
	if limit := document.Get("@dig:maxItems|0").Int(); limit != view.MaxKeys || len(references) == 0 {
		t.Errorf("the limit of keys is given as %d, and there are %d references", limit, len(references))
	}
}

func FuzzKeysSurviveEveryForm(f *testing.F) {
	f.Add("a/b", "%")
	f.Add("", "?after=1&")
	f.Fuzz(func(t *testing.T, first, second string) {
		want := view.Key{[]byte(first), []byte(second)}
		target := parseTarget([]byte("/v1/v/" + url.PathEscape(first) + "/" + url.PathEscape(second) + "?c=" + url.QueryEscape(first)))
		if key, err := appendPathKey(nil, target.key); err != nil || !slices.EqualFunc(key, want, bytes.Equal) {
			t.Errorf("the path gives %q, %v", key, err)
		}
		if p, err := parseQuery(target.query); err != nil || string(p.conditions[0].Value) != first {
			t.Errorf("the query gives %+v, %v", p, err)
		}
		text := strings.ToValidUTF8(first, "")
		body, _ := json.Marshal(map[string][]string{"keys": {text}})
		if keys, err := parseKeys(body); err != nil || string(keys[0][0]) != text {
			t.Errorf("the body gives %q, %v", keys, err)
		}
		// Raw input may be refused, but must not crash.
		target = parseTarget([]byte(first))
		_, _ = appendPathKey(nil, target.key)
		_, _ = parseQuery(target.query)
		_, _ = parseKeys([]byte(second))
	})
}
