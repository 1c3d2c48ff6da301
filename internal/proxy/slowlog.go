package proxy

import (
	"fmt"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/resp"
)

// The slow log's limits are a server's defaults, but for slowPerTick.
const (
	slowEntries  = 128
	slowArgs     = 32
	slowArgBytes = 128
	slowPerTick  = 4
)

// A slowLog keeps the latest commands that took long from the proxy's point of view.
type slowLog struct {
	mu sync.Mutex
	// entries is a ring of encoded entries, of which count are in use, up to that of nextID-1.
	entries       [slowEntries][]byte
	nextID, count int
}

// commandIn returns the client's command among the frames that a link sent for a request.
func commandIn(r *request, frames []byte) resp.Value {
	first, rest := resp.Cut(withoutAsking(frames))
	if r.skip > 0 && len(rest) > len(execFrame) { // A transaction is shown by its first command.
		first, _ = resp.Cut(rest)
	}
	return first
}

func (s *slowLog) add(c *client, r *request, frames []byte, latency time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry := resp.AppendArray(s.entries[s.nextID%slowEntries][:0], 6)
	entry = resp.AppendInt(resp.AppendInt(resp.AppendInt(entry, int64(s.nextID)), time.Now().Unix()), latency.Microseconds())
	args := commandIn(r, frames)
	entry = resp.AppendArray(entry, min(args.Len(), slowArgs))
	shown := 0
	for arg := range args.Elements() {
		text := arg.Bytes()
		if shown++; shown == slowArgs && args.Len() > slowArgs {
			entry = resp.AppendBulk(entry, fmt.Sprintf("... (%d more arguments)", args.Len()-slowArgs+1))
			break
		}
		if len(text) > slowArgBytes {
			text = fmt.Appendf(nil, "%s... (%d more bytes)", text[:slowArgBytes], len(text)-slowArgBytes)
		}
		entry = resp.AppendBulk(entry, text)
	}
	s.entries[s.nextID%slowEntries] = resp.AppendBulk(resp.AppendBulk(entry, c.addr), c.name[:min(len(c.name), slowArgBytes)])
	s.nextID, s.count = s.nextID+1, min(s.count+1, slowEntries)
}

func (c *client) slowLogCommand(in *invocation) bool {
	cmd, s := in.command, &c.loop.proxy.slowLog
	s.mu.Lock()
	defer s.mu.Unlock()
	switch cmd.name {
	case "slowlog|len":
		return c.reply(cmd, resp.AppendInt(nil, int64(s.count)))
	case "slowlog|reset":
		s.count = 0
		return c.reply(cmd, okReply)
	}
	wanted, ok := int64(10), len(in.args) == 2
	if len(in.args) == 3 {
		wanted, ok = resp.ParseInt(in.args[2])
	}
	if !ok || wanted < -1 {
		return c.fail(cmd, "ERR count should be greater than or equal to -1")
	}
	var entries []resp.Value
	for id := s.nextID - 1; id >= s.nextID-s.count && int64(len(entries)) != wanted; id-- {
		entries = append(entries, s.entries[id%slowEntries])
	}
	return c.reply(cmd, appendList(nil, entries))
}
