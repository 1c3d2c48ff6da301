package api

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"net/netip"
	"strings"

	"github.com/valyala/fasthttp"
)

var (
	errToken = &problem{fasthttp.StatusUnauthorized, "unauthorized", "send a valid token, as Authorization: Bearer TOKEN"}
	errHost  = &problem{
		fasthttp.StatusForbidden, "forbidden_host",
		"an API without tokens answers only to localhost and loopback addresses; use one of those, or give the API a token",
	}
)

// A guard holds the digests of the accepted tokens, whose comparison shows nothing of a token's length.
type guard [][sha256.Size]byte

func newGuard(tokens []string) guard {
	var g guard
	for _, token := range tokens {
		g = append(g, sha256.Sum256([]byte(token)))
	}
	return g
}

// admit returns nil if the request may read views.
func (g guard) admit(header *fasthttp.RequestHeader) error {
	if len(g) == 0 {
		// A web page can point its own name at 127.0.0.1, but its requests still bear that name.
		if !isLoopback(header.Host()) {
			return errHost
		}
		return nil
	}
	scheme, token, _ := bytes.Cut(header.Peek(fasthttp.HeaderAuthorization), []byte(" "))
	digest, matches := sha256.Sum256(bytes.TrimLeft(token, " ")), 0
	for i := range g {
		matches |= subtle.ConstantTimeCompare(g[i][:], digest[:])
	}
	if matches == 0 || !bytes.EqualFold(scheme, []byte("Bearer")) {
		return errToken
	}
	return nil
}

// isLoopback reports whether a Host header has a name that no DNS server can answer for.
func isLoopback(host []byte) bool {
	if colon := bytes.LastIndexByte(host, ':'); colon > bytes.LastIndexByte(host, ']') {
		host = host[:colon]
	}
	if string(host) == "127.0.0.1" || bytes.EqualFold(host, []byte("localhost")) {
		return true
	}
	addr, err := netip.ParseAddr(strings.Trim(string(host), "[]"))
	return err == nil && addr.IsLoopback()
}
