package proxy

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"strings"
	"sync"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/view"
)

const (
	// scriptsKey names a hash of the bodies given to SCRIPT LOAD, under their SHA-1 in hex. Through it
	// every proxy knows them. The number is the version of this format.
	scriptsKey = view.Reserved + "scripts:1"
	// scriptCacheSize bounds the bytes of bodies that a proxy remembers.
	scriptCacheSize = 16 << 20
)

// A scriptCache lets EVALSHA be sent as EVAL, which works on any server and in any transaction.
type scriptCache struct {
	mu     sync.RWMutex
	bodies map[string]string
	known  map[string]struct{}
	size   int
}

func (s *scriptCache) body(sha []byte) (string, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	body, ok := s.bodies[string(sha)]
	if !ok {
		body, ok = s.bodies[strings.ToLower(string(sha))]
	}
	return body, ok
}

func (s *scriptCache) remember(script []byte) {
	s.mu.RLock()
	_, known := s.known[string(script)]
	s.mu.RUnlock()
	if known {
		return
	}
	const overhead = 200
	body := string(script)
	sha := shaOf(body)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.size += len(body) + overhead; s.size > scriptCacheSize || s.bodies == nil {
		s.bodies, s.known, s.size = map[string]string{}, map[string]struct{}{}, len(body)+overhead
	}
	s.bodies[sha], s.known[body] = body, struct{}{}
}

func shaOf(body string) string {
	sum := sha1.Sum([]byte(body))
	return hex.EncodeToString(sum[:])
}

func (s *scriptCache) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bodies, s.known = nil, nil
}

// recallScript puts a script that was loaded through any proxy into the cache, if there is one.
func (p *Proxy) recallScript(ctx context.Context, sha string) (bool, error) {
	body, err := p.grid.Command(ctx, grid.Slot(scriptsKey), "HGET", scriptsKey, strings.ToLower(sha))
	if err != nil || body.IsNull() {
		return false, err
	}
	p.scripts.remember(body.Bytes())
	return true, nil
}

func (cmd *command) isScript() bool {
	return strings.HasPrefix(cmd.name, "eval") || strings.HasPrefix(cmd.name, "fcall")
}

// script runs EVAL, EVALSHA or FCALL, in their read-only form if the user or a view demands it.
func (c *client) script(in *invocation) bool {
	cmd, l, p := in.command, c.loop, c.loop.proxy
	keys, t, refusal := c.aim(in, reading)
	switch {
	case c.marksRead && c.veto != nil:
		return c.reply(cmd, nil)
	case refusal != "":
		return c.refuse(cmd, refusal)
	case t.slot == anySlot:
		return c.refuse(cmd, crossSlot)
	}
	for _, key := range keys {
		if v := l.catalog.viewOf(key); v != nil && !v.ready {
			return c.refuse(cmd, v.incomplete())
		}
	}
	name, body, known := strings.TrimSuffix(cmd.name, "_ro"), "", false
	switch name {
	case "eval":
		p.scripts.remember(in.args[1])
	case "evalsha":
		if body, known = p.scripts.body(in.args[1]); known {
			name = "eval"
		} else if !c.recalled {
			// If it is not found, the server is asked by the hash and answers for itself.
			sha := string(in.args[1])
			return c.recall(func(ctx context.Context) { _, _ = p.recallScript(ctx, sha) })
		}
	}
	e, suffix := cmd.effect, ""
	if e == reading || t.views || c.account.ReadOnly {
		e, suffix = reading, "_ro"
	}
	frame := resp.AppendArray(append(l.outgoing[:0], multiFrame...), len(in.args))
	if frame = resp.AppendBulk(frame, name+suffix); known {
		frame = resp.AppendBulk(frame, body)
	} else {
		frame = resp.AppendBulk(frame, in.args[1])
	}
	for _, arg := range in.args[2:] {
		frame = resp.AppendBulk(frame, arg)
	}
	l.outgoing = append(frame, execFrame...)
	if c.tx.open {
		c.tx.scripted = true
		return c.enlist(cmd, frame[len(multiFrame):], keys, t, e)
	}
	// Marks are hidden from a confined link, so they are read first, on another.
	if t.views && !c.marksRead && c.idle() {
		c.marksRead, c.lane, c.epoch = true, c.laneFor(notifying), l.epoch
		c.readMarks(keys)
	}
	if t.views && !c.idle() || !c.join(c.confinedLane(t.views), t, e) {
		return c.stall()
	}
	r, i := c.begin(cmd, t.slot)
	r.effect, r.merge, r.skip = e, unwrapping, 2
	c.send(i, l.outgoing)
	c.invalidate(e, keys)
	return true
}

// recall stalls the client while code that its next command needs is fetched.
func (c *client) recall(fetch func(context.Context)) bool {
	if c.idle() {
		c.recalled = true
		c.offload(nil, func(ctx context.Context) ([]byte, error) {
			fetch(ctx)
			return nil, nil
		})
	}
	return c.stall()
}

func (c *client) scriptLoad(in *invocation) bool {
	p, body := c.loop.proxy, string(in.args[2])
	stored := !c.account.ReadOnly
	return c.offload(in.command, func(ctx context.Context) ([]byte, error) {
		replies, err := p.askAll(ctx, "SCRIPT", "LOAD", body)
		if err != nil {
			return nil, err
		}
		if p.scripts.remember([]byte(body)); stored {
			err = p.durably(ctx, func() error {
				_, err := p.grid.Command(ctx, grid.Slot(scriptsKey), "HSET", scriptsKey, string(replies[0].Bytes()), body)
				return err
			})
		}
		return replies[0], err
	})
}

func (c *client) scriptExists(in *invocation) bool {
	p, args := c.loop.proxy, texts(in.args)
	return c.offload(in.command, func(ctx context.Context) ([]byte, error) {
		replies, err := p.askAll(ctx, args...)
		if err != nil {
			return nil, err
		}
		for i := range replies {
			replies[i] = replies[i].Body()
		}
		reply := resp.AppendArray(nil, len(args)-2)
		for _, sha := range args[2:] {
			exists := int64(1)
			for i, rest := range replies {
				var found resp.Value
				found, replies[i] = resp.Cut(rest)
				exists = min(exists, found.Int())
			}
			_, known := p.scripts.body([]byte(sha))
			if !known && exists == 0 {
				if known, err = p.recallScript(ctx, sha); err != nil {
					return nil, err
				}
			}
			if known {
				exists = 1
			}
			reply = resp.AppendInt(reply, exists)
		}
		return reply, nil
	})
}

func (c *client) scriptFlush(in *invocation) bool {
	p, args := c.loop.proxy, texts(in.args)
	return c.offload(in.command, func(ctx context.Context) ([]byte, error) {
		_, err := p.askAll(ctx, args...)
		if err == nil {
			_, err = p.grid.Command(ctx, grid.Slot(scriptsKey), "DEL", scriptsKey)
			p.scripts.forget()
		}
		return okReply, err
	})
}

// killScripts succeeds if any group had a script to kill.
func (c *client) killScripts(in *invocation) bool {
	p, args := c.loop.proxy, texts(in.args)
	return c.offload(in.command, func(ctx context.Context) ([]byte, error) {
		_, errs := p.grid.AskEach(ctx, p.grid.Topology().Primaries(), args)
		worst := errs[0]
		for _, err := range errs {
			if err == nil {
				return okReply, nil
			}
			if !strings.HasPrefix(err.Error(), "NOTBUSY") {
				worst = err
			}
		}
		return nil, worst
	})
}
