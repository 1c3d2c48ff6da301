package admin

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestACallThatIsGivenUpLeavesNoConnection(t *testing.T) {
	frozen, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer frozen.Close()
	ctx, giveUp := context.WithCancel(t.Context())
	go func() { _, _ = look.Call(ctx, NewClient(frozen.Addr().String(), token, []byte("certificate")), None{}) }()
	conn, err := frozen.Accept()
	if giveUp(); err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if _, err := io.ReadAll(conn); err != nil {
		t.Errorf("the handshake goes on: %v", err)
	}
}

// A pipes is a listener in memory, on which a test's clock can run ahead.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { close(p); return nil }
func (pipes) Addr() net.Addr { return &net.TCPAddr{} }

func TestAFormMustArriveInTimeAndItsAnswerNeedNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, l := newServer(), make(pipes)
		s.Pages = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, err := io.ReadAll(r.Body)
			if time.Sleep(time.Hour); err != nil || r.Context().Err() != nil {
				w.WriteHeader(http.StatusBadRequest)
			}
		})
		go func() { _ = s.Serve(t.Context(), l, token) }()
		for rest, want := range map[string]string{"0\r\n\r\n": "200", "3\r\n\r\na=b": "200", "3\r\n\r\na": "400"} {
			near, far := net.Pipe()
			l <- far
			_ = near.SetDeadline(time.Now().Add(2 * time.Hour))
			_, _ = io.WriteString(near, "POST /login HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: "+rest)
			if got, err := io.ReadAll(near); !strings.HasPrefix(string(got), "HTTP/1.1 "+want) {
				t.Errorf("%q: got %.20q, %v", rest, got, err)
			}
			near.Close()
			time.Sleep(2 * time.Hour)
		}
	})
}
