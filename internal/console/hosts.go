package console

import (
	"context"

	"github.com/sidingdb/siding/internal/monitor"
)

func hostActions() map[string]action {
	return map[string]action{
		"forget": {
			Title: "Forget the process", back: "/hosts", plan: steps("name", "stop missing ", "watch it again if it ever comes back"),
			run: func(ctx context.Context, o order) (flash, error) {
				_, err := monitor.Forget.Call(ctx, o.client(), monitor.ProcessID{Host: o.Get("host"), Name: o.Get("name")})
				return flash{Text: "Forgotten."}, err
			},
		},
	}
}
