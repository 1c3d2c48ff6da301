package console

import (
	"context"
	"math"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/alert"
)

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

func alertActions() map[string]action {
	return map[string]action{
		"acknowledge": {Title: "Acknowledge", back: "/alerts", run: func(ctx context.Context, o order) (flash, error) {
			_, err := ops.Acknowledge.Call(ctx, o.client(), ops.Acknowledgement{ID: o.Get("id")})
			return flash{Text: "Acknowledged. It will not be repeated, and its recovery will be announced."}, err
		}},
		"silence": {
			Title: "Silence", About: "Sends nothing for a while. What still fires afterwards is announced then.", back: "/alerts", fields: silenceFields, run: silence,
		},
		"test-channels": {Title: "Test the channels", back: "/alerts", run: testChannels},
	}
}
