package cli

import (
	"bytes"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/view"
)

// settled reports whether every view that a process can mirror is loaded and streaming.
func settled(s ops.Status) bool {
	loading := func(v mirror.ViewStatus) bool { return v.State != view.Ready && v.State != view.Stopped }
	return !slices.ContainsFunc(s.Mirrors, func(m mirror.Status) bool {
		return m.Phase != mirror.Streaming || slices.ContainsFunc(m.Views, loading)
	})
}

// announce says that a process is ready, and what to try.
func (a *app) announce(d *display, c *config.Config, s ops.Status) {
	d.log.Info("ready")
	reportLive(a, d, s, func(w io.Writer) { a.writeReady(w, c, s) })
}

// reportLive is report for a process that goes on running, whether or not anybody reads it.
func reportLive[Value any](a *app, d *display, value Value, text func(io.Writer)) {
	var whole bytes.Buffer
	_ = report(&app{json: a.json, stdout: &whole}, value, text)
	_, _ = whole.WriteTo(d.out)
}

func (a *app) writeReady(w io.Writer, c *config.Config, s ops.Status) {
	fmt.Fprintln(w, "Siding is ready.")
	served := c.ViewNames()
	for _, m := range s.Mirrors {
		for _, v := range m.Views {
			if v.State == view.Stopped {
				fmt.Fprintf(w, "The view %s%s is stopped: %s\n", v.Name, place(c, m.Source, m.Center), oneLine(v.Reason))
				served = slices.DeleteFunc(served, func(name string) bool { return name == v.Name })
			}
		}
	}
	fmt.Fprintln(w, "Try:")
	if base := apiURL(s); base != "" && len(served) > 0 {
		curl, v := "curl", c.Views[served[0]]
		if len(c.API.Tokens) > 0 {
			curl += ` -H "Authorization: Bearer $TOKEN"`
		}
		fmt.Fprintf(w, "  %s %s\n", curl, shellWord(base+"/v1/"+served[0]+strings.Repeat("/KEY", max(len(v.Key), 1))))
		if len(v.Lookups) > 0 {
			fmt.Fprintf(w, "  %s %s\n", curl, shellWord(base+"/v1/"+served[0]+"?"+url.QueryEscape(v.Lookups[0])+"=VALUE"))
		}
	}
	if proxy := addrOf(s, node.ProxyRole); proxy.Addr != "" && !proxy.TLS && len(c.Proxy.Users) == 0 && len(served) > 0 {
		fmt.Fprintf(w, "  %s HGETALL %sKEY\n", redisLine(proxy.Addr), view.RowPrefix(served[0]))
	}
	fmt.Fprintf(w, "  %s\n", a.commandLine("status"))
}

// addrOf returns the role's part of a status, with an address that this host can dial.
func addrOf(s ops.Status, name string) (role ops.Role) {
	if i := slices.IndexFunc(s.Roles, func(r ops.Role) bool { return r.Name == name }); i >= 0 {
		role = s.Roles[i]
		role.Addr = node.Reachable(role.Addr)
	}
	return role
}

// apiURL returns the start of the HTTP API's URLs, or "" if the process does not serve it.
func apiURL(s ops.Status) string {
	switch api := addrOf(s, node.APIRole); {
	case api.Addr == "":
		return ""
	case api.TLS:
		return "https://" + api.Addr
	default:
		return "http://" + api.Addr
	}
}
