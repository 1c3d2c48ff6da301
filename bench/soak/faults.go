//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/sidingdb/siding/bench/internal/netns"
	"github.com/sidingdb/siding/bench/internal/relay"
	"github.com/sidingdb/siding/bench/internal/usage"
)

// runLane makes a lane's faults until the soak's time is over, and returns those that it has made.
func (r *rig) runLane(faults []fault, end time.Time) (made []blow, err error) {
	for _, f := range faults {
		if !f.required && time.Until(end) < f.pause+f.hold {
			break
		}
		if r.Wait(f.pause); r.ctx.Err() != nil {
			return made, context.Cause(r.ctx)
		}
		if err := r.inflict(f); err != nil {
			return made, fmt.Errorf("%s the %s: %w", f.action, f.kind, err)
		}
		made = append(made, f.blow)
	}
	return made, nil
}

// hold lets a fault last.
func (r *rig) hold(f fault, victim string) {
	r.journal.Printf("%s %s for %.1f s", f.action, victim, f.hold.Seconds())
	r.Wait(f.hold)
}

func (r *rig) inflict(f fault) error {
	c := r.centers[f.center]
	switch f.kind {
	case database:
		return r.strike(f, "the database", victim{
			pids: []int{r.postgres.Pid()}, links: []*relay.Link{&r.databaseLink},
			kill: r.postgres.Kill, revive: func() error { return r.postgres.Restart(r.ctx) },
		})
	case broker:
		return r.strike(f, "the broker of the "+c.name, victim{
			pids: []int{c.broker.Pid()}, links: []*relay.Link{&c.brokerLink},
			kill: c.broker.Kill, revive: func() error { return c.broker.Restart(r.ctx) },
		})
	case coordinator:
		return r.strikeCoordinator(f)
	case primary, replica:
		return errors.Join(r.strikeServer(f, c), r.awaitWhole(c))
	case agent:
		return errors.Join(r.strikeProcess(f, c.processes[agent][f.pick%len(c.hosts)]), r.awaitWhole(c))
	}
	among := c.processes[f.kind]
	if f.kind == capture && f.action == kill {
		r.moveCapture()
	} else if f.kind == capture {
		among = slices.Concat(among, r.centers[1-f.center].processes[capture])
	}
	// A standby is struck only if other faults have left no leader.
	return r.strikeProcess(f, among[max(0, slices.IndexFunc(among, (*process).leads))])
}

// A victim is one or more processes, and the ways to harm them.
type victim struct {
	pids   []int
	links  []*relay.Link
	kill   func()
	revive func() error
}

func (r *rig) strike(f fault, name string, v victim) error {
	switch f.action {
	case kill:
		v.kill()
		r.hold(f, name)
		return v.revive()
	case freeze:
		thaw, err := suspend(v.pids, f.kind == database)
		defer thaw()
		r.hold(f, name)
		return err
	}
	for _, link := range v.links {
		defer link.Cut()()
	}
	r.hold(f, name)
	return nil
}

// suspend stops processes. It keeps a handle on each, since an ID may be another's by the time of the thaw.
func suspend(pids []int, withChildren bool) (thaw func(), err error) {
	var stopped []*os.Process
	stop := func(pid int) error {
		p, _ := os.FindProcess(pid) // It never fails on Linux.
		stopped = append(stopped, p)
		return p.Signal(syscall.SIGSTOP)
	}
	for _, pid := range pids {
		if err = errors.Join(err, stop(pid)); withChildren {
			family, _ := usage.Family(pid) // If it has gone, stop has said so.
			for _, child := range family[min(1, len(family)):] {
				_ = stop(child) // It may have just ended.
			}
		}
	}
	return func() {
		for _, p := range stopped {
			_ = p.Signal(syscall.SIGCONT) // A watchdog may have killed it.
			_ = p.Release()
		}
	}, err
}

