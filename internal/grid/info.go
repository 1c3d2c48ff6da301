package grid

import (
	"context"
	"fmt"

	"github.com/sidingdb/siding/internal/grid/server"
)

// Info returns what one server's INFO says in the given sections, or in the usual ones.
func (c *Client) Info(ctx context.Context, addr string, sections ...string) (server.Fields, error) {
	reply, err := c.CommandAt(ctx, addr, append([]string{"INFO"}, sections...)...)
	if err != nil {
		return nil, fmt.Errorf("ask %s for INFO: %w", addr, err)
	}
	return server.ParseFields(string(reply.Bytes())), nil
}
