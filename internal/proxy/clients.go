package proxy

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sidingdb/siding/internal/resp"
)

func (c *client) clientCommand(in *invocation) bool {
	cmd, last := in.command, in.args[len(in.args)-1]
	switch cmd.name {
	case "client|id":
		return c.reply(cmd, resp.AppendInt(nil, c.id))
	case "client|info":
		return c.reply(cmd, textReply(c.proto, c.describe()))
	case "client|getname":
		if c.name == "" {
			return c.reply(cmd, c.null())
		}
		return c.reply(cmd, resp.AppendBulk(nil, c.name))
	case "client|setname":
		if !printable(last) {
			return c.fail(cmd, badName)
		}
		c.name = string(last)
	case "client|setinfo":
		switch attribute := in.args[2]; {
		case !printable(last):
			return c.fail(cmd, fmt.Sprintf("ERR %.128s cannot contain spaces, newlines or special characters.", attribute))
		case is(attribute, "lib-name"):
			c.library = string(last)
		case is(attribute, "lib-ver"):
			c.libraryVersion = string(last)
		default:
			return c.fail(cmd, fmt.Sprintf("ERR Unrecognized option '%.128s'", attribute))
		}
	}
	return c.reply(cmd, okReply)
}

// describe returns the client's line of CLIENT LIST.
func (c *client) describe() string {
	var user string
	if c.account != nil {
		user = c.account.Name
	}
	now := c.loop.now
	return fmt.Sprintf("id=%d addr=%s name=%s age=%d idle=%d db=0 qbuf=%d omem=%d user=%s resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.addr, c.name, (now-c.born)/time.Second, (now-c.lastRead)/time.Second, c.in.len(), c.unread(),
		user, c.proto, c.library, c.libraryVersion)
}

func (c *client) listClients(in *invocation) bool {
	p, proto := c.loop.proxy, c.proto
	return c.offload(in.command, func(context.Context) ([]byte, error) {
		var lines strings.Builder
		p.eachLoop(func(l *loop) {
			for other := range l.clients {
				lines.WriteString(other.describe())
			}
		})
		return textReply(proto, lines.String()), nil
	})
}
