package stack

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/sidingdb/siding/internal/freeport"
)

// A daemon is what the servers of one process have in common: a port and files that last through
// restarts.
type daemon struct {
	Cert *Cert // nil without TLS

	stop, kill syscall.Signal
	dir        *scratch
	port       *freeport.Port
	process    *Process
}

// Addr is the server's host:port.
func (d *daemon) Addr() string { return d.port.Addr() }

// Pid is the server's process ID.
func (d *daemon) Pid() int { return d.process.Pid() }

// Log returns the server's log.
func (d *daemon) Log() string { return d.process.Log() }

// Stop shuts the server down cleanly and keeps its files. PostgreSQL first waits for replication
// clients to confirm what they were sent.
func (d *daemon) Stop() { d.process.End(d.stop) }

// Kill ends the server at once and keeps its files: the next start is a crash recovery.
func (d *daemon) Kill() { d.process.End(d.kill) }

// Close kills the server and removes its files.
func (d *daemon) Close() {
	d.Kill()
	d.dir.remove()
	if d.port != nil {
		d.port.Release()
	}
}

func (d *daemon) file(name string) string { return filepath.Join(d.dir.path, name) }

// launch stops the server if it runs, starts it with cmd, and waits until it is ready.
func (d *daemon) launch(ctx context.Context, cmd *exec.Cmd, ready func(context.Context) error) error {
	d.Stop()
	process, err := StartProcess(cmd, d.file("server.log"), d.kill)
	if err != nil {
		return err
	}
	d.process = process
	return process.AwaitReady(ctx, ready)
}

// closeIfFailed is deferred by a start, so that a failed one leaves nothing.
func closeIfFailed(server interface{ Close() }, name string, err *error) {
	if *err != nil {
		server.Close()
		*err = fmt.Errorf("start %s: %w", name, *err)
	}
}
