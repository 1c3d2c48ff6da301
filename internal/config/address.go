package config

import (
	"context"
	"net"
	"net/url"
	"regexp"
	"strconv"

	"github.com/sidingdb/siding/internal/loopback"
)

var hostForm = regexp.MustCompile(`^[\w.:%-]*$`)

func splitAddr(addr string) (host string, port uint64, ok bool) {
	host, number, err := net.SplitHostPort(addr)
	if err != nil || !hostForm.MatchString(host) {
		return "", 0, false
	}
	port, err = strconv.ParseUint(number, 10, 16)
	return host, port, err == nil
}

// IsAddr reports whether addr has the form host:port.
func IsAddr(addr string) bool {
	_, _, ok := splitAddr(addr)
	return ok
}

// isServerAddr reports whether addr is a host:port that can be dialled.
func isServerAddr(addr string) bool {
	host, port, ok := splitAddr(addr)
	return ok && host != "" && port != 0
}

// IsLoopback reports whether only this host can reach a host:port.
func IsLoopback(addr string) bool {
	host, _, _ := splitAddr(addr)
	return loopback.Is(host)
}

// UsualOrAny returns the usual host:port if it is free, and otherwise port 0 of its host.
func UsualOrAny(usual string) string {
	l, err := new(net.ListenConfig).Listen(context.Background(), "tcp", usual)
	if err != nil || l.Close() != nil {
		host, _, _ := splitAddr(usual)
		return net.JoinHostPort(host, "0")
	}
	return usual
}

// webURL returns nil for anything but an absolute HTTP or HTTPS URL.
func webURL(text string) *url.URL {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil
	}
	return u
}
