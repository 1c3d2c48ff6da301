// Package disk is the one way by which call-record processing changes files, so that a test can make
// any single step fail.
package disk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sync/errgroup"
)

// The modes of what is created, before the umask. Billing usually runs as another user of the same
// group, and must be able to take files away. Nobody else may read who called whom.
const (
	fileMode = 0o660
	dirMode  = 0o770
)

// syncsAtOnce lets the file system serve many syncs with one write of its journal.
const syncsAtOnce = 32

// A Disk changes files. Its zero value is ready for use.
type Disk struct {
	// Fault, if set, is called before each step. An error from it takes the place of the step.
	Fault func(step, path string) error
	// syncing, if set, has a token for each file that is open for a sync.
	syncing chan struct{}
}

// Shared returns a Disk for many goroutines, which bounds the files that they have open for syncs.
func (d Disk) Shared() Disk {
	d.syncing = make(chan struct{}, 2*syncsAtOnce)
	return d
}

func (d Disk) before(step, path string) error {
	if d.Fault == nil {
		return nil
	}
	if err := d.Fault(step, path); err != nil {
		return &fs.PathError{Op: step, Path: path, Err: err}
	}
	return nil
}

// A File is open for reading and writing.
type File struct {
	disk Disk
	file *os.File
}

func (d Disk) open(path string, flags int) (*File, error) {
	if err := d.before("open", path); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, flags, fileMode)
	if err != nil {
		return nil, err
	}
	return &File{d, file}, nil
}

// Create makes a file that must not exist.
func (d Disk) Create(path string) (*File, error) {
	return d.open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
}

// Scratch makes a file that goes away when it is closed.
func (d Disk) Scratch(path string) (*File, error) {
	f, err := d.Create(path)
	if err != nil {
		return nil, err
	}
	if err := d.Remove(path); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *File) Write(p []byte) (int, error) {
	if err := f.disk.before("write", f.file.Name()); err != nil {
		return 0, err
	}
	return f.file.Write(p)
}

func (f *File) WriteAt(p []byte, offset int64) (int, error) {
	if err := f.disk.before("write", f.file.Name()); err != nil {
		return 0, err
	}
	return f.file.WriteAt(p, offset)
}

func (f *File) ReadAt(p []byte, offset int64) (int, error) { return f.file.ReadAt(p, offset) }

// Close closes the file without syncing it.
func (f *File) Close() error { return f.file.Close() }

// Write makes a file that must not exist, without syncing it.
func (d Disk) Write(path string, data []byte) error { return d.put(path, os.O_EXCL, data, 0) }

// WriteAt writes part of a file, which it makes if need be, without syncing it.
func (d Disk) WriteAt(path string, data []byte, offset int64) error {
	return d.put(path, 0, data, offset)
}

func (d Disk) put(path string, flags int, data []byte, offset int64) error {
	f, err := d.open(path, os.O_WRONLY|os.O_CREATE|flags)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, offset)
	return errors.Join(err, f.Close())
}

// Copy makes a file that must not exist from what a reader gives, without syncing it.
func (d Disk) Copy(path string, from io.Reader) error {
	f, err := d.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, from)
	return errors.Join(err, f.Close())
}

// Sync makes files and directories durable.
func (d Disk) Sync(paths ...string) error {
	var syncs errgroup.Group
	syncs.SetLimit(syncsAtOnce)
	for _, path := range paths {
		syncs.Go(func() error {
			if err := d.before("sync", path); err != nil {
				return err
			}
			if d.syncing != nil {
				d.syncing <- struct{}{}
				defer func() { <-d.syncing }()
			}
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			return errors.Join(file.Sync(), file.Close())
		})
	}
	return syncs.Wait()
}

// Rename moves a file within one file system.
func (d Disk) Rename(from, to string) error {
	if err := d.before("rename", to); err != nil {
		return err
	}
	return os.Rename(from, to)
}

// Link gives a file a second name, or fails with fs.ErrExist.
func (d Disk) Link(file, name string) error {
	if err := d.before("link", name); err != nil {
		return err
	}
	return os.Link(file, name)
}

// Symlink makes a symbolic link, or fails with fs.ErrExist.
func (d Disk) Symlink(target, name string) error {
	if err := d.before("symlink", name); err != nil {
		return err
	}
	return os.Symlink(target, name)
}

// Remove removes a file or an empty directory, if it exists.
func (d Disk) Remove(path string) error {
	if err := d.before("remove", path); err != nil {
		return err
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// RemoveAll removes a directory with all that is in it, if it exists.
func (d Disk) RemoveAll(path string) error {
	if err := d.before("remove", path); err != nil {
		return err
	}
	return os.RemoveAll(path)
}

// MkdirAll makes a directory and its parents, without syncing them.
func (d Disk) MkdirAll(path string) error {
	if err := d.before("mkdir", path); err != nil {
		return err
	}
	return os.MkdirAll(path, dirMode)
}

// Gone reports whether an error says that a file is no longer there, in NFS's words too.
func Gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE) }

// Exists reports whether a name is taken.
func Exists(path string) (bool, error) {
	_, err := os.Lstat(path)
	if Gone(err) {
		return false, nil
	}
	return err == nil, err
}

// Adjacent reports whether a file can be renamed from one existing directory into another.
func Adjacent(from, to string) (bool, error) {
	var a, b syscall.Stat_t
	if err := syscall.Stat(from, &a); err != nil {
		return false, &fs.PathError{Op: "stat", Path: from, Err: err}
	}
	if err := syscall.Stat(to, &b); err != nil {
		return false, &fs.PathError{Op: "stat", Path: to, Err: err}
	}
	// Two mounts of one device refuse renames too, and Linux says so before it looks for the file.
	const absent = ".siding-no-such-file"
	err := syscall.Rename(filepath.Join(from, absent), filepath.Join(to, absent))
	return a.Dev == b.Dev && !errors.Is(err, syscall.EXDEV), nil
}
