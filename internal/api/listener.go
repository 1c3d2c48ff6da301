package api

import (
	"errors"
	"net"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/sidingdb/siding/internal/rawconn"
)

// deadlineSlack is how far a connection's deadline may be from the one asked for.
const deadlineSlack = time.Second

// A thriftyListener's connections avoid work that fasthttp would cause for every request.
type thriftyListener struct{ net.Listener }

func (l thriftyListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &thriftyConn{Conn: rawconn.Wrap(conn)}, nil
}

// A thriftyConn applies a deadline at the next Read or Write, so it cannot interrupt one in progress.
type thriftyConn struct {
	net.Conn
	read, write lazyDeadline
	answered    atomic.Bool
}

func (c *thriftyConn) Read(p []byte) (int, error) {
	// Just after an answer the next request cannot be there, and asking costs a system call. After
	// the other connections' turns it often is.
	if c.answered.Swap(false) {
		runtime.Gosched()
	}
	if err := c.read.apply(c.Conn.SetReadDeadline); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

func (c *thriftyConn) Write(p []byte) (int, error) {
	c.answered.Store(true)
	if err := c.write.apply(c.Conn.SetWriteDeadline); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c *thriftyConn) SetReadDeadline(t time.Time) error { return c.read.want(t) }

func (c *thriftyConn) SetWriteDeadline(t time.Time) error { return c.write.want(t) }

func (c *thriftyConn) SetDeadline(t time.Time) error {
	return errors.Join(c.read.want(t), c.write.want(t))
}

// A lazyDeadline moves a busy connection's timer once a second, and not several times a request.
type lazyDeadline struct {
	// Both are durations since epoch, or 0 for no deadline.
	wanted, applied atomic.Int64
}

// epoch keeps deadlines on the monotonic clock.
var epoch = time.Now()

func (d *lazyDeadline) want(t time.Time) error {
	if t.IsZero() {
		d.wanted.Store(0)
	} else {
		d.wanted.Store(int64(t.Sub(epoch)))
	}
	return nil
}

func (d *lazyDeadline) apply(set func(time.Time) error) error {
	wanted := d.wanted.Load()
	if time.Duration(wanted-d.applied.Load()).Abs() < deadlineSlack {
		return nil
	}
	d.applied.Store(wanted)
	if wanted == 0 {
		return set(time.Time{})
	}
	return set(epoch.Add(time.Duration(wanted)))
}
