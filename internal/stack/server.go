package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/sidingdb/siding/internal/freeport"
	"github.com/sidingdb/siding/internal/grid/server"
	"github.com/sidingdb/siding/internal/programs"
)

// Server is one Valkey or Redis process of a Grid. Its Conn (Addr, Do, Run, Text, Int, Strings,
// Fields, Nodes) talks to this server alone.
type Server struct {
	*server.Conn

	config server.Config
	ports  []*freeport.Port

	mu      sync.Mutex
	process *Process
	frozen  bool
}

// Dir holds the server's files.
func (s *Server) Dir() string { return s.config.Dir }

// Pid is the server's process ID.
func (s *Server) Pid() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.process.Pid()
}

// Kill ends the server with SIGKILL.
func (s *Server) Kill() { s.end(syscall.SIGKILL) }

// Stop shuts the server down cleanly.
func (s *Server) Stop() { s.end(syscall.SIGTERM) }

func (s *Server) end(sig syscall.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.process != nil && s.process.Running() && sig == syscall.SIGKILL {
		_ = syscall.Kill(-s.process.Pid(), sig) // a child that writes a snapshot would keep the connections open
	}
	s.process.End(sig)
	s.frozen = false
	s.Close()
}

// Freeze suspends the server: its connections stay open and nothing answers.
func (s *Server) Freeze() { s.suspend(syscall.SIGSTOP) }

// Thaw resumes a frozen server.
func (s *Server) Thaw() { s.suspend(syscall.SIGCONT) }

func (s *Server) suspend(sig syscall.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.process.Signal(sig)
	s.frozen = sig == syscall.SIGSTOP
}

func (s *Server) answers() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.process != nil && s.process.Running() && !s.frozen
}

// Restart kills the server if it runs, and starts it on the same port with its files. Servers save
// nothing by default: send SAVE first, or set "appendonly". A cluster's primary refuses keys for
// its first two seconds, which Grid.Settle waits out.
func (s *Server) Restart(ctx context.Context) error {
	s.Kill()
	program, err := programs.Grid("server")
	if err != nil {
		return err
	}
	// A child that was killed with the server may hold its ports for a moment longer.
	if err := await(ctx, func(context.Context) error {
		if slices.ContainsFunc(s.ports, (*freeport.Port).InUse) {
			return fmt.Errorf("a port of %s is still in use", s.Addr)
		}
		return nil
	}); err != nil {
		return err
	}
	file, err := s.config.Write()
	if err != nil {
		return err
	}
	process, err := StartProcess(exec.Command(program, file), filepath.Join(s.Dir(), server.LogFile), syscall.SIGKILL)
	if err != nil {
		return fmt.Errorf("start %s: %w", program, err)
	}
	s.mu.Lock()
	s.process = process
	s.mu.Unlock()
	return process.AwaitReady(ctx, func(ctx context.Context) error { return s.Run(ctx, "PING") })
}

// RestartEmpty is Restart without the server's data. It keeps its place in the cluster.
func (s *Server) RestartEmpty(ctx context.Context) error {
	s.Kill()
	if err := errors.Join(
		os.RemoveAll(filepath.Join(s.Dir(), "dump.rdb")),
		os.RemoveAll(filepath.Join(s.Dir(), "appendonlydir")),
	); err != nil {
		return err
	}
	return s.Restart(ctx)
}

// atRest returns nil if the server is in sync, and has no child that would make it refuse SAVE.
func (s *Server) atRest(ctx context.Context) error {
	info, err := s.Fields(ctx, "INFO", "persistence")
	if info["rdb_bgsave_in_progress"] == "1" || info["aof_rewrite_in_progress"] == "1" {
		return fmt.Errorf("%s is writing a snapshot", s.Addr)
	}
	return errors.Join(err, s.InSync(ctx))
}

func (s *Server) reservePort() (*freeport.Port, error) {
	port, err := freeport.Reserve()
	if err == nil {
		s.ports = append(s.ports, port)
	}
	return port, err
}
