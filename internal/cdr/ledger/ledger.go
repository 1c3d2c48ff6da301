// Package ledger is the durable account of every call-record file, and the protocol by which any number
// of processes on any number of hosts add to it exactly once.
//
// The ledger is a row of numbered commits, each a file. A process stages its outputs, syncs them, and
// links its commit to the next number. The link is the point of no return, and only one process can
// make it: the others read the winner's commit, check their work against it, and try the number after.
// Nobody holds a lock, so a paused process delays nobody. The commit lists the renames that put the
// outputs in place. A rename takes its source away, so it happens once, whoever repeats it and
// whatever billing has done with the result.
package ledger

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/hashes"
)

const (
	checkpointFile = "checkpoint.json"
	commitsPerDir  = 10_000
	// checkpointEvery bounds the commits that a start has to read.
	checkpointEvery = 128
)

// A Ledger is one process's view of a ledger. Its methods may be called concurrently.
type Ledger struct {
	dir  string
	disk disk.Disk
	// lastRead spares find from parsing a commit again for each of its files.
	lastRead atomic.Pointer[Commit]

	// writing is held while commits are made or carried out. It guards dirty and saved.
	writing sync.Mutex
	// dirty has the directories that have changed since the checkpoint of commit number saved.
	dirty map[string]bool
	saved int64

	// state changes only under both locks, and only by commits that have been carried out in full.
	mu    sync.Mutex
	state State
}

// Open reads the checkpoint of the ledger in a directory, which need not exist. It changes nothing.
func Open(dir string, d disk.Disk) (*Ledger, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("find the ledger: %w", err)
	}
	l := &Ledger{dir: dir, disk: d, state: newState(), dirty: map[string]bool{}}
	if err := readJSON(l.Path(checkpointFile), &l.state, &l.state.Format); err != nil && !disk.Gone(err) {
		return nil, err
	}
	l.saved = l.state.Number
	return l, nil
}

func readJSON[T any](path string, value *T, format *int) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if json.Unmarshal(text, value) != nil || *format != Format {
		return fmt.Errorf("%s is damaged, or was written by another version of Siding; restore it from a backup, or run that version", path)
	}
	return nil
}

// Path returns the whole form of a path that may be relative to the ledger.
func (l *Ledger) Path(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(l.dir, path)
}

// Short undoes Path, so that the ledger's directory can be moved.
func (l *Ledger) Short(path string) string {
	if short, err := filepath.Rel(l.dir, path); err == nil && filepath.IsLocal(short) {
		return short
	}
	return path
}

func commitPath(number int64) string {
	return fmt.Sprintf("commits/%06d/%010d.json", number/commitsPerDir, number)
}

// Read returns a commit, or an error for which disk.Gone holds if there is none of that number yet.
func (l *Ledger) Read(number int64) (*Commit, error) {
	c := new(Commit)
	return c, readJSON(l.Path(commitPath(number)), c, &c.Format)
}

// Replay passes every commit to use, in order, and returns their sum. It changes nothing.
func (l *Ledger) Replay(use func(*Commit) error) (Summary, error) {
	l.mu.Lock()
	known := l.state.Number
	l.mu.Unlock()
	for state := newState(); ; {
		c, err := l.Read(state.Number + 1)
		if disk.Gone(err) && state.Number >= known {
			return state.summary(), nil
		}
		if err == nil {
			err = use(c)
		}
		if err != nil {
			return Summary{}, err
		}
		state.apply(c)
	}
}

// A Snapshot is the part of the state that work is based on.
type Snapshot struct {
	Number    int64
	Runs      []hashes.Run
	Held      Held
	Withdrawn []hashes.Hash
	Doubted   Span
	Unended   []Unended
}

// CatchUp finishes all commits that anybody has made, and returns the state after them.
func (l *Ledger) CatchUp() (Snapshot, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	err := l.catchUp()
	return Snapshot{l.state.Number, slices.Clone(l.state.Runs), l.state.Held, slices.Clone(l.state.Withdrawn), l.state.Doubted, slices.Clone(l.state.Unended)}, err
}

// Summary describes the ledger as this process last saw it. It never waits for the disk.
func (l *Ledger) Summary() Summary {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state.summary()
}

