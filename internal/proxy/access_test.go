package proxy

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/stack"
	"github.com/sidingdb/siding/internal/stack/stacktest"
	"github.com/sidingdb/siding/internal/view"
	"github.com/sidingdb/siding/internal/view/viewtest"
)

func viewWriter(t *testing.T, g *stack.Grid, name string) *viewtest.Writer {
	t.Helper()
	client, err := grid.Connect(t.Context(), grid.Options{Addrs: g.Addrs()})
	must(t, err)
	t.Cleanup(client.Close)
	return &viewtest.Writer{Descriptor: viewtest.Describe(name), Client: client}
}

func awaitReply(c *conn, command, want string) {
	c.t.Helper()
	stacktest.Await(c.t, command+" gives "+want, func() bool { return matches(want, []byte(show(c.do(strings.Fields(command)...)))) })
}

func TestViewsAreReadOnlyAndSidingsKeysHidden(t *testing.T) {
	g := emptyGrid(t, 3, 0)
	c, w := serve(t, g, Options{}).connect(), viewWriter(t, g, "people")
	must(t, w.MarkAll().Put("{a}", "1", "row").Send("SET", "siding:{a}", "secret").Publish().Flush(t.Context()))
	awaitReply(c, "DEL people:none", "-NOPERM*read-only*")
	c.talk(`
		HGETALL people:{a} => [1 row]
		EXISTS people:{a} people:b other => 1
		HSET people:{a} 2 x => -NOPERM*read-only*
		EXPIRE people:{a} 1 => -NOPERM*
		DEL other people:{a} => -NOPERM*
		RPUSH {a} x => 1
		RENAME {a} people:{a} => -NOPERM*
		SORT {a} ALPHA STORE people:{a} => -NOPERM*
		SORT {a} BY nosort GET siding:{*} => -ERR the proxy refuses SORT*
		SORT {a} BY people:{a}*->1 => -ERR the proxy refuses SORT*
		SORT {a} ALPHA LIMIT 0 1 => [x]
		GEORADIUS {a}g 0 0 1 km STORE {a}x STORE people:{a} => -NOPERM*
		GEORADIUS {STORE}g 0 0 1 km STOREDIST STORE STORE people:{STORE} => -NOPERM*
		GEORADIUS {a}g 0 0 1 km "STORE\x00" people:{a} => -NOPERM*
		SORT {a} ALPHA "STORE\x00" people:{a} => -NOPERM*
		SORT {a} ALPHA "GET\x00x" siding:{a}* => -ERR the proxy refuses SORT*
		XREAD "STREAMS\x00" siding:{a} 0 => -NOPERM*
		COPY {a} {a}2 "DB\x00" 1 => -*only database 0
		XREADGROUP NOACK GROUP g streams STREAMS siding:{a} > => -NOPERM*
		GET siding:{a} => -NOPERM*Siding's own
		MGET other siding:views => -NOPERM*
		KEYS s* => []
		DBSIZE => 2
		RANDOMKEY => *{a}
		EVAL "return redis.call('hget', KEYS[1], 1)" 1 people:{a} => row
		EVAL "return redis.call('del', KEYS[1])" 1 people:{a} => -ERR*
		EVAL "return redis.call('del', 'people:{a}')" 1 {a} => -ERR*
		EVAL "return redis.call('get', 'siding:{a}')" 1 {a} => -ERR*
		EVAL "return redis.call('hget', 'people:{a}', 1)" 1 {a} => -ERR*
		EVAL "return redis.call('keys', '*')" 1 {a} => -ERR*
		EVAL "return redis.call('scan', 0)" 1 {a} => -ERR*
		EVAL "return redis.call('clusterscan', 0)" 1 {a} => -ERR*
		EVAL "return redis.call('flushall')" 1 {a} => -ERR*
		EVAL "return redis.call('sort', KEYS[1], 'by', 'nosort', 'get', 'siding:{a}*')" 1 {a} => -ERR*
		EVAL "return redis.call('incr', 'peoples:{a}') + redis.call('incr', 'siding{a}')" 1 {a} => 2
		MULTI => OK
		EVAL "return redis.call('del', 'people:{a}')" 1 {a} => QUEUED
		HLEN people:{a} => QUEUED
		EXEC => [-ERR* 1]
		WATCH {a} => OK
		MULTI => OK
		EVAL "return redis.call('del', 'people:{a}')" 1 {a} => QUEUED
		EVAL "return redis.call('get', 'siding:{a}')" 1 {a} => QUEUED
		HLEN people:{a} => QUEUED
		EXEC => [-ERR* -ERR* 1]
		MULTI => OK
		DEL people:{a} => -NOPERM*
		EXEC => -EXECABORT*
		HGETALL people:{a} => [1 row]`)
	if got := scanAll(c, func() {}); !slices.Equal(got, []string{"people:{a}", "peoples:{a}", "siding{a}", "{a}"}) {
		t.Errorf("SCAN found %q", got)
	}
}

