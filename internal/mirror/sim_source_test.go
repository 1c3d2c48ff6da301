package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/view"
)

// simRow is a row of the simulated table. An empty key or lookup stands for NULL.
type simRow struct {
	id, version, shape int
	key, lookup        string
}

func (r *simRow) row() *Row {
	if r == nil {
		return nil
	}
	orNull := func(s string) []byte {
		if s == "" {
			return nil
		}
		return []byte(s)
	}
	return &Row{
		Key: orNull(r.key), Field: []byte(strconv.Itoa(r.id)), Lookups: [][]byte{orNull(r.lookup)},
		JSON: fmt.Appendf(nil, `{"version":%d,"shape":%d,"tag":%q}`, r.version, r.shape, r.lookup),
	}
}

type simChange struct {
	old, new *simRow
	// lost says why rows changed in a way that the log does not spell out.
	lost string
}

// A simTransaction's commit position is its place in the log, counted from 1.
type simTransaction []simChange

// simSource is a database with one table.
type simSource struct {
	rows map[int]simRow
	// past holds the table as it was a few transactions ago.
	past         []map[int]simRow
	log          []simTransaction
	version      int
	shape, build int
	generation   int
	acknowledged uint64
	delivered    uint64
	gap          string
	holder       *simSession
	// deposeNext has the next process to take the lock fall asleep at once, and lose it.
	deposeNext bool
}

func (s *simSource) end() uint64 { return uint64(len(s.log)) + 1 }

func (s *simSource) commit(t simTransaction) {
	s.log = append(s.log, t)
	s.past = append(s.past[max(0, len(s.past)-8):], maps.Clone(s.rows))
}

// write commits a random transaction. Rows below anchors are never changed.
func (w *world) write() {
	s := &w.source
	var t simTransaction
	for range 1 + w.random.IntN(4) {
		id := anchors + w.random.IntN(30)
		var c simChange
		row, exists := s.rows[id]
		if exists {
			c.old = new(row)
		}
		if !exists || w.random.IntN(3) == 0 {
			row.key = w.pick("", "ann", "bob", "cy", "di", "ed", "big", "big", "big")
		}
		if !exists || w.random.IntN(2) == 0 {
			row.lookup = w.pick("", "x", "y", "z")
		}
		if exists && w.random.IntN(4) == 0 {
			delete(s.rows, id)
		} else {
			if other := anchors + w.random.IntN(30); s.rows[other] == (simRow{}) {
				delete(s.rows, id)
				id = other // The primary key changes.
			}
			s.version++
			row.id, row.version, row.shape = id, s.version, s.shape
			s.rows[id], c.new = row, &row
		}
		t = append(t, c)
	}
	s.commit(t)
}

// update commits a change of one row's lookup value, and returns the value that it had.
func (s *simSource) update(id int, lookup string) string {
	old := s.rows[id]
	row := old
	s.version++
	row.version, row.lookup = s.version, lookup
	s.rows[id] = row
	s.commit(simTransaction{{old: &old, new: &row}})
	return old.lookup
}

// A simSession is one process's hold on the source.
type simSession struct {
	*process
	start Start
}

var errCutOff = errors.New("the connection was cut")

func (p *process) Open(ctx context.Context) (Session, error) {
	session := &simSession{process: p}
	return session, p.step(ctx, func() error {
		s := &p.source
		if s.holder != nil {
			return ErrLocked
		}
		s.holder = session
		session.start = Start{Generation: strconv.Itoa(s.generation), Acknowledged: s.acknowledged, End: s.end(), Gap: s.gap}
		if s.gap = ""; s.deposeNext {
			s.deposeNext = false
			p.depose()
		}
		return nil
	})
}

// depose pauses a process for long enough to lose the lock.
func (p *process) depose() {
	p.pausedUntil, p.source.holder = time.Now().Add(p.upTo(6*time.Second)), nil
}

