package api

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"
)

func TestLazyDeadlinesExpireAndCanBeLifted(t *testing.T) {
	t.Parallel()
	near, far := net.Pipe()
	defer far.Close()
	conn, buf := &thriftyConn{Conn: near}, make([]byte, 1)
	_ = conn.SetDeadline(epoch.Add(2 * deadlineSlack))
	for name, use := range map[string]func([]byte) (int, error){"read": conn.Read, "write": conn.Write} {
		if _, err := use(buf); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("a late %s gives %v", name, err)
		}
	}
	_ = conn.SetReadDeadline(time.Time{})
	go func() { _, _ = far.Write([]byte("x")) }()
	if _, err := conn.Read(buf); err != nil {
		t.Errorf("a read with no deadline gives %v", err)
	}
}
