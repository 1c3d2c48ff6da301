//go:build linux

package main

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/bench/internal/clients"
	"github.com/sidingdb/siding/internal/clock"
)

const (
	writers = 8
	// thinkTime leaves some of a small machine to the servers.
	thinkTime = 2 * time.Millisecond
	warmUp    = time.Second
)

// traffic is clients of the proxy that append unique numbers to lists and never repeat a command,
// and a client of the database that updates the mirrored table.
type traffic struct {
	rig     *rig
	stop    func()
	writers [writers]writer
	dbError error
}

type writer struct {
	*clients.Appender
	pause time.Duration // the longest time between two acknowledgements
}

type tally struct {
	clients.Tally
	pause time.Duration
}

func (r *rig) startTraffic() *traffic {
	ctx, cancel := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	t := &traffic{rig: r, stop: func() {
		cancel()
		running.Wait()
	}}
	for i := range t.writers {
		w := &t.writers[i]
		w.Appender = clients.NewAppender(proxyAddr)
		running.Go(func() { w.write(r.ctx, ctx) })
	}
	running.Go(func() { t.dbError = r.updateRows(ctx) })
	return t
}

// write goes on while going lasts.
func (w *writer) write(ctx, going context.Context) {
	last := time.Now()
	for clock.Sleep(going, thinkTime) {
		if w.Append(ctx) == nil {
			w.pause, last = max(w.pause, time.Since(last)), time.Now()
		}
	}
	w.pause = max(w.pause, time.Since(last))
}

func (r *rig) updateRows(going context.Context) error {
	db, err := pgx.Connect(r.ctx, r.postgres.URL())
	if err != nil {
		return err
	}
	defer db.Close(r.ctx)
	for err == nil && clock.Sleep(going, 2*thinkTime) {
		_, err = db.Exec(r.ctx, `UPDATE contacts SET trips = trips + 1, id_no = 'N' || (random() * 1e9)::int, updated_at = now()
			WHERE id = (SELECT 1 + floor(random() * $1::int)::int)`, r.rows)
	}
	return err
}

// count stops the traffic, and compares the lists with what was acknowledged.
func (t *traffic) count() (c tally, err error) {
	if t.stop(); t.dbError != nil {
		return c, t.dbError
	}
	for _, w := range t.writers {
		if err := w.Count(t.rig.ctx, &c.Tally); err != nil {
			return c, err
		}
		c.pause = max(c.pause, w.pause)
	}
	return c, nil
}
