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
//   - The manifest has the same number, and names the keys that set out. A copy goes ahead of them, and
//     the source's is then cut down to those that have not left.
//
// Each MIGRATE waits for the replicas of both ends. So whichever servers are lost, the end with the
// lower number lacks that one MIGRATE, and the other's papers say what it did.
//
// A MIGRATE that breaks off may leave a key at both ends, and to delete it at the source would uncover
// the target's copy. So the slot is shut before any client can do that, and stays so until the copies
// are gone: see server.Move.Shut. The manifests name them, whatever has become of the source's keys.
type papers struct {
	slot int
	// These name lists that start with a number, which keeps them from being empty.
	parcels, receipt, manifest string
}

func papersOf(slot int) papers {
	prefix := view.Reserved + "move:1:{" + grid.Tag(slot) + "}:"
	return papers{slot: slot, parcels: prefix + "parcels", receipt: prefix + "receipt", manifest: prefix + "manifest"}
}

func (p papers) keys() []string { return []string{p.parcels, p.receipt, p.manifest} }

// paperTimeout is short, since the same target may block the source for long over the keys as well.
const paperTimeout = 2 * time.Second

// To a script, a key that is missing from a migrating slot is an error. The last two declare no keys,
// since a replica would not queue them otherwise, even behind its own promotion.
//
// No script sees a MIGRATE's reply, and none may be given its password, which the slow log would keep.
// So signScript notes the server's count of errors, by which shutScript knows if the receipt arrived.
const (
	issueScript = `if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('RPUSH', KEYS[1], 0) end`
	packScript  = `redis.call('LTRIM', KEYS[1], 0, 0)
redis.call('LTRIM', KEYS[3], 0, 0)
redis.call('LSET', KEYS[3], 0, redis.call('LINDEX', KEYS[2], 0) + 1)
for i = 4, #KEYS do
  redis.call('RPUSH', KEYS[3], KEYS[i])
  local expires = string.format('%.0f', math.max(redis.call('PEXPIRETIME', KEYS[i]), 0))
  redis.call('RPUSH', KEYS[1], KEYS[i], expires, redis.call('DUMP', KEYS[i]))
end`
	errorCount = `string.match(redis.call('INFO', 'stats'), 'total_error_replies:(%d+)')`
	signScript = `redis.call('LTRIM', KEYS[2], 0, 0)
redis.call('LTRIM', KEYS[3], 0, 0)
redis.call('LSET', KEYS[2], 0, redis.call('LINDEX', KEYS[3], 0))
for _, key in ipairs(ARGV) do
  redis.call('RPUSH', redis.pcall('EXISTS', key) == 1 and KEYS[3] or KEYS[2], key)
end
redis.call('LSET', KEYS[1], 0, ` + errorCount + `)`
	// Valkey has SETSLOT wait for its replicas, which is fatal in a script. See passage.shutsAhead.
	shutScript = `if redis.call('LLEN', KEYS[3]) == 1 and redis.call('LINDEX', KEYS[1], 0) == ` + errorCount + ` then return end
local info = redis.call('INFO', 'server', 'replication')
if ARGV[2] ~= '' and (not string.find(info, 'valkey_version:') or string.find(info, 'connected_slaves:0')) then
  redis.call('CLUSTER', 'SETSLOT', ARGV[1], 'MIGRATING', ARGV[2])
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
		for _, key := range papersOf(slot).keys() {
			commands = append(commands, command(key))
		}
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
func (p papers) send(ctx context.Context, m passage, keys []string) error {
	err := m.From.Transact(ctx, [][]string{
		eval(packScript, append(p.keys(), keys...)),
		m.Migrate([]string{p.manifest}, paperTimeout, "COPY"),
		m.Migrate(keys, server.MigrateTimeout),
		eval(signScript, p.keys(), keys...),
		m.Migrate([]string{p.receipt}, paperTimeout, "COPY"),
		eval(shutScript, p.keys(), strconv.Itoa(p.slot), m.third()),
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

// recall removes the target's copies of the keys that set out and have not left. The slot must have
// been shut ever since, or a client may have made such a key anew there.
func (p papers) recall(ctx context.Context, m server.Move) error {
	if err := m.From.Run(ctx, "EXISTS", p.manifest); redirected(err) {
		return nil // The slot has no papers.
	} else if err != nil {
		return err
	}
	heard, _, heardErr := readPaper(ctx, m.From, p.receipt)
	_, stayed, stayedErr := readPaper(ctx, m.From, p.manifest)
	sent, _, sentErr := readPaper(ctx, m.To, p.receipt)
	begun, announced, begunErr := readPaper(ctx, m.To, p.manifest)
	if err := errors.Join(heardErr, stayedErr, sentErr, begunErr); err != nil {
		return err
	}
	var commands [][]string // They are no transaction, since a full server would queue none.
	do := func(command ...string) { commands = append(commands, []string{"ASKING"}, command) }
	switch {
	case begun == heard+1: // The source died in it, before it had sent any client after the keys.
		for _, key := range announced {
			do("DEL", key)
		}
		if sent == begun {
			do("LTRIM", p.receipt, "0", "0")
			do("LSET", p.receipt, "0", strconv.Itoa(heard))
		}
		do("DEL", p.manifest)
	case heard >= sent:
		for _, key := range stayed {
			do("DEL", key)
		}
	}
	if len(commands) > 0 {
		if _, err := m.To.Pipeline(ctx, commands); err != nil {
			return err
		}
	}
	return m.From.Run(ctx, "LTRIM", p.manifest, "0", "0")
}

// reconcile settles which end's copy of a key is the live one, since a client that deletes that would
// be shown the other. It removes the target's stale keys, and returns the commands that remove the source's.
// The source may be a replica that is about to take over.
func (p papers) reconcile(ctx context.Context, source, target *server.Conn, succeeding bool) (commands [][]string, err error) {
	heard, _, heardErr := readPaper(ctx, source, p.receipt)
	sent, left, sentErr := readPaper(ctx, target, p.receipt)
	// In this order, a key that both list has been at both at once.
	arrived, arrivedErr := target.KeysIn(ctx, p.slot, p.keys()...)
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
