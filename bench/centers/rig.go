package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/bench/internal/relay"
	"github.com/sidingdb/siding/bench/internal/site"
	"github.com/sidingdb/siding/internal/stack"
)

const (
	east, west = 0, 1
	schema     = `
CREATE TABLE cards (id bigint PRIMARY KEY, holder text, balance bigint);
INSERT INTO cards SELECT i, md5(i::text), 0 FROM generate_series(0, %d) i`
	// Checks are off, so that nothing mends a fault of the mirror before it is counted.
	configuration = `data_dir: %s
coordinator: etcd://%s
sources: {main: %q}
views: {cards: {}}
mirror: {rolling_check: off, full_check: off}
api: {listen: %q}
proxy: {listen: %q}
console: {listen: "127.0.0.1:0"}
centers:
%s`
)

// A center is a grid, a broker, members of the coordinator, and one process with all of Siding's roles.
type center struct {
	name       string
	api, proxy string
	grid       *stack.Grid
	broker     *stack.RabbitMQ
	members    []site.Member
}

func (c *center) server() *stack.Server { return c.grid.Servers()[0] }

// A rig is two centers. The east has two of the coordinator's three members, and is on the database's
// side of the link.
type rig struct {
	settings
	*site.Site
	ctx      context.Context
	postgres *stack.Postgres
	members  []site.Member
	centers  [2]center
	link     relay.Link
	figures  []figures.Figure
}

func (r *rig) start() (err error) {
	if r.members, err = r.NewCoordinator(3); err != nil {
		return err
	}
	if r.postgres, err = stack.StartPostgres(r.ctx, stack.PostgresConfig{}); err != nil {
		return err
	}
	r.Defer(r.postgres.Close)
	if err := errors.Join(r.postgres.Exec(r.ctx, fmt.Sprintf(schema, r.keys-1)), r.build(east, "east", r.members[:2]), r.build(west, "west", r.members[2:])); err != nil {
		return err
	}
	return errors.Join(r.configure(east), r.configure(west), r.startProcesses(east), r.startProcesses(west))
}

// build starts a center's servers, and finds addresses for its processes.
func (r *rig) build(at int, name string, members []site.Member) (err error) {
	c := &r.centers[at]
	c.name, c.members = name, members
	if err := r.Reserve(&c.api, &c.proxy); err != nil {
		return err
	}
	if c.grid, err = stack.StartGrid(r.ctx, stack.GridConfig{}); err != nil {
		return err
	}
	if r.Defer(c.grid.Close); r.queue {
		if c.broker, err = stack.StartRabbitMQ(r.ctx, stack.RabbitMQConfig{}); err != nil {
			return err
		}
		r.Defer(c.broker.Close)
	}
	return nil
}

// configure writes a center's file, in which all that is in the other center lies over the link.
func (r *rig) configure(home int) error {
	var errs []error
	seen := func(at int, addr string) string {
		if at == home {
			return addr
		}
		near, err := relay.To(r.ctx, addr, &r.link)
		errs = append(errs, err)
		return near
	}
	var members []string
	var centers strings.Builder
	for at, c := range r.centers {
		for _, m := range c.members {
			members = append(members, seen(at, m.Clients))
		}
		fmt.Fprintf(&centers, "  %s:\n    grid: {addrs: [%q]}\n", c.name, seen(at, c.grid.Addrs()[0]))
		if r.queue {
			fmt.Fprintf(&centers, "    queue: %q\n", strings.Replace(c.broker.URL(), c.broker.Addr(), seen(at, c.broker.Addr()), 1))
		}
	}
	c := r.centers[home]
	database := strings.Replace(r.postgres.URL(), r.postgres.Addr(), seen(east, r.postgres.Addr()), 1)
	err := r.Write(c.name+".yaml", configuration, c.name, strings.Join(members, ","), database, c.api, c.proxy, &centers)
	return errors.Join(append(errs, err)...)
}

func (r *rig) startProcesses(at int) error {
	for _, m := range r.centers[at].members {
		if err := r.StartMember(m, r.members); err != nil {
			return err
		}
	}
	return r.startSiding(at)
}

// moveCapture has a center's capture lead, by stopping the other's process for a moment.
func (r *rig) moveCapture(to int) error {
	other := len(r.centers) - 1 - to
	r.Process(r.centers[other].name).End(syscall.SIGTERM)
	if err := r.awaitStream(to); err != nil {
		return err
	}
	return r.startSiding(other)
}

func (r *rig) startSiding(at int) error {
	name := r.centers[at].name
	if err := r.Start(name, r.Siding(append([]string{"up", "--prepare"}, r.flags(at)...)...)); err != nil {
		return err
	}
	return r.Process(name).AwaitReady(r.ctx, func(context.Context) error {
		r.Wait(200 * time.Millisecond)
		_, err := r.shell(at).Run("status")
		return err
	})
}

// kill ends everything in a center, with no warning.
func (r *rig) kill(at int) {
	c := &r.centers[at]
	r.Process(c.name).End(syscall.SIGKILL)
	for _, m := range c.members {
		r.Process(m.Name).End(syscall.SIGKILL)
	}
	c.server().Kill()
	if c.broker != nil {
		c.broker.Kill()
	}
}

// revive starts a killed center again. Its grid has saved nothing.
func (r *rig) revive(at int) error {
	c := &r.centers[at]
	err := c.server().Restart(r.ctx)
	if err == nil && r.queue {
		err = c.broker.Restart(r.ctx)
	}
	if err != nil {
		return err
	}
	return r.startProcesses(at)
}

func (r *rig) flags(at int) []string {
	return []string{"-c", r.centers[at].name + ".yaml", "--center", r.centers[at].name}
}

// shell runs commands on a center's host.
func (r *rig) shell(at int) site.Shell { return r.Shell(r.flags(at)...) }

// awaitServing waits until each center's process finds both centers serving.
func (r *rig) awaitServing() error {
	return errors.Join(r.shell(east).AwaitServing(), r.shell(west).AwaitServing())
}

func (r *rig) split(eastShare int) error {
	if err := r.awaitServing(); err != nil {
		return err
	}
	return r.shell(east).Split(eastShare)
}
