package mirror

import (
	"context"
	"time"
)

// misfortune makes one thing go wrong.
func (w *world) misfortune(ctx context.Context) {
	s, group := &w.source, w.random.IntN(simGroups)
	leader := 0
	if s.holder != nil && s.holder.process == w.processes[1] {
		leader = 1
	}
	p := w.processes[leader]
	ask := func(request func() error) { w.running.Go(func() { _ = request() }) }
	all := []struct {
		kind faults
		do   func()
	}{
		{crashes, func() { p.kill(); w.start(ctx, leader) }},
		{crashes, p.depose},
		{crashes, func() { s.holder, s.deposeNext = nil, true }},
		{crashes, w.flipAndCut},
		{crashes, func() { s.holder = nil }},
		{delays, func() { w.streamStalledUntil = time.Now().Add(w.upTo(3 * time.Second)) }},
		{requests, func() { ask(func() error { return p.mirror.Reload(ctx, "v") }) }},
		{requests, func() {
			ask(func() error { return p.mirror.Refresh(ctx, "v", [][]byte{[]byte("big"), []byte("ann")}) })
		}},
		{requests, func() { ask(func() error { _, err := p.mirror.Verify(ctx, "v", true, Series{}); return err }) }},
		{failovers, func() { w.failOver(group) }},
		{failovers, func() { w.replicas.copyGroup(&w.grid, group) }},
		{losses, func() { w.backup.copyGroup(&w.grid, group) }},
		{losses, func() { w.restore(&w.backup, group) }},
		{losses, func() { w.restore(&simData{}, group); w.backup.copyGroup(&w.grid, group) }},
		{losses, func() { w.dropRows(); s.generation, s.holder = s.generation+1, nil }},
		{losses, func() { s.commit(nil); s.acknowledged, s.holder, s.gap = s.end(), nil, "the bookmark was lost" }},
		{losses, func() { w.write(); w.write(); s.acknowledged, s.holder = s.end(), nil }},
		{alterations, func() { clear(s.rows); s.build++; s.commit(simTransaction{{lost: "truncated"}}) }},
		{alterations, func() { w.dropRows(); s.commit(simTransaction{{lost: "deleted without the old rows"}}) }},
		{alterations, func() {
			// Only the stream shows this one, and only when it is over.
			w.streamStalledUntil = time.Now().Add(time.Second)
			w.alter(1)
			w.later(time.Second/2, func() { w.alter(-1) })
		}},
		{alterations, func() { w.alter(1); w.later(3*time.Second, func() { w.alter(-1) }) }},
		{alterations, func() { w.dropRows(); s.build += 100 }},
		{tampering, w.tamper},
	}
	for {
		if m := all[w.random.IntN(len(all))]; w.faults&m.kind != 0 {
			m.do()
			return
		}
	}
}

// flipAndCut gives a row another lookup value and the first again, and has both replayed. A replay
// that stops between the two must not take the row's pointer away.
func (w *world) flipAndCut() {
	s := &w.source
	id := w.random.IntN(anchors)
	if _, exists := s.rows[id]; exists {
		s.update(id, s.update(id, "q"))
	}
	w.later(100*time.Millisecond, func() { s.holder = nil })
}

// dropRows deletes rows with no event.
func (w *world) dropRows() {
	for range 10 {
		delete(w.source.rows, anchors+w.random.IntN(30))
	}
}

func (w *world) restore(from *simData, group int) {
	before := w.grid
	w.grid.copyGroup(from, group)
	for slot := range w.grid {
		if w.sabotage == marksOutliveData && before[slot].Marks != nil {
			w.grid[slot].Marks = before[slot].Marks
		}
	}
	w.replicas.copyGroup(&w.grid, group)
}

// alter changes the shape of every row with no event. Undone, it leaves no trace in the catalog.
func (w *world) alter(by int) {
	s := &w.source
	s.shape, s.build = s.shape+by, s.build+by*10000
	for id, row := range s.rows {
		row.shape = s.shape
		s.rows[id] = row
	}
}

func (w *world) tamper() {
	key := w.pick("v:ann", "v:big", "v:nobody", "siding:by:v:tag:x", "siding:by:v:tag:none", "siding:null:v:3")
	hashes := w.grid[simSlotOf(key)].hashes
	if w.random.IntN(2) == 0 {
		delete(hashes, key)
	} else {
		hashes.put(key, w.pick("7", "8", "99", "3:ann7", "main:7", "3:annmain:7"), "wrong")
	}
}
