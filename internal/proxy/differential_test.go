package proxy

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sidingdb/siding/internal/resp"
)

// In a template, K is any key, T a key with the step's hash tag, S always the same such key, V a value
// and N a small number. Semicolons separate commands. A leading ~ says that the order within the
// reply is the server's own affair.
var templates = strings.Split(`GET K|get K|SET K V|SET K V NX GET|SET K N|GETDEL K|APPEND K V|INCR K|INCRBYFLOAT K 1.5
STRLEN K|GETRANGE K N N|SETEX K 1000 V|PERSIST K|TYPE K|GET|GET K K|SET K|NOSUCH K|OBJECT NOSUCH|OBJECT|OBJECT REFCOUNT none
MGET K|MGET K K K K K|MGET T T|MSET K V K V K V|MSET K V K|MSET T V T V|MSETNX T V T V
DEL K K K|UNLINK K K|EXISTS K K K K|TOUCH K K|DEL K|RENAME T T|COPY T T REPLACE
HSET K V V|HGET K V|~HGETALL K|HDEL K V|HINCRBY K V N|HMGET K V V
LPUSH K N N|RPOP K|LRANGE K 0 -1|LMOVE T T LEFT RIGHT|LMPOP 2 T T LEFT|LMPOP 9 T LEFT|LPOP K 2|RPUSH S N;BLPOP S T 0
SADD K N N V|SADD K N N N|SREM K N|~SMEMBERS K|~SUNION K K K|~SINTER K K|~SDIFF K K K|SUNIONSTORE T T T|SINTERCARD 2 T T
ZADD K N V|ZSCORE K V|ZRANGE K 0 -1 WITHSCORES|ZUNIONSTORE T 2 T T|ZPOPMIN K|ZINTER 2 T T|ZUNION x T
SORT K ALPHA LIMIT 0 3|SORT T ALPHA STORE T|SETBIT K N 1|BITOP OR T T T|XADD K N-1 V V|XRANGE K - +|XREAD COUNT 2 STREAMS T T 0 0
PING|PING V|PING V V|ECHO V|SELECT 0|PUBLISH V V|~KEYS *|~KEYS {a}*|DBSIZE|CLIENT GETNAME|CLIENT SETNAME x|EXEC|DISCARD|UNWATCH
MULTI;SET T V;INCR T;GET T;EXEC|MULTI;EXEC|MULTI;SET T V;DISCARD|MULTI;SET T V;NOSUCH;EXEC|MULTI;GET;PING;EXEC
MULTI;PUBLISH V V;DEL T T;ECHO V;EXEC|WATCH T;MULTI;INCR T;EXEC|WATCH T T;SET T V;MULTI;GET T;EXEC|WATCH T;UNWATCH
EVAL return(redis.call('incr',KEYS[1])) 1 K|EVAL return({KEYS[1],ARGV[1],3}) 2 T T V|EVAL return(1) x|EVAL_RO return(redis.call('get',KEYS[1])) 1 K
EVAL return(7) 0;EVALSHA $SHA 1 K|SCRIPT LOAD return(7);SCRIPT EXISTS $SHA ffff;MULTI;EVALSHA $SHA 1 T;EXEC|EVALSHA ffff 1 K`, "\n")

// sevenSHA is the SHA-1 of "return(7)".
var sevenSHA = shaOf("return(7)")

func randomStep(r *rand.Rand) (commands [][]string, unordered bool) {
	choices := strings.Split(templates[r.IntN(len(templates))], "|")
	template, unordered := strings.CutPrefix(choices[r.IntN(len(choices))], "~")
	key := func(tag int) string { return fmt.Sprintf("{%c}%d", 'a'+tag, r.IntN(4)) }
	values := []string{"", "x", "y", "a\r\nb\x00", "-MOVED 1 x:1", strings.Repeat("long", 5000)}
	tag := r.IntN(5)
	same := key(tag)
	for command := range strings.SplitSeq(template, ";") {
		args := strings.Fields(command)
		for i, arg := range args {
			switch arg {
			case "K":
				args[i] = key(r.IntN(5))
			case "T":
				args[i] = key(tag)
			case "S":
				args[i] = same
			case "V":
				args[i] = values[r.IntN(len(values))]
			case "N":
				args[i] = strconv.Itoa(r.IntN(6))
			case "$SHA":
				args[i] = sevenSHA
			}
		}
		commands = append(commands, args)
	}
	return commands, unordered
}

func sorted(v resp.Value) string {
	if v.Len() == 0 {
		return string(v)
	}
	var elements []string
	for element := range v.Elements() {
		elements = append(elements, string(element))
	}
	slices.Sort(elements)
	return string(v[:1]) + strings.Join(elements, "")
}

// compare sends the same random pipelines to both connections, and wants the same bytes back.
// moveSlot, if set, is called while each is under way. It would abort transactions that watch.
func compare(t *testing.T, r *rand.Rand, proxied, plain *conn, rounds int, moveSlot func()) {
	t.Helper()
	for range rounds {
		var sent [][]string
		var unordered []bool
		var text strings.Builder
		for range 1 + r.IntN(40) {
			commands, anyOrder := randomStep(r)
			if moveSlot != nil && commands[0][0] == "WATCH" {
				commands = commands[1:]
			}
			for _, args := range commands {
				sent, unordered = append(sent, args), append(unordered, anyOrder)
				text.WriteString(encode(args...))
			}
		}
		cut := r.IntN(text.Len())
		proxied.write(text.String()[:cut])
		plain.write(text.String())
		proxied.write(text.String()[cut:])
		if moveSlot != nil {
			moveSlot()
		}
		for i, args := range sent {
			got, want := proxied.read(), plain.read()
			if string(got) != string(want) && (!unordered[i] || sorted(got) != sorted(want)) {
				t.Fatalf("%.40q: the proxy gave %.200q and the server %.200q", args, got, want)
			}
		}
	}
}

func TestRepliesEqualThoseOfOnePlainServer(t *testing.T) {
	bothDrivers(t, func(t *testing.T, o Options) {
		for seed, shape := range [][2]int{{3, 0}, {2, 1}, {0, 1}} {
			for _, proto := range []string{"2", "3"} {
				t.Run(fmt.Sprintf("%d groups, %d replicas, RESP%s", shape[0], shape[1], proto), func(t *testing.T) {
					proxied := serve(t, emptyGrid(t, shape[0], shape[1]), o).connect()
					plain := dial(t, emptyGrid(t, 0, 0).Addrs()[0], nil)
					proxied.do("HELLO", proto)
					plain.do("HELLO", proto)
					compare(t, rand.New(rand.NewPCG(uint64(seed), uint64(proto[0]))), proxied, plain, 50, nil)
				})
			}
		}
	})
}
