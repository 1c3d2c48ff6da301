package config

import (
	"errors"
	"strings"

	"github.com/sidingdb/siding/internal/yamlfile"
)

// The kinds of coordinator.
const (
	Embedded  = ""
	Etcd      = "etcd"
	ZooKeeper = "zk"
)

// Coordinator says where the coordinator is. The zero value is the embedded one.
type Coordinator struct {
	Kind               string
	Addrs              []string
	Username, Password string
}

// UnmarshalText reads "embedded", or KIND://[user:password@]host:port,... The password is taken as
// it is written, without escapes.
func (c *Coordinator) UnmarshalText(text []byte) error {
	if *c = (Coordinator{}); string(text) == "embedded" {
		return nil
	}
	kind, hosts, _ := strings.Cut(string(text), "://")
	if kind != Etcd && kind != ZooKeeper {
		return errors.New("must be embedded, etcd://host:2379,... or zk://host:2181,...") //nolint:staticcheck // The dots are not punctuation.
	}
	if at := strings.LastIndexByte(hosts, '@'); at >= 0 {
		c.Username, c.Password, _ = strings.Cut(hosts[:at], ":")
		if hosts = hosts[at+1:]; c.Username == "" || c.Password == "" {
			return errors.New("credentials must be user:password@")
		}
	}
	c.Kind, c.Addrs = kind, strings.Split(hosts, ",")
	for _, addr := range c.Addrs {
		if !isServerAddr(addr) {
			return errors.New("each server must be host:port, with commas between them and no path")
		}
	}
	return nil
}

func (c *Config) validateCoordinator(p *yamlfile.Problems) {
	if c.CoordinatorTLS != nil && c.Coordinator.Kind != Etcd {
		p.Add("coordinator_tls", "applies to an etcd:// coordinator only")
	}
	c.CoordinatorTLS.load(p, "coordinator_tls")
}
