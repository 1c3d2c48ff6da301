//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/sidingdb/siding/bench/internal/relay"
	"github.com/sidingdb/siding/bench/internal/site"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/mirror"
	"github.com/sidingdb/siding/internal/monitor"
)

// Checks are off, so that nothing mends a fault of the mirror before it is counted.
const configuration = `data_dir: %s
coordinator: etcd://%s
sources: {main: %q}
views:
  cards: {lookups: [holder]}
  tickets: {key: card, lookups: [seat]}
  prefixes: {}
mirror: {rolling_check: off, full_check: off}
traffic: {rejoin_after: 2s}
api: {listen: %q}
proxy: {listen: %q, threads: 2}
console: {listen: %q}
cdr: {rules: rules.yaml, inbox: inbox, out: billing, state: ledger, settle: 1s, workers: {min: 2, max: 8, backlog: 4, shrink_after: 1s}}
centers:
%s`

// A process is one of Siding's, with one role. It has its own configuration and data directory, and
// reaches the database, the brokers and the coordinator over its own link.
type process struct {
	rig    *rig
	kind   kind
	name   string
	center *center
	// host is set for an agent.
	host string
	// admin is where it serves /metrics, if it does.
	admin string
	link  relay.Link
	args  []string
	env   []string

	mu sync.Mutex
	// cmd is nil while the process is meant to be down.
	cmd *exec.Cmd
}

func (p *process) configure() error {
	r := p.rig
	var errs []error
	via := func(addr string, link *relay.Link) string {
		near, err := relay.To(r.ctx, addr, &p.link, link)
		errs = append(errs, err)
		return near
	}
	var members []string
	for i, m := range r.members {
		members = append(members, via(m.Clients, &r.memberLinks[i]))
	}
	var centers strings.Builder
	for _, c := range r.centers {
		fmt.Fprintf(&centers, "  %s:\n    grid: {addrs: [%s], password: %s}\n    agents: {hosts: [%s], token: %[3]s}\n    queue: %[5]q\n",
			c.name, strings.Join(c.addrs(serverPort), ", "), secret, strings.Join(c.addrs(agentPort), ", "),
			strings.Replace(c.broker.URL(), c.broker.Addr(), via(c.broker.Addr(), &c.brokerLink), 1))
	}
	source := strings.Replace(r.postgres.URL(), r.postgres.Addr(), via(r.postgres.Addr(), &r.databaseLink), 1)
	errs = append(errs, r.Reserve(&p.admin))
	errs = append(errs, r.Write(p.name+".yaml", configuration, p.name, strings.Join(members, ","), source, p.center.api, p.center.proxy, p.admin, &centers))

	switch p.kind {
	case agent:
		p.admin = p.host + agentPort
		p.args = append(p.flags(), "agent", "--listen", p.admin)
	case batch:
		p.args, p.env = []string{"batch", "run", "annual-fee.yaml", "--metrics", p.admin}, []string{"SIDING_DB=" + source}
	case capture:
		p.args = append(p.flags(), "up", "--roles", "capture", "--prepare")
	case apply:
		p.args = append(p.flags(), "up", "--roles", "mirror")
	default:
		p.args = append(p.flags(), "up", "--roles", string(p.kind))
	}
	return errors.Join(errs...)
}

func (p *process) flags() []string {
	return []string{"-c", p.name + ".yaml", "--center", p.center.name}
}

func (p *process) shell() site.Shell { return p.rig.Shell(p.flags()...) }

func (p *process) pid() int { return p.rig.Process(p.name).Pid() }

func (p *process) start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run()
}

func (p *process) run() error {
	cmd := p.rig.Siding(p.args...)
	cmd.Env = append(cmd.Env, p.env...)
	if err := p.rig.Start(p.name, cmd); err != nil {
		return err
	}
	p.cmd = cmd
	return nil
}

// end returns the process's exit status as an error.
func (p *process) end(signal syscall.Signal) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rig.Process(p.name).End(signal)
	return p.exit()
}

// exit takes note of a process that has ended.
func (p *process) exit() error {
	cmd := p.cmd
	if p.cmd = nil; cmd == nil || cmd.ProcessState.Success() {
		return nil
	}
	return fmt.Errorf("%s ended with %v; its log ends:\n%s", p.name, cmd.ProcessState, server.LogTail([]byte(p.rig.Process(p.name).Log())))
}

// check fails if the process has ended by itself. A batch runner may: when its job is done, and when it
// starts while the database is away. Then it is run again, as a scheduler would.
func (p *process) check() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cmd == nil || p.rig.Process(p.name).Running() {
		return nil
	}
	status, err := p.cmd.ProcessState.ExitCode(), p.exit()
	switch {
	case p.kind != batch && err == nil:
		return fmt.Errorf("%s ended by itself", p.name)
	case p.kind == batch && status == 1 && p.center.index == p.rig.mortal() && p.neverBegan():
		return p.run()
	}
	return err
}

// neverBegan reports whether a batch runner's last words were about its first connection.
func (p *process) neverBegan() bool {
	log := p.rig.Process(p.name).Log()
	return strings.Contains(log[max(0, strings.LastIndex(log, "\nsiding:")):], "connect")
}

func (p *process) running() bool { return p.rig.Process(p.name).Running() }

// report returns what a running `siding up` last said of itself, a few seconds ago at most.
func (p *process) report() (report monitor.Report, err error) {
	files, _ := filepath.Glob(p.rig.Path(p.name, "run", "reports", "*.json")) // The pattern is sound.
	if len(files) != 1 {
		return report, fmt.Errorf("%s has left %d reports", p.name, len(files))
	}
	text, err := os.ReadFile(files[0])
	if err = errors.Join(err, json.Unmarshal(text, &report)); err == nil && report.PID != p.pid() {
		err = fmt.Errorf("%s has not reported since its start", p.name)
	}
	return report, err
}

// leads reports whether the process is the capture or the mirror that streams.
func (p *process) leads() bool {
	report, err := p.report()
	return err == nil && (len(report.Captures) > 0 && report.Captures[0].Phase == mirror.Streaming ||
		slices.ContainsFunc(report.Mirrors, func(m mirror.Status) bool { return m.Phase == mirror.Streaming }))
}
