package traffic

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/view"
)

const (
	reportPeriod = time.Second
	// silentAfter is how old a report may be while its process counts as running and in reach.
	silentAfter = 4 * time.Second
	// forgetAfter is how long a silent process stays in the list.
	forgetAfter = 10 * time.Minute
)

// The scripts stamp and age reports by the grid's clock, so that the hosts' clocks need not agree.
const (
	scriptClock = `local t = redis.call('TIME') local now = t[1] * 1000 + math.floor(t[2] / 1000) `
	leaveScript = scriptClock + `redis.call('HSET', KEYS[1], ARGV[1], string.format('%.0f ', now) .. ARGV[2])
return redis.call('PEXPIRE', KEYS[1], ARGV[3])`
	gatherScript = scriptClock + `local all, found = redis.call('HGETALL', KEYS[1]), {}
for i = 1, #all, 2 do
	local at, text = string.match(all[i + 1], '^(%d+) (.*)')
	if at and now - at < tonumber(ARGV[1]) then
		found[#found + 1] = {all[i], now - at, text}
	else
		redis.call('HDEL', KEYS[1], all[i])
	end
end
return found`
)

var forgetMillis = strconv.FormatInt(forgetAfter.Milliseconds(), 10)

// A report is what a process that serves reads leaves in every grid. It is not in the coordinator,
// because it is needed most when that has no quorum.
type report struct {
	Host    string   `json:"host"`
	PID     int      `json:"pid"`
	Home    string   `json:"home"`
	Roles   []string `json:"roles"`
	Version int64    `json:"version"`
	// Seconds is the time over which Recent was counted.
	Seconds float64                 `json:"seconds"`
	Centers map[string]centerReport `json:"centers"`

	age time.Duration
}

type centerReport struct {
	Share  int    `json:"share"`
	Reads  uint64 `json:"reads"`
	Errors uint64 `json:"errors"`
	// Recent counts answered reads by their bucket of latency.
	Recent       map[uint8]uint64 `json:"recent,omitempty"`
	RecentErrors uint64           `json:"recent_errors,omitempty"`
}

// reportsKey names a hash with the time and the text of each process's latest report.
func reportsKey(product string) string { return view.Reserved + "readers:" + product }

func (r *Router) ownReport() report {
	// The plan is read second, so that it is no older than the version that vouches for it.
	setting, _ := r.inForce()
	plan := r.Plan()
	then, now := r.meters.window()
	host, _ := os.Hostname() // It is only shown.
	own := report{
		Host: host, PID: os.Getpid(), Home: r.names[r.config.Home], Roles: r.config.Roles,
		Version: setting.Version, Seconds: now.at.Sub(then.at).Seconds(), Centers: map[string]centerReport{},
	}
	for i, name := range r.names {
		before, t := &then.tallies[i], &now.tallies[i]
		c := centerReport{Share: plan.Share(i), Reads: t.reads(), Errors: t.failed, Recent: map[uint8]uint64{}, RecentErrors: t.failed - before.failed}
		for bucket := range uint8(buckets) {
			if n := t.answered[bucket] - before.answered[bucket]; n > 0 {
				c.Recent[bucket] = n
			}
		}
		own.Centers[name] = c
	}
	return own
}

func (r *Router) report(ctx context.Context, c *Center) error {
	return r.within(ctx, func(ctx context.Context) error {
		key := reportsKey(r.config.Product)
		text, err := coord.Encode(r.ownReport())
		if err == nil {
			_, err = c.Client.Command(ctx, grid.Slot(key), "EVAL", leaveScript, "1", key, r.config.Reader, string(text), forgetMillis)
		}
		if err != nil {
			return fmt.Errorf("write %s: %w", key, err)
		}
		return nil
	})
}

// withdraw removes this process's report. If it fails, the process is listed as silent for a while.
func (r *Router) withdraw(ctx context.Context, c *Center) {
	if r.config.Reader == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, min(r.config.Timeout, reportPeriod))
	defer cancel()
	key := reportsKey(r.config.Product)
	_, _ = c.Client.Command(ctx, grid.Slot(key), "HDEL", key, r.config.Reader)
}

// eachInReach calls do for all centers at once, and counts those where it succeeds. It waits for
// unreachable ones, in which the group that matters may still answer, only if no other is left.
func (r *Router) eachInReach(do func(*Center) error) (succeeded int, err error) {
	var mu sync.Mutex
	plan := r.Plan()
	for _, reachable := range []bool{true, false} {
		var calls sync.WaitGroup
		for i, c := range r.centers {
			if (plan.Health(i).State != Unreachable) != reachable {
				continue
			}
			calls.Go(func() {
				failure := do(c)
				mu.Lock()
				defer mu.Unlock()
				if failure != nil {
					err = fmt.Errorf("center %s: %w", c.Name, failure)
				} else {
					succeeded++
				}
			})
		}
		if calls.Wait(); succeeded > 0 {
			break
		}
	}
	return succeeded, err
}

// gather returns the latest report of each process.
func (r *Router) gather(ctx context.Context) map[string]report {
	var mu sync.Mutex
	reports := map[string]report{}
	// With no grid in reach there are none, and the centers' states say why.
	_, _ = r.eachInReach(func(c *Center) error {
		return r.within(ctx, func(ctx context.Context) error {
			key := reportsKey(r.config.Product)
			reply, err := c.Client.Command(ctx, grid.Slot(key), "EVAL", gatherScript, "1", key, forgetMillis)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			for entry := range reply.Elements() {
				name := string(entry.Index(0).Bytes())
				found, err := coord.Decode[report](coord.Entry{Value: entry.Index(2).Bytes(), Version: 1})
				if err != nil { // Its process runs another version, and is listed as not having confirmed.
					found = report{Host: name, Version: -1}
				}
				found.age = time.Duration(entry.Index(1).Int()) * time.Millisecond
				if other, known := reports[name]; !known || found.age < other.age {
					reports[name] = found
				}
			}
			return nil
		})
	})
	return reports
}
