package mirror

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror/store"
	"github.com/sidingdb/siding/internal/view"
)

const (
	// MaxKeys is the most keys that one refresh takes.
	MaxKeys = 10_000
	// sessionPatience is how long a request waits for a mirror that is held back.
	sessionPatience = 10 * time.Second
)

var reloadAsked = cause{"reload", "a reload was asked for"}

// A request is work that needs a session. It runs under the session's context.
type request func(ctx context.Context, s *session)

// serve starts requests until ctx ends.
func (s *session) serve(ctx context.Context, group *errgroup.Group) {
	for {
		r, err := await(ctx, s.requests)
		if err != nil {
			return
		}
		group.Go(func() error { r(ctx, s); return nil })
	}
}

// onView runs work on a view in the current session, and again in the next if that one ends first.
// It does not wait long for a mirror that is held back.
func onView[T any](ctx context.Context, m *Mirror, name string, work func(context.Context, *session, *mirrored) (T, error)) (none T, _ error) {
	if !slices.ContainsFunc(m.config.Views, func(v view.Definition) bool { return v.Name == name }) {
		return none, fmt.Errorf("there is no view %q", name)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		result T
		err    error
		again  bool
	}
	outcomes := make(chan outcome, 1)
	run := func(lifetime context.Context, s *session) {
		both, cancel := clock.Within(ctx, lifetime)
		defer cancel()
		result, err := work(both, s, s.viewNamed(name))
		_, conflict := errors.AsType[*store.ConflictError](err)
		outcomes <- outcome{result, err, err != nil && (conflict || lifetime.Err() != nil)}
	}
	for requests := m.requests; ; {
		select {
		case requests <- run:
			requests = nil
		case o := <-outcomes:
			if !o.again {
				return o.result, o.err
			}
			requests = m.requests
		case <-ctx.Done():
			return none, context.Cause(ctx)
		case <-time.After(time.Second):
			if err := m.board.obstacle(sessionPatience); err != nil {
				return none, err
			}
		}
	}
}

// settle waits until every slot of a view is complete.
func (s *session) settle(ctx context.Context, v *mirrored) (standing, error) {
	st, err := s.applier.when(ctx, v, func() bool { return v.settled() || v.table.Problem != "" })
	if err != nil {
		return st, err
	}
	return st, st.stopped()
}

// stopped returns why the view is stopped, if it is.
func (st *standing) stopped() error {
	if st.table.Problem == "" {
		return nil
	}
	return fmt.Errorf("view %s is stopped: %s", st.keys.name, st.table.Problem)
}

// onceSettled runs work on a complete view, and again if the view has to be rebuilt meanwhile.
func (s *session) onceSettled(ctx context.Context, v *mirrored, work func(standing) error) error {
	for pause := (backoff{}); ; pause.wait(ctx) {
		st, err := s.settle(ctx, v)
		if err != nil {
			return err
		}
		if err := work(st); !interrupted(err) {
			return err
		}
	}
}

// refill has slots rebuilt, and waits for that.
func (s *session) refill(ctx context.Context, v *mirrored, to mark, why cause, chosen func(slot int) bool) error {
	err := s.applier.do(ctx, func(ctx context.Context) error { return s.applier.degrade(ctx, v, to, why, chosen) })
	if err == nil {
		_, err = s.settle(ctx, v)
	}
	return err
}

// Verify compares a whole view with its table and, if asked, mends what differs. It first waits for
// any load of the view to end. A series makes the checks of several views faster.
func (m *Mirror) Verify(ctx context.Context, name string, repair bool, series Series) (Comparison, error) {
	return onView(ctx, m, name, func(ctx context.Context, s *session, v *mirrored) (Comparison, error) {
		return s.verify(ctx, v, repair, series)
	})
}

// Reload rebuilds a view in place, while it is read and streamed. Once begun, the reload goes on
// even if ctx or the process ends.
func (m *Mirror) Reload(ctx context.Context, name string) error {
	_, err := onView(ctx, m, name, func(ctx context.Context, s *session, v *mirrored) (struct{}, error) {
		return struct{}{}, s.refill(ctx, v, outdated, reloadAsked, everySlot)
	})
	return err
}

// Refresh makes the rows of the given keys, and their pointers, what the source says.
func (m *Mirror) Refresh(ctx context.Context, name string, keys [][]byte) error {
	if len(keys) == 0 || len(keys) > MaxKeys {
		return fmt.Errorf("a refresh takes 1 to %d keys, not %d; to refresh all, reload the view", MaxKeys, len(keys))
	}
	_, err := onView(ctx, m, name, func(ctx context.Context, s *session, v *mirrored) (struct{}, error) {
		return struct{}{}, s.onceSettled(ctx, v, func(st standing) error {
			set, err := s.withPointers(ctx, st, keys)
			if err != nil {
				return err
			}
			return s.refreshKeys(ctx, v, st, set)
		})
	})
	return err
}

// withPointers returns the keys, each with the pointers that its rows in the grid imply. If those
// rows are wrong, so may the pointers be.
func (s *session) withPointers(ctx context.Context, st standing, keys [][]byte) (keySet, error) {
	set, lookups := keySet{}, make([]store.Lookup, len(keys))
	var names, scratch arena
	for i, key := range keys {
		set.add(key)
		lookups[i] = store.Lookup{Key: st.keys.hashOf(&names, key), Large: true}
	}
	if len(st.table.Lookups) == 0 {
		return set, nil
	}
	return set, s.grid.Fetch(ctx, lookups, func(i int, f store.Field) {
		field, own := bytes.CutPrefix(f.Name, st.keys.shard.prefix)
		if !own {
			return
		}
		row := Row{Key: append([]byte{}, keys[i]...), Field: field}
		for n, column := range st.table.Lookups {
			row.Lookups = append(row.Lookups, column.ValueIn(f.Value))
			if e, ok := st.keys.pointer(&scratch, &row, n); ok {
				set.suspect(keys[i], e.key, e.field)
			}
		}
		scratch.reset()
	})
}
