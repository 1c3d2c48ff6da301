// Package relay carries TCP connections through links that can be cut. It needs no privilege.
package relay

import (
	"context"
	"io"
	"net"
	"sync"
)

// A Link that is cut moves no byte and tells of no close, so neither side learns anything but by its
// own time-outs. The zero value is whole.
type Link struct {
	// open is locked for writing while the link is cut.
	open sync.RWMutex
	// carried has the far end of each connection as a key.
	carried sync.Map
}

// Cut holds everything back until restore is called.
func (l *Link) Cut() (restore func()) {
	l.open.Lock()
	return l.open.Unlock
}

// Reset closes the connections that the link carries.
func (l *Link) Reset() {
	for far := range l.carried.Range {
		_ = far.(net.Conn).Close()
	}
}

// A route is links in a row.
type route []*Link

// pass waits for each link to be whole.
func (r route) pass() {
	for _, l := range r {
		l.pass()
	}
}

func (l *Link) pass() {
	l.open.RLock()
	defer l.open.RUnlock()
}

// To returns an address that leads to addr over all the links, until ctx ends.
func To(ctx context.Context, addr string, links ...*Link) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go route(links).carry(near, addr)
		}
	}()
	return listener.Addr().String(), nil
}

func (r route) carry(near net.Conn, addr string) {
	defer near.Close()
	r.pass()
	far, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	for _, l := range r {
		l.carried.Store(far, nil)
		defer l.carried.Delete(far)
	}
	go r.copy(near, far)
	r.copy(far, near)
}

func (r route) copy(to, from net.Conn) {
	defer to.Close()
	_, _ = io.Copy(to, delayed{r, from}) // Either end may fail, which the other sees as a close.
}

// delayed holds back what is read, an end included, while a link is cut.
type delayed struct {
	route route
	from  io.Reader
}

func (d delayed) Read(p []byte) (int, error) {
	defer d.route.pass()
	return d.from.Read(p)
}
