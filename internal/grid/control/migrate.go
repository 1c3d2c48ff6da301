package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
)

const (
	// DefaultMaxKeyBytes is the largest key that MIGRATE is given unless the user allows more.
	// Both servers serve nobody while it is sent.
	DefaultMaxKeyBytes = 64 << 20
	// A MIGRATE carries up to so many keys or bytes.
	batchKeys, batchBytes = 200, 2 << 20
	// roundSlots are moved key by key between two looks at the whole cluster.
	roundSlots = 8 * server.SlotWidth
)

// move gives the step's slots to its target, from wherever they are now.
func (r *run) move(ctx context.Context, step plan.Step) error {
	for {
		state, to, err := r.groupOf(ctx, step.To)
		if err == nil {
			err = state.Whole()
		}
		if err == nil {
			state, err = r.withTargets(ctx, state)
		}
		if err != nil {
			return err
		}
		if err := state.Movable(); err != nil {
			return errors.Join(err, r.reopen(ctx, state))
		}
		if err := r.regrouped(ctx, state); err != nil {
			return err
		}
		if len(state.Open) > 0 {
			if err := r.finishOpen(ctx, state); err != nil {
				return err
			}
			continue
		}
		owners := state.Owners()
		pending := slices.DeleteFunc(slices.Collect(server.Each(step.Slots)), func(slot int) bool { return owners[slot] == to })
		total := server.Count(step.Slots)
		done := total - len(pending)
		r.progress(int64(done), int64(total))
		if len(pending) == 0 {
			// A job that a dead controller left may yet take slots away. And the next step, or the
			// user's next command, may rely on every server knowing the new owner.
			if waited, err := r.awaitIdle(ctx, state.Groups[to].Primary); err != nil {
				return err
			} else if !waited {
				return r.introduce(ctx, r.answering(state.Members()))
			}
			continue
		}
		from := owners[pending[0]]
		// A job that a dead controller left may yet change what is pending.
		if waited, err := r.awaitIdle(ctx, state.Groups[from].Primary); err != nil {
			return err
		} else if waited {
			continue
		}
		pending = slices.DeleteFunc(pending, func(slot int) bool { return owners[slot] != from })
		moved := func(n int) {
			done += n
			r.progress(int64(done), int64(total))
		}
		if err := r.moveSome(ctx, state, pending, from, to, moved); err != nil {
			return err
		}
	}
}

func (r *run) moveSome(ctx context.Context, state plan.State, slots []int, from, to int, moved func(int)) error {
	source, target := state.Groups[from], state.Groups[to]
	if atomic, err := r.movesAtomically(ctx, source, target); err != nil {
		return err
	} else if atomic {
		return r.moveAtomically(ctx, state, slots, from, to)
	}
	if err := state.AwaitedAgent(); err != nil && len(state.Thirds(from, to)) == 0 {
		return err
	}
	for batch := range slices.Chunk(slots[:min(len(slots), roundSlots)], server.SlotWidth) {
		if err := r.awaitReplicated(ctx, target); err != nil {
			return err
		}
		p := r.passage(state, batch, from, to)
		if err := r.inTransit(ctx, state, []int{from, to}, p.cargo(), func() error {
			return r.moveByKey(ctx, state, p, r.maxKeyBytes())
		}); err != nil {
			return err
		}
		moved(len(batch))
	}
	return nil
}

func (r *run) maxKeyBytes() int64 { return cmp.Or(r.request.MaxKeyBytes, DefaultMaxKeyBytes) }

