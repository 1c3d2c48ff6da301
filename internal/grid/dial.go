package grid

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/sidingdb/siding/internal/resp"
)

// dialTimeout bounds connecting, the TLS handshake and logging in, all together.
const dialTimeout = 5 * time.Second

// Options say where a grid is and how to log in to it.
type Options struct {
	// Addrs are host:port pairs: a single server, or any members of a cluster.
	Addrs []string
	// Username may be empty, for the default user.
	Username, Password string
	// TLS is nil for plain TCP.
	TLS *tls.Config
}

// Dial returns a RESP2 connection to one server, logged in and ready for commands.
func (o Options) Dial(ctx context.Context, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	dial := new(net.Dialer).DialContext
	if o.TLS != nil {
		dial = (&tls.Dialer{Config: o.TLS}).DialContext
	}
	socket, err := dial(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	if err := o.logIn(ctx, socket); err != nil {
		_ = socket.Close()
		return nil, fmt.Errorf("log in: %w", err)
	}
	return socket, nil
}

func (o Options) logIn(ctx context.Context, socket net.Conn) error {
	if o.Username == "" && o.Password == "" {
		return nil
	}
	args := []string{"AUTH", o.Password}
	if o.Username != "" {
		args = []string{"AUTH", o.Username, o.Password}
	}
	reply, err := Exchange(ctx, socket, args...)
	if err != nil {
		return err
	}
	if refusal := reply.Err(); refusal != nil {
		if strings.HasPrefix(refusal.Error(), "ERR max number of clients") {
			return errors.New("the server has as many clients as it takes; raise its maxclients")
		}
		// Only the code is passed on: some error replies quote the command's arguments.
		code, _, _ := strings.Cut(refusal.Error(), " ")
		return fmt.Errorf("the server answered %s; check the grid's user name and password", code)
	}
	return nil
}

// Exchange sends one command on a connection that nothing else uses, and returns its reply.
// It closes the connection if ctx ends first.
func Exchange(ctx context.Context, socket net.Conn, args ...string) (resp.Value, error) {
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	var reply resp.Value
	_, err := socket.Write(resp.AppendCommand(nil, args...))
	for replies := newReplyReader(socket); err == nil && reply == nil; {
		if err = replies.fill(); err == nil {
			reply, err = replies.next()
		}
	}
	if !stop() {
		return nil, fmt.Errorf("no reply: %w", context.Cause(ctx))
	}
	return reply, err
}
