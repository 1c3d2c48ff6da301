package proxy

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func TestHandshakesStayWithTheirClient(t *testing.T) {
	s := serve(t, emptyGrid(t, 3, 0), Options{Threads: 1, Users: []User{{Name: "default", Password: "open"}, {Name: "ann", Password: "sesame"}}})
	modern, old := s.connect(), s.connect()
	modern.talk(`
		GET k => -NOAUTH*
		HELLO 3 => -NOAUTH*
		HELLO 4 => -NOPROTO*
		HELLO 3 AUTH ann open => -WRONGPASS*
		HELLO 3 AUTH ann sesame SETNAME app => [server redis version * proto 3 id 1 mode standalone role master modules []]
		CLIENT SETINFO LIB-NAME lib => OK
		CLIENT INFO => id=1 *name=app *user=ann resp=3 lib-name=lib *
		CLIENT SETNAME "a b" => -ERR Client names*
		ACL WHOAMI => ann
		SELECT 1 => -ERR DB index is out of range*
		HSET h f v => 1`)
	old.talk(`
		AUTH sesame => -WRONGPASS*
		AUTH open => OK
		CLIENT GETNAME => nil
		CLIENT LIST => *name=app*
		COMMAND INFO get => [[get 2 *`)
	// INFO leaves out what the servers are slow to tell.
	awaitReply(old, "INFO", "*redis_mode:standalone*loading:0*role:master*cluster_enabled:0*db0:keys=1,*")
	if got := string(modern.do("HGETALL", "h")[:1]) + string(old.do("HGETALL", "h")[:1]); got != "%*" {
		t.Errorf("the replies' types are %q", got)
	}
	modern.talk(`
		MULTI => OK
		RESET => RESET
		GET k => -NOAUTH*
		QUIT => OK`)
	modern.expectEnd()
}

