//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sidingdb/siding/bench/internal/figures"
	"github.com/sidingdb/siding/bench/internal/netns"
	"github.com/sidingdb/siding/internal/agent"
	"github.com/sidingdb/siding/internal/grid/control"
	"github.com/sidingdb/siding/internal/grid/plan"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/programs"
)

// A drill is something done to a healthy grid under traffic.
type drill struct {
	name    string
	prepare func(*rig) error // before the traffic starts
	run     func(*rig, control.Status) error
	// seamless means that no client may see an error.
	seamless bool
	// resumeTarget is the longest pause wanted, in seconds.
	resumeTarget float64
}

// outage is long enough for the cluster's own vote.
const outage = 15 * time.Second

var drills = []drill{
	{name: "switch-over", seamless: true, run: func(r *rig, g control.Status) error {
		_, err := r.Run("grid", "failover", g.Groups[0].Primary.Addr)
		return err
	}},
	{name: "routing change", seamless: true, run: reroute},
	{name: "killed primary", resumeTarget: 0.5, run: func(r *rig, g control.Status) error {
		return r.strike(g.Groups[0].Primary, syscall.SIGKILL)
	}},
	{name: "frozen primary", resumeTarget: 3, run: func(r *rig, g control.Status) error {
		return r.strike(g.Groups[1].Primary, syscall.SIGSTOP)
	}},
	{name: "frozen primary and agent, which wake", run: frozenHost},
	{name: "stalled replica, then killed primary", run: stalledReplica},
	{name: "network partition", run: func(r *rig, g control.Status) error { return r.cutOff(g.Groups[0].Primary) }},
	midMove("killed controller", func(r *rig, _, _ plan.Server) error { return r.crash(controller) }),
	midMove("killed proxy", func(r *rig, _, _ plan.Server) error { return r.crash(proxy) }),
	midMove("killed agent", func(r *rig, from, _ plan.Server) error { return r.crash(hostOf(from)) }),
	midMove("killed source", func(r *rig, from, _ plan.Server) error { return r.strike(from, syscall.SIGKILL) }),
	midMove("killed target", func(r *rig, _, to plan.Server) error { return r.strike(to, syscall.SIGKILL) }),
	midMove("lost source host", func(r *rig, from, _ plan.Server) error { return r.loseHost(from) }),
	midMove("lost target host", func(r *rig, _, to plan.Server) error { return r.loseHost(to) }),
	midMove("source cut off", func(r *rig, from, _ plan.Server) error { return r.cutOff(from) }),
	midMove("target cut off", func(r *rig, _, to plan.Server) error { return r.cutOff(to) }),
	{name: "restore, then idle", prepare: restore, seamless: true, run: func(*rig, control.Status) error { return nil }},
	{name: "grow to 4 groups and back", prepare: fill, seamless: true, run: grow},
}

// strike signals a server, and waits a moment so that the damage shows.
func (r *rig) strike(s plan.Server, sig syscall.Signal) error {
	pid, err := r.pid(s)
	if err != nil {
		return err
	}
	defer r.Wait(time.Second)
	return syscall.Kill(pid, sig)
}

// cutOff parts a server's host from the others for a while.
func (r *rig) cutOff(s plan.Server) error {
	heal, err := netns.Partition(hostOf(s), hosts)
	if err != nil {
		return err
	}
	r.Wait(outage)
	return heal()
}

// loseHost kills a server together with its agent and all else on its host, and is slow to bring them back.
func (r *rig) loseHost(s plan.Server) error {
	host := hostOf(s)
	r.Process(host).End(syscall.SIGKILL)
	err := agent.KillAll(r.Path(host, "agent"))
	r.Wait(outage)
	return errors.Join(err, r.start(host))
}

// frozenHost freezes the agent too, so that the primary is not fenced and wakes up after the vote.
func frozenHost(r *rig, g control.Status) error {
	primary := g.Groups[2].Primary
	pid, err := r.pid(primary)
	if err != nil {
		return err
	}
	watchdog := r.Process(hostOf(primary))
	watchdog.Signal(syscall.SIGSTOP)
	defer watchdog.Signal(syscall.SIGCONT)
	err = syscall.Kill(pid, syscall.SIGSTOP)
	r.Wait(outage)
	return errors.Join(err, syscall.Kill(pid, syscall.SIGCONT))
}

func stalledReplica(r *rig, g control.Status) error {
	pid, err := r.pid(g.Groups[0].Replicas[0])
	if err != nil {
		return err
	}
	err = syscall.Kill(pid, syscall.SIGSTOP)
	r.Wait(2 * time.Second)
	return errors.Join(err, r.strike(g.Groups[0].Primary, syscall.SIGKILL), syscall.Kill(pid, syscall.SIGCONT))
}

