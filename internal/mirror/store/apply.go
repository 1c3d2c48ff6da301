package store

import (
	"bytes"
	"context"
	"crypto/sha1"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/view"
)

//go:embed apply.lua
var script string

var scriptName = func() string {
	sum := sha1.Sum([]byte(script))
	return hex.EncodeToString(sum[:])
}()

// The fields of a slot's hash, beside the views' marks.
const (
	stateField      = "state"
	generationField = "generation"
)

// A Field is one entry of a hash.
type Field struct{ Name, Value []byte }

// An Action is what an Op does to its hash.
type Action uint8

// The actions.
const (
	// Put sets the fields.
	Put Action = iota
	// Delete removes the fields.
	Delete
	// Replace leaves the hash with exactly the fields, whose names must differ.
	Replace
	// Adopt replaces the hash by the one named From, which must exist.
	Adopt
)

// An Op changes one hash.
type Op struct {
	Action Action
	Key    []byte
	Fields []Field
	From   []byte
	// Fresh says of a Put that the hash is not expected to exist.
	Fresh bool
}

// A MarkChange sets or removes a view's mark.
type MarkChange struct {
	View   string
	Mark   view.Mark
	Remove bool
}

// A Call changes one hash slot atomically, if its state is Expect, and leaves it in state Next.
// Since a slot already in state Next is left alone, a call is safe to repeat, and one whose two
// states are equal only checks the slot.
type Call struct {
	Slot         int
	Expect, Next []byte
	Ops          []Op
	Marks        []MarkChange
	// Generation is stored unless it is empty.
	Generation string
}

// A ConflictError means that a slot was in neither state of a call.
type ConflictError struct {
	Slot int
	// State is empty if the slot has none.
	State string
}

func (e *ConflictError) Error() string {
	if e.State == "" {
		return fmt.Sprintf("hash slot %d has lost its position", e.Slot)
	}
	return fmt.Sprintf("hash slot %d is not at the position last written", e.Slot)
}

// shipmentSize is how much is encoded before it is sent, so that the servers work on one part of
// the calls while the next is being encoded.
const shipmentSize = 128 << 10

// Apply makes the calls, which must be for different slots, in no particular order. After an error
// any of them may have taken effect, or may yet. One Apply may run at a time.
func (s *Store) Apply(ctx context.Context, calls []Call) error {
	pending := make([]*Call, len(calls))
	for i := range calls {
		pending[i] = &calls[i]
	}
	many, held := bulk(calls), 0
	if !s.writer.Topology().Cluster && bundled(calls) {
		// The script makes the last, after the others, so that a WAIT on its connection covers them all.
		many, held = true, 1
	}
	if many && (s.restores || !dumps(calls)) {
		rest, err := s.transact(ctx, pending[:len(pending)-held])
		if err != nil {
			return err
		}
		pending = append(rest, pending[len(pending)-held:]...)
	}
	err := s.runScript(ctx, pending)
	s.restores = s.restores || many && err == nil && dumps(calls)
	return err
}

// dumps reports whether any of the calls takes a RESTORE.
func dumps(calls []Call) bool {
	return slices.ContainsFunc(calls, func(c Call) bool {
		return slices.ContainsFunc(c.Ops, func(op Op) bool { return op.Action == Replace && dumpable(op.Fields) })
	})
}

func (s *Store) runScript(ctx context.Context, calls []*Call) error {
	var shipping errgroup.Group
	var err error
	for len(calls) > 0 {
		next := newShipment()
		for ; len(calls) > 0 && len(next.out) < shipmentSize; calls = calls[1:] {
			next.add(calls[0], s.slotKeys[calls[0].Slot])
		}
		if next.finish(); len(calls) > 0 {
			shipping.Go(func() error { return s.ship(ctx, next) })
		} else {
			err = s.ship(ctx, next)
		}
	}
	if earlier := shipping.Wait(); earlier != nil {
		return earlier
	}
	return err
}

func (s *Store) ship(ctx context.Context, next *shipment) error {
	defer next.release()
	for {
		if err := s.writer.Do(ctx, next.requests); err != nil {
			return err
		}
		err := next.firstFailure()
		if refusal, ok := errors.AsType[resp.Error](err); !ok || refusal.Code() != "NOSCRIPT" {
			return err
		}
		topology, err := s.writer.Refresh(ctx)
		if err != nil {
			return err
		}
		for _, group := range topology.Groups {
			if _, err := s.writer.CommandAt(ctx, group.Primary, "SCRIPT", "LOAD", script); err != nil {
				return err
			}
		}
	}
}

func (s *shipment) firstFailure() error {
	for i, c := range s.calls {
		reply := s.requests[i].Reply
		if err := reply.Err(); err != nil {
			return fmt.Errorf("the grid refuses writes: %w", err)
		}
		if reply.Kind() != ':' && !bytes.Equal(reply.Bytes(), c.Next) {
			return &ConflictError{Slot: c.Slot, State: string(reply.Bytes())}
		}
	}
	return nil
}
