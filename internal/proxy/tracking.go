package proxy

import "github.com/sidingdb/siding/internal/resp"

// tracking says which reads a client may cache. Some clients do not connect unless they can turn it
// on. The proxy cannot learn of changes through shared links, so it invalidates each such key right
// after its reply, which the protocol allows: the client caches nothing, and is never stale.
type tracking uint8

const (
	notTracking tracking = iota
	trackingAll
	trackingChosen
)

func (c *client) track(in *invocation) bool {
	cmd, mode := in.command, trackingAll
	switch {
	case cmd.name == "client|caching" && c.tracking == notTracking:
		return c.fail(cmd, "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled")
	case cmd.name == "client|caching":
		c.caching = is(in.args[2], "yes")
		return c.reply(cmd, okReply)
	case is(in.args[2], "off"):
		c.tracking = notTracking
		return c.reply(cmd, okReply)
	case !is(in.args[2], "on"):
		return c.fail(cmd, syntaxError)
	case c.proto != 3:
		return c.fail(cmd, "ERR the proxy tracks keys only in RESP3")
	}
	for _, option := range in.args[3:] {
		if is(option, "optin") {
			mode = trackingChosen
		} else if !is(option, "optout") && !is(option, "noloop") {
			return c.fail(cmd, "ERR the proxy tracks keys only with the options OPTIN, OPTOUT and NOLOOP")
		}
	}
	c.tracking = mode
	return c.reply(cmd, okReply)
}

// appendInvalidation appends the push that must follow the reply to a command, if any.
func (c *client) appendInvalidation(dst []byte, e effect, keys [][]byte) []byte {
	if e != reading || len(keys) == 0 || c.tracking == notTracking || c.tracking == trackingChosen && !c.caching {
		return dst
	}
	dst = resp.AppendArray(resp.AppendBulk(resp.AppendHeader(dst, '>', 2), "invalidate"), len(keys))
	for _, key := range keys {
		dst = resp.AppendBulk(dst, key)
	}
	return dst
}

// invalidate follows a command that has just been sent.
func (c *client) invalidate(e effect, keys [][]byte) {
	l := c.loop
	if l.answer = c.appendInvalidation(l.answer[:0], e, keys); len(l.answer) > 0 {
		c.reply(nil, l.answer)
	}
	c.caching = false
}
