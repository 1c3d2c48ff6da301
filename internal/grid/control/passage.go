package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
)

// A passage is hash slots that move key by key, and the groups at its ends.
type passage struct {
	server.Move
	source, target plan.Group
	// others are the groups that a slot can be shut with. See server.Move.Shut.
	others []plan.Group
}

func (r *run) passage(state plan.State, slots []int, from, to int) passage {
	source, target := state.Groups[from], state.Groups[to]
	move := server.Move{Slots: slots, From: r.conn(source.Primary.Addr), To: r.conn(target.Primary.Addr)}
	return passage{move, source, target, state.Thirds(from, to)}
}

// third returns the ID of a primary to shut slots with, or "" if the grid has none.
func (p passage) third() string {
	if len(p.others) == 0 {
		return ""
	}
	return p.others[0].Primary.ID
}

func among(groups []plan.Group, id string) bool {
	_, g := plan.State{Groups: groups}.Find(plan.Ref{ID: id})
	return g >= 0
}

func isShut(state plan.State, open plan.OpenSlot) bool {
	_, to := state.Find(plan.Ref{ID: open.To})
	return among(state.Thirds(state.Owners()[open.Slot], to), open.Via)
}

func (p passage) cargo() (c cargo) {
	for _, slot := range p.Slots {
		c.Slots = append(c.Slots, plan.OpenSlot{Slot: slot, To: p.target.Primary.ID})
	}
	return c
}

// shutsAhead reports whether the source cannot shut a slot in the transaction of a MIGRATE that fails.
// The slot is then shut for each one.
func (p passage) shutsAhead() bool {
	return strings.HasPrefix(p.source.Primary.Version, "Valkey") && len(p.source.Replicas) > 0 && p.third() != ""
}

// openSlots first gives the slots their papers, since no key can be made in one that is migrating.
func (r *run) openSlots(ctx context.Context, p passage) error {
	if err := issuePapers(ctx, p.Move); err != nil {
		return err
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
	p.Slots = []int{slot}
	if err := p.dispatch(ctx, keys); err != nil {
		if server.IsReply(err) {
			mending, cancel := context.WithTimeout(ctx, answerTimeout)
			defer cancel()
			_ = r.mend(mending, p) // Or else the guard does, once the target answers.
		}
		return err
	}
	if err := r.awaitCopies(ctx, p.target); err != nil {
		return err
	}
	return r.awaitCopies(ctx, p.source)
}

// dispatch sends keys of the passage's one slot. If that breaks off, it leaves the slot shut.
func (p passage) dispatch(ctx context.Context, keys []string) error {
	if p.shutsAhead() {
		if err := p.Shut(ctx, p.third()); err != nil {
			return err
		}
	}
	if err := papersOf(p.Slots[0]).send(ctx, p, keys); err != nil || !p.shutsAhead() {
		return err
	}
	return p.Redirect(ctx)
}

// mend opens slots whose move has been interrupted, once each key is at exactly one end. The caller
// holds guard.changing.
func (r *run) mend(ctx context.Context, p passage) error {
	if err := p.Import(ctx); err != nil {
		return err
	}
	view, err := p.From.Nodes(ctx)
	if err != nil {
		return err
	}
	shut := slices.DeleteFunc(slices.Clone(p.Slots), func(slot int) bool { return !among(p.others, view.Myself().Migrating[slot]) })
	if len(shut) > 0 {
		if err := p.HangUp(ctx); err != nil {
			return err
		}
	}
	for _, slot := range shut {
		if err := papersOf(slot).recall(ctx, p.Move); err != nil {
			return err
		}
	}
	// A full target must not keep its clients out. It has the keys that it acknowledged.
	undelivered := p.redeliver(ctx)
	if undelivered != nil && server.Code(undelivered) != "OOM" {
		return undelivered
	}
	if len(shut) > 0 { // Or a successor might have the stale copies, or remove live ones.
		if err := errors.Join(r.awaitCopies(ctx, p.target), r.awaitCopies(ctx, p.source)); err != nil {
			return err
		}
	}
	return errors.Join(explainFull(undelivered), p.Redirect(ctx))
}

// redeliver gives each end what it has missed of the other's.
func (p passage) redeliver(ctx context.Context) (full error) {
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
		if server.Code(err) == "OOM" {
			full = err
		} else if err != nil {
			return err
		}
	}
	return full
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
