// Package stack runs throwaway databases, grids and brokers on free loopback ports, for the demo,
// the tests and the benchmarks. Package stacktest ties them to a test's lifetime.
//
// Servers and their files go away with the process that started them, even if it is killed.
package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/grid/server"
)

// patience bounds every wait for a server. It is generous because tests share busy machines.
const patience = 3 * time.Minute

const pollInterval = 20 * time.Millisecond

// Process is a child that does not outlive this process on Linux.
type Process struct {
	cmd  *exec.Cmd
	log  string
	done <-chan struct{}
}

// StartProcess starts cmd in a process group of its own, appending its output to the file log.
// The child gets the signal onOrphan if this process dies.
func StartProcess(cmd *exec.Cmd, log string, onOrphan syscall.Signal) (*Process, error) {
	out, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	cmd.Stdout, cmd.Stderr = out, out
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	// Ctrl-C is for the parent, which stops things in order. A new session is a new group already.
	cmd.SysProcAttr.Setpgid = !cmd.SysProcAttr.Setsid
	done, err := Start(cmd, onOrphan)
	if err != nil {
		return nil, err
	}
	return &Process{cmd: cmd, log: log, done: done}, nil
}

// Start starts cmd, and returns a channel that is closed once it has exited. The child gets the signal
// onOrphan if this process dies.
func Start(cmd *exec.Cmd, onOrphan syscall.Signal) (<-chan struct{}, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	signalOrphan(cmd.SysProcAttr, onOrphan)
	done := make(chan struct{})
	started := make(chan error)
	go func() {
		// The kernel signals the child when the thread that started it ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(done)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // cmd.ProcessState has the status
		}
	}()
	return done, <-started
}

// Pid is the child's process ID.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the child has ended.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// End sends a signal and waits for the child to exit. It kills a child that takes too long.
// It does nothing to a nil Process.
func (p *Process) End(sig syscall.Signal) {
	if p == nil {
		return
	}
	p.Signal(sig)
	p.Signal(syscall.SIGCONT)
	select {
	case <-p.done:
	case <-time.After(patience):
		p.Signal(syscall.SIGKILL)
		<-p.done
	}
}

// Running reports whether the child has not exited.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// AwaitReady calls ready until it succeeds. If the child exits first, the error quotes its log.
func (p *Process) AwaitReady(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	ctx, exited := context.WithCancelCause(ctx)
	defer exited(nil)
	err := clock.Await(ctx, pollInterval, func() error {
		if !p.Running() {
			exited(errors.New("it exited"))
		}
		return ready(ctx)
	})
	if err != nil {
		return fmt.Errorf("start %s: %w; its log ends:\n%s", p.cmd.Path, err, server.LogTail([]byte(p.Log())))
	}
	return nil
}

// Log returns all that the child has written.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.log) // a log that is gone is empty
	return string(text)
}

// await calls check until it succeeds, for as long as patience allows.
func await(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return clock.Await(ctx, pollInterval, func() error { return check(ctx) })
}
