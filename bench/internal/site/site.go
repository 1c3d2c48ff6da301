// Package site runs the processes and commands of a drill in a directory of their own.
package site

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/freeport"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/stack"
)

// Patience bounds every wait for something that is bound to happen.
const Patience = 5 * time.Minute

// A Site is a throwaway directory, and the processes that run in it by name. Each has a log there.
type Site struct {
	Dir string
	// Env is added to the environment of Siding's processes.
	Env []string

	ctx          context.Context
	siding, logs string
	closers      []func()

	mu        sync.Mutex
	processes map[string]*stack.Process
}

// Open makes a site for a binary of Siding, whose waits and commands end with ctx. Unless logs is empty,
// Close copies all logs to that directory.
func Open(ctx context.Context, kind, siding, logs string) (*Site, error) {
	siding, err := filepath.Abs(siding)
	if err != nil {
		return nil, err
	}
	dir, remove, err := stack.NewScratch(kind)
	if err != nil {
		return nil, err
	}
	return &Site{Dir: dir, ctx: ctx, siding: siding, logs: logs, closers: []func(){remove}, processes: map[string]*stack.Process{}}, nil
}

// Defer has Close call release.
func (s *Site) Defer(release func()) { s.closers = append(s.closers, release) }

// Close kills the processes and all that agents have started, and removes the directory.
func (s *Site) Close() {
	for _, p := range s.processes {
		p.End(syscall.SIGKILL)
	}
	if s.logs != "" {
		if err := errors.Join(os.MkdirAll(s.logs, 0o700), fs.WalkDir(os.DirFS(s.Dir), ".", s.keepLog)); err != nil {
			fmt.Fprintln(os.Stderr, "keep the logs:", err)
		}
	}
	for _, release := range slices.Backward(s.closers) {
		release()
	}
}

func (s *Site) keepLog(path string, _ fs.DirEntry, err error) error {
	if err != nil || filepath.Ext(path) != ".log" {
		return err
	}
	text, err := os.ReadFile(s.Path(path))
	return errors.Join(err, os.WriteFile(filepath.Join(s.logs, strings.ReplaceAll(path, "/", "-")), text, 0o600))
}

// Path names a file in the directory.
func (s *Site) Path(parts ...string) string { return filepath.Join(s.Dir, filepath.Join(parts...)) }

// Write makes a file in the directory, as by fmt.Sprintf.
func (s *Site) Write(name, format string, args ...any) error {
	return os.WriteFile(s.Path(name), fmt.Appendf(nil, format, args...), 0o600)
}

// Reserve sets each address to a port on loopback that is the site's until Close.
func (s *Site) Reserve(addrs ...*string) error {
	for _, addr := range addrs {
		port, err := freeport.Reserve()
		if err != nil {
			return err
		}
		*addr = port.Addr()
		s.Defer(port.Release)
	}
	return nil
}

// Siding returns a command line of the binary that has not been started.
func (s *Site) Siding(args ...string) *exec.Cmd { return s.command(s.ctx, args) }

func (s *Site) command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.siding, args...)
	cmd.Dir, cmd.Env = s.Dir, append(os.Environ(), s.Env...)
	return cmd
}

// Start starts a process under a name, whose last bearer must have ended.
func (s *Site) Start(name string, cmd *exec.Cmd) error {
	// Linux shares a busy machine among sessions, and dozens of processes in one would starve.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	p, err := stack.StartProcess(cmd, s.Path(name+".log"), syscall.SIGKILL)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processes[name] = p
	return nil
}

// Process returns the last process of a name, or nil.
func (s *Site) Process(name string) *stack.Process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.processes[name]
}

// Launch is Start that waits until the process has logged the text ready.
func (s *Site) Launch(name, ready string, cmd *exec.Cmd) error {
	earlier, _ := os.ReadFile(s.Path(name + ".log")) // There is none at first.
	if err := s.Start(name, cmd); err != nil {
		return err
	}
	p := s.Process(name)
	return p.AwaitReady(s.ctx, func(context.Context) error {
		if !strings.Contains(p.Log()[len(earlier):], ready) {
			return fmt.Errorf("%s has not logged %q", name, ready)
		}
		return nil
	})
}

// Run runs one of Siding's commands, and returns its report as JSON, even if it fails.
func (s *Site) Run(args ...string) ([]byte, error) {
	// A move of slots is the longest command, and may be held up by several faults.
	ctx, cancel := context.WithTimeout(s.ctx, 3*Patience)
	defer cancel()
	out, err := s.command(ctx, append(slices.Clip(args), "--json")).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("siding %s: %w: %s%.2000s", strings.Join(args, " "), err, server.LogTail(exit.Stderr), out)
	}
	return out, err
}

// Wait lets time pass.
func (s *Site) Wait(d time.Duration) { clock.Sleep(s.ctx, d) }

// Await calls check until it succeeds, and gives its last complaint if patience runs out.
func (s *Site) Await(check func() error) error { return s.AwaitFor(Patience, check) }

// AwaitFor is Await with another limit.
func (s *Site) AwaitFor(limit time.Duration, check func() error) error {
	ctx, cancel := context.WithTimeout(s.ctx, limit)
	defer cancel()
	return clock.Await(ctx, 400*time.Millisecond, check) // Most checks start a process.
}
