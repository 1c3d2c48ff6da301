package store

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/stack"
)

func TestSlotsMoveUnderTheStore(t *testing.T) {
	s, servers := open(t, stack.GridConfig{Groups: 2, Replicas: 1})
	ctx, key := t.Context(), "{"+grid.Tag(0)+"}"
	first, second := servers.Servers()[0], servers.Servers()[2]
	var op Op
	for i := range 5000 {
		op.Fields = append(op.Fields, Field{[]byte(strconv.Itoa(i)), []byte("v")})
	}
	err := errors.Join(s.Apply(ctx, call(key, "", "a", op)), servers.MoveSlot(ctx, 0, second))
	if ok, waitErr := s.WaitForReplicas(ctx, 10*time.Second); !ok || err != nil || waitErr != nil {
		t.Fatalf("the replicas were not vouched for after a move: %v, %v", err, waitErr)
	}

	var moveErr error
	moved := false
	err = s.Fetch(ctx, []Lookup{{Key: []byte(key), Large: true}}, func(int, Field) {
		if !moved {
			moved, moveErr = true, servers.MoveSlot(ctx, 0, first)
		}
	})
	if moveErr != nil || !errors.Is(err, errOtherServer) {
		t.Fatalf("a hash that moved between pages gave %v, %v", err, moveErr)
	}
}
