package cdr

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/sidingdb/siding/internal/cdr/disk"
	"github.com/sidingdb/siding/internal/cdr/ledger"
)

// An archived file is one whose uploader may still have it open.
type archived struct {
	name string
	at   time.Time
	// front, if set, is the file whose first frontSize bytes it is the rest of.
	front     string
	frontSize int64
	// done is the version that has been dealt with, and seen that of the last look.
	done, seen version
}

// A version is a file's size and time. An uploader that gives a file its full size first changes only the time.
type version struct{ size, modified int64 }

// A regrowth finds archived files that have been written to.
type regrowth struct {
	*engine
	// files has the last day's, by path, from the commits up to known.
	files map[string]*archived
	known int64
}

func (r *regrowth) learn() error {
	now, err := r.session.CatchUp()
	for n := now.Number; err == nil && n > r.known; n-- {
		var c *ledger.Commit
		if c, err = r.session.Read(n); err != nil || r.now().Sub(c.Time) > growsFor {
			break
		}
		for _, e := range c.Entries {
			path, f := r.session.Path(e.Kept), &archived{name: e.Name, at: e.Time, done: version{e.Size - e.RestAt, e.Modified.UnixNano()}}
			if e.Rest != "" {
				path, f.front, f.frontSize = r.session.Path(e.Rest), path, e.RestAt
			}
			if e.Pass == 1 && within(path, r.archive) {
				r.files[path] = f
			}
		}
	}
	if err == nil {
		r.known = now.Number
	}
	return err
}

// look offers a copy of each file that has grown, and has stopped, to the workers of all hosts.
func (r *regrowth) look(ctx context.Context) error {
	if err := r.learn(); err != nil {
		return err
	}
	for path, f := range r.files {
		info, err := os.Stat(path)
		if err != nil {
			delete(r.files, path)
			continue
		}
		switch now := (version{info.Size(), info.ModTime().UnixNano()}); {
		case ctx.Err() != nil:
			return nil
		case now == f.done || now.size < f.done.size:
			if r.now().Sub(f.at) > growsFor {
				delete(r.files, path)
			}
		case now != f.seen || disk.BeingWritten(path):
			f.seen = now
		default:
			if err := r.offer(path, f); err != nil {
				return fmt.Errorf("copy %s, which has grown: %w", path, err)
			}
			f.done, f.at = f.seen, r.now()
		}
	}
	return nil
}

func (r *regrowth) offer(path string, f *archived) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	content := io.LimitReader(file, f.seen.size)
	if f.front != "" {
		front, err := os.Open(f.front)
		if err != nil {
			return err
		}
		defer front.Close()
		content = io.MultiReader(io.LimitReader(front, f.frontSize), content)
	}
	name := claimName(r.session.Name(), f.name, true)
	draft := filepath.Join(r.session.Returned, "."+name)
	defer os.Remove(draft)
	if err := r.disk.Copy(draft, content); err != nil {
		return err
	}
	if err := r.disk.Sync(draft); err != nil {
		return err
	}
	return r.disk.Rename(draft, filepath.Join(r.session.Returned, name))
}
