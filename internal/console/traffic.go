package console

import (
	"context"
	"fmt"
	"strconv"

	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/traffic"
)

const sharePrefix = "share-"

func trafficActions() map[string]action {
	force := checkbox("force", "Force", "Give a share to a center that is not ready, and do without the coordinator if need be.")
	shares := func(v *visit) (fields []field) {
		if v.Now.Traffic != nil {
			for _, c := range v.Now.Traffic.Centers {
				fields = append(fields, field{Name: sharePrefix + c.Name, Label: c.Name + ", in percent", Kind: "number", Value: strconv.Itoa(c.Share)})
			}
		}
		return append(fields, force(v))
	}
	to := func(v *visit) field {
		f := field{Name: "to", Label: "Send all reads to", Kind: "select", Required: true}
		for _, c := range v.Now.Centers {
			f.Options = append(f.Options, options(c.Name)...)
		}
		return f
	}
	return map[string]action{
		"split": {
			Title: "Change the split", About: "The shares must add up to 100. With all at 0, each process reads from its own center.",
			back: "/traffic", fields: shares, plan: planTraffic, run: setTraffic,
		},
		"switch": {
			Title: "Emergency switch", About: "Sends every read to one center.", Warning: "That center must carry all reads alone.",
			back: "/traffic", fields: fieldsOf(to, force), plan: planTraffic, run: setTraffic,
		},
	}
}

func (o order) shares() traffic.Shares {
	if o.Has("to") {
		return traffic.Shares{o.Get("to"): 100}
	}
	shares := traffic.Shares{}
	for _, c := range o.Snapshot().Centers {
		if share := o.numberOrZero(sharePrefix + c.Name); share > 0 {
			shares[c.Name] = share
		}
	}
	return shares
}

func planTraffic(ctx context.Context, o order) (lines []string, err error) {
	status, err := ops.GetTraffic.Call(ctx, o.client(), admin.None{})
	if err != nil {
		return nil, err
	}
	var names []string
	shares := o.shares()
	for _, c := range status.Centers {
		line := fmt.Sprintf("give %s %d%% of reads", c.Name, shares[c.Name])
		if len(status.Setting.Shares) > 0 {
			line += fmt.Sprintf(", in place of %d%%", c.Share)
		}
		if !c.State.Ready() && shares[c.Name] > 0 {
			line += ", though it is " + string(c.State)
		}
		names, lines = append(names, c.Name), append(lines, line)
	}
	if len(shares) == 0 {
		lines = []string{"have each process read from its own center"}
	}
	return lines, shares.Check(names)
}

func setTraffic(ctx context.Context, o order) (flash, error) {
	result, err := ops.SetTraffic.Call(ctx, o.client(), traffic.Change{Shares: o.shares(), Force: o.Has("force")})
	outcome := flash{Text: "In force: " + result.Setting.Shares.String() + "."}
	if !result.Confirmed() {
		outcome.Tone, outcome.Lines = warn, []string{"Some processes have yet to confirm it."}
	}
	if result.Unrecorded != "" {
		outcome.Tone, outcome.Lines = warn, append(outcome.Lines, "The coordinator does not have it yet: "+result.Unrecorded)
	}
	return outcome, err
}
