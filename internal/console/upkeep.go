package console

import (
	"context"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/alert"
	"github.com/sidingdb/siding/internal/console/account"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/control"
	"github.com/sidingdb/siding/internal/monitor"
)

const shownEvents = 200

type auditPage struct {
	Events  []coord.Event
	Hidden  int
	Problem string
}

func showAudit(v *visit) {
	ctx, cancel := context.WithTimeout(v.r.Context(), readTimeout)
	defer cancel()
	var p auditPage
	shared, err := control.GetEvents.Call(ctx, v.client(), admin.None{})
	if err != nil {
		p.Problem = err.Error()
	}
	wanted := strings.ToLower(strings.TrimSpace(v.Param("find")))
	p.Events = slices.DeleteFunc(append(v.Journal.list(), shared...), func(e coord.Event) bool {
		return !strings.Contains(strings.ToLower(e.By+" "+e.Text), wanted)
	})
	slices.SortFunc(p.Events, func(a, b coord.Event) int { return b.Time.Compare(a.Time) })
	p.Hidden = max(len(p.Events)-shownEvents, 0)
	p.Events = p.Events[:len(p.Events)-p.Hidden]
	render(v, http.StatusOK, "audit", p)
}

func showAccess(v *visit) { render(v, http.StatusOK, "access", v.Accounts.List()) }

func silenceFields(v *visit) []field {
	target := field{Name: "target", Label: "What", Kind: "select", Required: true}
	for _, a := range v.Status.Firing {
		target.Options = append(target.Options, option{Value: a.ID, Label: a.Summary})
	}
	for _, r := range v.Alerts.Rules() {
		target.Options = append(target.Options, option{Value: r.Name, Label: "The rule " + r.Name})
	}
	target.Options = append(target.Options, option{Value: alert.Everything, Label: "All alerts"})
	return []field{target, {Name: "minutes", Label: "Minutes", Kind: "number", Value: "60", Required: true}, {Name: "reason", Label: "Why"}}
}

func silence(ctx context.Context, o order) (flash, error) {
	minutes := min(o.numberOrZero("minutes"), math.MaxInt32/60)
	_, err := ops.Silence.Call(ctx, o.client(), ops.SilenceRequest{Target: o.Get("target"), Seconds: int32(60 * minutes), Reason: o.text("reason")})
	if minutes == 0 {
		return flash{Text: "The silence is lifted."}, err
	}
	return flash{Text: "Silenced for " + plural(minutes, "minute") + "."}, err
}

func testChannels(ctx context.Context, o order) (flash, error) {
	trials, err := ops.TestAlerts.Call(ctx, o.client(), admin.None{})
	outcome := flash{Text: "Every channel took the test alert."}
	for _, trial := range trials {
		if trial.Error != "" {
			outcome = flash{Tone: bad, Text: "The test alert was not delivered to:", Lines: append(outcome.Lines, trial.Channel+": "+trial.Error)}
		}
	}
	return outcome, err
}

func upkeepActions() map[string]action {
	who := fieldsOf(fixed(field{Name: "name", Label: "Name", Required: true}), func(*visit) field {
		return field{
			Name: "role", Label: "Role", Kind: "select", Options: options(string(admin.Viewer), string(admin.Operator)), Required: true,
			Help: "A viewer sees figures and states. An operator also sees keys and rows, and can change everything.",
		}
	})
	grant := func(o order) account.LinkRequest {
		return account.LinkRequest{Name: o.text("name"), Right: admin.Right(o.Get("role"))}
	}
	return map[string]action{
		"acknowledge": {Title: "Acknowledge", back: "/alerts", run: func(ctx context.Context, o order) (flash, error) {
			_, err := ops.Acknowledge.Call(ctx, o.client(), ops.Acknowledgement{ID: o.Get("id")})
			return flash{Text: "Acknowledged. It will not be repeated, and its recovery will be announced."}, err
		}},
		"silence": {
			Title: "Silence", About: "Sends nothing for a while. What still fires afterwards is announced then.", back: "/alerts", fields: silenceFields, run: silence,
		},
		"test-channels": {Title: "Test the channels", back: "/alerts", run: testChannels},
		"forget": {
			Title: "Forget the process", back: "/hosts", plan: steps("name", "stop missing ", "watch it again if it ever comes back"),
			run: func(ctx context.Context, o order) (flash, error) {
				_, err := monitor.Forget.Call(ctx, o.client(), monitor.ProcessID{Host: o.Get("host"), Name: o.Get("name")})
				return flash{Text: "Forgotten."}, err
			},
		},
		"invite": {
			Title: "Make a one-time link", About: "Whoever opens it sets the password of a new user, or a new password for an existing one.", back: "/access", fields: who,
			run: func(ctx context.Context, o order) (flash, error) {
				secret, err := account.NewLink.Call(ctx, o.client(), grant(o))
				return flash{Text: "Give this link to " + o.text("name") + ". It works once, within an hour.", Secret: secret.Link}, err
			},
		},
		"add-token": {
			Title: "Add an API token", About: "For scripts that call the admin API, and for Prometheus.", back: "/access", fields: who,
			run: func(ctx context.Context, o order) (flash, error) {
				secret, err := account.NewToken.Call(ctx, o.client(), account.TokenRequest(grant(o)))
				return flash{Text: "Copy the token now. It cannot be shown again.", Secret: secret.Token}, err
			},
		},
		"remove-account": {
			Title: "Remove the account", back: "/access", Warning: "Whoever uses it is locked out at once.", plan: steps("name", "remove ", "end its sessions"),
			run: func(ctx context.Context, o order) (flash, error) {
				_, err := account.Remove.Call(ctx, o.client(), account.Removal{Name: o.Get("name")})
				return flash{Text: "Removed."}, err
			},
		},
	}
}
