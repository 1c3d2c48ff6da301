package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sidingdb/siding/bench/internal/usage"
	"github.com/sidingdb/siding/internal/freeport"
	"github.com/sidingdb/siding/internal/grid"
	"github.com/sidingdb/siding/internal/programs"
	"github.com/sidingdb/siding/internal/resp"
	"github.com/sidingdb/siding/internal/stack"
)

// A bench starts servers and proxies. After the first error, which it keeps, it starts no more.
type bench struct {
	settings
	ctx      context.Context
	err      error
	cleanups []func()
}

// A peer is a running proxy.
type peer struct {
	name, addr string
	pid        int
	// cert is nil without TLS.
	cert *stack.Cert
}

func (b *bench) close() {
	for _, cleanup := range slices.Backward(b.cleanups) {
		cleanup()
	}
}

// acquire runs get unless the bench has failed, and has its result released at the end.
func acquire[T any](b *bench, get func() (T, error), release func(T)) (got T) {
	if b.err != nil {
		return got
	}
	if got, b.err = get(); b.err == nil {
		b.cleanups = append(b.cleanups, func() { release(got) })
	}
	return got
}

func (b *bench) grid(config stack.GridConfig) *stack.Grid {
	return acquire(b, func() (*stack.Grid, error) { return stack.StartGrid(b.ctx, config) }, (*stack.Grid).Close)
}

func (b *bench) tempDir() string {
	return acquire(b, func() (string, error) { return os.MkdirTemp("", "siding-bench-") }, func(dir string) { _ = os.RemoveAll(dir) })
}

func (b *bench) freeAddr() string {
	if b.err != nil {
		return ""
	}
	port, err := freeport.Reserve()
	if b.err = err; err != nil {
		return ""
	}
	b.cleanups = append(b.cleanups, port.Release)
	return port.Addr()
}

// start runs a proxy and waits until it answers.
func (b *bench) start(p peer, cmd *exec.Cmd) peer {
	log := filepath.Join(b.tempDir(), "log")
	process := acquire(b, func() (*stack.Process, error) { return stack.StartProcess(cmd, log, syscall.SIGKILL) },
		func(process *stack.Process) { process.End(syscall.SIGKILL) })
	if b.err == nil {
		p.pid = process.Pid()
		b.err = process.AwaitReady(b.ctx, func(context.Context) error { return b.send(p, resp.AppendCommand(nil, "GET", "x"), 1) })
	}
	return p
}

func (b *bench) siding(name string, g *stack.Grid, flags ...string) peer {
	p := peer{name: name, addr: b.freeAddr()}
	self := acquire(b, os.Executable, func(string) {})
	if b.err != nil {
		return p
	}
	if p.cert = g.Cert; p.cert != nil {
		flags = append(flags, "--tls-cert", p.cert.CertFile, "--tls-key", p.cert.KeyFile, "--grid-ca", p.cert.CertFile)
	}
	cmd := exec.Command(self, append([]string{"proxy", "--threads", "1", "--listen", p.addr, "--grid", strings.Join(g.Addrs(), ",")}, flags...)...)
	cmd.Env = append(os.Environ(), asSiding+"=1")
	return b.start(p, cmd)
}

func (b *bench) twemproxy(servers []string, flags ...string) peer {
	p := peer{name: strings.Join(append([]string{"twemproxy"}, flags...), " "), addr: b.freeAddr()}
	config := fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  preconnect: true\n  backlog: 4096\n  servers:\n", p.addr)
	for _, addr := range servers {
		config += "   - " + addr + ":1\n"
	}
	file := filepath.Join(b.tempDir(), "nutcracker.yml")
	_, statsPort, _ := net.SplitHostPort(b.freeAddr())
	if b.err == nil {
		b.err = os.WriteFile(file, []byte(config), 0o600)
	}
	// Debian installs it outside an ordinary user's PATH.
	return b.start(p, exec.Command("/usr/sbin/nutcracker", append([]string{"-c", file, "-a", "127.0.0.1", "-s", statsPort}, flags...)...))
}

// send writes commands whose replies are one line each, none of which may be an error.
func (b *bench) send(p peer, commands []byte, count int) error {
	conn, err := grid.Options{TLS: p.cert.ClientConfig()}.Dial(b.ctx, p.addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if _, err := conn.Write(commands); err != nil {
		return err
	}
	for replies := bufio.NewReader(conn); count > 0; count-- {
		line, err := replies.ReadBytes('\n')
		if err != nil {
			return err
		}
		if err := resp.Value(line).Err(); err != nil {
			return err
		}
	}
	return nil
}

// fill writes every key that the loads read, through each proxy.
func (b *bench) fill(peers ...peer) {
	const chunk = 500
	big := strings.Repeat("v", bigSize)
	for first := 0; first < keys; first += chunk {
		var commands []byte
		count := 0
		for i := first; i < first+chunk; i++ {
			suffix := fmt.Sprintf(":%012d", i)
			commands, count = resp.AppendCommand(commands, "SET", "key"+suffix, value), count+1
			if i%(keys/fewKeys) != 0 {
				continue
			}
			suffix = fmt.Sprintf(":%012d", i/(keys/fewKeys))
			hash := []string{"HMSET", "hash" + suffix}
			for field := range 8 {
				hash = append(hash, strconv.Itoa(field), value)
			}
			commands, count = resp.AppendCommand(resp.AppendCommand(commands, hash...), "SET", "big"+suffix, big), count+2
		}
		for _, p := range peers {
			if b.err != nil {
				return
			}
			if err := b.send(p, commands, count); err != nil {
				b.err = fmt.Errorf("write keys through %s: %w", p.name, err)
			}
		}
	}
}

type result struct {
	// cpu is in microseconds a request, and rate in requests a second.
	cpu, rate, peakMB float64
}

// measure runs a load once. The benchmark program fails at the first error reply.
func (b *bench) measure(l load, p peer, requests int) (result, error) {
	program, err := programs.Grid("benchmark")
	if err != nil {
		return result{}, err
	}
	requests -= requests % l.pipeline
	host, port, _ := net.SplitHostPort(p.addr)
	args := strings.Fields(fmt.Sprintf("-h %s -p %s -q -n %d -c %d -P %d -r %d", host, port, requests, l.clients, l.pipeline, l.keys))
	if p.cert != nil {
		args = append(args, "--tls", "--cacert", p.cert.CertFile)
	}
	began := time.Now()
	used, err := usage.During(p.pid, func() error {
		if output, err := exec.CommandContext(b.ctx, program, append(args, strings.Fields(l.command)...)...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	})
	n := float64(requests)
	return result{cpu: float64(used.CPU.Microseconds()) / n, rate: n / time.Since(began).Seconds(), peakMB: used.PeakMB()}, err
}
