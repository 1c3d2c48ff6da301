//go:build !linux || 386

package rawconn

import "net"

func wrap(tcp *net.TCPConn) net.Conn { return tcp }
