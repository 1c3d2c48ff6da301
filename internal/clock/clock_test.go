package clock

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestTicksTurnAtOnceAndRestBetweenTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
		defer cancel()
		var turns []time.Duration
		began := time.Now()
		for range Ticks(ctx, 2*time.Second) {
			turns = append(turns, time.Since(began))
			time.Sleep(time.Second)
		}
		if !slices.Equal(turns, []time.Duration{0, 3 * time.Second, 6 * time.Second}) {
			t.Errorf("turned at %v", turns)
		}
	})
}

func TestBackoffNeverOverflows(t *testing.T) {
	for times, want := range map[int]time.Duration{0: time.Second, 5: 32 * time.Second, 6: time.Minute, 63: time.Minute, 1 << 30: time.Minute} {
		if got := Backoff(time.Second, times, time.Minute); got != want {
			t.Errorf("doubled %d times: got %s, want %s", times, got, want)
		}
	}
}

func TestWithinTakesTheCauseOfTheOther(t *testing.T) {
	lost := errors.New("lost")
	other, end := context.WithCancelCause(t.Context())
	before, release := Within(t.Context(), other)
	defer release()
	end(lost)
	after, release := Within(t.Context(), other)
	defer release()
	if cause := context.Cause(after); !errors.Is(cause, lost) {
		t.Errorf("joined after the end: got %v", cause)
	}
	if <-before.Done(); !errors.Is(context.Cause(before), lost) {
		t.Errorf("joined before the end: got %v", context.Cause(before))
	}
}

func TestAwaitKeepsTheLastRealComplaint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		behind, checks := errors.New("behind"), 0
		err := Await(ctx, time.Second, func() error {
			if checks++; checks < 3 {
				return behind
			}
			cancel()
			return ctx.Err()
		})
		if !errors.Is(err, behind) || !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

func TestUnheardRingsCountAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBell()
		b.Ring()
		b.Ring()
		for _, want := range []time.Duration{0, time.Minute} {
			if began := time.Now(); !b.Wait(t.Context(), time.Minute) || time.Since(began) != want {
				t.Errorf("waited for %s, not %s", time.Since(began), want)
			}
		}
	})
}
