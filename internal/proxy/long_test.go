package proxy

import (
	"strings"
	"testing"
)

func TestLongRepliesKeepTheirPlaceAndTheirBytes(t *testing.T) {
	bothDrivers(t, func(t *testing.T, o Options) {
		c := serve(t, emptyGrid(t, 3, 0), o).connect()
		keys := []string{"a", "{a}b", "b"}
		value := func(key string) string { return strings.Repeat(key, longReply/len(key)+1) }
		for _, key := range keys {
			c.is(c.do("SET", key, value(key)), "OK")
		}
		for _, key := range keys {
			c.send("ECHO before", "GET "+key, "EXISTS "+key)
		}
		for _, key := range keys {
			if c.expect("before"); string(c.read().Bytes()) != value(key) {
				t.Fatalf("the value of %s changed", key)
			}
			c.expect("1")
		}
	})
}
