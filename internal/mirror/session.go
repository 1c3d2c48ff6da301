package mirror

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror/store"
	"github.com/sidingdb/siding/internal/view"
)

const (
	// queryLimit bounds a short exchange with the source or the grid.
	queryLimit = 20 * time.Second
	// tablePasses is how many whole tables are read at once. More than one keeps a small view from
	// waiting hours behind a large one; each takes a connection and its own buffers.
	tablePasses = 3
)

// A session follows the source from one claim of the grid until something fails.
type session struct {
	*Mirror
	source  Session
	grid    gridStore
	applier *applier
	// lifetime ends with the session.
	lifetime context.Context

	tablePasses permits
	// One full check and one refresh of keys run at a time.
	fullChecks, keyRefreshes permits
	// walking is held by whoever pays marks.
	walking  permits
	reserved reservations
	// eviction and rival are the last known reasons for which the grid can hold no view.
	eviction, rival string
	// published holds the descriptors last written.
	published []view.Descriptor
}

// follow runs one session.
func (m *Mirror) follow(ctx context.Context) error {
	connecting, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	grid, err := m.connect(connecting)
	if err != nil {
		return gridError{fmt.Errorf("connect to the grid: %w", err)}
	}
	defer grid.Close()
	source, err := m.openSource(ctx)
	if err != nil {
		return err
	}
	defer source.Close()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	s := m.newSession(ctx, source, grid)
	defer s.reserved.cancel()
	directory, err := s.enlist(ctx)
	if err != nil {
		return err
	}
	s.rival = s.rivalry(directory)
	tables, err := s.describe(ctx)
	if err != nil {
		return err
	}
	for i, v := range s.applier.views {
		v.setTable(tables[i])
	}
	retired, err := s.claim(ctx, directory)
	if err != nil {
		return fmt.Errorf("take over the grid: %w", err)
	}
	m.board.begin(source.Start().Acknowledged)

	group.Go(func() error { return s.applier.run(ctx) })
	group.Go(func() error { return fmt.Errorf("stream changes: %w", source.Stream(ctx, s.applier.intake)) })
	chores := []func(context.Context){s.watchTables, s.watchLog, s.acknowledge, s.announce, s.publish, s.checkRolling, s.checkDaily}
	for _, v := range s.applier.views {
		chores = append(chores, func(ctx context.Context) { s.keepFilled(ctx, v) })
	}
	for _, name := range retired {
		chores = append(chores, func(ctx context.Context) { s.purge(ctx, name) })
	}
	for _, chore := range chores {
		group.Go(func() error { chore(ctx); return nil })
	}
	s.serve(ctx, group)
	return group.Wait()
}

func (m *Mirror) newSession(ctx context.Context, source Session, grid gridStore) *session {
	from := source.Start().Acknowledged
	period := max(sweepPeriod, time.Duration(len(m.config.Shards))*sweepShare)
	a := &applier{
		writer:     writer{grid: grid, board: m.board, slots: make([]trackedSlot, grid.Slots()), calls: make([]store.Call, 0, grid.Slots())},
		intake:     newIntake(ctx, from),
		journal:    m.journal,
		tasks:      make(chan task),
		rowLimit:   m.rowLimit,
		batch:      batch{bySlot: make([]int, grid.Slots())},
		position:   Position{Commit: from},
		reached:    from,
		sweep:      sweep{period: period, safe: from, checkpoints: make(chan uint64, 1), replicaWait: firstReplicaWait},
		progressed: clock.NewBell(),
		suspicious: clock.NewBell(),
		degraded:   m.noteRebuild,
	}
	a.applied.Store(&view.Applied{Commit: from})
	for i, definition := range m.config.Views {
		v := &mirrored{
			index:      i,
			definition: definition,
			shard:      newShard(m.config.Name, m.config.Shards),
			shown:      m.board.views[i],
			sample:     newSample(m.config.RollingShare, len(m.config.Views)),
			marks:      make([]mark, grid.Slots()),
			owed:       make([]bool, grid.Slots()),
			changed:    make(chan struct{}),
		}
		v.era, v.endEra = context.WithCancelCause(ctx)
		a.views = append(a.views, v)
	}
	return &session{
		published: make([]view.Descriptor, len(m.config.Views)),
		Mirror:    m, source: source, grid: grid, applier: a, lifetime: ctx,
		tablePasses: make(permits, tablePasses), fullChecks: make(permits, 1), keyRefreshes: make(permits, 1),
		walking: make(permits, 1),
	}
}

func (m *Mirror) noteRebuild(v *mirrored, slots int, why cause) {
	name := v.definition.Name
	m.metrics.rebuilds.WithLabelValues(name, why.label).Inc()
	if v.table.Problem != "" {
		m.board.note(name, "stopped: "+why.text)
		return
	}
	m.board.note(name, fmt.Sprintf("filling %d of %d slots: %s", slots, len(v.marks), why.text))
	if why == firstLoad || why == reloadAsked {
		m.log.Info("loading", "view", name, "cause", why.label)
	} else {
		m.log.Warn("rebuilding", "view", name, "slots", slots, "cause", why.label, "reason", why.text)
	}
}

func (s *session) viewNamed(name string) *mirrored {
	for _, v := range s.applier.views {
		if v.definition.Name == name {
			return v
		}
	}
	return nil
}