// midMove does something while slots are moving, slowly enough to be caught at it.
func midMove(name string, fault func(r *rig, from, to plan.Server) error) drill {
	return drill{name: name + " in mid-migration", run: func(r *rig, g control.Status) error {
		slots := r.slots
		from := slices.MaxFunc(g.Groups, func(a, b plan.Group) int { return server.Count(a.Slots) - server.Count(b.Slots) })
		to := g.Groups[slices.IndexFunc(g.Groups, func(o plan.Group) bool { return o.Primary != from.Primary })]
		widest := slices.MaxFunc(from.Slots, func(a, b server.Range) int { return (a.Last - a.First) - (b.Last - b.First) })
		first := widest.First / server.SlotWidth
		rate := from.Primary.Keys * int64(slots*server.SlotWidth) / int64(server.Count(from.Slots)) / 4
		ended := make(chan error, 1)
		go func() {
			_, err := r.Run("grid", "move", fmt.Sprintf("%d-%d", first, first+slots-1), to.Primary.Addr, "--rate", fmt.Sprint(rate))
			ended <- err
		}()
		if err := r.Await(func() error {
			status, err := r.Shell().Grid()
			if err == nil && (status.Operation == nil || status.Operation.Progress.Done == 0) {
				return errors.New("the move has not been seen under way")
			}
			return err
		}); err != nil {
			return err
		}
		err := fault(r, from.Primary, to.Primary)
		<-ended // It fails if it loses the controller, so the result is read from the grid.
		after, healthErr := r.Shell().AwaitHealthy()
		if _, i := after.Find(to.Primary.Ref); healthErr == nil && server.Count(after.Groups[i].Slots) != server.Count(to.Slots)+slots*server.SlotWidth {
			return errors.New("the move did not finish")
		}
		return errors.Join(err, healthErr)
	}}
}

func (r *rig) timed(args ...string) (float64, error) {
	began := time.Now()
	_, err := r.Run(args...)
	return time.Since(began).Seconds(), err
}

func restore(r *rig) error {
	dir := r.Path("backup")
	if _, err := r.Run("grid", "backup", dir); err != nil {
		return err
	}
	seconds, err := r.timed("grid", "restore", dir, "--replace")
	r.figures = append(r.figures, figures.Figure{
		Name: fmt.Sprintf("restore %d rows", r.rows), Unit: "s", Siding: seconds,
		Peer: "first load", Baseline: r.loadTime.Seconds(), LowerIsBetter: true,
	})
	return err
}

func fill(r *rig) error {
	if _, err := r.Run("grid", "rebalance"); err != nil {
		return err
	}
	conn := server.NewConn(proxyAddr, server.Auth{})
	defer conn.Close()
	value := strings.Repeat("v", 100)
	var batch [][]string
	for i := range r.keys {
		if batch = append(batch, []string{"SET", "filler:" + strconv.Itoa(i), value}); len(batch) == 2000 || i == r.keys-1 {
			if _, err := conn.Pipeline(r.ctx, batch); err != nil {
				return err
			}
			batch = batch[:0]
		}
	}
	return nil
}

// peerLimit is how many times as long as Siding the servers' own tool may take before it is stopped.
const peerLimit = 10

// grow fills a new group twice, with Siding and with the servers' own tool, and removes it each time.
func grow(r *rig, _ control.Status) error {
	siding, err := r.withFourthGroup(func() error {
		_, err := r.Run("grid", "rebalance")
		return err
	})
	if err != nil {
		return err
	}
	figure := figures.Figure{Name: fmt.Sprintf("rebalance %d keys onto a fourth group", r.keys), Unit: "s", Siding: siding, LowerIsBetter: true}
	if r.peer {
		cli, err := programs.Grid("cli")
		if err != nil {
			return err
		}
		figure.Peer = filepath.Base(cli) + " --cluster rebalance"
		limit := time.Duration(peerLimit * siding * float64(time.Second))
		if figure.Baseline, err = r.withFourthGroup(func() error {
			ctx, cancel := context.WithTimeout(r.ctx, limit)
			defer cancel()
			cmd := exec.CommandContext(ctx, cli, "--cluster", "rebalance", hosts[0]+":7000", "--cluster-use-empty-masters")
			cmd.Env = append(os.Environ(), "REDISCLI_AUTH="+password)
			if out, err := cmd.CombinedOutput(); err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				figure.Peer += fmt.Sprintf(", stopped unfinished: over %dx", peerLimit)
			} else if err != nil {
				return fmt.Errorf("%s: %w: %s", figure.Peer, err, server.LogTail(out))
			}
			return nil
		}); err != nil {
			return err
		}
		if strings.HasPrefix(r.version, "Valkey 9") {
			figure.Target = 5
		}
	}
	r.figures = append(r.figures, figure)
	return nil
}

func (r *rig) withFourthGroup(rebalance func() error) (seconds float64, err error) {
	if _, err := r.Run("grid", "add-group", "--empty"); err != nil {
		return 0, err
	}
	grid, err := r.Shell().AwaitHealthy()
	if err != nil {
		return 0, err
	}
	began := time.Now()
	if err := rebalance(); err != nil {
		return 0, err
	}
	seconds = time.Since(began).Seconds()
	_, err = r.Run("grid", "remove-group", grid.Groups[3].Primary.Addr)
	return seconds, err
}
