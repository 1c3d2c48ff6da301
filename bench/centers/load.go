package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/tidwall/gjson"

	"github.com/sidingdb/siding/bench/internal/clients"
	"github.com/sidingdb/siding/internal/clock"
)

const (
	// readersEach is for each API server and each proxy.
	readersEach = 2
	// thinkTime leaves some of a small machine to the servers.
	thinkTime = 2 * time.Millisecond
)

// An entrance is a way for a client to read from a center.
type entrance struct {
	name string
	read func(*clients.Reader, context.Context, int) (clients.Answer, error)
}

var entrances = []entrance{{"the API", (*clients.Reader).FromAPI}, {"the proxy", (*clients.Reader).FromProxy}}

func (c *center) newReader() *clients.Reader { return clients.NewReader(c.api, c.proxy) }

// served returns how many reads of rows a center's grid has run, by its own count.
func (c *center) served(ctx context.Context) (reads int, err error) {
	stats, err := c.server().Fields(ctx, "INFO", "commandstats")
	for _, command := range []string{"hvals", "hrandfield"} {
		var calls int
		_, _ = fmt.Sscanf(stats["cmdstat_"+command], "calls=%d", &calls) // A command that has not run is not listed.
		reads += calls
	}
	return reads, err
}

// A load is clients that read random keys, and one that updates the database. Its counts may be read
// after stop.
type load struct {
	stop func()

	mu            sync.Mutex
	reads, failed int
	firstFailure  error
	slowest       time.Duration

	writes     int
	writeError error
}

func (r *rig) startLoad(centers []int) *load {
	going, cancel := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	l := &load{stop: func() {
		cancel()
		running.Wait()
	}}
	for _, at := range centers {
		for _, e := range entrances {
			for range readersEach {
				running.Go(func() {
					reader := r.centers[at].newReader()
					defer reader.Close()
					for clock.Sleep(going, thinkTime) {
						began := time.Now()
						_, err := e.read(reader, r.ctx, rand.N(r.keys))
						l.count(time.Since(began), err)
					}
				})
			}
		}
	}
	running.Go(func() { l.writeError = l.write(going, r) })
	return l
}

func (l *load) count(took time.Duration, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reads, l.slowest, l.firstFailure = l.reads+1, max(l.slowest, took), cmp.Or(l.firstFailure, err)
	if err != nil {
		l.failed++
	}
}

// write leaves the key 0 to awaitStream.
func (l *load) write(going context.Context, r *rig) error {
	db, err := pgx.Connect(r.ctx, r.postgres.URL())
	if err != nil {
		return err
	}
	defer db.Close(r.ctx)
	for ; err == nil && clock.Sleep(going, 2*thinkTime); l.writes++ {
		_, err = db.Exec(r.ctx, "UPDATE cards SET balance = balance + 1 WHERE id = $1", 1+rand.N(r.keys-1))
	}
	return err
}

// awaitStream changes a row, and waits until a center's own grid has the change.
func (r *rig) awaitStream(at int) error {
	balance := time.Now().UnixMilli()
	if err := r.postgres.Exec(r.ctx, "UPDATE cards SET balance = $1 WHERE id = 0", balance); err != nil {
		return err
	}
	return r.Await(func() error {
		row, err := r.centers[at].server().Text(r.ctx, "HGET", "cards:0", "0")
		if err == nil && gjson.Get(row, "balance").Int() != balance {
			err = fmt.Errorf("a change has not reached the %s", r.centers[at].name)
		}
		return err
	})
}
