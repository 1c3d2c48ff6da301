package relay

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func TestACutHoldsBytesBackAndAResetCloses(t *testing.T) {
	echo, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer echo.Close()
	go func() {
		if conn, err := echo.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}()
	var first, second Link
	addr, err := To(t.Context(), echo.Addr().String(), &first, &second)
	if err != nil {
		t.Fatal(err)
	}
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	expect := func(want error, within time.Duration) {
		t.Helper()
		_ = conn.SetReadDeadline(time.Now().Add(within))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Fatalf("a read gave %v, want %v", err, want)
		}
	}
	restore := second.Cut()
	if _, err := conn.Write([]byte{1}); err != nil {
		t.Fatal(err)
	}
	expect(os.ErrDeadlineExceeded, 200*time.Millisecond)
	restore()
	expect(nil, time.Minute)
	first.Reset()
	expect(io.EOF, time.Minute)
}
