package batch

import (
	"bytes"
	"context"
	"database/sql"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/batch/internal/dialect"
	"github.com/sidingdb/siding/batch/internal/keyset"
)

// A keySource calls visit with each key of some kind.
type keySource func(ctx context.Context, visit func(key []byte)) error

// tableKeys gives the keys of the table's rows, or of its eligible ones.
func (t *task) tableKeys(eligibleOnly bool) keySource {
	return func(ctx context.Context, visit func([]byte)) error {
		return t.scan(ctx, eligibleOnly, func(key []byte, _ dialect.Addr) error {
			visit(key)
			return nil
		})
	}
}

// The keys that the plan covers, and those that have been processed, each chunk's with their number. A
// row that was missing or ineligible at its turn is in neither.
const (
	coveredKeys = `SELECT c.chunk, planned - ineligible - missing, row_keys
		FROM @chunks c LEFT JOIN @chunk_keys k ON k.job = c.job AND k.chunk = c.chunk WHERE c.job = ?`
	processedKeys = coveredKeys + " AND state = 'done'"
)

// storedKeys fails if keys have been deleted. Their rows would look like later ones, and be processed twice.
func (t *task) storedKeys(query string) keySource {
	return func(ctx context.Context, visit func([]byte)) error {
		return t.db.on(t.db.pool).each(ctx, query, []any{t.Name}, func(rows *sql.Rows) error {
			var chunk, count int64
			var keys sql.RawBytes
			if err := rows.Scan(&chunk, &count, &keys); err != nil {
				return err
			}
			for line := range bytes.Lines(keys) {
				visit(line[:len(line)-1])
				count--
			}
			if count != 0 {
				return invalidf("the keys of chunk %d have been deleted from the control tables, so processed rows cannot be told from later ones; "+
					"restore the keys, or run a new job whose `where` leaves the processed rows out", chunk)
			}
			return nil
		})
	}
}

// subtract calls visit with the hash of each key of a that b lacks.
func subtract(ctx context.Context, space keyset.Space, a, b keySource, visit func(hash uint64)) error {
	var sets []*keyset.Set
	for range 2 {
		set, err := space.NewSet()
		if err != nil {
			return err
		}
		defer set.Close()
		sets = append(sets, set)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a(ctx, sets[0].Add) })
	group.Go(func() error { return b(ctx, sets[1].Add) })
	if err := group.Wait(); err != nil {
		return err
	}
	return sets[0].Without(sets[1], visit)
}

// countLater counts the eligible rows that the plan does not cover.
func (t *task) countLater(ctx context.Context, planned int64) (later int64, err error) {
	err = subtract(ctx, keyset.NewSpace(planned), t.tableKeys(true), t.storedKeys(coveredKeys), func(uint64) { later++ })
	return later, err
}

// catchUp plans the eligible rows that the plan does not cover. The session must have the job's lock.
func (r *run) catchUp(ctx context.Context, s *dialect.Session, j jobRow) error {
	r.board.enter(phasePlanning)
	space := keyset.NewSpace(j.planned.Int64)
	var later []uint64
	if err := subtract(ctx, space, r.tableKeys(true), r.storedKeys(coveredKeys), func(hash uint64) { later = append(later, hash) }); err != nil {
		return err
	}
	if len(later) == 0 {
		return r.db.on(s).exec(ctx, "UPDATE @jobs SET later = 0 WHERE job = ? AND later IS NOT NULL", r.Name)
	}
	if !r.options.TrustKeys {
		if err := r.checkNoneDeparted(ctx, space); err != nil {
			return err
		}
	}
	slices.Sort(later)
	return r.plan(ctx, s, j, func(key []byte) bool {
		_, found := slices.BinarySearch(later, space.Hash(key))
		return found
	})
}

// checkNoneDeparted refuses to catch up if a later row could be a processed one under a new key.
func (r *run) checkNoneDeparted(ctx context.Context, space keyset.Space) error {
	const shown = 5
	var departed int64
	var some []uint64
	err := subtract(ctx, space, r.storedKeys(processedKeys), r.tableKeys(false), func(hash uint64) {
		if departed++; len(some) < shown {
			some = append(some, hash)
		}
	})
	if err != nil || departed == 0 {
		return err
	}
	var keys []string
	err = r.storedKeys(processedKeys)(ctx, func(key []byte) {
		if slices.Contains(some, space.Hash(key)) {
			keys = append(keys, keyOf(string(key)).String())
		}
	})
	if err != nil {
		return err
	}
	return invalidf("processed rows have since vanished or changed key (%d, such as %s). One that has a new key looks like a later row, "+
		"and would be processed twice. If they were deleted, or `where` leaves processed rows out, add --trust-keys", departed, strings.Join(keys, ", "))
}
