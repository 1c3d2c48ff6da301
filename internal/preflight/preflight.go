// Package preflight checks whether the sources, the grids, the queue and this host can carry a
// configuration, and says how to mend what cannot.
package preflight

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/config"
	"github.com/sidingdb/siding/internal/mirror/database"
	"github.com/sidingdb/siding/internal/node"
)

// restartPatience is how long a silent source, or a locked table, may keep a restart from serving.
const restartPatience = 5 * time.Second

// All makes every check, and changes nothing.
func All(ctx context.Context, c *config.Config) (Findings, error) {
	followers, err := newFollowers(c, false, nil)
	if err != nil {
		return nil, err
	}
	followers.check(ctx)
	ofGrids, rooms := checkGrids(ctx, c)
	sizes := followers.measure(ctx, c)
	return slices.Concat(followers.findings(c), sizes.checkShards(c), ofGrids, checkQueue(ctx, c), sizes.checkRoom(ctx, c, rooms)), ctx.Err()
}

// Start prepares the sources if asked, and returns the failures that keep the roles from starting.
//
// A first start is strict, since a person is watching. Once the system has run, a restart must not
// turn a partial failure into a whole one: a source that is away, or one view's fault, is left to
// the mirror, which waits or stops that view alone.
func Start(ctx context.Context, o node.Options, restart bool) (failures Findings, err error) {
	c := o.Config
	var sources followers
	// With a queue, only capture need reach the sources.
	if slices.Contains(o.Roles, node.CaptureRole) || !c.Queued() {
		if sources, err = newFollowers(c, o.Prepare, o.Log); err != nil {
			return nil, err
		}
	}
	checking := ctx
	if restart {
		var cancel context.CancelFunc
		checking, cancel = context.WithTimeout(ctx, restartPatience)
		defer cancel()
	}
	if sources.check(checking); ctx.Err() != nil {
		return nil, ctx.Err()
	}
	for _, f := range sources {
		f.found = slices.DeleteFunc(f.found, func(found database.Finding) bool { return o.Prepare && found.Preparable })
	}
	if restart || sources.haveRun(ctx) {
		return judgeRestart(c, sources, o.Log), nil
	}
	for _, f := range sources {
		if f.err != nil {
			return nil, f.err
		}
	}

	sizes := sources.measure(ctx, c)
	all := slices.Concat(sources.findings(c), sizes.checkShards(c), checkQueue(ctx, c))
	var ofGrids Findings
	var rooms map[string]*gridRoom
	if slices.Contains(o.Roles, node.MirrorRole) {
		ofGrids, rooms = checkGrids(ctx, c)
	}
	for _, f := range ofGrids {
		if f.Level == database.Failed && f.Center != "" && f.Center != c.Home {
			f.Level = database.Warning // No center waits for another.
		}
		all = append(all, f)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if failures := all.At(database.Failed); len(failures) > 0 {
		return failures, nil
	}
	// Sizes are estimates, which must not have the last word.
	logFindings(o.Log, append(all, sizes.checkRoom(ctx, c, rooms)...))
	for i := 0; i < len(sources) && o.Prepare && err == nil; i++ {
		err = sources[i].source.Prepare(ctx)
	}
	return nil, err
}

// judgeRestart refuses only if every source answers, and none can be followed at all. The mirror
// prepares tables as it goes, so that a busy one holds up no other.
func judgeRestart(c *config.Config, sources followers, log *slog.Logger) (failures Findings) {
	hopeless := len(sources) > 0
	for _, f := range sources {
		if f.err != nil {
			log.Warn("starting without the source", "source", f.Source, "error", f.err)
			f.found = nil
		}
		hopeless = hopeless && slices.ContainsFunc(f.found.At(database.Failed), func(found database.Finding) bool { return found.View == "" && !found.Precaution })
	}
	if hopeless {
		return sources.findings(c).At(database.Failed)
	}
	logFindings(log, sources.findings(c))
	return nil
}

// haveRun reports whether the followers have run before, perhaps on another host. Those that answer
// speak for those that do not.
func (fs followers) haveRun(ctx context.Context) (have bool) {
	for _, f := range fs {
		if f.err != nil {
			continue
		}
		slot, err := f.source.Slot(ctx)
		if have = err == nil && slot.Name != ""; !have {
			break
		}
	}
	return have
}
