package config

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/sidingdb/siding/internal/yamlfile"
)

// API configures the HTTP API that serves views.
type API struct {
	Listen string     `yaml:"listen"`
	Tokens []string   `yaml:"tokens"`
	TLS    *ServerTLS `yaml:"tls"`
}

func (a *API) validate(p *yamlfile.Problems) {
	a.Listen = cmp.Or(a.Listen, DefaultAPI)
	validateListen(p, "api.listen", a.Listen, "api.tokens", len(a.Tokens) > 0)
	for _, token := range a.Tokens {
		validateToken(p, "api.tokens", token)
	}
	a.TLS.load(p, "api.tls")
}

// Console configures the console, the admin API and /metrics.
type Console struct {
	// Listen is empty if the file leaves it out.
	Listen string `yaml:"listen"`
	// Token is empty if Siding is to make one.
	Token string     `yaml:"token"`
	TLS   *ServerTLS `yaml:"tls"`
	// URL is where people open the console. It has no slash at its end.
	URL string `yaml:"url"`
	// Hosts lists the names that it answers to, the URL's included.
	Hosts []string `yaml:"hosts"`
}

func (c *Console) validate(p *yamlfile.Problems) {
	if p.Has("console.listen") {
		validateListen(p, "console.listen", c.Listen, "console.token", c.Token != "")
	}
	if p.Has("console.token") {
		validateToken(p, "console.token", c.Token)
	}
	c.TLS.load(p, "console.tls")
	for _, host := range c.Hosts {
		if host == "" || !hostForm.MatchString(host) || strings.Contains(host, ":") {
			p.Add("console.hosts", "must list bare host names, such as siding.example.com")
		}
	}
	if host, _, _ := splitAddr(c.Listen); host != "" {
		c.Hosts = append(c.Hosts, host)
	}
	if c.URL = strings.TrimSuffix(c.URL, "/"); p.Has("console.url") {
		if u := webURL(c.URL); u == nil || c.URL != u.Scheme+"://"+u.Host {
			p.Add("console.url", "must be http://HOST or https://HOST, with a port if need be and nothing more")
		} else {
			c.Hosts = append(c.Hosts, u.Hostname())
		}
	}
}

// validateListen checks a listener's address. credentials names the setting that an address beyond
// loopback needs, and guarded says whether it is set.
func validateListen(p *yamlfile.Problems, path, addr, credentials string, guarded bool) {
	if !IsAddr(addr) {
		p.Add(path, "must be host:port, such as 127.0.0.1:8080; port 0 picks a free one")
	} else if !guarded && !IsLoopback(addr) {
		p.Add(path, "other hosts can reach this address, so it needs credentials; set %s, or listen on 127.0.0.1", credentials)
	}
}

var tokenForm = regexp.MustCompile(`^[!-~]+$`)

func validateToken(p *yamlfile.Problems, path, token string) {
	if !tokenForm.MatchString(token) {
		p.Add(path, "a token must be ASCII with no spaces, and not empty; `openssl rand -hex 16` makes one")
	}
}
