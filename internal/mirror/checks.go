package mirror

import (
	"context"
	"errors"
	"fmt"
)

// interrupted reports whether a pass failed only because its view has to be rebuilt.
func interrupted(err error) bool {
	return errors.Is(err, errSuperseded) || errors.Is(err, ErrSchemaChanged)
}

// conclude reports a comparison and, if asked, repairs what it found.
func (s *session) conclude(ctx context.Context, c *comparison, check string, repair bool) error {
	r := &c.result
	if r.Differing == 0 {
		if check == "full" {
			s.board.note(r.View, fmt.Sprintf("full check: %d rows, no differences", r.SourceRows))
			s.log.Info("full check found no differences", "view", r.View, "rows", r.SourceRows)
		}
		return nil
	}
	s.board.note(r.View, fmt.Sprintf("%s check: %d of %d keys differ", check, r.Differing, c.hashes))
	s.log.Warn("the grid differs from the source", "view", r.View, "check", check, "keys", r.Differing, "repairing", repair)
	if !repair {
		return nil
	}
	if err := c.repair(ctx); err != nil {
		return err
	}
	r.Repaired = true
	s.board.note(r.View, fmt.Sprintf("repaired %d keys", r.Differing))
	return nil
}

// verify runs the full check of one view, once it is complete.
func (s *session) verify(ctx context.Context, v *mirrored, repair bool, series Series) (Comparison, error) {
	var result Comparison
	err := s.onceSettled(ctx, v, func(st standing) error {
		if err := s.fullChecks.take(ctx); err != nil {
			return err
		}
		defer s.fullChecks.release()
		names := s.listingInSeries(v, series)
		c, err := s.compare(ctx, v, st, scope{listing: names}, "full")
		names.close()
		if err != nil {
			return err
		}
		err = s.conclude(ctx, c, "full", repair)
		result = c.result
		return err
	})
	return result, err
}
