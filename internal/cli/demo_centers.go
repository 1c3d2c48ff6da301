package cli

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/demo"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/traffic"
)

// splitDemo tries until both centers are found ready, which is a moment after they have loaded.
func splitDemo(ctx context.Context, c *config.Config, log *slog.Logger) {
	client, err := node.AdminClient(c)
	if err == nil {
		change := traffic.Change{Shares: traffic.Shares{demo.East: 70, demo.West: 30}, By: "the demo"}
		for deadline := time.Now().Add(time.Minute); clock.Sleep(ctx, 200*time.Millisecond); {
			if _, err = ops.SetTraffic.Call(ctx, client, change); err == nil || time.Now().After(deadline) {
				break
			}
		}
	}
	if err != nil && ctx.Err() == nil {
		log.Warn("the demo cannot split its reads", "error", err)
	}
}

func (a *app) centersTour(r demoReport) [][]string {
	read := "curl -i " + r.API + "/v1/contacts/" + demo.ShownUser
	status := a.commandLine("traffic status")
	return [][]string{
		{fmt.Sprintf("A second shard adds %d contacts. RabbitMQ carries both shards to both centers", demo.ShardRows), a.commandLine("status")},
		{"Two centers share the demo's own reads, 70 to 30. A header names the one that answers", status, read},
		{"Move all reads to the west", a.commandLine("traffic switch " + demo.West), read},
		{"Freeze the west's grid: no read fails. Thaw it, and its reads return after 10 s", fmt.Sprint("kill -STOP ", r.WestPID), read, status, fmt.Sprint("kill -CONT ", r.WestPID)},
	}
}
