// Package freeport reserves loopback ports for servers that must be told their port in advance.
//
// Asking the kernel for port 0 and closing the socket is not enough: any outgoing connection can
// take that port before the server binds it, or while the server is being restarted. So ports come
// from below the ephemeral range, and each is claimed by binding the UDP port of the same number.
// Other processes that use this package see the claim, and it ends with the process.
package freeport

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
	"time"
)

// Linux hands out ephemeral ports from 32768, macOS from 49152.
const (
	first = 12000
	last  = 32000
)

// Port is a reserved TCP port on 127.0.0.1.
type Port struct {
	Number int
	claim  *net.UDPConn
}

// Reserve finds a port on which nothing listens, and holds it until Release.
func Reserve() (*Port, error) {
	for range 1000 {
		port := Claim(first + rand.IntN(last-first))
		if port == nil {
			continue
		}
		if !port.InUse() {
			return port, nil
		}
		port.Release()
	}
	return nil, errors.New("found no free port on 127.0.0.1")
}

// Claim holds a given port, in use or not. It returns nil if another has claimed it.
func Claim(number int) *Port {
	claim, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: number})
	if err != nil {
		return nil
	}
	return &Port{Number: number, claim: claim}
}

// Addr is the port as host:port.
func (p *Port) Addr() string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(p.Number)) }

// Release lets others reserve the port.
func (p *Port) Release() { _ = p.claim.Close() }

// InUse reports whether something may be listening. It dials instead of listening, because a child
// forked at that moment would inherit the listener and keep the port busy until its exec.
func (p *Port) InUse() bool {
	conn, err := net.DialTimeout("tcp4", p.Addr(), time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return !errors.Is(err, syscall.ECONNREFUSED)
}
