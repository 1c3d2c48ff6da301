package agent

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

	"github.com/shirou/gopsutil/v4/host"
	"github.com/shirou/gopsutil/v4/process"

	"github.com/sidingdb/siding/internal/grid/server"
)

// A daemon is the directory of a process that outlives the agent.
//
// The process inherits a lock on a file there, and leads a process group. While the lock is held
// the group has a member, so the recorded process ID cannot have passed to a stranger. That is
// what lets a later agent adopt the process, and signal it safely.
type daemon string

const (
	lockFile = "process.lock"
	pidFile  = "process.pid"
	// recordPid has the child write its own ID, so that no crash of the agent can leave it unknown.
	recordPid = `echo $$ >` + pidFile + ` && exec "$@"`
	// maxLog is the size at which a log is set aside when its process starts.
	maxLog = 16 << 20
)

func (d daemon) path(name string) string { return filepath.Join(string(d), name) }

// lock returns the locked file, or nil if a process holds it. Those who only look take it shared,
// so that they do not see each other.
func (d daemon) lock(how int) (*os.File, error) {
	file, err := os.OpenFile(d.path(lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB); err == nil {
		return file, nil
	}
	_ = file.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, nil
	}
	return nil, err
}

// held reports whether the process, or a child of it, may be running.
func (d daemon) held() bool {
	file, err := d.lock(syscall.LOCK_SH)
	if file != nil {
		// Closing is not enough: a child that is being forked shares the descriptor for a moment.
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
		_ = file.Close()
	}
	return file == nil && !errors.Is(err, os.ErrNotExist)
}

// pid returns the ID of the process, or 0 if there is none or it has not been written yet.
func (d daemon) pid() int {
	text, _ := os.ReadFile(d.path(pidFile))
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || pid <= 1 || !d.held() {
		return 0
	}
	return pid
}

// predatesBoot reports whether the host has started again since the process last did.
func (d daemon) predatesBoot(ctx context.Context) bool {
	info, statErr := os.Stat(d.path(pidFile))
	booted, err := host.BootTimeWithContext(ctx)
	return statErr == nil && err == nil && info.ModTime().Unix() < int64(booted)
}

// running reports whether the process lives. It ends children that have lost it, such as one that
// writes a snapshot, because they keep its connections open.
func (d daemon) running() bool {
	if pid := d.pid(); pid != 0 && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
		_ = syscall.Kill(-pid, syscall.SIGKILL)
	}
	return d.held()
}

func (d daemon) start(argv []string) error {
	lock, err := d.lock(syscall.LOCK_EX)
	if lock == nil {
		return err // or it is running already
	}
	defer lock.Close()
	if err := os.RemoveAll(d.path(pidFile)); err != nil {
		return err
	}
	logPath := d.path(server.LogFile)
	if info, err := os.Stat(logPath); err == nil && info.Size() > maxLog {
		_ = os.Rename(logPath, logPath+".old") // a long log is no reason to stay down
	}
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command("/bin/sh", append([]string{"-c", recordPid, "sh"}, argv...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = string(d), log, log, []*os.File{lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", argv[0], err)
	}
	go cmd.Wait() //nolint:errcheck // It only reaps the child, whose log says why it ended.
	return nil
}

// signal reports whether there was a process to signal. SIGKILL goes to its children too.
func (d daemon) signal(sig syscall.Signal) bool {
	pid := d.pid()
	if pid == 0 {
		return false
	}
	if sig == syscall.SIGKILL {
		pid = -pid
	}
	_ = syscall.Kill(pid, sig) // it fails only if the process has gone
	_ = syscall.Kill(pid, syscall.SIGCONT)
	return true
}

// end signals the process and waits until it has gone. After grace, it kills it.
func (d daemon) end(sig syscall.Signal, grace time.Duration) error {
	if d.signalAndWait(sig, grace) == nil {
		return nil
	}
	return d.signalAndWait(syscall.SIGKILL, grace)
}

func (d daemon) signalAndWait(sig syscall.Signal, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	sent := false
	return server.Await(ctx, func() error {
		sent = sent || d.signal(sig)
		if d.running() {
			return fmt.Errorf("the process in %s does not end", d)
		}
		return nil
	})
}

// activity returns the processor time that the process has used, and whether it is waiting for a
// processor or a disk. What cannot be read counts as busy.
func (d daemon) activity(ctx context.Context) (cpuSeconds float64, busy bool) {
	p := process.Process{Pid: int32(d.pid())}
	times, timesErr := p.TimesWithContext(ctx)
	status, statusErr := p.StatusWithContext(ctx)
	if timesErr != nil || statusErr != nil {
		return 0, true
	}
	return times.User + times.System, slices.Contains(status, process.Running) || slices.Contains(status, process.Blocked)
}

func (d daemon) logTail() string {
	log, _ := os.ReadFile(d.path(server.LogFile)) // a missing log has nothing to add
	return server.LogTail(log)
}
