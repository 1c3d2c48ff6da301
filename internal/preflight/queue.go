package preflight

import (
	"context"
	"fmt"
	"slices"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/node"
	"github.com/sidingdb/siding/internal/spell"
)

// checkQueue checks each center's broker. Another center's is only worth a warning: this one must be
// able to start while that is down.
func checkQueue(ctx context.Context, c *config.Config) (all Findings) {
	if !c.Queued() {
		return nil
	}
	for _, center := range c.CenterNames() {
		for _, source := range c.SourceNames() {
			q := node.Queue(c, source, center)
			name := "queue " + q.Name()
			found, err := q.Inspect(ctx)
			switch {
			case err != nil && slices.Contains(c.OwnCenters(), center):
				all = append(all, failed(name, "%v", err))
			case err != nil:
				all = append(all, warned(name, "%v", err))
			case tooOldABroker(found.Version):
				all = append(all, failed(name, "RabbitMQ %s is too old; upgrade it to 3.10 or later", found.Version))
			case found.Mismatch != "":
				all = append(all, warned(name, "it was made with other settings, which hold until it is deleted, "+
					"at the cost of rebuilding the center: %s", found.Mismatch))
			case found.Exists:
				all = append(all, passed(name, "RabbitMQ %s, with %s waiting", found.Version, spell.Count(int64(found.Messages), "message", "messages")))
			default:
				all = append(all, passed(name, "RabbitMQ %s; `siding up` will make the queue", found.Version))
			}
		}
	}
	return all
}

func tooOldABroker(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && slices.Compare([]int{major, minor}, []int{3, 10}) < 0
}
