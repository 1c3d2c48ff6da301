// Package clients has the drills' clients of the API and the proxy, and their accounts of what they wrote.
package clients

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"time"

	"github.com/sidingdb/siding/internal/grid/server"
)

// timeLimit outlasts every fault of a drill.
const timeLimit = time.Minute

// Writes is the account of one client, which numbers its writes from 0 and never repeats one.
type Writes struct {
	acknowledged []bool // by number
	firstError   error
}

// Do makes the next write.
func (w *Writes) Do(ctx context.Context, write func(ctx context.Context, number int) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	err := write(ctx, len(w.acknowledged))
	w.acknowledged, w.firstError = append(w.acknowledged, err == nil), cmp.Or(w.firstError, err)
	return err
}

// A Tally counts writes. Those with errors may or may not have been applied, but never twice.
type Tally struct {
	Acknowledged, Twice, Errors int
	// Lost has the numbers of acknowledged writes that were not applied.
	Lost       []int
	FirstError error
}

// Add counts a client's writes, given the numbers of those that were applied.
func (t *Tally) Add(w *Writes, applied []int) error {
	times := make([]int, len(w.acknowledged))
	for _, number := range applied {
		if number < 0 || number >= len(times) {
			return fmt.Errorf("the write %d was applied, and never made", number)
		}
		times[number]++
	}
	for number, acknowledged := range w.acknowledged {
		if !acknowledged {
			t.Errors++
		} else if t.Acknowledged++; times[number] == 0 {
			t.Lost = append(t.Lost, number)
		}
		t.Twice += max(times[number]-1, 0)
	}
	t.FirstError = cmp.Or(t.FirstError, w.firstError)
	return nil
}

// Err is nil if there were acknowledged writes, and none was lost or applied twice.
func (t *Tally) Err() error {
	if t.Acknowledged == 0 || len(t.Lost) > 0 || t.Twice > 0 {
		return fmt.Errorf("of %d acknowledged writes, %d were lost %v and %d applied twice", t.Acknowledged, len(t.Lost), t.Lost[:min(len(t.Lost), 20)], t.Twice)
	}
	return nil
}

// lists is how many an Appender goes round, which spreads it over all groups and many slots.
const lists = 256

// An Appender is a client of the proxy that appends the numbers of its writes to lists of its own. It
// insists on one list until that takes a write, so its longest pause is that of the slowest group.
type Appender struct {
	writes Writes
	conn   *server.Conn
	prefix string
	list   int
}

// NewAppender returns an Appender that Count closes.
func NewAppender(proxy string) *Appender {
	return &Appender{conn: server.NewConn(proxy, server.Auth{}), prefix: "drill:" + rand.Text() + ":"}
}

func (a *Appender) key(list int) string { return a.prefix + strconv.Itoa(list%lists) }

// Append makes one write.
func (a *Appender) Append(ctx context.Context) error {
	err := a.writes.Do(ctx, func(ctx context.Context, number int) error {
		return a.conn.Run(ctx, "RPUSH", a.key(a.list), strconv.Itoa(number))
	})
	if err == nil {
		a.list++
	}
	return err
}

// Count compares the lists with what was acknowledged. It leaves the tally alone if it fails.
func (a *Appender) Count(ctx context.Context, t *Tally) error {
	defer a.conn.Close()
	var applied []int
	for list := range lists {
		items, err := a.conn.Strings(ctx, "LRANGE", a.key(list), "0", "-1")
		if err != nil {
			return err
		}
		for _, item := range items {
			number, err := strconv.Atoi(item)
			if err != nil {
				return fmt.Errorf("%s holds %q, which nobody wrote", a.key(list), item)
			}
			applied = append(applied, number)
		}
	}
	return t.Add(&a.writes, applied)
}
