package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/view"
)

// MIGRATE drops a key once the target alone has it, and neither end's replicas may know yet. So a hash
// slot that moves key by key has papers, which the source writes in the transaction of each MIGRATE:
//
//   - The parcels hold the values that were sent. The source's replicas have either these or the keys.
//   - The receipt numbers the MIGRATE and names the keys that left. A copy follows them to the target,
//     ahead of anything that a client can do to them there.
//
// Each MIGRATE waits for the replicas of both ends. So whichever servers are lost, the end with the
// lower number lacks that one MIGRATE, and the other's papers say what it did.
type papers struct {
	slot int
	// Both name lists that start with a number, which keeps them from being empty.
	parcels, receipt string
}

func papersOf(slot int) papers {
	prefix := view.Reserved + "move:1:{" + grid.Tag(slot) + "}:"
	return papers{slot: slot, parcels: prefix + "parcels", receipt: prefix + "receipt"}
}

func (p papers) keys() []string { return []string{p.parcels, p.receipt} }

// receiptTimeout is short, since the source may just have been blocked by the same target for long.
const receiptTimeout = 2 * time.Second

// To a script, a key that is missing from a migrating slot is an error. The last two declare no keys,
// since a replica would not queue them otherwise, even behind its own promotion.
const (
	issueScript = `if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('RPUSH', KEYS[1], 0) end`
	packScript  = `redis.call('LTRIM', KEYS[1], 0, 0)
for i = 2, #KEYS do
  local expires = string.format('%.0f', math.max(redis.call('PEXPIRETIME', KEYS[i]), 0))
  redis.call('RPUSH', KEYS[1], KEYS[i], expires, redis.call('DUMP', KEYS[i]))
end`
	signScript = `redis.call('LTRIM', KEYS[1], 0, 0)
redis.call('LSET', KEYS[1], 0, redis.call('LINDEX', KEYS[1], 0) + 1)
for _, key in ipairs(ARGV) do
  if redis.pcall('EXISTS', key) ~= 1 then redis.call('RPUSH', KEYS[1], key) end
end`
	deliverScript = `if tonumber(redis.call('LINDEX', ARGV[1], 0) or 0) >= tonumber(ARGV[2]) then return end
redis.call('DEL', ARGV[1])
redis.call('RPUSH', ARGV[1], ARGV[2])
for i = 3, #ARGV, 3 do
  if redis.call('EXISTS', ARGV[i]) == 0 then redis.call('RESTORE', ARGV[i], ARGV[i + 1], ARGV[i + 2], 'ABSTTL') end
  redis.call('RPUSH', ARGV[1], ARGV[i])
end`
	anyScript = `return redis.call(unpack(ARGV))`
)

func eval(script string, keys []string, args ...string) []string {
	return slices.Concat([]string{"EVAL", script, strconv.Itoa(len(keys))}, keys, args)
}

// redirected reports whether a command was turned away since a key is not where it was sent.
func redirected(err error) bool {
	return slices.Contains([]string{"MOVED", "ASK", "TRYAGAIN"}, server.Code(err))
}

// issuePapers leaves a slot without any if another tool has opened it.
func issuePapers(ctx context.Context, m server.Move) error {
	return onPapers(ctx, m.From, m.Slots, func(key string) []string { return eval(issueScript, []string{key}) })
}

func discardPapers(ctx context.Context, on *server.Conn, slots []int) error {
	return onPapers(ctx, on, slots, func(key string) []string { return []string{"DEL", key} })
}

func onPapers(ctx context.Context, on *server.Conn, slots []int, command func(key string) []string) error {
	var commands [][]string
	for _, slot := range slots {
		commands = append(commands, command(papersOf(slot).parcels), command(papersOf(slot).receipt))
	}
	if _, err := on.Pipeline(ctx, commands); !redirected(err) {
		return explainFull(err)
	}
	return nil
}

func explainFull(err error) error {
	if server.Code(err) == "OOM" {
		return fmt.Errorf("%w Both ends of a move need some room; raise maxmemory there", err)
	}
	return err
}

