package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// readSize is the size of the one buffer that a loop reads all its sockets into.
	readSize = 256 << 10
	// A loop that has had nothing to do for dozeAfter ticks only every dozeTick. Each tick also wakes
	// the runtime's monitor, which made up most of an idle process's time.
	dozeAfter = time.Second
	dozeTick  = 10 * tick
	maxEvents = 1024
)

// An epollDriver serves plain TCP from one goroutine, and leaves TLS to pumps.
type epollDriver struct {
	loop *loop
	fd   int
	// sockets is indexed by file descriptor.
	sockets []*socket
}

func newDriver(l *loop) (driver, error) {
	if l.options.portable {
		return pumpDriver{l}, nil
	}
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &epollDriver{loop: l, fd: fd}, os.NewSyscallError("epoll_create1", err)
}

// attach takes the socket away from the runtime's poller, by keeping a copy and closing the original.
func (d *epollDriver) attach(conn net.Conn, p peer) (transport, error) {
	tcp, plain := conn.(*net.TCPConn)
	if !plain {
		return pumpDriver{d.loop}.attach(conn, p)
	}
	defer tcp.Close()
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &socket{driver: d, peer: p}
	var copyErr error
	err = raw.Control(func(fd uintptr) { s.fd, copyErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, os.NewSyscallError("fcntl", copyErr)); err != nil {
		return nil, err
	}
	if err := s.control(unix.EPOLL_CTL_ADD); err != nil {
		_ = unix.Close(s.fd)
		return nil, os.NewSyscallError("epoll_ctl", err)
	}
	for s.fd >= len(d.sockets) {
		d.sockets = append(d.sockets, nil)
	}
	d.sockets[s.fd] = s
	return s, nil
}

func (d *epollDriver) run(ctx context.Context) {
	defer unix.Close(d.fd)
	l, events, buf := d.loop, make([]unix.EpollEvent, maxEvents), make([]byte, readSize)
	spare, expecting := l.options.Threads < runtime.GOMAXPROCS(0), false
	var lastBusy time.Duration
	for limit := tick; ctx.Err() == nil; {
		n := d.wait(events, limit, spare && expecting)
		l.enter()
		if n > 0 || l.inFlight > 0 || len(l.late) > 0 {
			lastBusy, limit = l.now, tick
		} else if l.now-lastBusy > dozeAfter {
			limit = dozeTick
		}
		for _, event := range events[:n] {
			// The descriptor may have been closed or reused since, so only a read's result is believed.
			if s := d.sockets[event.Fd]; s != nil {
				s.handle(event.Events, buf)
			}
		}
		l.tick()
		expecting = n > 0 && l.inFlight > 0
		l.leave()
	}
}

// wait returns how many events it found within the limit. If soon is set, it waits a millisecond at most
// and does not tell the scheduler, which saves waking the runtime's monitor but keeps other goroutines
// off this processor. The only error that a valid call can give is an interruption.
func (d *epollDriver) wait(events []unix.EpollEvent, limit time.Duration, soon bool) int {
	if !soon {
		n, _ := unix.EpollWait(d.fd, events, int(limit.Milliseconds()))
		return max(n, 0)
	}
	n, _, _ := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(d.fd), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 1, 0, 0)
	return max(int(n), 0)
}

// A socket is a transport that an epollDriver polls.
type socket struct {
	driver         *epollDriver
	peer           peer
	fd             int
	paused, jammed bool
}

func (s *socket) control(op int) error {
	event := unix.EpollEvent{Fd: int32(s.fd)}
	if !s.paused {
		event.Events |= unix.EPOLLIN
	}
	if s.jammed {
		event.Events |= unix.EPOLLOUT
	}
	return unix.EpollCtl(s.driver.fd, op, s.fd, &event)
}

// update cannot fail: the descriptor is open and registered, and a change takes no memory.
func (s *socket) update() { _ = s.control(unix.EPOLL_CTL_MOD) }

func (s *socket) handle(events uint32, buf []byte) {
	if events&unix.EPOLLOUT != 0 && s.jammed {
		s.jammed = false
		s.update()
		s.peer.writable()
	}
	if events&^unix.EPOLLOUT == 0 {
		return
	}
	switch n, errno := s.transfer(unix.SYS_RECVFROM, buf, 0); {
	case errno == unix.EAGAIN || errno == unix.EINTR:
	case errno != 0:
		s.peer.ended(errno)
	case n == 0:
		s.peer.ended(io.EOF)
	default:
		s.peer.received(buf[:n])
	}
}

// transfer makes a call that cannot block, so the scheduler need not be told. The socket calls skip
// the file layer that read and write go through.
func (s *socket) transfer(call uintptr, p []byte, flags uintptr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(s.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}

// write leaves errors to the read that epoll then asks for.
func (s *socket) write(p []byte) int {
	n, _ := s.transfer(unix.SYS_SENDTO, p, unix.MSG_NOSIGNAL)
	if n < len(p) && !s.jammed {
		s.jammed = true
		s.update()
	}
	return n
}

func (s *socket) pause(paused bool) {
	s.paused = paused
	s.update()
}

func (s *socket) closeWrite() { _ = unix.Shutdown(s.fd, unix.SHUT_WR) }

func (s *socket) close() {
	// A child process that is being started holds a copy, which would keep the socket registered.
	_ = s.control(unix.EPOLL_CTL_DEL)
	s.driver.sockets[s.fd] = nil
	_ = unix.Close(s.fd)
}
