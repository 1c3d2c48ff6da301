package mirror

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/mirror/store"
	"github.com/sidingdb/siding/internal/view"
)

const (
	// MaxKeys is the most keys that one refresh takes.
	MaxKeys = 10_000
	// MaxExplainedRows is the most rows of a key that Explain shows.
	MaxExplainedRows = 10_000
	historyLength    = 100
	// sessionPatience is how long a request waits for a mirror that is held back.
	sessionPatience = 15 * time.Second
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
func (m *Mirror) onView(ctx context.Context, name string, work func(context.Context, *session, *mirrored) error) error {
	if !slices.ContainsFunc(m.config.Views, func(v view.Definition) bool { return v.Name == name }) {
		return fmt.Errorf("there is no view %q", name)
	}
	for {
		var err error
		finished := make(chan bool)
		run := func(lifetime context.Context, s *session) {
			both, cancel := within(ctx, lifetime)
			defer cancel()
			err = work(both, s, s.viewNamed(name))
			_, conflict := errors.AsType[*store.ConflictError](err)
			finished <- err == nil || ctx.Err() != nil || lifetime.Err() == nil && !conflict
		}
		if err := m.submit(ctx, run); err != nil {
			return err
		}
		if <-finished {
			return err
		}
	}
}

func (m *Mirror) submit(ctx context.Context, r request) error {
	for deadline := time.Now().Add(sessionPatience); ; {
		select {
		case m.requests <- r:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(standbyInterval):
		}
		switch s := m.Status(); {
		case s.Phase == Standby:
			return errors.New("this process is standing by; ask the one that follows the source")
		case time.Now().After(deadline):
			return fmt.Errorf("the mirror is %s: %s", s.Phase, s.Reason)
		}
	}
}

// settle waits until every slot of a view is complete.
func (s *session) settle(ctx context.Context, v *mirrored) (standing, error) {
	st, err := s.applier.when(ctx, v, func() bool { return v.settled() || v.table.Problem != "" })
	if err == nil && st.table.Problem != "" {
		err = fmt.Errorf("view %s is stopped: %s", v.definition.Name, st.table.Problem)
	}
	return st, err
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
// any load of the view to end.
func (m *Mirror) Verify(ctx context.Context, name string, repair bool) (result Comparison, err error) {
	err = m.onView(ctx, name, func(ctx context.Context, s *session, v *mirrored) (err error) {
		result, err = s.verify(ctx, v, repair)
		return err
	})
	return result, err
}

// Reload rebuilds a view in place, while it is read and streamed. Once begun, the reload goes on
// even if ctx or the process ends.
func (m *Mirror) Reload(ctx context.Context, name string) error {
	return m.onView(ctx, name, func(ctx context.Context, s *session, v *mirrored) error {
		return s.refill(ctx, v, outdated, reloadAsked, everySlot)
	})
}

// Refresh makes the rows of the given keys, and their pointers, what the source says.
func (m *Mirror) Refresh(ctx context.Context, name string, keys [][]byte) error {
	if len(keys) == 0 || len(keys) > MaxKeys {
		return fmt.Errorf("a refresh takes 1 to %d keys, not %d; to refresh all, reload the view", MaxKeys, len(keys))
	}
	return m.onView(ctx, name, func(ctx context.Context, s *session, v *mirrored) error {
		return s.onceSettled(ctx, v, func(st standing) error {
			set, err := s.withPointers(ctx, st, keys)
			if err != nil {
				return err
			}
			return s.refreshKeys(ctx, v, st, set)
		})
	})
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
		row := Row{Key: append([]byte{}, keys[i]...), Field: f.Name}
		for n, column := range st.table.Lookups {
			row.Lookups = append(row.Lookups, column.ValueIn(f.Value))
			if e, ok := st.keys.pointer(&scratch, &row, n); ok {
				set.suspect(keys[i], e.key, e.field)
			}
		}
		scratch.reset()
	})
}

// Explain shows one key's rows in the source and in the grid, and what last happened to it.
func (m *Mirror) Explain(ctx context.Context, name string, key []byte) (e Explanation, err error) {
	err = m.onView(ctx, name, func(ctx context.Context, s *session, v *mirrored) (err error) {
		e, err = s.explain(ctx, v, key)
		return err
	})
	return e, err
}

func (s *session) explain(ctx context.Context, v *mirrored, key []byte) (Explanation, error) {
	st, err := s.applier.when(ctx, v, func() bool { return true })
	if err != nil {
		return Explanation{}, err
	}
	if st.table.Problem != "" {
		return Explanation{}, fmt.Errorf("view %s is stopped: %s", v.definition.Name, st.table.Problem)
	}
	hash := st.keys.hashOf(&arena{}, key)
	e := Explanation{
		View: v.definition.Name, Key: string(hash), Slot: s.grid.Slot(hash), History: s.journal.history(hash, historyLength),
		Source: map[string]json.RawMessage{}, Grid: map[string]json.RawMessage{},
	}
	tooMany := fmt.Errorf("the key has more than %d rows, too many to show; `siding verify` compares it", MaxExplainedRows)
	err = s.source.Read(ctx, Query{View: v.index, Build: st.table.Build, Keys: [][]byte{key}}, func(r *Row) error {
		if e.Source[string(r.Field)] = bytes.Clone(r.JSON); len(e.Source) > MaxExplainedRows {
			return tooMany
		}
		return nil
	})
	if err != nil {
		return Explanation{}, err
	}
	err = s.grid.Fetch(ctx, []store.Lookup{{Key: hash, Large: true}}, func(_ int, f store.Field) {
		if len(e.Grid) > MaxExplainedRows {
			return
		}
		value := bytes.Clone(f.Value)
		if !json.Valid(value) {
			value, _ = json.Marshal(string(value)) // A string cannot fail.
		}
		e.Grid[string(f.Name)] = value
	})
	if err != nil {
		return Explanation{}, err
	}
	if len(e.Grid) > MaxExplainedRows {
		return Explanation{}, tooMany
	}
	return e, s.applier.do(ctx, func(context.Context) error { e.Complete = v.marks[e.Slot] != incomplete; return nil })
}
