package node

import (
	"errors"
	"fmt"
	"net"
	"syscall"
)

// listenError names the setting to change if a listener's address is at fault.
func listenError(err error, setting string) error {
	if errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EACCES) {
		return fmt.Errorf("%w; set %s to another address", err, setting)
	}
	return err
}

// Reachable returns an address at which this host reaches a listener that may be on all addresses.
func Reachable(addr string) string {
	if host, port, _ := net.SplitHostPort(addr); net.ParseIP(host).IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return addr
}