func TestInlineCommandsAreReadAsAServerReadsThem(t *testing.T) {
	proxied, plain := serve(t, emptyGrid(t, 3, 0), Options{}).connect(), dial(t, emptyGrid(t, 0, 0).Addrs()[0], nil)
	for _, line := range []string{
		"\r\n  \n*0\r\n*-1\r\nPING\n", "  echo\tx \r\n", `echo "a b\x41\n\"\q\xZ"` + "\n", `echo 'it\'s \n'` + "\n",
		`echo a"b c"` + "\n", `echo ""` + "\n", `echo "open` + "\n",
	} {
		proxied.write(line)
		plain.write(line)
		if got, want := proxied.read(), plain.read(); string(got) != string(want) {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

func TestHarmfulAndCrossSlotCommandsAreRefused(t *testing.T) {
	serve(t, emptyGrid(t, 3, 0), Options{}).connect().talk(`
		MSET a 1 b 2 => OK
		FLUSHALL => -ERR the proxy refuses 'flushall': it would remove*
		CONFIG SET maxmemory 1 => -ERR the proxy refuses 'config': it administers*
		CLUSTER RESET => -ERR This instance has cluster support disabled*
		REPLICAOF NO ONE => -ERR the proxy refuses*
		DEBUG SLEEP 1 => -ERR the proxy refuses*
		SHUTDOWN => -ERR the proxy refuses*
		ACL SETUSER x => -ERR the proxy refuses*
		CLIENT REPLY OFF => -ERR the proxy refuses*share
		MEMORY PURGE => -ERR the proxy refuses*single server*
		MOVE a 1 => -*only database 0
		COPY {a}1 {a}2 DB 1 => -*only database 0
		MSETNX a 1 b 2 => -CROSSSLOT*
		RENAME a b => -CROSSSLOT*
		SUNIONSTORE c a b => -CROSSSLOT*
		ZUNION 2 a b => -CROSSSLOT*
		BLPOP a b 0 => -CROSSSLOT*
		EVAL "return 1" 2 a b => -CROSSSLOT*
		WATCH a b => -CROSSSLOT*
		MULTI => OK
		SET a 3 => QUEUED
		SET b 3 => -CROSSSLOT*
		KEYS * => -ERR the proxy cannot run 'keys' in a transaction
		EXEC => -EXECABORT*
		MGET a b => [1 2]
		MEMORY USAGE a => ??*
		SADD s1 x y => 2
		SADD s2 z => 1
		SUNION s1 s2 => [? ? z]
		SUNION s1 a => -WRONGTYPE*`)
}

func TestWatchSeesOtherClientsWrites(t *testing.T) {
	s := serve(t, emptyGrid(t, 2, 1), Options{Threads: 1})
	c, other := s.connect(), s.connect()
	c.talk("WATCH k => OK")
	other.talk("SET k 1 => OK")
	c.send("MULTI", "SET k 2", "EXEC", "WATCH k", "UNWATCH")
	c.expect("OK", "QUEUED", "nil", "OK", "OK")
	// The link that was given back must not still watch k.
	other.send("SET k 3", "WATCH j", "MULTI", "EVAL return(1) 1 j", "EXEC", "WATCH k")
	other.expect("OK", "OK", "OK", "QUEUED", "[1]", "OK")
	var id int64
	s.anyLink(func(k *link) bool { id = k.serverID; return k.lent })
	must(t, ownerOf(t, shared.Grid(t, 2, 1), "k").Run(t.Context(), "CLIENT", "KILL", "ID", strconv.FormatInt(id, 10)))
	stacktest.Await(t, "the watch is lost", func() bool { return s.anyClient(func(c *client) bool { return c.tx.broken }) })
	other.send("MULTI", "SET k 4", "EXEC", "GET k")
	other.expect("OK", "QUEUED", "nil", "3")
}

func TestBlockingCommandsBlockOnlyTheirClient(t *testing.T) {
	bothDrivers(t, func(t *testing.T, o Options) {
		o.Threads = 1
		g := emptyGrid(t, 2, 1)
		s := serve(t, g, o)
		blockedAre := func(n string) {
			stacktest.Await(t, n+" are blocked", func() bool {
				fields, _ := ownerOf(t, g, "q").Fields(t.Context(), "INFO", "clients")
				return fields["blocked_clients"] == n
			})
		}
		leaver, waiter, reader, other := s.connect(), s.connect(), s.connect(), s.connect()
		leaver.send("BLPOP q 0")
		blockedAre("1")
		leaver.Close()
		blockedAre("0")
		waiter.send("SET a 1", "BLPOP q 0", "GET a")
		waiter.expect("OK")
		reader.send("XREAD BLOCK 0 STREAMS {q}s $")
		blockedAre("2")
		other.talk(`
			LLEN q => 0
			RPUSH q job => 1
			XADD {q}s 1-1 f v => 1-1`)
		waiter.expect("[q job]", "1")
		reader.expect("[[{q}s [[1-1 [f v]]]]]")
	})
}

func TestSubscriptionsEqualThoseOfOnePlainServer(t *testing.T) {
	s, addr := serve(t, emptyGrid(t, 3, 0), Options{}), emptyGrid(t, 0, 0).Addrs()[0]
	for _, proto := range []string{"2", "3"} {
		transcript := func(subscriber, publisher *conn) (all []string) {
			step := func(c *conn, command string, replies int) {
				if command != "" {
					c.send(command)
				}
				for range replies {
					all = append(all, string(c.read()))
				}
			}
			subscriber.do("HELLO", proto)
			step(subscriber, "UNSUBSCRIBE", 1)
			step(subscriber, "SUBSCRIBE a b a", 3)
			step(subscriber, "PSUBSCRIBE a*", 1)
			step(subscriber, "SSUBSCRIBE s", 1)
			step(publisher, "PUBLISH a hello", 1)
			step(subscriber, "", 2)
			step(publisher, "SPUBLISH s sharded", 1)
			step(subscriber, "", 1)
			step(publisher, "PUBSUB NUMSUB a c", 1)
			step(subscriber, "PING", 1)
			step(subscriber, "GET k", 1)
			step(subscriber, "UNSUBSCRIBE a c", 2)
			step(subscriber, "PUNSUBSCRIBE", 1)
			step(publisher, "PUBLISH a nobody", 1)
			step(subscriber, "SUNSUBSCRIBE", 1)
			step(subscriber, "UNSUBSCRIBE", 1)
			step(subscriber, "GET k", 1)
			return all
		}
		got, want := transcript(s.connect(), s.connect()), transcript(dial(t, addr, nil), dial(t, addr, nil))
		if !slices.Equal(got, want) {
			t.Errorf("RESP%s:\n got %q\nwant %q", proto, got, want)
		}
	}
}

func TestTrackedKeysAreInvalidatedAtOnce(t *testing.T) {
	c := serve(t, emptyGrid(t, 3, 0), Options{}).connect()
	c.send("CLIENT TRACKING ON", "HELLO 3", "CLIENT TRACKING ON BCAST", "CLIENT TRACKING ON OPTIN", "GET a", "CLIENT CACHING YES", "MGET a b", "PING")
	c.expect("-ERR*RESP3", "*", "-ERR*", "OK", "nil", "OK", "[nil nil]", "[invalidate [a b]]", "PONG")
}

// scanAll returns the distinct keys of a whole SCAN, sorted.
func scanAll(c *conn, betweenPages func()) []string {
	c.t.Helper()
	var keys []string
	for cursor := ""; cursor != "0"; betweenPages() {
		page := c.do("SCAN", max(cursor, "0"), "COUNT", "20")
		must(c.t, page.Err())
		cursor = string(page.Index(0).Bytes())
		for key := range page.Index(1).Elements() {
			keys = append(keys, string(key.Bytes()))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func fill(c *conn, n int) (keys []string) {
	c.t.Helper()
	args := []string{"MSET"}
	for i := range n {
		keys = append(keys, fmt.Sprintf("key%04d", i))
		args = append(args, keys[i], strconv.Itoa(i))
	}
	c.is(c.do(args...), "OK")
	return keys
}

func TestKeyspaceCommandsCoverAllGroups(t *testing.T) {
	c := serve(t, emptyGrid(t, 3, 0), Options{}).connect()
	c.talk("RANDOMKEY => nil")
	keys := fill(c, 300)
	if got := scanAll(c, func() {}); !slices.Equal(got, keys) {
		t.Errorf("SCAN found %d of %d keys", len(got), len(keys))
	}
	c.talk(`
		DBSIZE => 300
		RANDOMKEY => key0???
		SCAN x => -ERR invalid cursor
		SCAN 0 COUNT => -ERR syntax error`)
}

func TestSlowHotAndLargeCommandsCanBeTraced(t *testing.T) {
	registry, g := prometheus.NewRegistry(), emptyGrid(t, 3, 0)
	c := serve(t, g, Options{Metrics: registry, SlowerThan: 1}).connect()
	c.is(c.do("SET", "large", strings.Repeat("x", 100_000)), "OK")
	c.talk(`
		SLOWLOG GET 1 => [[0 * [SET large xxx*... (99872 more bytes)] 127.0.0.1:* ]]
		SLOWLOG RESET => OK
		SLOWLOG LEN => 0
		LPOP large => -WRONGTYPE*`)
	const n = 20_000
	for i := range n / 100 {
		c.send(append(slices.Repeat([]string{"GET hot"}, 99), "GET cold"+strconv.Itoa(i))...)
		c.expect(slices.Repeat([]string{"nil"}, 100)...)
	}
	c.talk(`
		SIDING HOTKEYS => [[hot *
		SIDING BIGKEYS => [[large 1000??] *
		INFO commandstats => *cmdstat_get:calls=20000,*`)
	families, err := registry.Gather()
	must(t, err)
	got := map[string]uint64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			got[name] = m.GetHistogram().GetSampleCount() + uint64(m.GetCounter().GetValue()+m.GetGauge().GetValue())
		}
	}
	for name, want := range map[string]uint64{
		"command_duration_seconds get": n, "command_errors_total get": 0, "command_errors_total lpop": 1, "clients": 1,
		"group_errors_total " + ownerOf(t, g, "large").Addr: 1,
	} {
		if value, ok := got["siding_proxy_"+name]; !ok || value != want {
			t.Errorf("%s is %d, not %d", name, value, want)
		}
	}
	if count := got["siding_proxy_group_duration_seconds "+ownerOf(t, g, "hot").Addr]; count < n/100*99 {
		t.Errorf("the hot key's group had %d requests", count)
	}
}

func TestDrainingFinishesWhatWasSent(t *testing.T) {
	bothDrivers(t, func(t *testing.T, o Options) {
		g := emptyGrid(t, 3, 0)
		s := serve(t, g, o)
		idle, busy, blocked, inTransaction := s.connect(), s.connect(), s.connect(), s.connect()
		idle.talk("PING => PONG")
		inTransaction.talk("MULTI => OK")
		blocked.send("BLPOP q 0")
		owner := ownerOf(t, g, "k")
		owner.Freeze()
		defer owner.Thaw()
		busy.send("INCR k", "INCR k")
		stacktest.Await(t, "the commands have been read", func() bool {
			return s.anyClient(func(c *client) bool { return len(c.requests) == 2 }) && s.anyClient(func(c *client) bool { return c.blocked != nil })
		})
		go s.shutDown()
		idle.expectEnd()
		if _, err := s.listener.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("the listener gives %v", err)
		}
		owner.Thaw()
		busy.expect("1", "2")
		blocked.expect("nil")
		inTransaction.send("INCR k", "EXEC")
		inTransaction.expect("QUEUED", "[3]")
		for _, c := range []*conn{busy, blocked, inTransaction} {
			c.expectEnd()
		}
	})
}
