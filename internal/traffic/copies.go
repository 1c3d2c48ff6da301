package traffic

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/google/renameio/v2"

	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/view"
)

const (
	coordinatorKey = "traffic"
	// keptSettings is how many settings a grid keeps, for the audit log to catch up with.
	keptSettings = 32
)

// settingsKey names a sorted set of the latest settings, scored by their versions. Adding to it
// can undo nothing, so any process may, at any time.
func settingsKey(product string) string { return view.Reserved + "traffic:" + product }

// correspond exchanges settings with a center's grid, and leaves this process's reports there.
func (r *Router) correspond(ctx context.Context, c *Center) {
	var reported time.Time
	var confirmed int64
	for warned := false; ; {
		err := r.exchangeSettings(ctx, c)
		setting, current := r.inForce()
		if r.config.Reader != "" && (setting.Version != confirmed || time.Since(reported) >= reportPeriod) {
			reportErr := r.report(ctx, c)
			if err = errors.Join(err, reportErr); reportErr == nil {
				reported, confirmed = time.Now(), setting.Version
			}
		}
		// The probes report a grid that is away.
		worthSaying := err != nil && !errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil
		if worthSaying && !warned {
			r.config.Log.Warn("cannot share the traffic setting through a grid", "center", c.Name, "error", err)
		}
		warned = worthSaying
		select {
		case <-time.After(pollPeriod):
		case <-current.Done():
		case <-ctx.Done():
			r.withdraw(context.WithoutCancel(ctx), c)
			return
		}
	}
}

// exchangeSettings leaves this process and a center's grid with the later of their settings.
func (r *Router) exchangeSettings(ctx context.Context, c *Center) error {
	own, _ := r.inForce()
	found, err := r.settingsIn(ctx, c, own.Version)
	if len(found) > 0 && found[len(found)-1].compare(own) >= 0 {
		r.adopt(found[len(found)-1])
		return err
	}
	if own.Version == 0 || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return errors.Join(err, r.putIn(ctx, c, own))
}

// settingsIn returns the readable settings of a grid from a version on, in order, even with an error.
func (r *Router) settingsIn(ctx context.Context, c *Center, from int64) (found []Setting, err error) {
	err = r.within(ctx, func(ctx context.Context) error {
		key := settingsKey(r.config.Product)
		reply, err := c.Client.Command(ctx, grid.Slot(key), "ZRANGE", key, strconv.FormatInt(from, 10), "+inf", "BYSCORE")
		if err != nil {
			return fmt.Errorf("read %s: %w", key, err)
		}
		for member := range reply.Elements() {
			if s, unreadable := decodeSetting(key, member.Bytes()); unreadable != nil {
				err = unreadable
			} else {
				found = append(found, s)
			}
		}
		return err
	})
	return found, err
}

func (r *Router) putIn(ctx context.Context, c *Center, s Setting) error {
	return r.within(ctx, func(ctx context.Context) error {
		key := settingsKey(r.config.Product)
		_, err := c.Client.Command(ctx, grid.Slot(key), "ZADD", key, strconv.FormatInt(s.Version, 10), string(s.encode()))
		if err == nil {
			_, err = c.Client.Command(ctx, grid.Slot(key), "ZREMRANGEBYRANK", key, "0", strconv.Itoa(-keptSettings-1))
		}
		if err != nil {
			return fmt.Errorf("write %s: %w", key, err)
		}
		return nil
	})
}

// followCoordinator leaves the warning about a coordinator that is away to the registry.
func (r *Router) followCoordinator(ctx context.Context) {
	coord.Keep(ctx, r.config.Coordinator, func(ctx context.Context, s coord.Session) error {
		for ctx.Err() == nil {
			own, current := r.inForce()
			stored, version, err := r.record(ctx, s, own)
			if err != nil {
				return err
			}
			r.adopt(stored)
			watching, stop := context.WithCancel(ctx)
			unhook := context.AfterFunc(current, stop)
			_, err = s.Watch(watching, coordinatorKey, version)
			unhook()
			if stop(); err != nil && current.Err() == nil {
				return err
			}
		}
		return nil
	}, func(error) {})
}

func readCoordinator(ctx context.Context, s coord.Session) (stored Setting, version int64, err error) {
	entry, err := s.Get(ctx, coordinatorKey)
	if err == nil && entry.Version != 0 {
		stored, err = decodeSetting("the coordinator", entry.Value)
	}
	return stored, entry.Version, err
}

// record gives the coordinator a setting unless it has that or a later one, and returns what it then
// has. The one process whose write succeeds also writes the audit log.
func (r *Router) record(ctx context.Context, s coord.Session, own Setting) (stored Setting, version int64, err error) {
	for {
		if stored, version, err = readCoordinator(ctx, s); err != nil || stored.compare(own) >= 0 {
			return stored, version, err
		}
		if version, err = s.CompareAndSet(ctx, coordinatorKey, own.encode(), version); err == nil {
			r.audit(ctx, s, append(r.settingsBetween(ctx, stored, own), own))
			return own, version, nil
		} else if !errors.Is(err, coord.ErrConflict) {
			return stored, version, err
		}
	}
}

// settingsBetween returns those that came and went while the coordinator was away.
func (r *Router) settingsBetween(ctx context.Context, first, last Setting) (missed []Setting) {
	for i, c := range r.centers {
		if r.Plan().Health(i).State != Unreachable {
			found, _ := r.settingsIn(ctx, c, first.Version) // The other grids have them too.
			missed = append(missed, found...)
		}
	}
	missed = slices.DeleteFunc(missed, func(s Setting) bool { return s.compare(first) <= 0 || s.compare(last) >= 0 })
	slices.SortFunc(missed, Setting.compare)
	return slices.CompactFunc(missed, func(a, b Setting) bool { return a.compare(b) == 0 })
}

func (r *Router) audit(ctx context.Context, s coord.Session, settings []Setting) {
	// The caller may be nearly out of time, and no other process will write these lines.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), coord.LeaseTTL)
	defer cancel()
	for _, setting := range settings {
		if err := coord.Record(ctx, s, setting.By, setting.event()); err != nil {
			r.config.Log.Warn("cannot write the audit log", "event", setting.event(), "by", setting.By, "error", err)
		}
	}
}

// readFile does not refuse the start over a damaged file, since the other copies mend it.
func (r *Router) readFile() Setting {
	var s Setting
	text, err := os.ReadFile(r.config.File)
	if err == nil {
		s, err = decodeSetting(r.config.File, text)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.config.Log.Warn("taking the traffic setting from the grids and the coordinator alone", "error", err)
	}
	return s
}

// keepFile writes apart from adopt, so that a slow disk delays no switch.
func (r *Router) keepFile(ctx context.Context) {
	for {
		last := ctx.Err() != nil
		s, current := r.inForce()
		if s.Version != 0 {
			if err := renameio.WriteFile(r.config.File, s.encode(), 0o600); err != nil {
				r.config.Log.Warn("cannot keep the traffic setting on disk", "error", err)
			}
		}
		select {
		case <-current.Done():
		case <-ctx.Done():
		}
		if last || current.Err() == nil {
			return
		}
	}
}
