package server

import (
	"context"
	"fmt"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

// AwaitCopies waits until the replicas have all that the primary has now. WAIT would cover only
// what this connection has written.
func (c *Conn) AwaitCopies(ctx context.Context, replicas ...*Conn) error {
	if len(replicas) == 0 {
		return nil
	}
	own, err := c.Fields(ctx, "INFO", "replication")
	if err != nil {
		return err
	}
	for _, replica := range replicas {
		if err := clock.Await(ctx, time.Millisecond, func() error {
			info, err := replica.Fields(ctx, "INFO", "replication")
			if err == nil && (info["master_replid"] != own["master_replid"] || info.Int("slave_repl_offset") < own.Int("master_repl_offset")) {
				err = fmt.Errorf("%s has not caught up with %s", replica.Addr, c.Addr)
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// Streamed reports, from INFO replication, whether a replica has had its primary's data since it
// started. Otherwise its data is of unknown age.
func (f Fields) Streamed() bool {
	return f["master_link_status"] == "up" || f.Int("master_link_down_since_seconds") >= 0 && f["master_sync_in_progress"] == "0"
}