func TestAnIncompleteSlotIsNeverRead(t *testing.T) {
	g := emptyGrid(t, 3, 0)
	c, w := serve(t, g, Options{Views: []string{"people"}}).connect(), viewWriter(t, g, "people")
	c.talk(`
		HGETALL people:{a} => -INCOMPLETE*
		HSET people:{a} 1 x => -NOPERM*`)
	w.Sources = []string{"east", "west"}
	a, b := grid.Slot("a"), grid.Slot("b")
	must(t, w.Put("{a}", "1", "row").Put("{b}", "2", "part").Mark(a, w.Layout).Mark(b, w.Layout).Mark(grid.Slot("c"), "older").
		Send("DEL", view.SlotKey(grid.Tag(b), "east")).Publish().Flush(t.Context()))
	awaitReply(c, "HGETALL people:{a}", "[1 row]")
	c.send("HGETALL people:{b}", "HLEN people:{a}", "HLEN people:{c}", "HLEN people:{d}", "EXISTS people:{b} people:{a}", "PING",
		"EVAL return(1) 1 people:{b}", "MULTI", "HLEN people:{b}", "SET {b} 1", "EXEC", "GET {b}")
	c.expect("-INCOMPLETE*", "1", "-INCOMPLETE*", "-INCOMPLETE*", "-INCOMPLETE*", "PONG",
		"-INCOMPLETE*", "OK", "QUEUED", "QUEUED", "-INCOMPLETE*", "nil")

	must(t, w.Mark(a, "").Mark(b, w.Layout).Flush(t.Context()))
	c.talk("HGETALL people:{b} => [2 part]\nHGETALL people:{a} => -INCOMPLETE*")

	w.State = view.Loading
	must(t, w.Publish().Flush(t.Context()))
	awaitReply(c, "EVAL return(1) 1 people:{b}", "-INCOMPLETE*")
	c.send("WATCH people:{b}", "MULTI", "HLEN people:{b}", "SET {b} 1", "EXEC")
	c.expect("OK", "OK", "QUEUED", "QUEUED", "[1 OK]")
	w.State, w.Layout = view.Stopped, ""
	must(t, w.Publish().Flush(t.Context()))
	awaitReply(c, "HGETALL people:{b}", "-INCOMPLETE*")
	c.talk("HGETALL people:{a} => -INCOMPLETE*")
}

func TestAViewStaysGuardedWhenTheGridIsWiped(t *testing.T) {
	g := emptyGrid(t, 3, 0)
	w := viewWriter(t, g, "people")
	must(t, w.Mark(grid.Slot("a"), w.Layout).Put("{a}", "1", "row").Publish().Flush(t.Context()))
	s := serve(t, g, Options{})
	c := s.connect()
	c.talk("HGETALL people:{a} => [1 row]")
	must(t, g.Flush(t.Context()))
	c.talk("HGETALL people:{a} => -INCOMPLETE*")
	stacktest.Await(t, "the directory has been read again", func() (read bool) {
		s.eachLoop(func(l *loop) { read = l.catalog.views["people"] == nil || !l.catalog.views["people"].ready })
		return read
	})
	c.talk("HGETALL people:{a} => -INCOMPLETE*")
}

