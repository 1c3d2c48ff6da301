// Package loopback tells the names that mean this host alone.
package loopback

import (
	"net/netip"
	"strings"
)

// Is reports whether a host's name or address leads nowhere else. It looks up no name.
func Is(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
