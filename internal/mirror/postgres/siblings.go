package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

const (
	// defaultSiblingLimit is how much more log than this follower's another's slot may hold.
	defaultSiblingLimit = 10 << 30
	siblingInterval     = 5 * time.Second
)

// watchSiblings keeps a center that is down from filling the database's disk, where the server has
// no limit of its own: it drops that center's slot, and the center reads its views again on return.
func (s *session) watchSiblings(ctx context.Context) {
	for range clock.Ticks(ctx, siblingInterval) {
		for _, name := range s.source.config.Siblings {
			if err := s.dropIfFarBehind(ctx, name); err != nil && ctx.Err() == nil {
				s.source.log.Warn("cannot limit the log that another follower's slot holds", "follower", name, "error", err)
			}
		}
	}
}

// dropIfFarBehind measures against this session's slot, since a long transaction holds back all alike.
func (s *session) dropIfFarBehind(ctx context.Context, follower string) error {
	var slot string
	err := s.pool.QueryRow(ctx, `
		SELECT coalesce(min(theirs.slot_name::text), '')
		FROM pg_replication_slots theirs, pg_replication_slots ours
		WHERE ours.slot_name = $1 AND theirs.database = ours.database AND theirs.slot_name ~ $2
			AND ours.restart_lsn - theirs.restart_lsn > $3::int8 AND current_setting('max_slot_wal_keep_size') = '-1'`,
		s.slot, slotPattern(publicationName(s.source.config.Product, follower)), s.source.siblingLimit.Load()).Scan(&slot)
	if err != nil || slot == "" {
		return err
	}
	// A follower whose grid is down may still be connected.
	_, err = s.pool.Exec(ctx, "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE slot_name = $1 AND active", slot)
	if err == nil {
		_, err = s.pool.Exec(ctx, "SELECT pg_drop_replication_slot($1)", slot)
	}
	if err != nil {
		return fmt.Errorf("drop replication slot %s: %w", slot, err)
	}
	s.source.log.Warn("dropped the slot of a follower that is far behind; it will read its views again", "follower", follower, "slot", slot)
	return nil
}
