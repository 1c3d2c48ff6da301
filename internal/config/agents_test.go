package config

import (
	"reflect"
	"strings"
	"testing"
)

func TestCoordinatorsAndAgents(t *testing.T) {
	parse := func(text string) (*Config, error) {
		return Parse("siding.yaml", []byte(text), func(string) (string, bool) { return "s3cret@:/%41,", true })
	}
	c, err := parse("coordinator: zk://me:${PASSWORD}@h1:2181,[::1]:2181")
	want := Coordinator{Kind: ZooKeeper, Addrs: []string{"h1:2181", "[::1]:2181"}, Username: "me", Password: "s3cret@:/%41,"}
	if err != nil || !reflect.DeepEqual(c.Coordinator, want) {
		t.Fatalf("got %+v, %v", c, err)
	}

	const grid = "grid: {addrs: [a:1], password: p}\n"
	for text, complaint := range map[string]string{
		"coordinator: consul://me:s3cret@h:1":                          "must be embedded",
		"coordinator: etcd://me:s3cret@h":                              "host:port",
		"coordinator: etcd://s3cret@h:1":                               "user:password",
		"coordinator_tls: true":                                        "etcd:// coordinator only",
		"agents: {hosts: [10.0.0.1:1], token: t}":                      "needs grid.addrs",
		"grid: {addrs: [a:1]}\nagents: {hosts: [1.1.1.1:1], token: t}": "needs grid.password",
		grid + "agents: {hosts: [10.0.0.1:1]}":                         "agents.token",
		grid + "agents: {hosts: [name:1], token: t}":                   "IP:port",
		grid + "agents: {hosts: [0.0.0.0:1], token: t}":                "IP:port",
		grid + "agents: {hosts: [1.1.1.1:1, 1.1.1.1:1], token: t}":     "twice",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), complaint) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s\ngot %v, want %q", text, err, complaint)
		}
	}
}