// strikeCoordinator strikes one member, or two and so the quorum, or all.
func (r *rig) strikeCoordinator(f fault) error {
	size := len(r.members)
	var names []string
	var v victim
	for i := range 1 + f.pick%size {
		at := (f.pick/size + i) % size
		names = append(names, r.members[at].Name)
		v.pids, v.links = append(v.pids, r.Process(r.members[at].Name).Pid()), append(v.links, &r.memberLinks[at])
	}
	v.kill = func() {
		for _, name := range names {
			r.Process(name).End(syscall.SIGKILL)
		}
	}
	v.revive = func() (err error) {
		for _, m := range r.members {
			if slices.Contains(names, m.Name) {
				err = errors.Join(err, r.StartMember(m, r.members))
			}
		}
		return err
	}
	return r.strike(f, fmt.Sprint(names), v)
}

func (r *rig) strikeProcess(f fault, p *process) error {
	// A batch runner that has just been started again may have found no database.
	if err := r.Await(func() error {
		if !p.running() {
			return fmt.Errorf("%s does not run", p.name)
		}
		return nil
	}); err != nil {
		return err
	}
	strike := func() error {
		return r.strike(f, p.name, victim{pids: []int{p.pid()}, links: []*relay.Link{&p.link}, kill: func() { _ = p.end(syscall.SIGKILL) }, revive: p.start})
	}
	if f.action != cut || !r.isolated {
		return strike()
	}
	// A cut that did not last is made again.
	return r.Await(func() error {
		ctx, heal := context.WithCancel(r.ctx)
		healed := make(chan error)
		go func() { healed <- netns.Silence(ctx, p.pid(), p.usesGrid) }()
		err := strike()
		heal()
		if err = errors.Join(err, <-healed); err != nil {
			r.journal.Printf("%s was not cut off throughout: %v", p.name, err)
		}
		return err
	})
}

// usesGrid picks connections with the grids' hosts, except those that an agent makes to its own. So an API
// server or a proxy that is cut off still has its clients.
func (p *process) usesGrid(local, remote net.IP) bool {
	hosts := slices.Concat(p.rig.centers[east].hosts, p.rig.centers[west].hosts)
	return remote.String() != p.host && (slices.Contains(hosts, remote.String()) || slices.Contains(hosts, local.String()))
}

// moveCapture has the capture that may be killed lead, if other faults allow it: the other loses its
// connections while it is frozen.
func (r *rig) moveCapture() {
	from, to := r.centers[r.spared()].processes[capture][0], r.centers[r.mortal()].processes[capture][0]
	if !from.leads() {
		return
	}
	r.journal.Printf("reset the connections of %s", from.name)
	thaw, _ := suspend([]int{from.pid()}, false) // Its end would be noticed elsewhere.
	defer thaw()
	from.link.Reset()
	for limit := time.Now().Add(10 * time.Second); !to.leads() && time.Now().Before(limit); {
		r.Wait(100 * time.Millisecond)
	}
}

// strikeServer leaves it to the agent to bring a server back.
func (r *rig) strikeServer(f fault, c *center) error {
	var s sighting
	// The server may be one that is being removed.
	return r.Await(func() (err error) {
		if s, err = c.grid.choose(f.kind == primary, f.pick); err != nil {
			return err
		}
		name := fmt.Sprintf("the %s %s of the %s", f.kind, s.addr, c.name)
		if f.action == cut {
			host, _, _ := net.SplitHostPort(s.addr)
			heal, err := netns.Partition(host, c.hosts)
			if err != nil {
				return err
			}
			r.hold(f, name)
			return heal()
		}
		var failed error
		return r.strike(f, name, victim{pids: []int{s.pid}, kill: func() { failed = syscall.Kill(s.pid, syscall.SIGKILL) }, revive: func() error { return failed }})
	})
}

// awaitWhole waits until every agent answers and every primary has its replica, and the proxies know it.
func (r *rig) awaitWhole(c *center) error {
	defer r.Wait(2 * time.Second)
	return r.Await(func() error {
		status, err := c.shell().Grid()
		whole := len(status.Groups) >= groups
		for _, host := range status.Hosts {
			whole = whole && host.Problem == ""
		}
		for _, g := range status.Groups {
			if len(g.Slots) > 0 { // Others are being added or removed.
				whole = whole && g.Primary.Problem == "" && len(g.Replicas) == 1 && g.Replicas[0].Linked
			}
		}
		if err == nil && !whole {
			return fmt.Errorf("the %s's grid has not mended: %q", c.name, status.Problems)
		}
		return err
	})
}
