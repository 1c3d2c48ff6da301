package mirror

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/sidingdb/siding/internal/view"
)

// A viewBoard shows the state of one view. The board's mutex guards its plain fields.
type viewBoard struct {
	board    *board
	changes  atomic.Uint64
	nullKeys atomic.Int64
	work     atomic.Pointer[meter]

	shown      view.Descriptor
	incomplete int
	// warning comes from the table, and failure from the last pass over it.
	warning, failure string
}

func (v *viewBoard) update(t Table, layout string, incomplete int, why string) {
	b := v.board
	b.mu.Lock()
	defer b.mu.Unlock()
	d := view.Descriptor{Name: v.shown.Name, Layout: layout, Key: t.Key, PrimaryKey: t.PrimaryKey, Lookups: t.Lookups, State: view.Ready}
	if t.Problem != "" {
		d.State, d.Reason = view.Stopped, t.Problem
	} else if incomplete > 0 {
		d.State, d.Reason = view.Loading, why
	}
	if d.State == view.Stopped && (v.shown.State != view.Stopped || d.Reason != v.shown.Reason) {
		b.log.Error("view stopped", "view", d.Name, "reason", d.Reason)
	}
	if t.Warning != "" && t.Warning != v.warning {
		b.log.Warn("view at risk", "view", d.Name, "reason", t.Warning)
	}
	v.shown, v.incomplete, v.warning = d, incomplete, t.Warning
	b.described.Ring()
}

// setFailure shows why a pass failed, until one succeeds.
func (v *viewBoard) setFailure(what string, err error) {
	v.board.mu.Lock()
	defer v.board.mu.Unlock()
	if err == nil {
		v.failure = ""
	} else if failure := "cannot " + what + ": " + err.Error(); failure != v.failure {
		v.failure = failure
		v.board.log.Warn("cannot "+what, "view", v.shown.Name, "error", err)
	}
}

func (v *viewBoard) descriptor() view.Descriptor {
	v.board.mu.Lock()
	defer v.board.mu.Unlock()
	return v.shown
}

func (v *viewBoard) status() ViewStatus {
	s := ViewStatus{
		Name: v.shown.Name, State: v.shown.State, Reason: v.shown.Reason, Warning: cmp.Or(v.failure, v.warning),
		IncompleteSlots: v.incomplete, NullKeys: v.nullKeys.Load(), Changes: v.changes.Load(),
	}
	if m := v.work.Load(); m != nil {
		s.Work = m.progress()
	}
	return s
}

// A meter measures a pass over a whole table.
type meter struct {
	task                    string
	started                 time.Time
	expectedRows, slots     int64
	rowsRead, slotsFinished atomic.Int64
}

func (m *meter) progress() *Progress {
	rows, finished := m.rowsRead.Load(), m.slotsFinished.Load()
	fraction := 0.5 * float64(rows) / float64(max(m.expectedRows, rows)+1)
	if finished > 0 {
		fraction = 0.5 + 0.5*float64(finished)/float64(m.slots)
	}
	return &Progress{Task: m.task, Fraction: fraction, RowsRead: rows, Started: m.started}
}
