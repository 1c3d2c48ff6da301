package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/sidingdb/siding/internal/cdr/disk"
)

// The index finds an entry by its name or content, however old it is, with nothing in memory. Each key
// is a symbolic link to a commit, made once and never changed.

func (l *Ledger) keyPath(key string) string { return filepath.Join(l.dir, "index", key[:2], key) }

func (l *Ledger) index(e *Entry, commit int64) error {
	for _, key := range e.keys() {
		path, target := l.keyPath(key), "../../"+commitPath(commit)
		l.touch(filepath.Dir(path))
		err := l.disk.Symlink(target, path)
		if disk.Gone(err) {
			if err = l.disk.MkdirAll(filepath.Dir(path)); err == nil {
				err = l.disk.Symlink(target, path)
			}
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// Taken reports whether another entry has already been made for the same pass, or as the first of the
// same content.
func (l *Ledger) Taken(e *Entry) (bool, error) {
	for _, key := range e.keys() {
		if taken, err := disk.Exists(l.keyPath(key)); taken || err != nil {
			return taken, err
		}
	}
	return false, nil
}

// commitOf returns the number of the commit that has a key, or 0.
func (l *Ledger) commitOf(key string) (int64, error) {
	target, err := os.Readlink(l.keyPath(key))
	if disk.Gone(err) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	number, err := strconv.ParseInt(strings.TrimSuffix(filepath.Base(target), ".json"), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s points to no commit; restore the ledger from a backup", l.keyPath(key))
	}
	return number, nil
}

// FirstCommit returns the first of the commits up to one that has any of some files, or else the next.
func (l *Ledger) FirstCommit(files []string, at int64) (int64, error) {
	from := at + 1
	for _, id := range files {
		first, err := l.commitOf(passKey(id, 1))
		if err != nil {
			return 0, err
		}
		from = min(from, cmp.Or(first, from))
	}
	return from, nil
}

// Batches returns those that have parts of some files, and still stand at a commit.
func (l *Ledger) Batches(files []string, at int64) (standing []Batch, err error) {
	from, err := l.FirstCommit(files, at)
	if err != nil {
		return nil, err
	}
	for number := from; number <= at; number++ {
		c, err := l.Read(number)
		if err != nil {
			return nil, err
		}
		standing = slices.DeleteFunc(standing, func(b Batch) bool { return slices.Contains(c.Removes, b.Parts) })
		for _, b := range c.Merged {
			if slices.ContainsFunc(files, func(id string) bool { return slices.Contains(b.Files, id) }) {
				standing = append(standing, b)
			}
		}
	}
	return standing, nil
}

// find returns the entry that has a key, or nil. The entry must not be changed.
func (l *Ledger) find(key string) (*Entry, error) {
	number, err := l.commitOf(key)
	if number == 0 {
		return nil, err
	}
	c := l.lastRead.Load()
	if c == nil || c.Number != number {
		if c, err = l.Read(number); err != nil {
			return nil, err
		}
		l.lastRead.Store(c)
	}
	for _, e := range c.Entries {
		if slices.Contains(e.keys(), key) {
			return e, nil
		}
	}
	return nil, fmt.Errorf("%s points to a commit that does not have it; restore the ledger from a backup", l.keyPath(key))
}

// Original returns the first entry whose content had a hash, or nil.
func (l *Ledger) Original(sum string) (*Entry, error) { return l.find(sum) }

// Arrivals returns how many files have come under a name.
func (l *Ledger) Arrivals(name string) (n int, err error) {
	absent := func(i int) bool {
		exists, statErr := disk.Exists(l.keyPath(passKey(FileID(name, i+1), 1)))
		err = errors.Join(err, statErr)
		return !exists
	}
	most := 0
	for !absent(most) {
		most = 2*most + 1
	}
	n = sort.Search(most, absent)
	return n, err
}

// Passes returns the entries of a file, in order.
func (l *Ledger) Passes(id string) (passes []*Entry, err error) {
	if len(id) < 2 || strings.Trim(id, "0123456789abcdef-") != "" {
		return nil, nil
	}
	for {
		e, err := l.find(passKey(id, len(passes)+1))
		if e == nil {
			return passes, err
		}
		passes = append(passes, e)
	}
}

// Latest returns the last pass over a file that the ledger has.
func (l *Ledger) Latest(id string) (*Entry, error) {
	passes, err := l.Passes(id)
	if len(passes) == 0 || err != nil {
		return nil, cmp.Or(err, fmt.Errorf("the ledger's index lacks the file %s; restore the ledger from a backup", id))
	}
	return passes[len(passes)-1], nil
}
