package proxy

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/valyala/bytebufferpool"

	"github.com/sidingdb/siding/internal/clock"
)

const (
	// pumpRead is the size of a pump's reads: that of a TLS record.
	pumpRead = 16 << 10
	// pumpWrite is how much a pump takes while its last write is in progress.
	pumpWrite = 256 << 10
)

// A pumpDriver gives every connection a pump.
type pumpDriver struct{ loop *loop }

func (d pumpDriver) run(ctx context.Context) {
	for clock.Sleep(ctx, tick) {
		d.loop.do(d.loop.tick)
	}
}

func (d pumpDriver) attach(conn net.Conn, p peer) (transport, error) {
	t := &pump{loop: d.loop, conn: conn, peer: p}
	t.readable.L, t.writable.L = &d.loop.mu, &t.mu
	d.loop.proxy.tasks.Go(t.read)
	d.loop.proxy.tasks.Go(t.drain)
	return t, nil
}

// A pump is a transport made of two goroutines that block in a connection's Read and Write.
type pump struct {
	loop *loop
	conn net.Conn
	peer peer

	// The loop's mutex guards these.
	readable       sync.Cond
	paused, closed bool

	mu       sync.Mutex
	writable sync.Cond
	// pending is nil when there is nothing to write, so that an idle connection holds no memory.
	pending *bytebufferpool.ByteBuffer
	// jammed says that the peer waits to write more.
	jammed bool
	// halfClosing and closing say what to do after pending has been written.
	halfClosing, closing bool
}

func (t *pump) read() {
	buf := make([]byte, pumpRead)
	for {
		n, err := t.conn.Read(buf)
		t.loop.enter()
		if n > 0 && !t.closed {
			t.peer.received(buf[:n])
		}
		if err != nil && !t.closed {
			t.peer.ended(err)
		}
		wait := t.paused
		t.loop.leave()
		if err != nil {
			return
		}
		if wait {
			t.loop.mu.Lock()
			for t.paused && !t.closed {
				t.readable.Wait()
			}
			t.loop.mu.Unlock()
		}
	}
}

func (t *pump) drain() {
	defer t.conn.Close()
	for {
		t.mu.Lock()
		for t.pending == nil && !t.halfClosing && !t.closing {
			t.writable.Wait()
		}
		out, jammed, halfClosing, closing := t.pending, t.jammed, t.halfClosing, t.closing
		t.pending, t.jammed, t.halfClosing = nil, false, false
		t.mu.Unlock()
		if out != nil {
			_, err := t.conn.Write(out.B)
			if bytebufferpool.Put(out); err != nil {
				t.tell(func() { t.peer.ended(io.ErrClosedPipe) })
				return
			}
		}
		if closing {
			return
		}
		if half, ok := t.conn.(interface{ CloseWrite() error }); ok && halfClosing {
			_ = half.CloseWrite() // The reader learns of a broken connection.
		}
		if jammed {
			t.tell(t.peer.writable)
		}
	}
}

func (t *pump) tell(event func()) {
	t.loop.do(func() {
		if !t.closed {
			event()
		}
	})
}

func (t *pump) write(p []byte) int {
	t.mu.Lock()
	if t.pending == nil {
		t.pending = bytebufferpool.Get()
	}
	n := min(len(p), pumpWrite-t.pending.Len())
	t.pending.B, t.jammed = append(t.pending.B, p[:n]...), t.jammed || n < len(p)
	t.mu.Unlock()
	t.writable.Signal()
	return n
}

func (t *pump) pause(paused bool) {
	t.paused = paused
	t.readable.Signal()
}

func (t *pump) closeWrite() {
	t.mu.Lock()
	t.halfClosing = true
	t.mu.Unlock()
	t.writable.Signal()
}

func (t *pump) close() {
	t.closed = true
	t.readable.Signal()
	_ = t.conn.SetDeadline(time.Now().Add(lingerLimit))
	t.mu.Lock()
	t.closing = true
	t.mu.Unlock()
	t.writable.Signal()
}
