package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/resp"
)

// infoField returns a field of a server's reply to INFO, or "".
func infoField(info resp.Value, name string) string {
	return server.ParseFields(string(info.Bytes()))[name]
}

func (c *client) info(in *invocation) bool {
	p, proto, asked := c.loop.proxy, c.proto, texts(in.args[1:])
	wanted := func(names ...string) bool {
		return slices.ContainsFunc(asked, func(name string) bool { return slices.Contains(names, strings.ToLower(name)) })
	}
	return c.offload(in.command, func(ctx context.Context) ([]byte, error) {
		var sections []string
		add := func(title string, usual bool, fields func() []string) {
			if wanted(strings.ToLower(title), "all", "everything") || usual && (len(asked) == 0 || wanted("default")) {
				sections = append(sections, strings.Join(append([]string{"# " + title}, fields()...), "\r\n")+"\r\n")
			}
		}
		fixed := func(fields ...string) func() []string { return func() []string { return fields } }
		_, port, _ := net.SplitHostPort(p.listener.Addr().String())
		stats := p.snapshot()
		add("Server", true, fixed("redis_version:"+p.version, "redis_mode:standalone", "server_name:siding",
			"process_id:"+strconv.Itoa(os.Getpid()), "tcp_port:"+port, fmt.Sprint("proxy_threads:", len(p.loops)),
			fmt.Sprint("uptime_in_seconds:", int(time.Since(p.started).Seconds()))))
		add("Clients", true, fixed(fmt.Sprint("connected_clients:", p.clients.Load()), fmt.Sprint("maxclients:", p.options.MaxClients)))
		add("Memory", true, func() []string { return p.memoryInfo(ctx) })
		add("Persistence", true, fixed("loading:0"))
		add("Stats", true, func() []string { return p.statsInfo(stats) })
		add("Replication", true, fixed("role:master", "connected_slaves:0"))
		add("Commandstats", false, func() []string { return p.commandInfo(stats) })
		add("Cluster", true, fixed("cluster_enabled:0"))
		add("Keyspace", true, func() []string { return p.keyspaceInfo(ctx) })
		return textReply(proto, strings.Join(sections, "\r\n")), nil
	})
}

// gridInfo returns a section of every group's INFO, or nothing. It does not wait for a failover,
// since some clients ask for INFO before they do anything else.
func (p *Proxy) gridInfo(ctx context.Context, section string) []resp.Value {
	ctx, cancel := context.WithTimeout(ctx, suspectSilence)
	defer cancel()
	replies, errs := p.grid.AskEach(ctx, p.grid.Topology().Primaries(), []string{"INFO", section})
	if errors.Join(errs...) != nil {
		return nil
	}
	return replies
}

func (p *Proxy) memoryInfo(ctx context.Context) []string {
	replies := p.gridInfo(ctx, "memory")
	if replies == nil {
		return nil
	}
	var used int
	for _, reply := range replies {
		n, _ := strconv.Atoi(infoField(reply, "used_memory"))
		used += n
	}
	return []string{fmt.Sprint("used_memory:", used), "maxmemory_policy:" + infoField(replies[0], "maxmemory_policy")}
}

func (p *Proxy) keyspaceInfo(ctx context.Context) []string {
	var keys, expires int
	for _, reply := range p.gridInfo(ctx, "keyspace") {
		var k, e int
		_, _ = fmt.Sscanf(infoField(reply, "db0"), "keys=%d,expires=%d", &k, &e) // An empty server has no such line.
		keys, expires = keys+k, expires+e
	}
	if keys == 0 {
		return nil
	}
	return []string{fmt.Sprintf("db0:keys=%d,expires=%d,avg_ttl=0", keys, expires)}
}

func (p *Proxy) statsInfo(s snapshot) []string {
	var all tally
	for i := range s.commands {
		all.merge(&s.commands[i])
	}
	return []string{
		fmt.Sprint("total_connections_received:", p.lastID.Load()),
		fmt.Sprint("total_commands_processed:", all.count()),
		fmt.Sprint("rejected_connections:", p.rejected.Load()),
		fmt.Sprint("total_error_replies:", all.errors+s.rejected),
	}
}

func (p *Proxy) commandInfo(s snapshot) (lines []string) {
	for i, cmd := range p.commands.all {
		t := &s.commands[i]
		if calls, spent := t.count(), t.total.Microseconds(); calls > 0 {
			lines = append(lines, fmt.Sprintf("cmdstat_%s:calls=%d,usec=%d,usec_per_call=%.2f,failed_calls=%d",
				cmd.name, calls, spent, float64(spent)/float64(calls), t.errors))
		}
	}
	return lines
}
