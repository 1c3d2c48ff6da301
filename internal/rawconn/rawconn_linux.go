//go:build !386

package rawconn

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

type conn struct {
	net.Conn
	raw           syscall.RawConn
	receive, send transfer
}

// A transfer is the state of one direction's system call. It lives in the connection so that
// passing try to the poller allocates nothing.
type transfer struct {
	trap, flags uintptr
	try         func(fd uintptr) (done bool)
	buf         []byte
	n           int
	errno       syscall.Errno
}

func wrap(tcp *net.TCPConn) net.Conn {
	raw, _ := tcp.SyscallConn() // It fails only for a nil connection.
	// These two skip the file layer's checks, which read and write pay for.
	c := &conn{
		Conn: tcp, raw: raw,
		receive: transfer{trap: syscall.SYS_RECVFROM},
		send:    transfer{trap: syscall.SYS_SENDTO, flags: syscall.MSG_NOSIGNAL},
	}
	c.receive.try, c.send.try = c.receive.call, c.send.call
	return c
}

func (t *transfer) call(fd uintptr) bool {
	for {
		n, _, errno := syscall.RawSyscall6(t.trap, fd, uintptr(unsafe.Pointer(&t.buf[0])), uintptr(len(t.buf)), t.flags, 0, 0)
		if errno != syscall.EINTR {
			t.n, t.errno = int(n), errno
			return errno != syscall.EAGAIN
		}
	}
}

// finish turns the outcome of a wait and its system call into that of a Read or Write.
func (c *conn) finish(t *transfer, op string, err error) (int, error) {
	t.buf = nil
	if err != nil {
		return 0, err
	}
	if t.errno != 0 {
		return 0, &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError(op, t.errno)}
	}
	return t.n, nil
}

func (c *conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.receive.buf = p
	n, err := c.finish(&c.receive, "read", c.raw.Read(c.receive.try))
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *conn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		c.send.buf = p[written:]
		n, err = c.finish(&c.send, "write", c.raw.Write(c.send.try))
		written += n
	}
	return written, err
}
