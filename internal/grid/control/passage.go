package control

import (
	"context"
	"fmt"
	"slices"

	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
)

// A passage is hash slots that move key by key, and the groups at its ends.
type passage struct {
	server.Move
	source, target plan.Group
}

func (r *run) passage(slots []int, source, target plan.Group) passage {
	return passage{server.Move{Slots: slots, From: r.conn(source.Primary.Addr), To: r.conn(target.Primary.Addr)}, source, target}
}

func (p passage) cargo() (c cargo) {
	for _, slot := range p.Slots {
		c.Slots = append(c.Slots, plan.OpenSlot{Slot: slot, To: p.target.Primary.ID})
	}
	return c
}

// replicated reports whether either end can be succeeded, which is what papers are for.
func (p passage) replicated() bool { return len(p.source.Replicas)+len(p.target.Replicas) > 0 }

// openSlots first gives the slots their papers, since no key can be made in one that is migrating.
func (r *run) openSlots(ctx context.Context, p passage) error {
	if p.replicated() {
		if err := issuePapers(ctx, p.Move); err != nil {
			return err
		}
	}
	if err := p.Open(ctx); err != nil {
		return err
	}
	// The next keys to leave overwrite the papers of any that an earlier attempt has sent.
	if err := r.awaitReplicated(ctx, p.target); err != nil {
		return err
	}
	return r.awaitCopies(ctx, p.source)
}

// carry moves keys of one hash slot, and returns once the replicas of both ends know.
func (r *run) carry(ctx context.Context, p passage, slot int, keys []string) error {
	if !p.replicated() {
		return p.Send(ctx, keys)
	}
	if err := papersOf(slot).send(ctx, p.Move, keys); err != nil {
		return err
	}
	if err := r.awaitCopies(ctx, p.target); err != nil {
		return err
	}
	return r.awaitCopies(ctx, p.source)
}

// redeliver leaves each key at exactly one end of slots whose move has been interrupted.
func (p passage) redeliver(ctx context.Context) error {
	if err := p.Import(ctx); err != nil {
		return err
	}
	for _, slot := range p.Slots {
		stale, err := papersOf(slot).reconcile(ctx, p.From, p.To, false)
		if err == nil && len(stale) > 0 {
			err = p.From.Transact(ctx, stale)
		}
		if err != nil {
			return err
		}
		missing, err := papersOf(slot).delivery(ctx, p.From)
		if err == nil && len(missing) > 0 {
			err = p.To.Transact(ctx, missing)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// closeSlots removes the source's papers for good before the target's, or they would pass for undelivered.
func (r *run) closeSlots(ctx context.Context, state plan.State, p passage) error {
	if err := discardPapers(ctx, p.From, p.Slots); err != nil {
		return err
	}
	if err := r.awaitCopies(ctx, p.source); err != nil {
		return err
	}
	if err := p.Close(ctx, r.primaries(state)); err != nil {
		return err
	}
	return discardPapers(ctx, p.To, p.Slots)
}

// awaitCopies waits until the replicas that were in sync have all that their primary has now.
func (r *run) awaitCopies(ctx context.Context, group plan.Group) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return r.conn(group.Primary.Addr).AwaitCopies(ctx, r.answering(linked(group))...)
}

// awaitReplicated is awaitCopies that fails for a group whose replicas are all out of action.
func (r *run) awaitReplicated(ctx context.Context, target plan.Group) error {
	if len(target.Replicas) > 0 && len(linked(target)) == 0 {
		return fmt.Errorf("no replica of %s is in sync, so keys that move there would have one copy; bring one back, or remove them", target.Primary)
	}
	return r.awaitCopies(ctx, target)
}

func linked(group plan.Group) []plan.Server {
	return slices.DeleteFunc(slices.Clone(group.Replicas), func(s plan.Server) bool { return !s.Linked })
}
