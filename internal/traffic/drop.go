package traffic

import (
	"context"
	"fmt"

	"github.com/sidingdb/siding/internal/grid"
)

// Drop deletes a product's settings and reports from a grid, and returns how many keys that was.
func Drop(ctx context.Context, options grid.Options, product string) (keys int64, err error) {
	client, err := grid.Connect(ctx, options)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	for _, key := range []string{settingsKey(product), reportsKey(product)} {
		reply, err := client.Command(ctx, grid.Slot(key), "UNLINK", key)
		if err != nil {
			return keys, fmt.Errorf("delete %s: %w", key, err)
		}
		keys += reply.Int()
	}
	return keys, nil
}
