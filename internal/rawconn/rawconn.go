// Package rawconn makes reads and writes of busy TCP connections cheaper.
//
// Package net tells the scheduler that each system call might block, which keeps the runtime's
// monitor thread waking every 20 µs and passing processors between threads. Calls on a socket in
// non-blocking mode never block, so on Linux this package makes them unannounced.
package rawconn

import "net"

// Wrap returns a connection that behaves as conn does, except that it allows only one Read and one
// Write at a time. Anything but a TCP connection is returned as it is.
func Wrap(conn net.Conn) net.Conn {
	if tcp, ok := conn.(*net.TCPConn); ok {
		return wrap(tcp)
	}
	return conn
}
