package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/valkey-io/valkey-go"
)

// Auth is what it takes to connect to a server.
type Auth struct {
	Username, Password string
	TLS                *tls.Config
}

// Conn sends administrative commands to one server. It follows no redirection and repeats no
// command. It connects on first use and again after a failure, and is safe for concurrent use.
type Conn struct {
	Addr string
	auth Auth
	// from is the address to connect from, or nil for any.
	from net.Addr

	mu     sync.Mutex
	client valkey.Client // nil until a dial has succeeded
}

// NewConn returns a Conn for the server at addr.
func NewConn(addr string, auth Auth) *Conn { return &Conn{Addr: addr, auth: auth} }

// NewLocalConn returns a Conn that a server on this host takes for local, whichever address it binds.
func NewLocalConn(addr string, auth Auth) *Conn {
	from := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
	if strings.HasPrefix(addr, "[") {
		from.IP = net.IPv6loopback
	}
	return &Conn{Addr: addr, auth: auth, from: from}
}

// Close drops the connection. The Conn remains usable.
func (c *Conn) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client != nil {
		c.client.Close()
		c.client = nil
	}
}

// Do sends one command. An error reply is an error, and a null reply is not.
func (c *Conn) Do(ctx context.Context, args ...string) (valkey.ValkeyMessage, error) {
	replies, err := c.Pipeline(ctx, [][]string{args})
	if err != nil {
		return valkey.ValkeyMessage{}, err
	}
	return replies[0], nil
}

// Pipeline is Do for several commands in one round trip. It returns the first error.
func (c *Conn) Pipeline(ctx context.Context, commands [][]string) ([]valkey.ValkeyMessage, error) {
	client, err := c.connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", c.Addr, err)
	}
	built := make([]valkey.Completed, len(commands))
	for i, args := range commands {
		built[i] = client.B().Arbitrary(args...).Build()
	}
	replies := make([]valkey.ValkeyMessage, len(commands))
	for i, result := range client.DoMulti(ctx, built...) {
		if replies[i], err = result.ToMessage(); err != nil && !valkey.IsValkeyNil(err) {
			if !IsReply(err) {
				c.Close()
			}
			return nil, fmt.Errorf("%s on %s: %w", commandName(commands[i]), c.Addr, err)
		}
	}
	return replies, nil
}

// IsReply reports whether an error is a server's answer, and not a failure to get one.
func IsReply(err error) bool {
	_, is := errors.AsType[*valkey.ValkeyError](err)
	return is
}

// NotClustered reports whether an error is a single server's answer to a cluster's command.
func NotClustered(err error) bool {
	return err != nil && strings.Contains(err.Error(), "cluster support disabled")
}

// Code returns the first word of an error that is a server's answer, and "" for any other.
func Code(err error) string {
	reply, is := errors.AsType[*valkey.ValkeyError](err)
	if !is {
		return ""
	}
	code, _, _ := strings.Cut(reply.Error(), " ")
	return code
}

// Transact runs commands with no other client's between them, and returns the first error.
func (c *Conn) Transact(ctx context.Context, commands [][]string) error {
	queued, err := c.Pipeline(ctx, slices.Concat([][]string{{"MULTI"}}, commands, [][]string{{"EXEC"}}))
	if err != nil {
		return err
	}
	replies, err := queued[len(queued)-1].ToArray()
	for i := range replies {
		if err := replies[i].Error(); err != nil && !valkey.IsValkeyNil(err) {
			return fmt.Errorf("%s on %s: %w", commandName(commands[i]), c.Addr, err)
		}
	}
	return err
}

// Run sends one command and discards its reply.
func (c *Conn) Run(ctx context.Context, args ...string) error {
	_, err := c.Do(ctx, args...)
	return err
}

// Text sends one command whose reply is a string. A null reply is the empty string.
func (c *Conn) Text(ctx context.Context, args ...string) (string, error) {
	reply, err := c.Do(ctx, args...)
	if err != nil || reply.IsNil() {
		return "", err
	}
	return reply.ToString()
}

// Int sends one command whose reply is an integer.
func (c *Conn) Int(ctx context.Context, args ...string) (int64, error) {
	reply, err := c.Do(ctx, args...)
	if err != nil {
		return 0, err
	}
	return reply.AsInt64()
}

// Strings sends one command whose reply is an array of strings.
func (c *Conn) Strings(ctx context.Context, args ...string) ([]string, error) {
	reply, err := c.Do(ctx, args...)
	if err != nil {
		return nil, err
	}
	return reply.AsStrSlice()
}

// Fields sends a command such as INFO or CLUSTER INFO, whose reply is lines of name:value.
func (c *Conn) Fields(ctx context.Context, args ...string) (Fields, error) {
	text, err := c.Text(ctx, args...)
	return ParseFields(text), err
}

func (c *Conn) connect(ctx context.Context) (valkey.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client != nil {
		return c.client, nil
	}
	// The library's handshake takes no context: it is bounded by the dialer's time-out alone.
	var stops []func() bool
	var dialing sync.Mutex
	handshake := true
	client, err := valkey.NewClient(valkey.ClientOption{
		InitAddress: []string{c.Addr}, Username: c.auth.Username, Password: c.auth.Password, TLSConfig: c.auth.TLS,
		ForceSingleClient: true, DisableCache: true, DisableRetry: true, AlwaysRESP2: true,
		ClientSetInfo: valkey.DisableClientSetInfo, PipelineMultiplex: -1,
		RingScaleEachConn: 4, ReadBufferEachConn: 16 << 10, WriteBufferEachConn: 16 << 10,
		ConnWriteTimeout: patience, Dialer: net.Dialer{LocalAddr: c.from},
		DialCtxFn: func(dialCtx context.Context, addr string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
			dialing.Lock()
			defer dialing.Unlock()
			if !handshake {
				return dial(dialCtx, addr, dialer, config)
			}
			conn, err := dial(ctx, addr, dialer, config)
			if err == nil {
				stops = append(stops, context.AfterFunc(ctx, func() { _ = conn.Close() }))
			}
			return conn, err
		},
	})
	dialing.Lock()
	handshake = false
	dialing.Unlock()
	for _, stop := range stops {
		stop()
	}
	if err != nil {
		return nil, err
	}
	c.client = client
	return client, nil
}

func dial(ctx context.Context, addr string, dialer *net.Dialer, config *tls.Config) (net.Conn, error) {
	if config != nil {
		return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", addr)
	}
	return dialer.DialContext(ctx, "tcp", addr)
}

// commandName leaves out the arguments, which may hold passwords and data.
func commandName(args []string) string {
	if len(args) > 1 && (args[0] == "CLUSTER" || args[0] == "CONFIG" || args[0] == "CLIENT") {
		return args[0] + " " + args[1]
	}
	return args[0]
}
