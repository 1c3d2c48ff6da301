package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/config"
)

// ConsoleRole names the role that serves the admin API and /metrics.
const ConsoleRole = "console"

// ErrDown means that no process serves the admin API for a configuration.
var ErrDown = errors.New("siding up is not running")

// consoleRole starts last, so that it finds the operations and the state of all the others.
func consoleRole() role {
	return role{name: ConsoleRole, configured: func(*config.Config) bool { return true }, start: startConsole}
}

func startConsole(ctx context.Context, n *Node) (service, error) {
	c := n.config.Console
	var err error
	if c.Token == "" {
		if c.Token, err = admin.EnsureToken(string(n.dir)); err != nil {
			return service{}, err
		}
	}
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(c.Listen, config.DefaultConsole))
	if err != nil && c.Listen == "" {
		// Commands find the console by its record, so any port will do.
		l, err = new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	}
	if err != nil {
		return service{}, listenError(err, "console.listen")
	}
	if c.TLS != nil {
		l = tls.NewListener(l, c.TLS.Config())
	}
	admin.GetStatus.Handle(n.admin, func(context.Context, admin.None) (admin.Status, error) { return n.report(), nil })
	run := func(ctx context.Context) error { return n.admin.Serve(ctx, l, c.Token) }
	return service{run: run, addr: l.Addr().String(), tls: c.TLS != nil}, nil
}

// AdminClient finds the admin API of the process that runs a configuration, or returns ErrDown.
// It goes by the data directory's locks, so that the token is never sent to whatever has since taken
// a dead process's port.
func AdminClient(c *config.Config) (*admin.Client, error) {
	record, err := DataDir(c.DataDir).Running(ConsoleRole)
	if err != nil {
		return nil, err
	}
	if record == nil {
		return nil, fmt.Errorf("%w on the data directory %s", ErrDown, c.DataDir)
	}
	token := c.Console.Token
	if token == "" {
		if token, err = admin.ReadToken(string(c.DataDir)); err != nil {
			return nil, err
		}
	}
	return admin.NewClient(Reachable(record.Addr), token, certificateOf(c.Console.TLS)), nil
}

// certificateOf returns a listener's certificate in DER form, or nil without TLS.
func certificateOf(t *config.ServerTLS) []byte {
	if t == nil {
		return nil
	}
	return t.Config().Certificates[0].Certificate[0]
}

// Reachable returns an address at which this host reaches a listener that may be on all addresses.
func Reachable(addr string) string {
	if host, port, _ := net.SplitHostPort(addr); net.ParseIP(host).IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return addr
}
