package monitor

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sidingdb/siding/batch"
	"github.com/sidingdb/siding/internal/admin"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/coord"
	"github.com/sidingdb/siding/internal/grid/control"
	"github.com/sidingdb/siding/internal/grid/plan"
)

const (
	// serversPerInterval slows the looks at a large grid, whose cost grows as the square of its size.
	serversPerInterval = 24
	// A database that is slow to list its jobs is left alone for databaseRest times as long, up to longestRest.
	databaseRest = 50
	longestRest  = 20 * time.Second
)

// gather starts a task for each source of facts.
func (m *Monitor) gather(ctx context.Context, tasks *sync.WaitGroup) {
	o := m.options
	poll := func(pause time.Duration, ask func(context.Context)) {
		tasks.Go(func() {
			for range clock.Ticks(ctx, pause) {
				asking, cancel := context.WithTimeout(ctx, askTimeout)
				ask(asking)
				cancel()
			}
		})
	}
	poll(interval, func(ctx context.Context) {
		if machine, err := o.Machine(ctx, admin.None{}); err == nil {
			m.learn(func(f *facts) { f.local = &machine })
		}
	})
	for addr, client := range o.Agents {
		poll(interval, func(ctx context.Context) {
			machine, err := GetMachine.Call(ctx, client, admin.None{})
			m.learn(func(f *facts) { f.agents[addr] = answer{machine, err} })
		})
	}
	poll(2*interval, m.askPeers)
	if o.Traffic != nil {
		poll(interval, func(ctx context.Context) {
			if status, err := o.Traffic(ctx); err == nil {
				m.learn(func(f *facts) { f.traffic = &status })
			}
		})
	}
	for name, list := range o.Jobs {
		last := Database{Name: name}
		var due time.Time
		poll(2*interval, func(ctx context.Context) {
			started := time.Now()
			if started.Before(due) {
				return
			}
			jobs, err := list(ctx)
			last, due = last.after(jobs, err, time.Now()), started.Add(min(databaseRest*time.Since(started), longestRest))
			m.learn(func(f *facts) { f.databases[name] = last })
		})
	}
	for _, c := range o.Centers {
		tasks.Go(func() { m.watchCenter(ctx, c) })
	}
	tasks.Go(func() { m.followCoordinator(ctx) })
	if o.Directory != nil {
		tasks.Go(func() { m.followDirectory(ctx) })
	}
}

// askPeers asks the other consoles in the registry about their hosts.
func (m *Monitor) askPeers(ctx context.Context) {
	var members []coord.Member
	m.learn(func(f *facts) { members = f.members })
	hostname, _ := os.Hostname() // As in the registry.
	machines := make([]Machine, len(members))
	var asking sync.WaitGroup
	for i, member := range members {
		if client := m.options.Peer(member); client != nil && (member.Host != hostname || member.PID != os.Getpid()) {
			// One that does not answer is still shown, from the registry.
			asking.Go(func() { machines[i], _ = GetMachine.Call(ctx, client, admin.None{}) })
		}
	}
	asking.Wait()
	m.learn(func(f *facts) { f.peers = slices.DeleteFunc(machines, func(m Machine) bool { return m.Dir == "" }) })
}

func (m *Monitor) watchCenter(ctx context.Context, o CenterOptions) {
	var watcher *control.Watcher
	look := func() (control.Sight, error) {
		if watcher == nil {
			g, err := o.Grid()
			if err != nil {
				return control.Sight{}, err
			}
			watcher = g.Watch()
		}
		return watcher.Look(ctx)
	}
	var last Center
	for more := true; more; more = clock.Sleep(ctx, interval*time.Duration(min(1+len(last.Info)/serversPerInterval, 3))) {
		sight, err := look()
		// By name, so that a group keeps its number and its colour while slots move.
		slices.SortFunc(sight.Groups, func(a, b plan.Group) int { return cmp.Compare(GroupName(a), GroupName(b)) })
		next := Center{Seen: true, Sight: sight, Operation: last.Operation, rates: commandRates(last.Sight, sight)}
		if err != nil {
			next.Problem = err.Error()
		}
		// A coordinator that hangs must not hold up the news of a server.
		asking, cancel := context.WithTimeout(ctx, interval/2)
		if op, err := o.Operation(asking); err == nil && op.ID != "" {
			next.Operation = &op
		}
		cancel()
		last = next
		m.learn(func(f *facts) { f.centers[o.Name] = next })
	}
	if watcher != nil {
		watcher.Close()
	}
}

func commandRates(before, after control.Sight) map[string]float64 {
	const counter = "total_commands_processed"
	rates := map[string]float64{}
	for addr, info := range after.Info {
		if earlier := before.Info[addr].Int(counter); earlier > 0 && info.Int(counter) >= earlier {
			rates[addr] = float64(info.Int(counter)-earlier) / after.Time.Sub(before.Time).Seconds()
		}
	}
	return rates
}

// after returns what is known of a database after an attempt to list its jobs.
func (d Database) after(jobs []batch.Status, err error, now time.Time) Database {
	if err != nil {
		return Database{Name: d.Name, Problem: err.Error(), moved: d.moved}
	}
	next := Database{Name: d.Name, Jobs: jobs, moved: map[string]progress{}}
	for _, job := range jobs {
		// Planning, indexes and the final check take as long as they take, and a job may have hours.
		offHours := slices.ContainsFunc(job.Runners, batch.Runner.OffHours)
		if job.State != batch.Running || job.Rows.Pending == 0 || offHours {
			continue
		}
		last, known := d.moved[job.Name]
		if !known || last.pending != job.Rows.Pending {
			last = progress{job.Rows.Pending, now}
		}
		next.moved[job.Name] = last
	}
	return next
}
