package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/sidingdb/siding/internal/admin/ops"
	"github.com/sidingdb/siding/internal/clock"
	"github.com/sidingdb/siding/internal/statefile"
)

// A DataDir is the directory of a configuration's local state. For each role, run/ROLE.lock is locked
// by the process that runs it, and run/ROLE.json is its Record. The system frees the lock when the
// process dies, so nothing is ever left to clean up.
type DataDir string

// ErrBusy means that another process runs a role on the same data directory.
var ErrBusy = errors.New("another process uses the data directory")

// A Record says where a role runs.
type Record struct {
	PID int `json:"pid"`
	ops.Role
}

// standbyPoll is how often a standby tries the locks, and so about how long a takeover waits.
const standbyPoll = 100 * time.Millisecond

func (d DataDir) path(parts ...string) string {
	return filepath.Join(string(d), filepath.Join(parts...))
}

func (d DataDir) lockOf(role string) *flock.Flock { return flock.New(d.path("run", role+".lock")) }

func (d DataDir) recordOf(role string) statefile.File[*Record] {
	return statefile.File[*Record]{Path: d.path("run", role+".json"), Format: 1, Remedy: "use the same binary as siding up"}
}

// Lock claims all the roles or none, for as long as the process lives or until release is called.
// It returns ErrBusy if one is taken.
func (d DataDir) Lock(roles []string) (release func(), err error) {
	if err := os.MkdirAll(d.path("run"), 0o700); err != nil {
		return nil, fmt.Errorf("make the data directory: %w", err)
	}
	var held []*flock.Flock
	unlock := func() {
		for _, lock := range held {
			_ = lock.Unlock() // Closing the file frees the lock in any case.
		}
	}
	for _, role := range roles {
		lock := d.lockOf(role)
		locked, err := lock.TryLock()
		if err == nil && !locked {
			err = ErrBusy
		}
		if err != nil {
			unlock()
			return nil, fmt.Errorf("claim the role %s: %w", role, err)
		}
		held = append(held, lock)
		_ = os.Remove(d.recordOf(role).Path) // A killed process leaves its record.
	}
	return func() {
		for _, role := range roles {
			_ = os.Remove(d.recordOf(role).Path) // Without its lock a record means nothing.
		}
		unlock()
	}, nil
}

// await is Lock that stands by until the roles are free.
func (d DataDir) await(ctx context.Context, roles []string, log *slog.Logger) (release func(), err error) {
	for tries := 0; ; tries++ {
		release, err := d.Lock(roles)
		if !errors.Is(err, ErrBusy) {
			if err == nil && tries > 1 {
				log.Info("taking over")
			}
			return release, err
		}
		// The first try may have met a command that was only looking.
		if tries == 1 {
			log.Info("standing by until the other process ends", "data_dir", string(d), "reason", err)
		}
		if !clock.Sleep(ctx, standbyPoll) {
			return nil, ctx.Err()
		}
	}
}

func (d DataDir) record(role ops.Role) error {
	return d.recordOf(role.Name).Write(&Record{PID: os.Getpid(), Role: role})
}

// ErrStarting means that a process has claimed a role and has not started it yet.
var ErrStarting = errors.New("siding up is still starting; its log says what it waits for")

// Running returns the record of a role. That is nil if no live process has claimed the role.
// Between the claim and the start, the error is ErrStarting.
func (d DataDir) Running(role string) (*Record, error) {
	lock := flock.New(d.lockOf(role).Path(), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	if free || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look for a running %s (run this as the user of siding up): %w", role, err)
	}
	record, err := d.recordOf(role).Read()
	if record == nil && err == nil {
		return nil, ErrStarting
	}
	return record, err
}
