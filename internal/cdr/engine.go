package cdr

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"time"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/hashes"
	"github.com/sidingdb/siding/internal/cdr/ledger"
	"github.com/sidingdb/siding/internal/cdr/spool"
)

// The directories of the ledger that hold what its entries name.
const (
	rejectedDir   = "rejected"
	duplicatesDir = "duplicates"
	marksDir      = "marks"
	keptDir       = "kept"
	hashesDir     = "hashes"
	sessionsDir   = "sessions"
	mergedDir     = "merged"
)

const (
	// spoolMemory holds the fates of ten usual files' records. Those of further ones go through scratch files.
	spoolMemory = 32 << 20
	// linesMemory is the most that one unit's take of it. They are read back in order, which costs little from a file.
	linesMemory = 4 << 20
)

// A Place says where work is recorded and where it goes.
type Place struct {
	// State is the directory of the ledger.
	State string
	// Out is the directory of the outputs.
	Out string
	// Corrections is that of the outputs which supersede others.
	Corrections string

	// disk and clock are for tests.
	disk  disk.Disk
	clock func() time.Time
}

func (p Place) now() time.Time {
	if p.clock != nil {
		return p.clock()
	}
	return time.Now()
}

// A UsageError says that the directories or the file that were asked for will not do.
type UsageError string

func (e UsageError) Error() string { return string(e) }

// An engine does units of work in one session of the ledger.
type engine struct {
	Place
	session *ledger.Session
	// staging is where outputs wait for their commit.
	staging string
	// archive is where claimed inputs end.
	archive string
	// correcting says that it writes nothing but corrections, so that Out is their directory too.
	correcting bool
	budget     *spool.Budget
	// reading has a token for each unit that is being read. More than there are processors would all
	// come to the disk at once, and leave the processors idle.
	reading chan struct{}
	// alone is held by a unit that would only get in the way of others like it.
	alone chan struct{}
}

// start begins a session, and clears up after dead ones. leased is as for Session.TakeOver.
func start(ctx context.Context, p Place, info ledger.Info, leased func(string) (bool, error)) (*engine, error) {
	err := absolute(&p.State, &p.Out, &p.Corrections)
	if err != nil {
		return nil, err
	}
	if within(p.State, p.Out) {
		return nil, UsageError(fmt.Sprintf("the ledger, %s, would lie among the outputs in %s; name another --data-dir or output directory", p.State, p.Out))
	}
	if info.Staging, err = p.stagingFor(info.ID); err != nil {
		return nil, err
	}
	p.disk = p.disk.Shared()
	l, err := ledger.Open(p.State, p.disk)
	if err != nil {
		return nil, err
	}
	e := &engine{
		Place: p, staging: info.Staging, budget: spool.NewBudget(spoolMemory),
		reading: make(chan struct{}, max(cores(), 2)), alone: make(chan struct{}, 1),
	}
	if e.session, err = l.Begin(info); err != nil {
		return nil, err
	}
	if e.staging == "" {
		e.staging = e.session.Work()
	}
	if _, err := e.session.TakeOver(ctx, leased); err != nil {
		return nil, errors.Join(err, e.session.Close())
	}
	return e, nil
}

// cores returns how many goroutines can compute at once.
func cores() int { return min(runtime.GOMAXPROCS(0), runtime.NumCPU()) }

// absolute makes the paths that are set absolute.
func absolute(dirs ...*string) (err error) {
	for _, dir := range dirs {
		if *dir == "" {
			continue
		}
		if *dir, err = filepath.Abs(*dir); err != nil {
			return fmt.Errorf("find the directories: %w", err)
		}
	}
	return nil
}

// within reports whether a path is a directory or lies below it. Both must be absolute.
func within(path, dir string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}

// stagingFor returns where a session stages its outputs, or nothing for its own directory in the ledger.
// Only a rename gives billing a file exactly once, so that place must be on the outputs' file system.
func (p Place) stagingFor(session string) (string, error) {
	if err := errors.Join(p.disk.MkdirAll(p.State), p.disk.MkdirAll(p.Out)); err != nil {
		return "", err
	}
	if adjacent, err := disk.Adjacent(p.State, p.Out); adjacent || err != nil {
		return "", err
	}
	out, err := filepath.EvalSymlinks(p.Out)
	if err != nil {
		return "", err
	}
	if adjacent, err := disk.Adjacent(filepath.Dir(out), out); !adjacent || err != nil {
		return "", UsageError(fmt.Sprintf("%s is the top of a file system, which leaves no place beside it for unfinished files; use a directory below it", p.Out))
	}
	return filepath.Join(filepath.Dir(out), ".siding-"+session), nil
}

// discard removes staged files once it is sure that no commit is waiting to move them. What it cannot
// remove goes with the session.
func (e *engine) discard(files []string) {
	if len(files) == 0 {
		return
	}
	if _, err := e.session.CatchUp(); err != nil {
		return
	}
	for _, file := range files {
		_ = e.disk.Remove(file)
	}
}

func (e *engine) openRun(run hashes.Run) (*hashes.Reader, error) {
	return hashes.Open(e.session.Path(run.Path))
}

// judge takes the loss of a file for a conflict if a commit since a snapshot may have removed it.
func (e *engine) judge(err error, before ledger.Snapshot) error {
	if !disk.Gone(err) {
		return err
	}
	if e.session.Fenced() {
		return ledger.ErrFenced
	}
	if now, catchErr := e.session.CatchUp(); catchErr == nil && now.Number > before.Number {
		return errConflict
	}
	return err
}
