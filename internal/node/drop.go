package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/traffic"
)

// abandonedPause is the time between attempts to drop a follower that the configuration no longer has.
const abandonedPause = 10 * time.Second

// DropMirror removes all that the mirror keeps for the configuration's own centers in the sources, the
// queue, the grids and the data directory, and returns the number of keys. If only names a source,
// just that one's bookmarks and queues go. It calls confirm first, unless a running process rules it
// out anyway.
func DropMirror(ctx context.Context, c *config.Config, only string, confirm func() error, log *slog.Logger) (keys int64, err error) {
	dir := DataDir(c.DataDir)
	release, err := dir.Lock(RoleNames())
	if errors.Is(err, ErrBusy) {
		return 0, fmt.Errorf("siding up is running on %s; stop it, and any standby, first", dir)
	} else if err != nil {
		return 0, err
	}
	defer release()
	last, err := dir.lastStart(c)
	if err != nil {
		return 0, err
	}
	if err := confirm(); err != nil {
		return 0, err
	}
	sources, centers := c.SourceNames(), c.OwnCenters()
	if only != "" {
		sources = []string{only}
	}
	everyCenter := len(centers) == len(c.Centers)
	doomed := func(f config.Follower) bool {
		return slices.Contains(sources, f.Source) && (everyCenter || slices.Contains(centers, f.Center))
	}

	// The sources go first: they alone know of a process on another host, and their slots do harm
	// for as long as they stay.
	var left error
	for _, f := range last.with(c).Followers {
		if !doomed(f) {
			continue
		}
		switch err := dropFollower(ctx, c, f, log); {
		case errors.Is(err, mirror.ErrLocked):
			return 0, errors.New("siding up is running elsewhere on this source; stop it, and any standby, first")
		case errors.Is(err, database.ErrRemains):
			// The keys must go all the same: without the slot they would be served and never renewed.
			left = errors.Join(left, fmt.Errorf("the keys are gone; %w", err))
		case err != nil:
			return 0, err
		}
	}
	if c.Queued() {
		if err := dropQueues(ctx, c, sources, centers); err != nil {
			return 0, err
		}
	}
	if only == "" {
		if keys, err = dropKeys(ctx, c, log); err != nil {
			return keys, fmt.Errorf("the slot is gone, but not the keys; run this again: %w", err)
		}
	}
	return keys, errors.Join(left, os.RemoveAll(dir.path(spillDir)), dir.forget(last, doomed))
}

func dropFollower(ctx context.Context, c *config.Config, f config.Follower, log *slog.Logger) error {
	source, err := Source(c, f, false, log)
	if err != nil {
		return err
	}
	return source.Drop(ctx)
}

func dropKeys(ctx context.Context, c *config.Config, log *slog.Logger) (keys int64, err error) {
	for _, center := range c.OwnCenters() {
		err := withGrid(ctx, c.At(center), log, func(options grid.Options) error {
			ofViews, err := mirror.Drop(ctx, options, c.Product)
			if keys += ofViews; err != nil {
				return err
			}
			ofTraffic, err := traffic.Drop(ctx, options, c.Product)
			keys += ofTraffic
			return err
		})
		if err != nil {
			return keys, err
		}
	}
	return keys, nil
}

// dropAbandoned drops the followers that an earlier configuration had, for a center that has gone or
// from before a queue came or went. Their slots would fill the source's disk. One that still runs
// on another host keeps its lock, and so its slot.
func (n *Node) dropAbandoned(ctx context.Context) {
	record, current := n.lastStart.with(n.config), n.config.Followers(n.config.CenterNames())
	for _, f := range slices.Clone(record.Followers) {
		for !slices.Contains(current, f) {
			err := dropFollower(ctx, n.config, f, n.log)
			if err == nil || errors.Is(err, database.ErrRemains) {
				err = errors.Join(err, n.dir.forget(record, func(other config.Follower) bool { return other == f }))
				n.log.Warn("dropped a follower that is no longer configured", "follower", f.Name(), "left", err)
				break
			}
			n.log.Warn("cannot drop a follower that is no longer configured", "follower", f.Name(), "error", err)
			if !clock.Sleep(ctx, abandonedPause) {
				return
			}
		}
	}
}
