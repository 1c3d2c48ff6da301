package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/resp"
)

// libraryPatience is how long a silent group may hold up the first script sent to another.
const libraryPatience = 3 * time.Second

// changeFunctions runs a command once on every group.
func (c *client) changeFunctions(in *invocation) bool {
	p, args := c.loop.proxy, texts(in.args)
	return c.offload(in.command, func(ctx context.Context) (reply []byte, err error) {
		topology := p.grid.Topology()
		for _, group := range topology.Groups {
			p.copyFunctions(ctx, group.Primary)
		}
		p.functions.Lock()
		defer p.functions.Unlock()
		err = p.durably(ctx, func() error {
			replies, errs := p.grid.AskEach(ctx, topology.Primaries(), args)
			reply = replies[0]
			for _, err := range errs {
				if _, refused := errors.AsType[resp.Error](err); (err == nil) != (errs[0] == nil) || err != nil && !refused {
					return unknownError(fmt.Sprintf("some groups may lack the change; repeat it with REPLACE: %v", errors.Join(errs...)))
				}
			}
			return errs[0]
		})
		return reply, err
	})
}

// readFunctions asks one group, which may be a new one and then gets the libraries first.
func (c *client) readFunctions(in *invocation) bool {
	if c.recalled {
		return c.forwardHome(in)
	}
	p, addr := c.loop.proxy, c.loop.owner(homeSlot).addr
	return c.recall(func(ctx context.Context) { p.copyFunctions(ctx, addr) })
}

// copyFunctions gives a server that has no libraries those of another group, as one added later needs.
// If that fails, the server's own error tells the client that a function is missing.
func (p *Proxy) copyFunctions(ctx context.Context, addr string) {
	if own, err := p.grid.CommandAt(ctx, addr, "FUNCTION", "LIST"); err != nil || own.Len() > 0 {
		return
	}
	patience, cancel := context.WithTimeout(ctx, libraryPatience)
	defer cancel()
	topology := p.grid.Topology()
	lists, _ := p.grid.AskEach(patience, topology.Primaries(), []string{"FUNCTION", "LIST"})
	source := slices.IndexFunc(lists, func(list resp.Value) bool { return list.Len() > 0 })
	if source < 0 {
		return
	}
	p.functions.Lock()
	defer p.functions.Unlock()
	dump, err := p.grid.CommandAt(ctx, topology.Groups[source].Primary, "FUNCTION", "DUMP")
	if err == nil {
		_, err = p.grid.CommandAt(ctx, addr, "FUNCTION", "RESTORE", string(dump.Bytes()), "REPLACE")
	}
	if err != nil {
		p.options.Log.Warn("cannot copy functions to a group", "addr", addr, "error", err)
	}
}
