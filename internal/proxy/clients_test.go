package proxy

import (
	"cmp"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/valkey-io/valkey-go"

	"github.com/sidingdb/siding/internal/stack/stacktest"
)

func TestClientProgramsWorkWithTheirDefaults(t *testing.T) {
	g := emptyGrid(t, 3, 0)
	_, port, _ := net.SplitHostPort(serve(t, g, Options{}).addr)
	const transcript = "1 2\n2 3\nhello\nmessage\n"
	for name, c := range map[string]struct {
		command []string
		want    string
	}{
		"redis-cli":       {[]string{stacktest.GridTool(t, "cli"), "-3", "-p", port, "MSET", "a", "1", "b", "2"}, "OK\n"},
		"redis-cli scan":  {[]string{stacktest.GridTool(t, "cli"), "-p", port, "--bigkeys"}, "*Sampled 0 keys*"},
		"redis-benchmark": {[]string{stacktest.GridTool(t, "benchmark"), "-p", port, "-n", "100", "-r", "1000", "-q"}, "*PING_INLINE: *MSET (10 keys): *"},
		"redis-py":        {[]string{cmp.Or(os.Getenv("SIDING_TEST_PYTHON"), "/usr/bin/python3"), "testdata/clients/redis_py.py", port}, transcript},
		"ioredis":         {[]string{"node", "testdata/clients/ioredis.mjs", port}, transcript},
		"node-redis":      {[]string{"node", "testdata/clients/node_redis.mjs", port}, transcript},
	} {
		t.Run(name, func(t *testing.T) {
			must(t, g.Flush(t.Context()))
			var problems strings.Builder
			cmd := exec.CommandContext(t.Context(), c.command[0], c.command[1:]...)
			cmd.Stderr = &problems
			if output, err := cmd.Output(); err != nil || !matches(c.want, output) {
				t.Errorf("%v (`make test` installs the clients)\n%s\n%s", err, output, problems.String())
			}
		})
	}
}

func TestGoRedisWorksWithItsDefaults(t *testing.T) {
	s := serve(t, emptyGrid(t, 3, 0), Options{Users: []User{{Name: "default", Password: "p"}}})
	// Only the time-out is not the default, since the machine may be busy.
	ctx, client := t.Context(), redis.NewClient(&redis.Options{Addr: s.addr, Password: "p", ReadTimeout: patience})
	defer client.Close()
	must(t, client.MSet(ctx, "a", 1, "b", 2).Err())
	must(t, client.Watch(ctx, func(tx *redis.Tx) error {
		_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "a").Err() })
		return err
	}, "a"))
	subscription := client.Subscribe(ctx, "news")
	defer subscription.Close()
	_, err := subscription.Receive(ctx)
	must(t, err)
	must(t, redis.NewScript("return redis.call('publish', 'news', redis.call('get', KEYS[1]))").Run(ctx, client, []string{"a"}).Err())
	if message, err := subscription.ReceiveMessage(ctx); err != nil || message.Payload != "2" {
		t.Errorf("got %v, %v", message, err)
	}
}

func TestValkeyGoWorksWithItsDefaults(t *testing.T) {
	s := serve(t, emptyGrid(t, 3, 0), Options{})
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{s.addr}})
	must(t, err)
	defer client.Close()
	for _, want := range []string{"1", "2"} {
		s.connect().talk("SET a " + want + " => OK")
		stacktest.Await(t, "the client's cache has "+want, func() bool {
			got, err := client.DoCache(t.Context(), client.B().Get().Key("a").Cache(), time.Hour).ToString()
			must(t, err)
			return got == want
		})
	}
	if got, err := client.Do(t.Context(), client.B().Exists().Key("a", "b").Build()).AsInt64(); err != nil || got != 1 {
		t.Errorf("got %v, %v", got, err)
	}
}