// finishOpen completes hash slots that were left half moved, by anybody. Going on is the only safe
// way, since the target may have taken writes.
func (r *run) finishOpen(ctx context.Context, state plan.State) error {
	owners := state.Owners()
	var passages []passage
	var groups []int
	for _, open := range state.Open {
		_, to := state.Find(plan.Ref{ID: open.To})
		if to < 0 {
			return refuse("hash slot %d was on its way to a server that has left; mend it with `valkey-cli --cluster fix`", open.Slot)
		}
		from := owners[open.Slot]
		passages, groups = append(passages, r.passage(state, []int{open.Slot}, from, to)), append(groups, from, to)
	}
	return r.inTransit(ctx, state, slices.Compact(slices.Sorted(slices.Values(groups))), cargo{Slots: state.Open}, func() (err error) {
		if err := r.mendAll(ctx, state, state.Open); err != nil {
			return err
		}
		for _, p := range passages {
			if p.From == p.To {
				err = r.closeSlots(ctx, state, p)
			} else {
				err = r.moveByKey(ctx, state, p, math.MaxInt64)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// reopen sends the clients of half-moved slots to the present primary of each one's target.
func (r *run) reopen(ctx context.Context, state plan.State) error {
	if len(state.Open) == 0 {
		return nil
	}
	r.guard.changing.Lock()
	defer r.guard.changing.Unlock()
	return r.mendAll(ctx, state, state.Open)
}

// mendAll passes over the slots whose target does not answer.
func (r *run) mendAll(ctx context.Context, state plan.State, slots []plan.OpenSlot) error {
	owners := state.Owners()
	between := map[[2]int][]int{}
	for _, open := range slots {
		if _, to := state.Find(plan.Ref{ID: open.To}); to >= 0 && owners[open.Slot] >= 0 && to != owners[open.Slot] && state.Groups[to].Primary.Problem == "" {
			ends := [2]int{owners[open.Slot], to}
			between[ends] = append(between[ends], open.Slot)
		}
	}
	for ends, slots := range between {
		if err := r.mend(ctx, r.passage(state, slots, ends[0], ends[1])); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) primaries(state plan.State) []*server.Conn {
	var primaries []plan.Server
	for _, g := range state.Groups {
		primaries = append(primaries, g.Primary)
	}
	return c.answering(primaries)
}

// A keyError is about a key, which it has quoted and keeps out of its text.
type keyError struct {
	error
	key string
}

func (e keyError) Unwrap() error { return e.error }

// moveByKey looks for a key that is too large before it opens the slots, which could then be
// neither finished nor given up.
func (r *run) moveByKey(ctx context.Context, state plan.State, move passage, limit int64) (err error) {
	keys, sizes := make([][]string, len(move.Slots)), make([][]int64, len(move.Slots))
	for i, slot := range move.Slots {
		if keys[i], err = move.From.KeysIn(ctx, slot, papersOf(slot).keys()...); err != nil {
			return err
		}
		if sizes[i], err = keySizes(ctx, move.From, keys[i]); err != nil {
			return err
		}
		if k := slices.IndexFunc(sizes[i], func(size int64) bool { return size > limit }); k >= 0 {
			refusal := refuse("a key in slot %d takes %d MB, and would block both servers while it moves; it stays where it is. "+
				"Make it smaller, or allow it with `siding grid resume --max-key-mb`", slot/server.SlotWidth, (sizes[i][k]+1<<20-1)>>20)
			return keyError{refusal, fmt.Sprintf("%.100q", keys[i][k])}
		}
	}
	if err := r.openSlots(ctx, move); err != nil {
		return err
	}
	for i, slot := range move.Slots {
		if err := r.send(ctx, move, slot, keys[i], sizes[i]); err != nil {
			return err
		}
		// Keys may have been made just before the slot was opened.
		if err := move.Drain(ctx, slot, func(keys []string) error { return r.carry(ctx, move, slot, keys) }, papersOf(slot).keys()...); err != nil {
			return err
		}
	}
	return r.closeSlots(ctx, state, move)
}

func (r *run) send(ctx context.Context, move passage, slot int, keys []string, sizes []int64) error {
	for len(keys) > 0 {
		n, bytes := 1, sizes[0]
		for ; n < min(len(keys), batchKeys) && bytes+sizes[n] <= batchBytes; n++ {
			bytes += sizes[n]
		}
		if err := r.pace(ctx, int64(n)); err != nil {
			return err
		}
		if err := r.carry(ctx, move, slot, keys[:n]); err != nil {
			return err
		}
		keys, sizes = keys[n:], sizes[n:]
	}
	return nil
}

// pace waits until the keys sent so far are within the rate, and counts the next ones.
func (r *run) pace(ctx context.Context, keys int64) error {
	if r.request.Rate == 0 {
		return nil
	}
	if !clock.Sleep(ctx, time.Until(r.paidUntil)) {
		return ctx.Err()
	}
	r.paidUntil = time.Now().Add(time.Duration(keys) * time.Second / time.Duration(r.request.Rate))
	return nil
}
