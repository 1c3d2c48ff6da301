package database

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// A buffer grows to wireBuffer once a read fills it. Most connections only ever get short answers.
	firstWireBuffer = 32 << 10
	wireBuffer      = 512 << 10
	// GatherTime is the least that bytes are left to pile up during a bulk transfer. Beyond
	// maxGatherTime they would outgrow the socket's buffers.
	GatherTime    = time.Millisecond
	maxGatherTime = 40 * time.Millisecond
)

// A Wire is the socket under a connection and its TLS. It reads in large pieces. The server sends
// small ones, and pays for waking the reader at each unless the reader stays away for a moment.
//
// Only the goroutine that reads may touch the fields, but for pause.
type Wire struct {
	net.Conn
	buffer, unread []byte
	// drained says that the last read emptied the socket.
	drained bool

	// pause is how many times GatherTime bytes may pile up. It is zero unless much more is on its way.
	pause atomic.Int64
	// Idle, if set, is called before waiting for the server, and Patience then bounds the wait.
	Idle     func() error
	Patience time.Duration
}

// NewWire wraps a socket.
func NewWire(conn net.Conn) *Wire { return &Wire{Conn: conn, buffer: make([]byte, firstWireBuffer)} }

// AllowDelay says how long nobody minds waiting for bytes. It is cheap enough for each message.
func (w *Wire) AllowDelay(d time.Duration) {
	if pause := int64(min(max(d, 0), maxGatherTime) / GatherTime); w.pause.Load() != pause {
		w.pause.Store(pause)
	}
}

// Peek waits for bytes, and returns all that the next reads will without waiting.
func (w *Wire) Peek() ([]byte, error) {
	if len(w.unread) == 0 {
		n, err := w.fill()
		if n == 0 {
			return nil, err
		}
		w.unread, w.drained = w.buffer[:n], n < len(w.buffer)
		if !w.drained && len(w.buffer) < wireBuffer {
			w.buffer = make([]byte, wireBuffer)
		}
	}
	return w.unread, nil
}

func (w *Wire) Read(p []byte) (int, error) {
	unread, err := w.Peek()
	n := copy(p, unread)
	w.unread = unread[n:]
	return n, err
}

func (w *Wire) fill() (int, error) {
	pause := time.Duration(w.pause.Load()) * GatherTime
	if pause > 0 && w.drained {
		w.gather(pause)
	}
	if w.Idle == nil {
		return w.Conn.Read(w.buffer)
	}
	if pause > 0 {
		if n, err := w.readWithin(GatherTime); !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		w.AllowDelay(0)
	}
	if err := w.Idle(); err != nil {
		return 0, err
	}
	return w.readWithin(w.Patience)
}

func (w *Wire) readWithin(d time.Duration) (int, error) {
	if err := w.SetReadDeadline(time.Now().Add(d)); err != nil {
		return 0, err
	}
	return w.Conn.Read(w.buffer)
}

// gather waits for bytes to pile up. Sleeping is not enough: each arrival would still wake the
// runtime's poller, unless the socket's low-water mark is raised.
func (w *Wire) gather(d time.Duration) {
	w.setLowWater(wireBuffer)
	time.Sleep(d)
	w.setLowWater(1)
}

// setLowWater ignores failures: they cost only speed, and a broken socket fails the next read.
func (w *Wire) setLowWater(bytes int) {
	if socket, ok := w.Conn.(*net.TCPConn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes)
			})
		}
	}
}