func TestUsersRights(t *testing.T) {
	s := serve(t, emptyGrid(t, 3, 0), Options{Threads: 1, Users: []User{
		{Name: "admin", Password: "a"},
		{Name: "reader", Password: "r", ReadOnly: true},
		{Name: "shop", Password: "s", Keys: []string{"shop:*", "*:tmp"}},
	}})
	s.connect().talk(`
		AUTH a => -WRONGPASS*
		AUTH admin a => OK
		MSET {k}bank 100 shop:{k} 1 => OK
		AUTH reader r => OK
		GET {k}bank => 100
		SET {k}bank 0 => -NOPERM*
		GETDEL {k}bank => -NOPERM*
		PUBLISH c m => -NOPERM*
		EVAL "return redis.call('get', KEYS[1])" 1 {k}bank => 100
		EVAL "return redis.call('del', KEYS[1])" 1 {k}bank => -ERR*
		EVAL "return redis.call('publish', 'c', 'm')" 0 => -ERR*
		FUNCTION FLUSH => -NOPERM*
		AUTH shop s => OK
		INCR shop:{k} => 2
		SET x:tmp 1 => OK
		GET {k}bank => -NOPERM*
		MGET shop:{k} {k}bank => -NOPERM*
		COPY {k}bank shop:{k}2 => -NOPERM*
		WATCH {k}bank => -NOPERM*
		KEYS *k* => [shop:{k}]
		DBSIZE => 2
		SLOWLOG GET => -NOPERM*
		SIDING HOTKEYS => -NOPERM*
		EVAL "return redis.call('incr', KEYS[1])" 1 shop:{k} => 3
		EVAL "return redis.call('get', '{k}bank')" 1 shop:{k} => -ERR*
		WATCH shop:{k} => OK
		MULTI => OK
		EVAL "return redis.call('get', '{k}bank')" 1 shop:{k} => QUEUED
		EXEC => [-ERR*]
		AUTH admin a => OK
		WATCH {k}bank => OK
		MULTI => OK
		GET {k}bank => QUEUED
		EXEC => [100]`)
}

func TestAScriptCannotForgeARedirection(t *testing.T) {
	g := emptyGrid(t, 3, 0)
	c := serve(t, g, Options{}).connect()
	for _, forged := range []string{"TRYAGAIN later", "ASK 1 " + otherPrimary(t, g, "k").Addr} {
		c.is(c.do("EVAL", "redis.call('incr', KEYS[1]) return redis.error_reply(ARGV[1])", "1", "k", forged), "-"+forged)
	}
	c.talk("GET k => 2")
}

func TestScriptsAreRefusedWhereTheyCannotBeConfined(t *testing.T) {
	g := emptyGrid(t, 0, 0)
	must(t, g.Servers()[0].Run(t.Context(), "ACL", "SETUSER", "limited", "on", ">p", "~*", "&*", "+@all", "-acl"))
	serve(t, g, Options{Grid: grid.Options{Addrs: g.Addrs(), Username: "limited", Password: "p"}}).connect().talk(`
		EVAL "return 1" 0 => -NOPERM*ACL SETUSER*
		SET k 1 => OK
		WATCH k => OK
		MULTI => OK
		EVAL "return redis.call('incr', KEYS[1])" 1 k => QUEUED
		EXEC => -NOPERM*ACL SETUSER*
		WATCH k => OK
		MULTI => OK
		INCR k => QUEUED
		EXEC => [2]`)
}

// The server is the judge of what the patterns that are made for it mean.
func TestConfinementAllowsExactlyWhatTheProxyDoes(t *testing.T) {
	admin := dial(t, emptyGrid(t, 0, 0).Addrs()[0], nil)
	r := rand.New(rand.NewPCG(1, 2))
	text := func(parts ...string) (s string) {
		for range r.IntN(5) {
			s += parts[r.IntN(len(parts))]
		}
		return s
	}
	cat := &catalog{views: map[string]*servedView{"s": {ready: true}, "s-": {}, "-": {ready: true}}}
	for range 60 {
		a := &account{User: User{ReadOnly: r.IntN(4) == 0}}
		for range r.IntN(3) {
			a.Keys = append(a.Keys, text("s", "-", ":", "*", "*", "?", "siding", "]")+"*"[:r.IntN(2)]+"?")
		}
		viewing := r.IntN(3) > 0
		user := newConfinement(a, cat.views, viewing, "")
		admin.is(admin.do(user.create...), "OK")
		for range 60 {
			key := text("s", "-", ":", "x", "siding", "iding:", "]") + "s:x"[r.IntN(3):][:1]
			v := cat.viewOf([]byte(key))
			for command, want := range map[string]bool{
				"GET":  a.sees([]byte(key)) && (v == nil || viewing && v.ready),
				"INCR": a.sees([]byte(key)) && v == nil && !a.ReadOnly,
			} {
				if got := show(admin.do("ACL", "DRYRUN", user.name, command, key)); (got == "OK") != want {
					t.Fatalf("%s %q for %+v: %s", command, key, a.User, got)
				}
			}
		}
	}
}
