package proxy

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/resp"
)

const (
	wrongPassword = "WRONGPASS invalid username-password pair or user is disabled."
	syntaxError   = "ERR syntax error"
	notInteger    = "ERR value is not an integer or out of range"
	badName       = "ERR Client names cannot contain spaces, newlines or special characters."
)

// A session is what a client has said about itself.
type session struct {
	id   int64
	addr string
	born time.Duration
	// account is nil until the client has logged in.
	account                       *account
	proto                         int
	name, library, libraryVersion string
	tracking                      tracking
	// caching says that CLIENT CACHING YES precedes the next command.
	caching bool
}

// logOut returns the session to the state of a new connection.
func (c *client) logOut() {
	if c.account != nil { // Or a client could put off its login for ever.
		c.born = c.loop.now
	}
	c.account, c.proto, c.name, c.tracking = nil, 2, "", notTracking
	if first := c.loop.proxy.accounts[0]; first.open {
		c.account = first
	}
}

func (c *client) null() []byte {
	if c.proto == 3 {
		return []byte("_\r\n")
	}
	return []byte("$-1\r\n")
}

// appendMap appends the header of a map of n entries.
func (c *client) appendMap(dst []byte, n int) []byte {
	if c.proto == 3 {
		return resp.AppendHeader(dst, '%', int64(n))
	}
	return resp.AppendArray(dst, 2*n)
}

// textReply encodes text that is meant for people.
func textReply(proto int, text string) []byte {
	if proto == 2 {
		return resp.AppendBulk(nil, text)
	}
	reply := resp.AppendBulk(nil, "txt:"+text)
	reply[0] = '='
	return reply
}

func (c *client) ping(in *invocation) bool {
	switch {
	case len(in.args) > 2:
		return c.wrongArity(in.command)
	case c.subscriber != nil && c.proto == 2:
		return c.reply(in.command, resp.AppendCommand(nil, "pong", string(bytes.Join(in.args[1:], nil))))
	case len(in.args) == 2:
		return c.echo(in)
	}
	return c.reply(in.command, []byte("+PONG\r\n"))
}

func (c *client) echo(in *invocation) bool {
	c.loop.answer = resp.AppendBulk(c.loop.answer[:0], in.args[1])
	return c.reply(in.command, c.loop.answer)
}

func (c *client) selectDatabase(in *invocation) bool {
	switch n, ok := resp.ParseInt(in.args[1]); {
	case !ok:
		return c.fail(in.command, notInteger)
	case n != 0:
		return c.fail(in.command, "ERR DB index is out of range: "+oneDatabase)
	}
	return c.reply(in.command, okReply)
}

func (c *client) auth(in *invocation) bool {
	name, password := []byte(defaultUser), in.args[len(in.args)-1]
	switch {
	case len(in.args) > 3:
		return c.fail(in.command, syntaxError)
	case len(in.args) == 3:
		name = in.args[1]
	case c.loop.proxy.accounts[0].open:
		return c.fail(in.command, "ERR AUTH <password> called without any password configured for the default user. "+
			"Are you sure your configuration is correct?")
	}
	a := c.loop.proxy.authenticate(name, password)
	if a == nil {
		return c.fail(in.command, wrongPassword)
	}
	c.account = a
	return c.reply(in.command, okReply)
}

func (c *client) hello(in *invocation) bool {
	cmd, next := in.command, c.session
	if len(in.args) > 1 {
		proto, ok := resp.ParseInt(in.args[1])
		if !ok {
			return c.fail(cmd, "ERR Protocol version is not an integer or out of range")
		}
		if next.proto = int(proto); proto != 2 && proto != 3 {
			return c.fail(cmd, "NOPROTO unsupported protocol version")
		}
	}
	for options := in.args[min(2, len(in.args)):]; len(options) > 0; {
		switch {
		case is(options[0], "auth") && len(options) >= 3:
			if next.account = c.loop.proxy.authenticate(options[1], options[2]); next.account == nil {
				return c.fail(cmd, wrongPassword)
			}
			options = options[3:]
		case is(options[0], "setname") && len(options) >= 2:
			if !printable(options[1]) {
				return c.fail(cmd, badName)
			}
			next.name, options = string(options[1]), options[2:]
		default:
			return c.fail(cmd, fmt.Sprintf("ERR Syntax error in HELLO option '%.128s'", options[0]))
		}
	}
	if next.account == nil {
		return c.fail(cmd, "NOAUTH HELLO must be called with the client already authenticated, otherwise the "+
			"HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP "+
			"protocol version at the same time")
	}
	if c.session = next; c.proto == 2 {
		c.tracking = notTracking
	}
	text := func(dst []byte, name, value string) []byte { return resp.AppendBulk(resp.AppendBulk(dst, name), value) }
	reply := text(text(c.appendMap(nil, 7), "server", "redis"), "version", c.loop.proxy.version)
	reply = resp.AppendInt(resp.AppendBulk(reply, "proto"), int64(c.proto))
	reply = resp.AppendInt(resp.AppendBulk(reply, "id"), c.id)
	reply = text(text(reply, "mode", "standalone"), "role", "master")
	return c.reply(cmd, resp.AppendArray(resp.AppendBulk(reply, "modules"), 0))
}

func printable(name []byte) bool {
	return !slices.ContainsFunc(name, func(c byte) bool { return c < '!' || c > '~' })
}

func (c *client) reset(in *invocation) bool {
	c.endTransaction()
	c.unsubscribeAll()
	c.logOut()
	return c.reply(in.command, []byte("+RESET\r\n"))
}

func (c *client) quit(in *invocation) bool {
	c.quitting = true
	return c.reply(in.command, okReply)
}

func (c *client) agree(in *invocation) bool { return c.reply(in.command, okReply) }

func (c *client) whoami(in *invocation) bool {
	return c.reply(in.command, resp.AppendBulk(nil, c.account.Name))
}
