//go:build linux

package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid/server"
)

const (
	writers = 8
	// Each writer goes round so many lists, which spreads it over all groups and many slots.
	lists = 256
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
	prefix       string
	acknowledged []bool // by number
	firstError   error
	pause        time.Duration // the longest time between two acknowledgements
}

// A tally counts writes. Those with errors may or may not have been applied, but never twice.
type tally struct {
	acknowledged, lost, twice, errors int
	firstError                        error
	pause                             time.Duration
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
		w.prefix = "drill:" + rand.Text() + ":"
		running.Go(func() { w.write(r.ctx, ctx) })
	}
	running.Go(func() { t.dbError = r.updateRows(ctx) })
	return t
}

func (w *writer) key(number int) string { return w.prefix + strconv.Itoa(number%lists) }

// write goes on while going lasts. It insists on one list until that takes a write, so that its
// longest pause is that of the slowest group.
func (w *writer) write(ctx, going context.Context) {
	conn := server.NewConn(proxyAddr, server.Auth{})
	defer conn.Close()
	last := time.Now()
	for list := 0; clock.Sleep(going, thinkTime); {
		attempt, cancel := context.WithTimeout(ctx, time.Minute)
		err := conn.Run(attempt, "RPUSH", w.key(list), strconv.Itoa(len(w.acknowledged)))
		cancel()
		w.acknowledged, w.firstError = append(w.acknowledged, err == nil), cmp.Or(w.firstError, err)
		if err == nil {
			w.pause, last = max(w.pause, time.Since(last)), time.Now()
			list++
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
	conn := server.NewConn(proxyAddr, server.Auth{})
	defer conn.Close()
	for _, w := range t.writers {
		applied := make([]int, len(w.acknowledged))
		for list := range lists {
			items, err := conn.Strings(t.rig.ctx, "LRANGE", w.key(list), "0", "-1")
			if err != nil {
				return c, err
			}
			for _, item := range items {
				number, err := strconv.Atoi(item)
				if err != nil || number < 0 || number >= len(applied) {
					return c, fmt.Errorf("%s holds %q, which nobody wrote", w.key(list), item)
				}
				applied[number]++
			}
		}
		for number, times := range applied {
			if !w.acknowledged[number] {
				c.errors++
			} else if c.acknowledged++; times == 0 {
				c.lost++
			}
			c.twice += max(times-1, 0)
		}
		c.pause, c.firstError = max(c.pause, w.pause), cmp.Or(c.firstError, w.firstError)
	}
	return c, nil
}
