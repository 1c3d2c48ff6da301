package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/fnv"
	"math/rand/v2"
	"strconv"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
)

// A cursor of SCAN holds, from its low bits up: the group, a digest of the layout, and the group's own
// cursor. Servers' cursors are below the size of their tables times the number of slots.
const (
	groupBits  = 10
	layoutBits = 10
	ownShift   = groupBits + layoutBits
)

// randomTries is how often RANDOMKEY asks the servers before it looks through their keys, which may
// be nearly all hidden.
const randomTries = 8

// layoutOf digests which primary owns each slot.
func layoutOf(t *grid.Topology) uint64 {
	var text []byte
	for slot := range grid.Slots {
		if slot == 0 || t.Owner(slot) != t.Owner(slot-1) {
			text = append(binary.AppendUvarint(text, uint64(slot)), t.Groups[t.Owner(slot)].Primary...)
		}
	}
	h := fnv.New64a()
	h.Write(text)
	return h.Sum64()
}

// visible returns the elements of a list of keys that a user may see.
func visible(a *account, keys resp.Value) (seen []resp.Value) {
	for key := range keys.Elements() {
		if a.sees(key.Bytes()) {
			seen = append(seen, key)
		}
	}
	return seen
}

func appendList(dst []byte, elements []resp.Value) []byte {
	dst = resp.AppendArray(dst, len(elements))
	for _, element := range elements {
		dst = append(dst, element...)
	}
	return dst
}

// scan starts again when slots have changed hands, since SCAN may repeat keys but not miss any.
func (c *client) scan(in *invocation) bool {
	p, a, args := c.loop.proxy, c.account, texts(in.args)
	cursor, err := strconv.ParseUint(args[1], 10, 64)
	if err != nil {
		return c.fail(in.command, "ERR invalid cursor")
	}
	return c.offload(in.command, func(ctx context.Context) (reply []byte, err error) {
		err = p.persist(ctx, false, func(topology *grid.Topology) error {
			layout := layoutOf(topology) % (1 << layoutBits)
			group, own := int(cursor%(1<<groupBits)), cursor>>ownShift
			if cursor>>groupBits%(1<<layoutBits) != layout || group >= len(topology.Groups) {
				group, own = 0, 0
			}
			args[1] = strconv.FormatUint(own, 10)
			page, err := p.grid.CommandAt(ctx, topology.Groups[group].Primary, args...)
			if err != nil {
				return err
			}
			if own = uint64(page.Index(0).Int()); own == 0 {
				group++
			}
			next := own<<ownShift | layout<<groupBits | uint64(group)
			if group == len(topology.Groups) {
				now, err := p.grid.Refresh(ctx)
				if next = 0; err != nil || layoutOf(now) != layoutOf(topology) {
					return errors.Join(errors.New("the grid is changing"), err)
				}
			}
			reply = resp.AppendBulk(resp.AppendArray(nil, 2), strconv.FormatUint(next, 10))
			reply = appendList(reply, visible(a, page.Index(1)))
			return nil
		})
		return reply, err
	})
}

func (c *client) listKeys(in *invocation) bool {
	p, a, args := c.loop.proxy, c.account, texts(in.args)
	return c.offload(in.command, func(ctx context.Context) ([]byte, error) {
		replies, err := p.askAll(ctx, true, args...)
		var keys []resp.Value
		listed := map[string]bool{} // A key that is moving can be seen twice.
		for _, reply := range replies {
			for _, key := range visible(a, reply) {
				if !listed[string(key)] {
					keys, listed[string(key)] = append(keys, key), true
				}
			}
		}
		return appendList(nil, keys), err
	})
}

// walk shows visit the keys that match a pattern, a page at a time, until it returns false.
func (p *Proxy) walk(ctx context.Context, pattern string, visit func(keys resp.Value) bool) error {
	for _, group := range p.grid.Topology().Groups {
		for cursor := ""; cursor != "0"; {
			page, err := p.grid.CommandAt(ctx, group.Primary, "SCAN", max(cursor, "0"), "MATCH", pattern, "COUNT", "2000")
			if err != nil || !visit(page.Index(1)) {
				return err
			}
			cursor = string(page.Index(0).Bytes())
		}
	}
	return nil
}

// countKeys leaves out hidden keys. Where there can be many, that takes a pass over all keys.
func (c *client) countKeys(in *invocation) bool {
	p, a, mirrored := c.loop.proxy, c.account, len(c.loop.catalog.views) > 0
	return c.offload(in.command, func(ctx context.Context) ([]byte, error) {
		var count int64
		if len(a.Keys) > 0 {
			err := p.walk(ctx, "*", func(keys resp.Value) bool { count += int64(len(visible(a, keys))); return true })
			return resp.AppendInt(nil, count), err
		}
		sizes, err := p.askAll(ctx, true, "DBSIZE")
		if err != nil {
			return nil, err
		}
		for _, size := range sizes {
			count += size.Int()
		}
		if mirrored {
			err = p.walk(ctx, reservedPattern, func(keys resp.Value) bool { count -= int64(keys.Len()); return true })
			return resp.AppendInt(nil, max(count, 0)), err
		}
		stored, err := p.grid.Command(ctx, grid.Slot(scriptsKey), "EXISTS", scriptsKey)
		return resp.AppendInt(nil, max(count-stored.Int(), 0)), err
	})
}

func (c *client) randomKey(in *invocation) bool {
	p, a, null := c.loop.proxy, c.account, c.null()
	return c.offload(in.command, func(ctx context.Context) ([]byte, error) {
		var found []resp.Value
		for try := 0; try < randomTries && len(found) == 0; try++ {
			var keys []resp.Value
			if err := p.persist(ctx, false, func(topology *grid.Topology) error {
				var errs []error
				keys, errs = p.askEach(ctx, topology, []string{"RANDOMKEY"})
				return errors.Join(errs...)
			}); err != nil {
				return nil, err
			}
			for _, key := range keys {
				if !key.IsNull() && a.sees(key.Bytes()) {
					found = append(found, key)
				}
			}
		}
		if len(found) == 0 {
			err := p.walk(ctx, "*", func(keys resp.Value) bool { found = visible(a, keys); return len(found) == 0 })
			if len(found) == 0 {
				return null, err
			}
		}
		return found[rand.IntN(len(found))], nil
	})
}