// Out returns the directory of the last outputs, or nothing if there have been none. It changes nothing.
func (l *Ledger) Out() (string, error) {
	l.mu.Lock()
	out, number := l.state.Out, l.state.Number
	l.mu.Unlock()
	for {
		number++
		c, err := l.Read(number)
		if disk.Gone(err) {
			return out, nil
		}
		if err != nil {
			return "", err
		}
		out = cmp.Or(c.Out, out)
	}
}

func (l *Ledger) catchUp() error {
	for {
		c, err := l.Read(l.state.Number + 1)
		if disk.Gone(err) {
			return nil
		}
		if err == nil {
			err = l.finish(c)
		}
		if err != nil {
			return err
		}
	}
}

// finish carries out the next commit, and adds it to the state.
func (l *Ledger) finish(c *Commit) error {
	if err := l.carryOut(c); err != nil {
		return fmt.Errorf("finish commit %d: %w", c.Number, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state.apply(c)
	return nil
}

func (l *Ledger) carryOut(c *Commit) error {
	// Its maker may not have got this far, and billing must see nothing that a power cut could undo.
	if err := l.disk.Sync(filepath.Dir(l.Path(commitPath(c.Number)))); err != nil {
		return err
	}
	for _, m := range c.Moves {
		if err := l.move(l.Path(m.From), l.Path(m.To)); err != nil {
			return err
		}
	}
	for _, e := range c.Entries {
		if err := l.index(e, c.Number); err != nil {
			return err
		}
	}
	for _, path := range c.Removes {
		if err := l.disk.Remove(l.Path(path)); err != nil {
			return err
		}
	}
	return nil
}

func (l *Ledger) move(from, to string) error {
	l.touch(filepath.Dir(to))
	// A link, or a file system that ignores case, can make one file of two names in a commit.
	if taken, _ := disk.Exists(to); taken { // the rename reports any failure
		if waiting, err := disk.Exists(from); !waiting {
			return err
		}
		return fmt.Errorf("%s is in the way of another file of that name; take it away, and see that no two directories of the routes are the same one", to)
	}
	err := l.disk.Rename(from, to)
	if err == nil {
		return nil
	}
	if waiting, statErr := disk.Exists(from); !waiting {
		return statErr
	}
	if disk.Gone(err) {
		if err = l.disk.MkdirAll(filepath.Dir(to)); err == nil {
			err = l.disk.Rename(from, to)
		}
	}
	if waiting, statErr := disk.Exists(from); !waiting && statErr == nil {
		return nil
	}
	return err
}

// touch notes a changed directory, and its parents in case it is new.
func (l *Ledger) touch(dir string) {
	for ; !l.dirty[dir] && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		l.dirty[dir] = true
	}
}

// settle makes all that has been carried out durable.
func (l *Ledger) settle() error {
	// Billing may have removed a directory, and a parent may not be ours to read.
	dirs := slices.DeleteFunc(slices.Collect(maps.Keys(l.dirty)), func(dir string) bool {
		f, err := os.Open(dir)
		if err == nil {
			_ = f.Close()
		}
		return disk.Gone(err) || errors.Is(err, fs.ErrPermission)
	})
	if err := l.disk.Sync(dirs...); err != nil {
		return err
	}
	clear(l.dirty)
	return nil
}

// checkpoint saves the state by way of a temporary file. A late process may put an older checkpoint in
// the place of a newer one, which only makes the next start read more commits.
func (l *Ledger) checkpoint(temporary string) error {
	if err := l.settle(); err != nil {
		return err
	}
	number := l.state.Number
	if err := writeJSON(l.disk, temporary, &l.state); err != nil {
		return err
	}
	if err := l.disk.Rename(temporary, l.Path(checkpointFile)); err != nil {
		return err
	}
	l.saved = number
	return nil
}

// writeJSON writes and syncs a new file. Any old one is removed first, since it may have a second name.
func writeJSON[T any](d disk.Disk, path string, value *T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encode %s: %w", path, err)
	}
	if err := d.Remove(path); err != nil {
		return err
	}
	if err := d.Write(path, append(text, '\n')); err != nil {
		return err
	}
	return d.Sync(path)
}
