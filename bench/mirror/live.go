package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/programs"
)

const (
	transactionsASecond = 2000
	// The probes are part of those transactions. They start on time whether or not earlier ones have
	// ended, so that a stall counts for as long as it lasts.
	probesASecond = 200
)

// traffic runs one-row transactions for the length of a run, and returns how many it made.
func (b *bench) traffic(ctx context.Context, args ...string) (int, error) {
	pgbench, err := programs.Postgres("pgbench")
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, pgbench, append(args, "-n", "-M", "prepared", "-c", "4", "-T", strconv.Itoa(b.secs), "-f", "-", b.db.URL())...)
	cmd.Stdin = strings.NewReader(fmt.Sprintf("\\set id random(1, %d)\n%s WHERE id = :id;\n", b.rows, change))
	out, err := cmd.CombinedOutput()
	count := regexp.MustCompile(`actually processed: (\d+)`).FindSubmatch(out)
	if err != nil || count == nil {
		return 0, errors.Join(err, fmt.Errorf("pgbench: %s", out))
	}
	return strconv.Atoi(string(count[1]))
}

func (b *bench) latency(ctx context.Context) (table []figures.Figure, err error) {
	for _, s := range b.shapes {
		delays, err := b.delays(ctx, s)
		if err != nil {
			return nil, err
		}
		slices.Sort(delays)
		table = append(table,
			figures.Figure{Name: s.name + ": p50", Unit: "ms", Siding: delays[len(delays)/2], LowerIsBetter: true},
			figures.Figure{Name: s.name + ": p99", Unit: "ms", Siding: delays[len(delays)*99/100], LowerIsBetter: true, Target: 20},
		)
	}
	return table, nil
}

// delays returns the milliseconds from each probe's commit until the grid had its row.
func (b *bench) delays(ctx context.Context, s shape) ([]float64, error) {
	r, err := b.newRig(ctx, s)
	if err != nil {
		return nil, err
	}
	defer r.close()
	if err := r.up(ctx); err != nil {
		return nil, err
	}
	db, err := pgxpool.New(ctx, b.db.URL())
	if err != nil {
		return nil, err
	}
	defer db.Close()

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		_, err := b.traffic(ctx, "-R", strconv.Itoa(transactionsASecond-probesASecond))
		return err
	})
	delays := make([]float64, b.secs*probesASecond)
	first, started := rand.IntN(b.rows), time.Now()
	for i := range delays {
		time.Sleep(time.Until(started.Add(time.Duration(i) * time.Second / probesASecond)))
		group.Go(func() error {
			id, name := (first+i)%b.rows+1, fmt.Sprint("probe ", rand.Uint64())
			var key string
			if err := db.QueryRow(ctx, "UPDATE contacts SET name = $1 WHERE id = $2 RETURNING 'contacts:' || username", name, id).Scan(&key); err != nil {
				return err
			}
			for committed := time.Now(); ; time.Sleep(200 * time.Microsecond) {
				row, err := r.client.Command(ctx, grid.Slot(key), "HGET", key, strconv.Itoa(id))
				if err != nil || bytes.Contains(row, []byte(name)) {
					delays[i] = time.Since(committed).Seconds() * 1000
					return err
				}
			}
		})
	}
	return delays, group.Wait()
}

// rolling compares the rate at which changes get from unthrottled writers into the grid, with the
// rolling check and without. Its period is shortened so that a run has several.
func (b *bench) rolling(ctx context.Context) ([]figures.Figure, error) {
	r, err := b.newRig(ctx, shapes[1])
	if err != nil {
		return nil, err
	}
	defer r.close()
	var speeds [2][]float64
	for range b.rounds {
		for i, setting := range []string{"rolling_period: 1s", "rolling_check: off"} {
			if err := errors.Join(r.configure(setting), r.up(ctx), r.catchUp(ctx)); err != nil {
				return nil, err
			}
			started := time.Now()
			changes, err := b.traffic(ctx)
			if err = errors.Join(err, r.catchUp(ctx)); err != nil {
				return nil, err
			}
			speeds[i] = append(speeds[i], float64(changes)/1000/time.Since(started).Seconds())
			r.stop()
		}
	}
	return []figures.Figure{{
		Name: "lookup: streaming", Unit: changesASecond, Target: 0.9,
		Siding: figures.Median(speeds[0]), Baseline: figures.Median(speeds[1]), Peer: "no rolling check",
	}}, nil
}

// catchUp waits until the running process has applied all that is committed.
func (r *rig) catchUp(ctx context.Context) error {
	if err := r.db.Exec(ctx, change+" WHERE id = 1"); err != nil {
		return err
	}
	end, err := r.logEnd(ctx)
	if err != nil {
		return err
	}
	return r.reach(ctx, end)
}
