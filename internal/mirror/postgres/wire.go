package postgres

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	wireBuffer = 512 << 10
	// gatherTime is how long bytes are left to pile up during a bulk transfer.
	gatherTime = time.Millisecond
)

// A wire is the socket under a connection and its TLS. It reads in large pieces. The server sends
// small ones, and pays for waking the reader at each unless the reader stays away for a moment.
//
// Only the goroutine that reads may touch the fields, but for bulk.
type wire struct {
	net.Conn
	buffer, unread []byte
	// drained says that the last read emptied the socket.
	drained bool

	// bulk says that much more is on its way, and that throughput matters more than a millisecond.
	bulk atomic.Bool
	// idle, if set, is called before waiting for the server, and patience then bounds the wait.
	idle     func() error
	patience time.Duration
}

func newWire(conn net.Conn) *wire { return &wire{Conn: conn, buffer: make([]byte, wireBuffer)} }

func wireOf(conn *pgconn.PgConn) *wire {
	socket := conn.Conn()
	if encrypted, ok := socket.(*tls.Conn); ok {
		socket = encrypted.NetConn()
	}
	w, _ := socket.(*wire) // parseURL lets nothing else be dialed.
	return w
}

// setBulk is cheap enough to call for each message.
func (w *wire) setBulk(bulk bool) {
	if w.bulk.Load() != bulk {
		w.bulk.Store(bulk)
	}
}

func (w *wire) Read(p []byte) (int, error) {
	if len(w.unread) == 0 {
		n, err := w.fill()
		if n == 0 {
			return 0, err
		}
		w.unread, w.drained = w.buffer[:n], n < len(w.buffer)
	}
	n := copy(p, w.unread)
	w.unread = w.unread[n:]
	return n, nil
}

func (w *wire) fill() (int, error) {
	if w.bulk.Load() && w.drained {
		w.gather()
	}
	if w.idle == nil {
		return w.Conn.Read(w.buffer)
	}
	if w.bulk.Load() {
		if n, err := w.readWithin(gatherTime); !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		w.setBulk(false)
	}
	if err := w.idle(); err != nil {
		return 0, err
	}
	return w.readWithin(w.patience)
}

func (w *wire) readWithin(d time.Duration) (int, error) {
	if err := w.SetReadDeadline(time.Now().Add(d)); err != nil {
		return 0, err
	}
	return w.Conn.Read(w.buffer)
}

// gather waits for bytes to pile up. Sleeping is not enough: each arrival would still wake the
// runtime's poller, unless the socket's low-water mark is raised.
func (w *wire) gather() {
	w.setLowWater(wireBuffer)
	time.Sleep(gatherTime)
	w.setLowWater(1)
}

// setLowWater ignores failures: they cost only speed, and a broken socket fails the next read.
func (w *wire) setLowWater(bytes int) {
	if socket, ok := w.Conn.(*net.TCPConn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes)
			})
		}
	}
}
