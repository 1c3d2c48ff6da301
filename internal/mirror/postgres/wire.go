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
	// gatherTime is the least that bytes are left to pile up during a bulk transfer. Beyond
	// maxGatherTime they would outgrow the socket's buffers.
	gatherTime    = time.Millisecond
	maxGatherTime = 40 * time.Millisecond
)

// A wire is the socket under a connection and its TLS. It reads in large pieces. The server sends
// small ones, and pays for waking the reader at each unless the reader stays away for a moment.
//
// Only the goroutine that reads may touch the fields, but for pause.
type wire struct {
	net.Conn
	buffer, unread []byte
	// drained says that the last read emptied the socket.
	drained bool

	// pause is how many times gatherTime bytes may pile up. It is zero unless much more is on its way.
	pause atomic.Int64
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

// allowDelay says how long nobody minds waiting for bytes. It is cheap enough for each message.
func (w *wire) allowDelay(d time.Duration) {
	if pause := int64(min(max(d, 0), maxGatherTime) / gatherTime); w.pause.Load() != pause {
		w.pause.Store(pause)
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
	pause := time.Duration(w.pause.Load()) * gatherTime
	if pause > 0 && w.drained {
		w.gather(pause)
	}
	if w.idle == nil {
		return w.Conn.Read(w.buffer)
	}
	if pause > 0 {
		if n, err := w.readWithin(gatherTime); !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		w.allowDelay(0)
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
func (w *wire) gather(d time.Duration) {
	w.setLowWater(wireBuffer)
	time.Sleep(d)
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
