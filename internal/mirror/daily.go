package mirror

import (
	"context"
	"errors"
	"time"

	"github.com/sidingdb/siding/internal/clock"
)

// A Window is a time of each day, from and to the given times on the local clock. It may pass
// midnight. One that ends when it begins never opens.
type Window struct{ From, To time.Duration }

// next returns the first opening of the window that has not closed by now.
func (w Window) next(now time.Time) (opens, closes time.Time) {
	at := func(day int, offset time.Duration) time.Time {
		return time.Date(now.Year(), now.Month(), now.Day()+day, 0, 0, int(offset.Seconds()), 0, now.Location())
	}
	for day := -1; ; day++ {
		opens, closes = at(day, w.From), at(day, w.To)
		if w.To < w.From {
			closes = at(day+1, w.To)
		}
		if closes.After(now) {
			return opens, closes
		}
	}
}

// checkDaily checks and repairs every view once in each opening of the window.
func (s *session) checkDaily(ctx context.Context) {
	window := s.config.FullCheck
	// The clock is read afresh each minute, since it may be set or the host may sleep.
	for window.From != window.To && clock.Sleep(ctx, time.Minute) {
		opens, closes := window.next(time.Now())
		if time.Now().Before(opens) {
			continue
		}
		open, cancel := context.WithDeadlineCause(ctx, closes, errors.New("the window closed first; widen it, or run `siding verify`"))
		// The views take turns at going first, in case there is not time for all.
		var due []string
		for i, views := 0, s.config.Views; i < len(views); i++ {
			if name := views[(opens.YearDay()+i)%len(views)].Name; !opens.Equal(s.checked[name]) {
				due = append(due, name)
			}
		}
		for i, name := range due {
			_, err := s.verify(open, s.viewNamed(name), true, Series{ID: opens.String(), Next: due[i+1:]})
			if ctx.Err() != nil {
				break
			}
			if s.checked[name] = opens; err != nil {
				s.board.note(name, "full check failed: "+err.Error())
				s.log.Warn("full check failed", "view", name, "error", err)
			}
		}
		cancel()
	}
}
