package mirror

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/mirror/spill"
	"github.com/sidingdb/siding/internal/mirror/store"
	"github.com/sidingdb/siding/internal/view"
)

// keepFilled refreshes a view's slots whenever some are not complete. That is how a view is first
// loaded, too.
func (s *session) keepFilled(ctx context.Context, v *mirrored) {
	for pause := (backoff{}); ctx.Err() == nil; {
		st, err := s.applier.when(ctx, v, func() bool { return v.table.Problem == "" && !v.settled() })
		if err != nil {
			return
		}
		task := "reload"
		if st.loading {
			task = "load"
		}
		p := s.newPass(v, st, scope{slots: st.due, listing: s.askListing(v)}, task)
		switch err := p.fill(ctx); {
		case err == nil:
			pause = backoff{}
			v.shown.setFailure("", nil)
			s.log.Info("view is complete", "view", v.definition.Name, "rows", p.meter.rowsRead.Load(), "took", time.Since(p.meter.started).Round(time.Millisecond))
		case ctx.Err() == nil && !interrupted(err):
			v.shown.setFailure(task+" the view", err)
			// The source may have worked long for nothing, and must not do so without a rest.
			clock.Sleep(ctx, min(time.Since(p.meter.started), time.Minute))
			fallthrough
		default:
			pause.wait(ctx)
		}
	}
}

// fill refreshes the slots in scope, and returns once all are marked.
func (p *pass) fill(ctx context.Context) error {
	err := p.refresh(ctx)
	if p.scope.listing.close(); err != nil {
		return err
	}
	return cmp.Or(p.payMarks(ctx, p.view), context.Cause(p.era))
}

// refreshKeys makes the rows of some keys, and their pointers, what the source says.
func (s *session) refreshKeys(ctx context.Context, v *mirrored, st standing, keys keySet) error {
	if err := s.keyRefreshes.take(ctx); err != nil {
		return err
	}
	defer s.keyRefreshes.release()
	if err := s.newPass(v, st, scope{keys: keys}, "").refresh(ctx); err != nil {
		return err
	}
	var scratch arena
	for key := range keys {
		s.journal.note(st.keys.hashOf(&scratch, []byte(key)), refreshed)
	}
	return nil
}

// refresh is the one way in which hashes are mended: each is replaced, between two batches, by what
// the source had at the applier's position.
func (p *pass) refresh(ctx context.Context) error {
	a, marked := p.applier, 0
	var stages []func(context.Context, *piece) error
	if p.keys.shard.shared() && !p.listsFields() {
		stages = append(stages, (&strayFinder{grid: p.grid, keys: p.keys, seed: p.seed}).find)
	}
	write := func(ctx context.Context, pc *piece) error {
		var failure error
		err := a.do(ctx, func(ctx context.Context) error {
			if failure = errors.Join(context.Cause(p.era), p.addToRound(pc)); failure != nil {
				a.discard()
				return nil
			}
			if p.scope.keys != nil {
				return a.send(ctx, a.position, a.position)
			}
			a.finishSlots(p.view, marked, pc.finished, p.scope.slots)
			marked = pc.finished
			if err := a.send(ctx, a.position, a.position); err != nil {
				return err
			}
			p.view.announce()
			return nil
		})
		return errors.Join(err, failure)
	}
	return p.run(ctx, append(stages, write)...)
}

func (p *pass) addToRound(pc *piece) error {
	a := p.applier
	for i := range pc.hashes {
		h := &pc.hashes[i]
		switch {
		case h.partial:
			a.add(h.slot, store.Op{Action: store.Put, Key: h.key, Fields: h.present})
			a.add(h.slot, store.Op{Action: store.Delete, Key: h.key, Fields: h.absent})
		case h.continued || h.unfinished:
			p.stage(h)
		case !h.listed && len(h.present) == 1:
			// Most pointers are such. For one field, HSET costs the server less than RESTORE.
			a.add(h.slot, store.Op{Action: store.Put, Key: h.key, Fields: h.present, Fresh: true})
		default:
			a.add(h.slot, store.Op{Action: store.Replace, Key: h.key, Fields: h.present})
		}
		if h.unfinished && !h.partial {
			continue
		}
		changes, err := p.overlay.Changes(h.slot, h.key)
		if err != nil {
			return err
		}
		for _, c := range changes {
			op := store.Op{Action: store.Put, Key: h.key, Fields: []store.Field{{Name: c.Field, Value: c.Value}}}
			if c.Kind == spill.Absent {
				op.Action = store.Delete
			}
			a.add(h.slot, op)
		}
	}
	return nil
}

// stage builds a large hash under another name, so that readers see the old one or the new one and
// no single call stalls the server.
func (p *pass) stage(h *hash) {
	stage := []byte(view.StagePrefix(p.keys.name) + "{" + p.grid.Tag(h.slot) + "}")
	action := store.Replace
	if h.continued {
		action = store.Put
	}
	p.applier.add(h.slot, store.Op{Action: action, Key: stage, Fields: h.present})
	if !h.unfinished {
		p.applier.add(h.slot, store.Op{Action: store.Adopt, Key: h.key, From: stage})
	}
}

// purge deletes a view that is no longer configured. Left alone, its rows would grow wrong.
func (s *session) purge(ctx context.Context, name string) {
	s.log.Warn("deleting a view that is no longer configured", "view", name)
	strays := strayFinder{grid: s.grid, keys: newKeyspace(name, newShard(s.config.Name, s.config.Shards), nil), seed: maphash.MakeSeed()}
	var doomed piece
	flush := func() error {
		defer func() { doomed.hashes = doomed.hashes[:0]; doomed.arena.reset() }()
		action := store.Replace
		if strays.keys.shard.shared() {
			action = store.Delete
			if err := strays.find(ctx, &doomed); err != nil {
				return err
			}
		}
		return s.applier.do(ctx, func(ctx context.Context) error {
			for _, h := range doomed.hashes {
				s.applier.add(s.grid.Slot(h.key), store.Op{Action: action, Key: h.key, Fields: h.absent})
			}
			return s.applier.send(ctx, Position{}, Position{})
		})
	}
	for pause := (backoff{}); ; {
		err := s.grid.Scan(ctx, view.Prefixes(name), func(key []byte) error {
			if doomed.hashes = append(doomed.hashes, hash{key: doomed.arena.keep(key), listed: true}); len(doomed.hashes) < 2000 {
				return nil
			}
			return flush()
		})
		if err = errors.Join(err, flush()); err == nil {
			err = s.grid.Withdraw(ctx, view.Descriptor{Name: name}.By(s.config.Name, s.config.Shards))
		}
		if ctx.Err() == nil {
			s.board.setTrouble("delete view "+name, err)
		}
		if err == nil || !pause.wait(ctx) {
			return
		}
	}
}
