package grid

import "context"

// Another returns a client of the same grid with connections of its own, as WATCH needs.
func (c *Client) Another(ctx context.Context) (*Client, error) { return Connect(ctx, c.options) }