// send moves keys, and writes the papers.
func (p papers) send(ctx context.Context, m server.Move, keys []string) error {
	err := m.From.Transact(ctx, [][]string{
		eval(packScript, append([]string{p.parcels}, keys...)),
		m.Migrate(keys, server.MigrateTimeout),
		eval(signScript, []string{p.receipt}, keys...),
		m.Migrate([]string{p.receipt}, receiptTimeout, "COPY"),
	})
	switch {
	case !redirected(err):
		return explainFull(err)
	case len(keys) == 1:
		// It is gone or has expired, and this takes it off the slot's list. Or else the slot has no papers.
		return m.Send(ctx, keys)
	}
	if err := p.send(ctx, m, keys[:len(keys)/2]); err != nil {
		return err
	}
	return p.send(ctx, m, keys[len(keys)/2:])
}

// withSetting has a server run commands under a setting, and then take its usual one again.
func withSetting(name, meanwhile, usual string, commands [][]string) [][]string {
	return slices.Concat([][]string{{"CONFIG", "SET", name, meanwhile}}, commands, [][]string{{"CONFIG", "SET", name, usual}})
}

// readPaper reads one from either end or a replica of the source. It is empty if that has none.
func readPaper(ctx context.Context, from *server.Conn, key string) (number int, items []string, err error) {
	const whenDown = "cluster-allow-reads-when-down"
	read := [][]string{{"READONLY"}, {"ASKING"}, {"LRANGE", key, "0", "-1"}}
	replies, err := from.Pipeline(ctx, read)
	if server.Code(err) == "CLUSTERDOWN" {
		if replies, err = from.Pipeline(ctx, withSetting(whenDown, "yes", "no", read)); err == nil {
			replies = replies[1:]
		}
	}
	if err == nil {
		items, err = replies[2].AsStrSlice()
	}
	if redirected(err) || err == nil && len(items) == 0 {
		return 0, nil, nil
	} else if err != nil {
		return 0, nil, err
	}
	number, err = strconv.Atoi(items[0])
	return number, items[1:], err
}

// delivery returns the transaction's commands that give an importing server the last MIGRATE, unless
// it has had that.
func (p papers) delivery(ctx context.Context, source *server.Conn) ([][]string, error) {
	number, left, err := readPaper(ctx, source, p.receipt)
	if err != nil || number == 0 {
		return nil, err
	}
	_, parcels, err := readPaper(ctx, source, p.parcels)
	args := []string{p.receipt, strconv.Itoa(number)}
	for parcel := range slices.Chunk(parcels, 3) {
		if slices.Contains(left, parcel[0]) {
			args = append(args, parcel...)
		}
	}
	return [][]string{{"ASKING"}, eval(deliverScript, nil, args...)}, err
}

// reconcile settles which end's copy of a key is the live one, since a client that deletes that would
// be shown the other. It removes the target's stale keys, and returns the commands that remove the source's.
// The source may be a replica that is about to take over.
func (p papers) reconcile(ctx context.Context, source, target *server.Conn, succeeding bool) (commands [][]string, err error) {
	heard, _, heardErr := readPaper(ctx, source, p.receipt)
	sent, left, sentErr := readPaper(ctx, target, p.receipt)
	// In this order, a key that both list has been at both at once.
	arrived, arrivedErr := target.KeysIn(ctx, p.slot, p.receipt)
	keys, keysErr := source.KeysIn(ctx, p.slot)
	if err := errors.Join(heardErr, sentErr, arrivedErr, keysErr); err != nil {
		return nil, err
	}
	// Without papers, it is a replica that may have missed a MIGRATE.
	behind := heard < sent || succeeding && heard == 0 && !slices.Contains(keys, p.receipt)
	if behind {
		arrived = append(arrived, left...)
	}
	slices.Sort(arrived)
	do := func(command ...string) { commands = append(commands, eval(anyScript, nil, command...)) }
	for _, key := range keys {
		if _, both := slices.BinarySearch(arrived, key); both {
			do("DEL", key)
		} else if behind && key == p.receipt {
			do("LTRIM", key, "0", "0")
			do("LSET", key, "0", strconv.Itoa(sent))
		}
	}
	if behind || len(commands) == 0 {
		return commands, nil
	}
	// They are from a MIGRATE that failed, or whose source died in it.
	err = target.Transact(ctx, slices.Insert(commands, 0, []string{"ASKING"}))
	if succeeding && server.IsReply(err) {
		err = nil // It may take no write until the source has a successor, and is reconciled again then.
	}
	return nil, err
}