// query is one exchange with the server that the session was opened on.
func (s *simSession) query(ctx context.Context, f func() error) error {
	return s.step(ctx, func() error {
		if s.start.Generation != strconv.Itoa(s.source.generation) {
			return errCutOff
		}
		return f()
	})
}

func (s *simSession) Start() Start { return s.start }

func (s *simSession) Close() {
	s.locked(func() {
		if s.source.holder == s {
			s.source.holder = nil
		}
	})
}

func (s *simSession) Stream(ctx context.Context, h Handler) error {
	next := s.start.Acknowledged
	if s.sabotage == replayFromDelivered {
		s.locked(func() { next = max(next, s.source.delivered) })
	}
	for {
		var batch []simTransaction
		err := s.step(ctx, func() error {
			if s.source.holder != s {
				return errCutOff
			}
			if !time.Now().Before(s.streamStalledUntil) {
				batch = s.source.log[next-1:]
				batch = batch[:min(len(batch), 1+s.random.IntN(4))]
				s.source.delivered = next + uint64(len(batch))
			}
			return nil
		})
		if err != nil {
			return err
		}
		for _, t := range batch {
			for i, c := range t {
				change := Change{Position: Position{next, uint64(i + 1)}, Old: c.old.row(), New: c.new.row(), Lost: c.lost}
				if c.new != nil {
					change.Shape = uint64(c.new.shape)
				}
				if err := errors.Join(h.Change(&change), s.split(ctx, h)); err != nil {
					return err
				}
			}
			next++
			if err := h.Reached(next); err != nil {
				return err
			}
		}
		if err := h.Idle(); err != nil {
			return err
		}
		if len(batch) == 0 {
			clock.Sleep(ctx, 20*time.Millisecond)
		}
	}
}

// split now and then cuts a transaction, as the intake does with one that is large.
func (s *simSession) split(ctx context.Context, h Handler) error {
	var cut bool
	s.locked(func() { cut = s.random.IntN(6) == 0 })
	if in, ok := h.(*intake); ok && cut {
		return errors.Join(in.handOver(), s.step(ctx, func() error { return nil }))
	}
	return nil
}

func (s *simSession) Acknowledge(ctx context.Context, commit uint64) error {
	return s.step(ctx, func() error {
		if s.source.holder != s {
			return errCutOff
		}
		s.source.acknowledged = max(s.source.acknowledged, commit)
		return nil
	})
}

func (s *simSession) Describe(ctx context.Context) (tables []Table, err error) {
	err = s.step(ctx, func() error {
		tables = []Table{{Lookups: []view.Column{{Name: "tag"}}, Shape: uint64(s.source.shape), Build: uint64(s.source.build)}}
		return nil
	})
	return tables, err
}

func (s *simSession) Marker(ctx context.Context) (marker uint64, err error) {
	err = s.query(ctx, func() error {
		if s.sabotage != noMarker {
			s.source.commit(nil)
			marker = s.source.end()
		}
		return nil
	})
	return marker, err
}

func (s *simSession) Read(ctx context.Context, q Query, emit func(*Row) error) error {
	var snapshot map[int]simRow
	err := s.query(ctx, func() error {
		if q.Build != uint64(s.source.build) {
			return ErrSchemaChanged
		}
		if snapshot = maps.Clone(s.source.rows); s.sabotage == blindSnapshot && len(s.source.past) > 0 {
			snapshot = s.source.past[0]
		}
		return nil
	})
	for _, id := range slices.Sorted(maps.Keys(snapshot)) {
		row := new(snapshot[id]).row()
		wanted := func(key []byte) bool { return same(key, row.Key) }
		if err == nil && (q.Keys == nil || slices.ContainsFunc(q.Keys, wanted)) {
			err = errors.Join(emit(row), s.step(ctx, func() error { return nil }))
		}
	}
	return err
}

func (s *simSession) Log(ctx context.Context) (log Log, err error) {
	err = s.step(ctx, func() error { log.End = s.source.end(); return nil })
	return log, err
}
