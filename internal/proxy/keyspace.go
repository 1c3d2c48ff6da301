package proxy

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/resp"
)

// A cursor of SCAN has a server's own cursor above placeBits bits that say which server: a digest of the
// layout, plus the server's place among the primaries and then the receivers. Under another layout that
// is no server's place, bar a chance of a few in a million. With more bits, cursors would outgrow the
// 53 that some clients can hold.
const (
	placeBits  = 20
	mostPlaces = 1 << 12
)

// randomTries is how often RANDOMKEY asks the servers before it looks through their keys, which may
// be nearly all hidden.
const randomTries = 8

// layoutOf digests which primary owns each slot, and the receivers. It is never 0, which ends a scan.
func layoutOf(t *grid.Topology, receivers []string) uint64 {
	text := []byte(strings.Join(receivers, " "))
	for slot := range grid.Slots {
		if slot == 0 || t.Owner(slot) != t.Owner(slot-1) {
			text = append(binary.AppendUvarint(text, uint64(slot)), t.Groups[t.Owner(slot)].Primary...)
		}
	}
	sum := sha256.Sum256(text)
	return 1 + binary.BigEndian.Uint64(sum[:])%(1<<placeBits-mostPlaces)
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
		err = p.persist(ctx, func(topology *grid.Topology) error {
			next, keys, err := p.scanPage(ctx, topology, cursor, args)
			reply = resp.AppendBulk(resp.AppendArray(nil, 2), strconv.FormatUint(next, 10))
			reply = appendList(reply, visible(a, keys))
			return err
		})
		return reply, err
	})
}

// scanPage runs SCAN on the server that a cursor stands at. It overwrites the cursor in args.
func (p *Proxy) scanPage(ctx context.Context, topology *grid.Topology, cursor uint64, args []string) (next uint64, keys resp.Value, err error) {
	place, own, primaries := cursor%(1<<placeBits), cursor>>placeBits, topology.Primaries()
	var receivers []string
	at := int(place - layoutOf(topology, nil))
	if cursor != 0 && (at < 0 || at >= len(primaries)) {
		if receivers, err = p.grid.Receivers(ctx, topology); err != nil {
			return 0, nil, err
		}
		at = int(place - layoutOf(topology, receivers))
	}
	servers := slices.Concat(primaries, receivers)
	if at < 0 || at >= len(servers) {
		at, own, receivers = 0, 0, nil
	}
	args[1] = strconv.FormatUint(own, 10)
	page, err := p.grid.CommandAt(ctx, servers[at], args...)
	if err != nil {
		return 0, nil, err
	}
	if own = uint64(page.Index(0).Int()); own == 0 {
		if at++; at == len(primaries) {
			receivers, err = p.grid.Receivers(ctx, topology)
		}
	}
	if at == len(primaries)+len(receivers) {
		return 0, page.Index(1), err
	}
	return own<<placeBits + layoutOf(topology, receivers) + uint64(at), page.Index(1), err
}

func (c *client) listKeys(in *invocation) bool {
	p, a, args := c.loop.proxy, c.account, texts(in.args)
	return c.offload(in.command, func(ctx context.Context) ([]byte, error) {
		answers, err := p.askHolders(ctx, args...)
		var keys []resp.Value
		listed := map[string]bool{} // A key that is moving can be seen twice.
		for _, answer := range answers {
			for _, key := range visible(a, answer.reply) {
				if !listed[string(key)] {
					keys, listed[string(key)] = append(keys, key), true
				}
			}
		}
		return appendList(nil, keys), err
	})
}

// lastAnswers returns the last reply of each server that holds keys, by its address.
func (p *Proxy) lastAnswers(ctx context.Context, command string) (map[string]resp.Value, error) {
	answers, err := p.askHolders(ctx, command)
	last := map[string]resp.Value{}
	for _, answer := range answers {
		last[answer.addr] = answer.reply
	}
	return last, err
}

// walk shows visit the keys that match a pattern, a page at a time, until it returns false.
func (p *Proxy) walk(ctx context.Context, servers map[string]resp.Value, pattern string, visit func(keys resp.Value) bool) error {
	for addr := range servers {
		for cursor := ""; cursor != "0"; {
			page, err := p.grid.CommandAt(ctx, addr, "SCAN", max(cursor, "0"), "MATCH", pattern, "COUNT", "2000")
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
		sizes, err := p.lastAnswers(ctx, "DBSIZE")
		if err != nil {
			return nil, err
		}
		var count int64
		if len(a.Keys) > 0 {
			err := p.walk(ctx, sizes, "*", func(keys resp.Value) bool { count += int64(len(visible(a, keys))); return true })
			return resp.AppendInt(nil, count), err
		}
		for _, size := range sizes {
			count += size.Int()
		}
		if mirrored {
			err = p.walk(ctx, sizes, reservedPattern, func(keys resp.Value) bool { count -= int64(keys.Len()); return true })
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
		var keys map[string]resp.Value
		for try := 0; try < randomTries && len(found) == 0; try++ {
			var err error
			if keys, err = p.lastAnswers(ctx, "RANDOMKEY"); err != nil {
				return nil, err
			}
			for _, key := range keys {
				if !key.IsNull() && a.sees(key.Bytes()) {
					found = append(found, key)
				}
			}
		}
		if len(found) == 0 {
			err := p.walk(ctx, keys, "*", func(page resp.Value) bool { found = visible(a, page); return len(found) == 0 })
			if len(found) == 0 {
				return null, err
			}
		}
		return found[rand.IntN(len(found))], nil
	})
}
