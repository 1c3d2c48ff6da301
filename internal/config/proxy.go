package config

import (
	"cmp"
	"regexp"
	"time"

	"github.com/sidingdb/siding/internal/yamlfile"
)

// Proxy configures the Redis proxy. A number or a duration that is 0 means the proxy's default.
type Proxy struct {
	Listen  string `yaml:"listen"`
	Threads int    `yaml:"threads"`
	// Password is short for a user named "default" with all rights, which validation adds to Users.
	Password string               `yaml:"password"`
	Users    map[string]ProxyUser `yaml:"users"`
	TLS      *ServerTLS           `yaml:"tls"`

	WaitForReplicas  bool `yaml:"wait_for_replicas"`
	ReadFromReplicas bool `yaml:"read_from_replicas"`

	MaxClients   int  `yaml:"max_clients"`
	MaxArguments int  `yaml:"max_arguments"`
	MaxValue     Size `yaml:"max_value"`
	MaxOutput    Size `yaml:"max_output"`

	FailoverWait time.Duration `yaml:"failover_wait"`
	ReplyTimeout time.Duration `yaml:"reply_timeout"`
	DrainTimeout time.Duration `yaml:"drain_timeout"`
	SlowerThan   time.Duration `yaml:"slower_than"`
}

// A ProxyUser may log in to the proxy.
type ProxyUser struct {
	Password string   `yaml:"password"`
	ReadOnly bool     `yaml:"read_only"`
	Keys     []string `yaml:"keys"`
}

// The bounds of proxy.max_value. A command may have twice as much, and a server takes at most 1 GiB.
const (
	leastValueLimit    = 1 << 10
	greatestValueLimit = 500 << 20
)

// MaxProxyThreads keeps a slip of the finger from using up the host's file descriptors.
const MaxProxyThreads = 1024

// keyPatternForm leaves out what a server's ACL cannot hold, and the wildcards that the proxy lacks.
var keyPatternForm = regexp.MustCompile(`^[^\s\v\x00\[\\]+$`)

func (x *Proxy) validate(p *yamlfile.Problems) {
	x.Listen = cmp.Or(x.Listen, DefaultProxy)
	x.WaitForReplicas = x.WaitForReplicas || !p.Has("proxy.wait_for_replicas")
	for name, user := range x.Users {
		path := "proxy.users." + name
		if user.Password == "" {
			p.Add(path+".password", "every user needs a password")
		}
		if p.Has(path+".keys") && len(user.Keys) == 0 {
			p.Add(path+".keys", "is empty; list patterns such as orders:*, or remove it for all keys")
		}
		for _, pattern := range user.Keys {
			if !keyPatternForm.MatchString(pattern) {
				p.Add(path+".keys", `a pattern takes the wildcards * and ?, and no spaces, [ or \`)
			}
		}
	}
	if p.Has("proxy.password") {
		if _, twice := x.Users["default"]; twice || x.Password == "" {
			p.Add("proxy.password", "must not be empty, nor stand beside a user named default")
		}
		if x.Users == nil {
			x.Users = map[string]ProxyUser{}
		}
		x.Users["default"] = ProxyUser{Password: x.Password}
	}
	validateListen(p, "proxy.listen", x.Listen, "proxy.password or proxy.users", len(x.Users) > 0)
	x.TLS.load(p, "proxy.tls")
	if x.Threads > MaxProxyThreads {
		p.Add("proxy.threads", "must be at most %d; 0 means one a core", MaxProxyThreads)
	}
	if x.MaxValue != 0 && (x.MaxValue < leastValueLimit || x.MaxValue > greatestValueLimit) {
		p.Add("proxy.max_value", "must be from 1KiB to 500MiB")
	}
	if x.MaxOutput != 0 && x.MaxOutput < max(x.MaxValue, leastValueLimit) {
		p.Add("proxy.max_output", "must be at least 1KiB, and at least proxy.max_value")
	}
}
