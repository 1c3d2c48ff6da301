package config

import (
	"cmp"
	"maps"
	"net/mail"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/alert/channel"
	"github.com/sidingdb/siding/internal/yamlfile"
)

// Alerts holds the rules of alerts, and who is told.
type Alerts struct {
	SMTP     *SMTP                    `yaml:"smtp"`
	Channels map[string]AlertChannel  `yaml:"channels"`
	Repeat   map[string]time.Duration `yaml:"repeat"`
	Rules    map[string]AlertRule     `yaml:"rules"`

	policy   alert.Policy
	channels []alert.Channel
}

// Policy returns the default rules as the file changes them, and the file's own.
func (a Alerts) Policy() alert.Policy { return a.policy }

// Routes returns the channels, with one for each mail address.
func (a Alerts) Routes() []alert.Channel { return a.channels }

// SMTP names the server that takes mail.
type SMTP struct {
	Addr     string     `yaml:"addr"`
	From     string     `yaml:"from"`
	Username string     `yaml:"username"`
	Password string     `yaml:"password"`
	Security string     `yaml:"security"`
	TLS      *ClientTLS `yaml:"tls"`
}

// An AlertChannel has exactly one of Email, Webhook and Command.
type AlertChannel struct {
	Levels  []alert.Level `yaml:"levels"`
	Email   []string      `yaml:"email"`
	Webhook string        `yaml:"webhook"`
	Format  string        `yaml:"format"`
	Token   string        `yaml:"token"`
	Command []string      `yaml:"command"`
}

func (c *Config) validateAlerts(p *yamlfile.Problems) {
	a := &c.Alerts
	a.SMTP.validate(p)
	for _, name := range slices.Sorted(maps.Keys(a.Channels)) {
		a.addChannel(p, name)
	}
	a.policy = alert.Policy{Rules: a.validateRules(p), Repeats: alert.DefaultRepeats()}
	for name, every := range a.Repeat {
		if alert.Level(name).Rank() == 0 {
			p.Add("alerts.repeat."+name, "is no level; choose from general, severe, disaster")
		}
		a.policy.Repeats[alert.Level(name)] = every
	}
}

func (s *SMTP) validate(p *yamlfile.Problems) {
	if s == nil {
		return
	}
	if !isServerAddr(s.Addr) {
		p.Add("alerts.smtp.addr", "must be host:port, such as mail.example.com:587")
	}
	if _, err := mail.ParseAddress(s.From); err != nil {
		p.Add("alerts.smtp.from", "must be a mail address")
	}
	usual := channel.StartTLS
	if _, port, _ := splitAddr(s.Addr); port == 465 {
		usual = channel.ImplicitTLS
	} else if IsLoopback(s.Addr) && s.Username == "" && s.TLS == nil {
		usual = channel.Plain
	}
	switch s.Security = cmp.Or(s.Security, usual); {
	case !slices.Contains([]string{channel.StartTLS, channel.ImplicitTLS, channel.Plain}, s.Security):
		p.Add("alerts.smtp.security", "must be starttls, tls or none")
	case (s.Username == "") != (s.Password == ""):
		p.Add("alerts.smtp", "needs both username and password, or neither")
	case s.Security == channel.Plain && s.Username != "":
		p.Add("alerts.smtp.security", "a password is sent only over TLS; use starttls or tls")
	}
	s.TLS.load(p, "alerts.smtp.tls")
}

func (a *Alerts) addChannel(p *yamlfile.Problems, name string) {
	c, path := a.Channels[name], "alerts.channels."+name
	if !p.Has(path + ".levels") {
		c.Levels = alert.Levels()
	} else if len(c.Levels) == 0 {
		p.Add(path+".levels", "is empty; list general, severe or disaster, or leave it out for all")
	}
	var given []string
	for _, setting := range []string{"email", "webhook", "command"} {
		if p.Has(path + "." + setting) {
			given = append(given, setting)
		}
	}
	switch strings.Join(given, "") {
	case "email":
		a.addMail(p, name, c)
	case "webhook":
		formats := []string{channel.JSON, channel.Slack, channel.DingTalk, channel.Alertmanager}
		if c.Format = cmp.Or(c.Format, channel.JSON); !slices.Contains(formats, c.Format) {
			p.Add(path+".format", "is no format; %s", yamlfile.Suggest(c.Format, formats))
		}
		if webURL(c.Webhook) == nil {
			p.Add(path+".webhook", "must be a URL that starts with https:// or http://")
		}
		if p.Has(path + ".token") {
			validateToken(p, path+".token", c.Token)
		}
		hook := channel.Webhook{URL: c.Webhook, Format: c.Format, Token: c.Token}
		a.channels = append(a.channels, alert.Channel{Name: name, Levels: c.Levels, Send: hook.Send, Rest: hook.Rest()})
		return
	case "command":
		if len(c.Command) == 0 || !filepath.IsAbs(c.Command[0]) && (c.Command[0] == "" || strings.ContainsAny(c.Command[0], "/ ")) {
			p.Add(path+".command", "must list a program, by its absolute path or its name in PATH, and then each argument; no shell reads it")
		}
		a.channels = append(a.channels, alert.Channel{Name: name, Levels: c.Levels, Send: channel.Command(c.Command).Send})
	default:
		p.Add(path, "needs exactly one of email, webhook and command")
	}
	if c.Format != "" || c.Token != "" {
		p.Add(path, "only a webhook takes format and token")
	}
}

func (a *Alerts) addMail(p *yamlfile.Problems, name string, c AlertChannel) {
	s, path := a.SMTP, "alerts.channels."+name+".email"
	if s == nil {
		p.Add(path, "mail needs a server; add alerts.smtp with addr and from")
		return
	}
	if len(c.Email) == 0 {
		p.Add(path, "is empty; list the addresses")
	}
	for _, to := range slices.Compact(slices.Sorted(slices.Values(c.Email))) {
		if _, err := mail.ParseAddress(to); err != nil {
			p.Add(path, "must list mail addresses, one in each item")
		}
		m := channel.Mail{Server: s.Addr, Security: s.Security, Username: s.Username, Password: s.Password, From: s.From, To: to, TLS: s.TLS.Config()}
		a.channels = append(a.channels, alert.Channel{Name: name + " (" + to + ")", Levels: c.Levels, Send: m.Send})
	}
}
