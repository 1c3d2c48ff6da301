//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/bench/internal/relay"
	"github.com/sidingdb/siding/bench/internal/site"
	"github.com/sidingdb/siding/internal/stack"
)

const (
	east, west = 0, 1
	// groups is the size of each grid at rest, and also the number of its hosts.
	groups                = 3
	secret                = "soak"
	agentPort, serverPort = ":6900", ":7000"
)

var centerNames = [2]string{"east", "west"}

// A center is a broker, a grid on three hosts, and one process for each of Siding's roles.
type center struct {
	index      int
	name       string
	hosts      []string
	api, proxy string
	broker     *stack.RabbitMQ
	brokerLink relay.Link
	processes  map[kind][]*process
	grid       *lookout
}

func (c *center) addrs(port string) (addrs []string) {
	for _, host := range c.hosts {
		addrs = append(addrs, host+port)
	}
	return addrs
}

// shell runs commands on the controller's host.
func (c *center) shell() site.Shell { return c.processes[controller][0].shell() }

// A rig is a database, a coordinator of three members, and two centers.
type rig struct {
	settings
	*site.Site
	ctx          context.Context
	journal      *log.Logger
	postgres     *stack.Postgres
	databaseLink relay.Link
	members      []site.Member
	memberLinks  [3]relay.Link
	centers      [2]*center
	processes    []*process
}

// build starts the servers, and writes every process's configuration.
func (r *rig) build() (err error) {
	// The hosts are loopback addresses. Those of two soaks differ, since they are made from a reserved port.
	var reserved string
	if r.members, err = r.NewCoordinator(len(r.memberLinks)); errors.Join(err, r.Reserve(&reserved)) != nil {
		return errors.New("found no free ports")
	}
	_, port, _ := net.SplitHostPort(reserved)
	subnet, _ := strconv.Atoi(port)
	var starting errgroup.Group
	for i, name := range centerNames {
		c := &center{index: i, name: name, processes: map[kind][]*process{}, grid: newLookout()}
		for host := range groups {
			c.hosts = append(c.hosts, fmt.Sprintf("127.%d.%d.%d%d", subnet>>8, subnet&255, i+1, host+1))
		}
		r.centers[i] = c
		starting.Go(func() (err error) {
			c.broker, err = stack.StartRabbitMQ(r.ctx, stack.RabbitMQConfig{OneThread: true})
			return err
		})
	}
	r.postgres, err = stack.StartPostgres(r.ctx, stack.PostgresConfig{})
	err = errors.Join(err, starting.Wait())
	if r.postgres != nil {
		r.Defer(r.postgres.Close)
	}
	for _, c := range r.centers {
		if c.broker != nil {
			r.Defer(c.broker.Close)
		}
	}
	if err != nil {
		return err
	}
	for _, m := range r.members {
		err = errors.Join(err, r.StartMember(m, r.members))
	}
	for _, c := range r.centers {
		err = errors.Join(err, r.Reserve(&c.api, &c.proxy))
		for _, k := range kinds {
			if k.isSiding() {
				r.addProcesses(c, k)
			}
		}
	}
	for _, p := range r.processes {
		err = errors.Join(err, p.configure())
	}
	return err
}

func (r *rig) addProcesses(c *center, k kind) {
	count := 1
	if k == agent {
		count = len(c.hosts)
	} else if k == apply && c.index == r.mortal() {
		count = 2 // One stands by, to depose the other when that is frozen or cut off.
	}
	for i := range count {
		p := &process{rig: r, kind: k, center: c, name: fmt.Sprintf("%s-%s%d", c.name, k, i)}
		if k == agent {
			p.host = c.hosts[i]
		}
		c.processes[k], r.processes = append(c.processes[k], p), append(r.processes, p)
	}
}

// eachCenter calls do for both centers at once.
func (r *rig) eachCenter(do func(*center) error) error {
	var doing errgroup.Group
	for _, c := range r.centers {
		doing.Go(func() error { return do(c) })
	}
	return doing.Wait()
}

func (c *center) start(kinds ...kind) (err error) {
	for _, k := range kinds {
		for _, p := range c.processes[k] {
			err = errors.Join(err, p.start())
		}
	}
	return err
}

// bringUp starts Siding as an operator would, and returns once both centers serve.
func (r *rig) bringUp() error {
	if err := r.eachCenter(func(c *center) error {
		if err := c.start(agent, controller); err != nil {
			return err
		}
		if err := r.operate(c, func(g gridStatus) []string {
			if len(g.Groups) == groups {
				return nil
			}
			return []string{"create", "--groups", fmt.Sprint(groups), "--replicas", "1"}
		}); err != nil {
			return err
		}
		_, err := c.shell().AwaitHealthy()
		return err
	}); err != nil {
		return err
	}
	// The spared capture leads first, since a standby uses less of everything.
	spared := r.centers[r.spared()]
	if err := errors.Join(spared.start(capture, apply), r.centers[r.mortal()].start(apply)); err != nil {
		return err
	}
	if _, err := r.awaitLeader(spared.processes[capture]); err != nil {
		return err
	}
	if err := r.centers[r.mortal()].start(capture); err != nil {
		return err
	}
	if err := r.eachCenter(func(c *center) error { return c.start(api, proxy, console, cdr, batch) }); err != nil {
		return err
	}
	if err := r.awaitWell(); err != nil {
		return err
	}
	return spared.shell().Split(50)
}

// awaitWell waits until both grids are whole and both centers serve.
func (r *rig) awaitWell() error {
	return r.eachCenter(func(c *center) error {
		if _, err := c.shell().AwaitHealthy(); err != nil {
			return err
		}
		return c.shell().AwaitServing()
	})
}

func (r *rig) awaitLeader(among []*process) (leader *process, err error) {
	err = r.Await(func() error {
		i := slices.IndexFunc(among, (*process).leads)
		if i < 0 {
			return fmt.Errorf("neither %s nor any standby streams", among[0].name)
		}
		leader = among[i]
		return nil
	})
	return leader, err
}
