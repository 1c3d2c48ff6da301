package node

import (
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/grid"
)

// GridOptions says how to reach a configuration's grid.
func GridOptions(c *config.Config) (grid.Options, error) {
	g := c.Grid
	return grid.Options{Addrs: g.Addrs, Username: g.Username, Password: g.Password, TLS: g.TLS.Config()}, nil
}
