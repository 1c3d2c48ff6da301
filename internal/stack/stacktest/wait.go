package stacktest

import (
	"errors"
	"testing"
	"time"
)

// patience bounds a wait. It is generous because tests share busy machines.
const patience = 3 * time.Minute

// Eventually waits until check succeeds, and fails the test with its last error if it never does.
// It looks less and less often, since some checks are dear.
func Eventually(tb testing.TB, check func() error) {
	tb.Helper()
	for began := time.Now(); ; {
		err := check()
		if err == nil {
			return
		}
		if time.Since(began) > patience {
			tb.Fatal("gave up waiting:", err)
		}
		time.Sleep(min(2*time.Millisecond+time.Since(began)/20, 100*time.Millisecond))
	}
}

// Await is Eventually for a condition, which what describes.
func Await(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	Eventually(tb, func() error {
		if !holds() {
			return errors.New(what)
		}
		return nil
	})
}
