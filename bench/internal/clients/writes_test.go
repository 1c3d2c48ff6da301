package clients

import (
	"context"
	"errors"
	"io"
	"testing"
)

func TestATallyFindsWritesThatWereLostDoubledOrInvented(t *testing.T) {
	var w Writes
	for _, outcome := range []error{nil, io.EOF, nil} {
		_ = w.Do(t.Context(), func(context.Context, int) error { return outcome })
	}
	for name, c := range map[string]struct {
		applied []int
		sound   bool
	}{
		"all applied":              {[]int{2, 1, 0}, true},
		"the failed one is absent": {[]int{0, 2}, true},
		"lost":                     {[]int{0, 1}, false},
		"twice":                    {[]int{0, 2, 2}, false},
		"the failed one twice":     {[]int{0, 1, 1, 2}, false},
		"invented":                 {[]int{0, 2, 3}, false},
	} {
		var tally Tally
		if err := errors.Join(tally.Add(&w, c.applied), tally.Err()); (err == nil) != c.sound {
			t.Errorf("%s: %v", name, err)
		}
	}
	if new(Tally).Err() == nil {
		t.Error("a tally of nothing passes")
	}
}

func TestOnlyACardsOwnRowIsARightAnswer(t *testing.T) {
	for answer, right := range map[string]bool{`[{"id":7}]`: true, `[]`: false, `[{"id":8}]`: false, `[{"id":7},{"id":7}]`: false} {
		if _, err := onlyRow(7, answer); errors.Is(err, ErrWrong) == right {
			t.Errorf("%s: %v", answer, err)
		}
	}
}
